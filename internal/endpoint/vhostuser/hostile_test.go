package vhostuser

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/sim/frontend"
)

// Each of these spoils the chain that begins at descriptor 0. good is what that was.
var badChains = map[string]struct {
	spoil func(q *frontend.Queue, good frontend.Descriptor, spare frontend.Block)
	cause string
}{
	"no such address": {func(q *frontend.Queue, d frontend.Descriptor, _ frontend.Block) {
		d.Address = 1 << 60
		q.Table().Set(0, d)
	}, "outside the memory"},
	"the last address": {func(q *frontend.Queue, d frontend.Descriptor, _ frontend.Block) {
		d.Address = math.MaxUint64 - 20
		q.Table().Set(0, d)
	}, "beyond the last"},
	"the wrong direction": {func(q *frontend.Queue, d frontend.Descriptor, _ frontend.Block) {
		d.Flags ^= frontend.DescriptorWrite
		q.Table().Set(0, d)
	}, "wrong direction"},
	"a loop": {func(q *frontend.Queue, d frontend.Descriptor, _ frontend.Block) {
		d.Length, d.Flags, d.Next = 0, d.Flags|frontend.DescriptorNext, 0
		q.Table().Set(0, d)
	}, "a loop"},
	"no such next": {func(q *frontend.Queue, d frontend.Descriptor, _ frontend.Block) {
		d.Length, d.Flags, d.Next = 4, d.Flags|frontend.DescriptorNext, 256
		q.Table().Set(0, d)
	}, "beyond its table"},
	"no such head":  {func(q *frontend.Queue, _ frontend.Descriptor, _ frontend.Block) { q.SetAvailable(0, 256) }, "beyond its table"},
	"an index jump": {func(q *frontend.Queue, _ frontend.Descriptor, _ frontend.Block) { q.SetAvailableIndex(257) }, "ahead by more"},
	"a table in a table": {func(q *frontend.Queue, _ frontend.Descriptor, spare frontend.Block) {
		q.Table().Set(0, frontend.WriteTable(spare, frontend.Descriptor{Address: spare.Guest, Length: 16, Flags: frontend.DescriptorIndirect}))
	}, "indirect table"},
	"half a table": {func(q *frontend.Queue, d frontend.Descriptor, spare frontend.Block) {
		table := frontend.WriteTable(spare, d)
		table.Length = 8
		q.Table().Set(0, table)
	}, "indirect table"},
}

func TestABadChainHaltsOnlyItsRingUntilThatIsReset(t *testing.T) {
	b := open(t)
	for name, c := range badChains {
		for _, ring := range []ringNumber{0, 1} {
			t.Run(fmt.Sprint(name, " in the ", ring), func(t *testing.T) {
				guest := b.attach(t, frontend.Config{})
				check(t, guest.Pairs[0].Out.Send(frontend.Header{}, frameOf(60, 0), frontend.Layout{}))
				q := guest.Queues()[ring]
				spare, err := guest.Memory.Allocate(64)
				check(t, err)
				good, available := q.Table().Get(0), q.AvailableIndex()
				c.spoil(q, good, spare)

				_, _, readErrno := b.read()
				writeErrno := b.write(offload.VirtioHeader{}, frameOf(60, 0))
				if (readErrno != 0) != ring.sends() || (writeErrno != 0) == ring.sends() {
					t.Errorf("a read gives %v, and a write %v", readErrno, writeErrno)
				}
				eventually(t, "the cause", func() bool {
					text := fmt.Sprint(b.FrontEnd().Faults)
					return strings.Contains(text, c.cause) && strings.Contains(text, ring.String())
				})

				q.Table().Set(0, good)
				q.SetAvailable(0, 0)
				q.SetAvailableIndex(available)
				check(t, guest.Stop(), guest.Start())
				b.admit(t, guest)
				if _, _, errno := b.read(); ring.sends() && errno != 0 || b.write(offload.VirtioHeader{}, frameOf(60, 0)) != 0 {
					t.Error("it does not run again")
				}
			})
		}
	}
}

func memfd(t tester, size int64) int {
	fd, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	check(t, err, unix.Ftruncate(fd, size))
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

func eventfd(t tester) int {
	event, err := frontend.NewEvent()
	check(t, err)
	t.Cleanup(func() { _ = event.Close() })
	return int(event)
}

func pipe(t tester) int {
	r, w, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return int(w.Fd())
}

func TestABadMessageEndsOnlyItsConnection(t *testing.T) {
	b := open(t)
	memory, event := memfd(t, 1<<20), eventfd(t)
	table := func(p frontend.Placement) []byte { return frontend.MemoryTable(p) }
	message := func(r frontend.Request, payload []byte, fds ...int) frontend.Message {
		return frontend.Message{Request: r, Flags: frontend.FlagVersion, Payload: payload, FDs: fds}
	}
	for cause, m := range map[string]frontend.Message{
		"flags 0x2":                  {Request: frontend.GetFeatures, Flags: 2},
		"265 bytes":                  message(frontend.SetMemTable, make([]byte, 265)),
		"request 40":                 message(40, nil),
		"4 bytes are too few":        message(frontend.SetFeatures, make([]byte, 4)),
		"0x400000000 were not":       message(frontend.SetFeatures, frontend.Words(uint64(frontend.PackedRing))),
		"0x100 were not":             message(frontend.SetProtocolFeatures, frontend.Words(0x100)),
		"no ring 64":                 message(frontend.SetVringBase, frontend.RingState(64, 0)),
		"300 is no power of two":     message(frontend.SetVringNum, frontend.RingState(0, 300)),
		"polled":                     message(frontend.SetVringKick, frontend.Words(frontend.NoDescriptor)),
		"0 descriptors came":         message(frontend.SetVringKick, frontend.Words(0)),
		"is no eventfd, and no file": message(frontend.SetVringCall, frontend.Words(0), pipe(t)),
		"with it is no eventfd":      message(frontend.SetVringKick, frontend.Words(0), memory),
		"is no file of memory":       message(frontend.SetMemTable, table(frontend.Placement{Size: 4096}), event),
		"more than 8 descriptors":    message(frontend.SetOwner, nil, slices.Repeat([]int{event}, 253)...),
		"more than 8 regions":        message(frontend.SetMemTable, frontend.Words(9)),
		"0 bytes are too few":        message(frontend.SetMemTable, frontend.Words(1), memory),
		"not in their file":          message(frontend.SetMemTable, table(frontend.Placement{Size: 1 << 20, Offset: 1}), memory),
		"beyond the last address":    message(frontend.SetMemTable, table(frontend.Placement{Guest: math.MaxUint64, Size: 4096}), memory),
		"more than 4 TiB":            message(frontend.SetMemTable, table(frontend.Placement{Size: 5 << 40}), memfd(t, 5<<40)),
		"SET_LOG_BASE is wrong":      message(frontend.SetLogBase, frontend.Words(4096, math.MaxUint64-3), memory),
	} {
		t.Run(cause, func(t *testing.T) {
			guest := b.attach(t, frontend.Config{})
			check(t, guest.Conn.Send(m), guest.Conn.AwaitClose())
			if told := b.takeFailures(); !strings.Contains(told, cause) {
				t.Errorf("told %q", told)
			}
			b.servesAnother(t)
		})
	}
}

func TestAFrontEndThatReadsNoRepliesIsLetGo(t *testing.T) {
	b := open(t)
	conn := b.dial(t)
	for conn.Send(frontend.Message{Request: frontend.GetFeatures, Flags: frontend.FlagVersion}) == nil {
	}
	if told := b.takeFailures(); !strings.Contains(told, "does not read") {
		t.Errorf("told %q", told)
	}
	b.servesAnother(t)
}

func TestTruncatedMemoryEndsOnlyItsConnection(t *testing.T) {
	b := open(t)
	read := func() { _, _, _ = b.read() }
	write := func() { _ = b.write(offload.VirtioHeader{}, frameOf(60, 0)) }
	rings := func(g *frontend.Device) error { return g.Memory.Regions()[0].Truncate(0) }
	buffers := func(g *frontend.Device) error { return g.Memory.Regions()[1].Truncate(0) }
	log := func(g *frontend.Device) error { return unix.Ftruncate(g.Log.FD, 0) }
	for name, c := range map[string]struct {
		truncate func(*frontend.Device) error
		use      func()
	}{
		"rings, read": {rings, read}, "rings, written": {rings, write}, "rings, slept on": {rings, func() { b.queue(0).AskForSignal() }},
		"buffers, read": {buffers, read}, "buffers, written": {buffers, write}, "the log, read": {log, read}, "the log, written": {log, write},
	} {
		t.Run(name, func(t *testing.T) {
			guest := b.attach(t, frontend.Config{Protocol: frontend.ProtocolLog, Buffers: frontend.Buffers{Manual: true}})
			added, err := guest.Memory.Add(frontend.Placement{Size: 1 << 20})
			pair := guest.Pairs[0]
			pair.In.UseRegion(added)
			pair.Out.UseRegion(added)
			check(t, err, guest.SendMemory(), guest.StartLogging(), guest.Conn.Sync())
			check(t, pair.In.Post(1), pair.Out.Send(frontend.Header{}, frameOf(60, 0), frontend.Layout{}), c.truncate(guest))
			c.use()
			check(t, guest.Conn.AwaitClose())
			if told := b.takeFailures(); !strings.Contains(told, "truncated") {
				t.Errorf("told %q", told)
			}
			b.servesAnother(t)
		})
	}
}

func TestAnEventfdThatIsFullAndBlocksHoldsNobodyUp(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{Features: frontend.Basic})
	in := guest.Pairs[0].In
	_, _ = in.Call.Take()
	_, err := unix.Write(int(in.Call), binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	check(t, err, unix.SetNonblock(int(in.Call), false))
	in.Arm()
	done := make(chan syscall.Errno, 1)
	go func() { done <- b.write(offload.VirtioHeader{}, frameOf(60, 0)) }()
	t.Cleanup(func() { _, _ = in.Call.Take() })
	eventually(t, "the write to return", func() bool { return len(done) == 1 })
	if errno := <-done; errno != 0 || in.UsedIndex() != 1 {
		t.Errorf("the write gave %v", errno)
	}
}

func TestAKickThatTooManyWatchCanBeShed(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{})
	epollOf := func(fd int) (int, error) {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		check(t, err)
		t.Cleanup(func() { _ = unix.Close(epoll) })
		return epoll, watch(epoll, fd, onEdges)
	}
	inner, err := epollOf(int(guest.Pairs[0].Out.Kick))
	for err == nil {
		_, err = epollOf(inner)
	}
	if _, err := epollOf(b.queue(0).FD()); err == nil {
		t.Fatal("the front end has not used the ways up")
	}
	b.queue(0).ShedSignals()
	_, err = epollOf(b.queue(0).FD())
	check(t, err)
	eventually(t, "the cause", func() bool { return strings.Contains(fmt.Sprint(b.FrontEnd().Faults), "too many epolls") })
}

// lingering returns a socket whose last close blocks until the test's end.
func lingering(t *testing.T) *os.File {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	check(t, err)
	defer conn.Close()
	file, err := conn.File()
	check(t, err, conn.SetLinger(3600))
	for err == nil {
		_, err = unix.SendmsgN(int(file.Fd()), make([]byte, 1<<20), nil, nil, unix.MSG_DONTWAIT)
	}
	return file
}

func TestADescriptorThatCannotBeClosedHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	for name, m := range map[string]frontend.Message{
		"received":       {Request: frontend.SetOwner, Flags: frontend.FlagVersion},
		"never received": {Request: 99, Flags: frontend.FlagVersion},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, stuck := open(t), lingering(t)
			conn := b.dial(t)
			// The messages wait until ours is the last reference.
			check(t, conn.Sync(), b.Freeze(), conn.Send(m), conn.SendBytes([]byte{1}, int(stuck.Fd())), stuck.Close())
			b.Thaw()
			check(t, conn.AwaitClose())
			b.servesAnother(t)
			if len(b.quarantine) == 0 {
				t.Error("no close has blocked")
			}
			check(t, b.Freeze())
			b.end(t, endpoint.Removed)
		})
	}
}

func TestASecondFrontEndIsTurnedAway(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{})
	check(t, b.dial(t).AwaitClose())
	if told := b.takeFailures(); !strings.Contains(told, "second front end") {
		t.Errorf("told %q", told)
	}
	b.exchange(t, guest)
}

// held counts the process's descriptors, and its mappings of guests' files.
func held(t *testing.T) [2]int {
	fds, err := os.ReadDir("/proc/self/fd")
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	check(t, err, mapsErr)
	return [2]int{len(fds), strings.Count(string(maps), "/memfd:")}
}

func TestAThousandConnectionsLeaveNothing(t *testing.T) {
	open(t).end(t, endpoint.Removed) // the first makes what all share
	before := held(t)
	b, event := open(t), eventfd(t)
	idle := held(t)
	for i := range 1000 {
		// None waits until the one before has been noticed to be gone.
		guest := newGuest(t, frontend.Config{Protocol: frontend.ProtocolLog, RingSize: 4})
		check(t, guest.Attach(b.dial(t)), guest.SendMemory(), guest.StartLogging(), guest.Conn.Sync())
		switch i % 4 {
		case 0:
			check(t, guest.Stop())
		case 1:
			check(t, guest.Conn.SendBytes([]byte{12, 0}, event, event))
		case 2:
			check(t, guest.Conn.Send(frontend.Message{Request: frontend.SetMemTable, Flags: frontend.FlagVersion, FDs: []int{event}}))
		}
		check(t, guest.Close())
	}
	b.await(t, nic.NoFrontEnd)
	eventually(t, fmt.Sprint("no more descriptors and mappings than ", idle), func() bool { return held(t) == idle })
	b.end(t, endpoint.Removed)
	if before[0]++; held(t) != before || mapped.Load() != 0 {
		t.Errorf("%v descriptors and mappings are left of %v, and %d bytes", held(t), before, mapped.Load())
	}
}

// awaitHandling returns when all that was sent has been handled, whatever replies that had, or the connection has ended.
func awaitHandling(conn *frontend.Conn) {
	err := conn.Send(frontend.Message{Request: frontend.GetQueueNum, Flags: frontend.FlagVersion})
	for reply := make([]byte, 20); err == nil && reply[0] != byte(frontend.GetQueueNum); {
		_, err = io.ReadFull(conn.Socket, reply)
	}
}

// FuzzProtocol sends messages to a back end whose rings run. Each is a request, flags, a choice
// of descriptors and a length, and then its payload.
func FuzzProtocol(f *testing.F) {
	add := func(messages ...[]byte) { f.Add(slices.Concat(messages...)) }
	seed := func(r frontend.Request, files byte, payload []byte) []byte {
		return append([]byte{byte(r), 9, files, byte(len(payload))}, payload...)
	}
	for r := range frontend.NetSetMTU + 2 {
		add(seed(r, 0, frontend.RingState(1, 2)), seed(r, 1, frontend.Words(1)), seed(r, 2, frontend.Words(4096, 0)))
	}
	small := frontend.MemoryTable(frontend.Placement{Virtual: 0x1000, Size: 8192})
	moved := frontend.RingAddresses{Ring: 1, Descriptors: 0x1000, Available: 0x1100, Used: 0x1200, Logged: true, LogAt: 1 << 40}
	add(seed(frontend.SetMemTable, 2, small), seed(frontend.SetVringNum, 0, frontend.RingState(1, 4)), seed(frontend.SetVringAddr, 0, moved.Bytes()),
		seed(frontend.SetLogBase, 2, frontend.Words(4, 0)), seed(frontend.SetFeatures, 0, frontend.Words(uint64(offered))), seed(frontend.GetVringBase, 0, frontend.RingState(1, 0)))

	f.Fuzz(func(t *testing.T, script []byte) {
		b := open(t)
		guest := b.attach(t, frontend.Config{RingSize: 4})
		choices := [][]int{nil, {eventfd(t)}, {memfd(t, 1<<16)}, {memfd(t, 1<<16), memfd(t, 4096)}, {pipe(t)}}
		for len(script) >= 4 {
			payload := script[4:min(4+int(script[3]), len(script))]
			m := frontend.Message{Request: frontend.Request(script[0]), Flags: frontend.Flags(script[1]), Payload: payload, FDs: choices[int(script[2])%len(choices)]}
			if script = script[4+len(payload):]; guest.Conn.Send(m) != nil {
				break
			}
			awaitHandling(guest.Conn)
			_, _, _ = b.read()
			_ = b.write(offload.VirtioHeader{}, frameOf(60, 0))
			b.queue(0).AskForSignal()
		}
		guest.Disconnect()
		b.servesAnother(t)
		if b.end(t, endpoint.Removed); mapped.Load() != 0 {
			t.Errorf("%d bytes are still mapped", mapped.Load())
		}
	})
}
