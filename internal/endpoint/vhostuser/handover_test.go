package vhostuser

import (
	"encoding/binary"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/sim/frontend"
)

// successor freezes a back end, and returns one that has inherited it.
func (b *backEnd) successor(t *testing.T) *backEnd {
	t.Helper()
	check(t, b.Freeze())
	state, files, err := b.Export()
	check(t, err)
	next, err := tryOpen(t, endpoint.Config{Socket: b.config, From: &endpoint.Exported{State: state, Files: files}})
	for _, file := range files {
		check(t, file.Close())
	}
	check(t, err)
	return next
}

func TestBothProcessesWriteToAGuestInTurns(t *testing.T) {
	old := open(t)
	in := old.attach(t, frontend.Config{}).Pairs[0].In
	const each = 5000
	var writers sync.WaitGroup
	defer writers.Wait()
	for who, b := range []*backEnd{old, old.successor(t)} {
		writers.Go(func() {
			for i := uint32(0); i < each && !t.Failed(); runtime.Gosched() {
				if b.write(offload.VirtioHeader{}, binary.BigEndian.AppendUint32([]byte{byte(who)}, i), make([]byte, 3000)) == 0 {
					i++
				}
			}
		})
	}
	var next [2]uint32
	for range 2 * each {
		got, err := in.Receive(patience)
		check(t, err)
		who, number := got.Frame[0], binary.BigEndian.Uint32(got.Frame[1:])
		if number != next[who] || len(got.Frame) != 3005 {
			t.Fatalf("frame %d of writer %d came in place of %d, with %d bytes", number, who, next[who], len(got.Frame))
		}
		next[who]++
	}
}

func TestAStoppedProcessKeepsARingOnlyUntilTheOtherIsAlone(t *testing.T) {
	t.Parallel()
	old := open(t)
	guest := old.attach(t, frontend.Config{})
	next := old.successor(t)
	kept := next.queue(0).BeginWrites(0)
	if errno := old.write(offload.VirtioHeader{}, frameOf(60, 0)); errno != syscall.EIO {
		t.Errorf("a write gives %v", errno)
	}
	old.Thaw()
	old.exchange(t, guest)
	kept.End()
	next.end(t, endpoint.LeftToAnother)
	check(t, guest.Conn.Sync(), old.CheckPath())
}

func TestTheConnectionPassesOnWithItsLogAndHalfAMessage(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{Protocol: frontend.ProtocolLog})
	check(t, guest.StartLogging(), guest.Conn.Sync())
	call := frontend.Message{Request: frontend.SetVringCall, Flags: frontend.FlagVersion, Payload: frontend.Words(0)}.Bytes()
	for cut := 1; cut < len(call); cut += 6 {
		check(t, guest.Conn.SendBytes(call[:cut], int(guest.Pairs[0].In.Call)))
		eventually(t, "the first part to be read", func() bool {
			b.turn.Lock()
			defer b.turn.Unlock()
			return len(b.session.partial) == cut
		})
		next := b.successor(t)
		check(t, guest.Conn.SendBytes(call[cut:]))
		next.exchange(t, guest)
		b.end(t, endpoint.LeftToAnother)
		b = next
		b.Thaw()
		check(t, guest.Conn.Sync())
		b.exchange(t, guest)
	}
	check(t, guest.Stop())
	pages, err := guest.CheckLog()
	if check(t, err); len(pages) == 0 {
		t.Error("nothing was logged")
	}
	guest.Disconnect()
	b.servesAnother(t)
}

func TestATruncatedFileDoesNotFailAHandOver(t *testing.T) {
	old := open(t)
	guest := old.attach(t, frontend.Config{})
	check(t, guest.Memory.Regions()[0].Truncate(4096))
	next := old.successor(t)
	if told := next.takeFailures(); next.FrontEnd().State != nic.NoFrontEnd || !strings.Contains(told, "cannot be taken over") {
		t.Errorf("the state is %s, and it told %q", next.FrontEnd().State, told)
	}
	old.end(t, endpoint.LeftToAnother)
	next.Thaw()
	check(t, guest.Conn.AwaitClose())
	next.servesAnother(t)
}
