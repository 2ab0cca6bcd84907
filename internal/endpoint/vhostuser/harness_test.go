package vhostuser

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/proptest"
)

func TestMain(m *testing.M) {
	if err := proptest.SetDefaults(200); err != nil {
		panic(err)
	}
	m.Run()
}

const patience = 20 * time.Second

var ownMAC = [6]byte{2, 0, 0, 0, 0, 1}

// tester is what a test, a fuzz target and a property have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t tester, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

func eventually(t tester, what string, done func() bool) {
	t.Helper()
	// The fuzzer needs shorter pauses than simtest.Wait's.
	for start := time.Now(); ; time.Sleep(100 * time.Microsecond) {
		if waited := time.Since(start); done() {
			return
		} else if simtest.Overdue(waited, patience) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// socketPath is short, whatever the test's name.
func socketPath(t tester) string {
	dir, err := os.MkdirTemp("", "vhost")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "vm.sock")
}

// backEnd is a device, with the test in place of its loop and its workers.
type backEnd struct {
	*Device
	closeOnce sync.Once

	mu       sync.Mutex
	failures []string
}

func tryOpen(t tester, config endpoint.Config) (*backEnd, error) {
	b := new(backEnd)
	config.Queues, config.Offload, config.Changed = max(config.Queues, 1), true, func() {}
	config.Socket.Failed = func(err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.failures = append(b.failures, err.Error())
	}
	opened, err := Open(config)
	if err != nil {
		return nil, err
	}
	b.Device = opened.(*Device)
	t.Cleanup(func() { b.end(t, endpoint.EndsUnlessPersistent) })
	return b, errors.Join(b.SetMAC(ownMAC), b.SetMTU(1500), b.SetUp())
}

func open(t tester) *backEnd {
	t.Helper()
	b, err := tryOpen(t, endpoint.Config{Socket: endpoint.SocketConfig{Path: socketPath(t)}})
	check(t, err)
	return b
}

func (b *backEnd) end(t tester, fate endpoint.Fate) {
	b.closeOnce.Do(func() { check(t, b.Close(fate)) })
}

// takeFailures returns those since the last call.
func (b *backEnd) takeFailures() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { b.failures = nil }()
	return strings.Join(b.failures, "\n")
}

func (b *backEnd) await(t tester, state nic.FrontEndState) {
	t.Helper()
	eventually(t, "the state "+string(state), func() bool { return b.FrontEnd().State == state })
}

func (b *backEnd) dial(t tester) *frontend.Conn {
	t.Helper()
	conn, err := frontend.Dial(b.config.Path)
	check(t, err)
	conn.Patience = patience
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func newGuest(t tester, config frontend.Config) *frontend.Device {
	t.Helper()
	if config.Features == 0 {
		config.Features = frontend.Linux
	}
	if config.Regions == nil {
		config.Regions = []frontend.Placement{{Size: 8 << 20}}
	}
	guest, err := frontend.New(config)
	check(t, err)
	t.Cleanup(func() { _ = guest.Close() })
	return guest
}

// attach returns a guest whose frames move.
func (b *backEnd) attach(t tester, config frontend.Config) *frontend.Device {
	t.Helper()
	b.await(t, nic.NoFrontEnd)
	guest := newGuest(t, config)
	check(t, guest.Attach(b.dial(t)))
	b.admit(t, guest)
	return guest
}

func (b *backEnd) admit(t tester, guest *frontend.Device) {
	t.Helper()
	check(t, guest.Conn.Sync())
	b.await(t, nic.Running)
	check(t, b.SetCarrier(true))
}

func (b *backEnd) queue(i int) endpoint.Rings { return b.Queues()[i].(endpoint.Rings) }

// read reads one frame from the first queue, as a batch of its own.
func (b *backEnd) read() (header offload.VirtioHeader, frame []byte, errno syscall.Errno) {
	buffer := bytes.Repeat([]byte{0xff}, 70000)
	defer b.queue(0).EndReads()
	n, errno := b.queue(0).Read(buffer)
	if n < len(header) {
		return header, nil, errno
	}
	return offload.VirtioHeader(buffer), buffer[len(header):n], errno
}

func (b *backEnd) write(header offload.VirtioHeader, pieces ...[]byte) syscall.Errno {
	return b.queue(0).Write(append([][]byte{header[:]}, pieces...))
}

// frameOf is from the guest's own MAC, and differs from others in every byte after that.
func frameOf(length, number int) []byte {
	frame := make([]byte, length)
	for i := range frame {
		frame[i] = byte(i*7 + i>>8 + number)
	}
	copy(frame[6:], ownMAC[:])
	return frame
}

// exchange fails the test unless a frame passes each way.
func (b *backEnd) exchange(t tester, guest *frontend.Device) {
	t.Helper()
	frame := frameOf(60, 1)
	check(t, guest.Pairs[0].Out.Send(frontend.Header{}, frame, frontend.Layout{}))
	if _, got, errno := b.read(); !bytes.Equal(got, frame) {
		t.Fatalf("the guest's frame was read as %x, %v", got, errno)
	}
	if errno := b.write(offload.VirtioHeader{}, frame); errno != 0 {
		t.Fatalf("write: %v", errno)
	}
	got, err := guest.Pairs[0].In.Receive(patience)
	if check(t, err); !bytes.Equal(got.Frame, frame) {
		t.Fatalf("the guest got %x", got.Frame)
	}
}

// servesAnother fails the test unless the next front end works.
func (b *backEnd) servesAnother(t tester) {
	t.Helper()
	guest := b.attach(t, frontend.Config{})
	b.exchange(t, guest)
	check(t, guest.Close())
}
