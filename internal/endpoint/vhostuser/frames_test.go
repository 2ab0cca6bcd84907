package vhostuser

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/sim/frontend"
)

func TestWhatIsOfferedNeverShrinks(t *testing.T) {
	guest := open(t).attach(t, frontend.Config{Protocol: frontend.ProtocolMultiqueue})
	if o := guest.Offered; o.Features&0x9_7c62_998b != 0x9_7c62_998b || o.Protocol&0x1f != 0x1f || o.Queues < 32 {
		t.Errorf("guests that run on an earlier release could not reconnect to %#x", o)
	}
}

func drawLayout(t *rapid.T, length int, f frontend.Features) frontend.Layout {
	cuts := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 13), rapid.IntRange(1, length-1)), 0, 3).Draw(t, "cuts")
	slices.Sort(cuts)
	layout := frontend.Layout{Cuts: cuts, Indirect: f.Has(frontend.Indirect) && rapid.Bool().Draw(t, "indirect")}
	if layout.Indirect {
		layout.Direct = rapid.IntRange(0, len(cuts)).Draw(t, "direct")
	}
	return layout
}

func TestFramesCrossInAnyLayoutAndAreLogged(t *testing.T) {
	b := open(t)
	rapid.Check(t, func(t *rapid.T) {
		config := frontend.Config{
			Features: frontend.HasProtocol, Protocol: frontend.ProtocolLog, FirstIndex: rapid.SampledFrom([]uint16{0, 65533}).Draw(t, "first"),
			Regions: []frontend.Placement{{Size: 4 << 20}, {Size: 4 << 20, Offset: 4096}},
		}
		for _, feature := range []frontend.Features{frontend.Version1, frontend.Mergeable, frontend.Indirect, frontend.EventIndex, frontend.InOrder} {
			if rapid.Bool().Draw(t, "feature") {
				config.Features |= feature
			}
		}
		config.Buffers = frontend.Buffers{Bytes: 1536, Layout: drawLayout(t, 1536, config.Features)}
		longest := 1536 - 12
		if config.Features.Has(frontend.Mergeable) {
			longest = 65000
		}
		guest := b.attach(t, config)
		check(t, guest.StartLogging(), guest.Conn.Sync())
		in, out := guest.Pairs[0].In, guest.Pairs[0].Out
		for i, length := range rapid.SliceOfN(rapid.IntRange(14, longest), 1, 6).Draw(t, "lengths") {
			frame := frameOf(length, i)
			check(t, out.Send(frontend.Header{}, frame, drawLayout(t, length, config.Features)))
			if header, got, errno := b.read(); !bytes.Equal(got, frame) || header != (offload.VirtioHeader{}) {
				t.Fatalf("read %d of %d bytes, after %x: %v", len(got), length, header, errno)
			}
			cut := rapid.IntRange(0, length).Draw(t, "cut")
			if errno := b.write(offload.VirtioHeader{}, frame[:cut], frame[cut:]); errno != 0 {
				t.Fatalf("write: %v", errno)
			}
			got, err := in.Receive(patience)
			if check(t, err, out.Flush(patience)); !bytes.Equal(got.Frame, frame) {
				t.Fatalf("the guest got %d of %d bytes", len(got.Frame), length)
			}
		}
		check(t, guest.Stop())
		_, err := guest.CheckLog()
		if check(t, err); in.Base != in.UsedIndex() || out.Base != out.UsedIndex() {
			t.Fatalf("the rings stopped at %d and %d", in.Base, out.Base)
		}
	})
}

func offloaded(kind offload.GSOType, flags offload.VirtioFlags) (h offload.VirtioHeader) {
	h.SetGSOType(kind)
	h.SetFlags(flags)
	if kind != offload.GSONone {
		h.SetGSOSize(1448)
	}
	h.SetChecksumStart(34)
	h.SetChecksumOffset(16)
	return h
}

func TestAGuestGetsOnlyWhatItHasAgreedOn(t *testing.T) {
	b := open(t)
	const tso4 = frontend.GuestChecksum | frontend.GuestTSO4
	for name, c := range map[string]struct {
		features frontend.Features
		header   offload.VirtioHeader
		length   int
		errno    syscall.Errno
		flags    frontend.HeaderFlags
	}{
		"merged":                     {tso4 | frontend.Mergeable, offloaded(offload.GSOTCPv4, offload.NeedsChecksum), 9000, 0, frontend.NeedsChecksum},
		"merged, the other family":   {tso4 | frontend.Mergeable, offloaded(offload.GSOTCPv6, offload.NeedsChecksum), 9000, endpoint.NotAgreed, 0},
		"merged, with ECN":           {tso4 | frontend.Mergeable, offloaded(offload.GSOTCPv4|offload.GSOECN, offload.NeedsChecksum), 9000, endpoint.NotAgreed, 0},
		"merged, in a short buffer":  {tso4, offloaded(offload.GSOTCPv4, offload.NeedsChecksum), 9000, endpoint.NotAgreed, 0},
		"too long for the buffer":    {0, offload.VirtioHeader{}, 9000, endpoint.BufferTooShort, 0},
		"an unfinished checksum":     {0, offloaded(0, offload.NeedsChecksum), 60, endpoint.NotAgreed, 0},
		"a good checksum":            {frontend.GuestChecksum, offloaded(0, offload.DataValid), 60, 0, frontend.DataValid},
		"a good checksum, not asked": {0, offloaded(0, offload.DataValid), 60, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			guest := b.attach(t, frontend.Config{Features: frontend.Basic | c.features, Buffers: frontend.Buffers{Bytes: 1536}})
			if errno := b.write(c.header, frameOf(c.length, 0)); errno != c.errno {
				t.Fatalf("got %v, want %v", errno, c.errno)
			} else if errno == 0 {
				if got, err := guest.Pairs[0].In.Receive(patience); err != nil || got.Header.Flags != c.flags {
					t.Errorf("the guest got %+v, %v", got.Header, err)
				}
			}
			b.exchange(t, guest)
		})
	}
}

func TestAGuestMayAskOnlyForWhatItHasAgreedOn(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{Features: frontend.Basic | frontend.HostChecksum | frontend.HostTSO4})
	tidied := offloaded(offload.GSOTCPv4, offload.NeedsChecksum)
	tidied.SetHeaderLen(3000)
	for gso, want := range map[frontend.GSO]syscall.Errno{frontend.GSOTCP4: 0, frontend.GSOTCP6: syscall.EINVAL, frontend.GSOUDP: syscall.EINVAL, 0x21: syscall.EINVAL} {
		asked := frontend.Header{Flags: 0xff, GSO: gso, HeaderLength: 0xffff, SegmentSize: 1448, ChecksumStart: 34, ChecksumOffset: 16, NumBuffers: 0xffff}
		check(t, guest.Pairs[0].Out.Send(asked, frameOf(3000, 0), frontend.Layout{}))
		if header, _, errno := b.read(); errno != want || errno == 0 && header != tidied {
			t.Errorf("type %#x gives %x, %v", gso, header, errno)
		}
	}
}

func TestRoomIsWhatTheGuestHasGiven(t *testing.T) {
	b := open(t)
	in := b.attach(t, frontend.Config{Buffers: frontend.Buffers{Manual: true}}).Pairs[0].In
	room := func(length int) int {
		batch := b.queue(0).BeginWrites(0)
		defer batch.End()
		return batch.Room(length)
	}
	if errno := b.write(offload.VirtioHeader{}, frameOf(60, 0)); room(60) != 0 || errno != endpoint.NoBuffer {
		t.Fatalf("an empty ring has room for %d, and gives %v", room(60), errno)
	}
	check(t, in.Post(13))
	if errno := b.write(offload.VirtioHeader{}, frameOf(30000, 0)); errno != endpoint.NoBuffer || in.UsedIndex() != 0 {
		t.Errorf("a frame for 20 buffers gives %v, and has used %d", errno, in.UsedIndex())
	}
	if errno := b.write(offload.VirtioHeader{}, frameOf(60, 0)); errno != 0 || room(1500) != 12 || room(9000) != 2 {
		t.Errorf("%v; 12 buffers have room for %d, or %d long ones", errno, room(1500), room(9000))
	}
}

// edges returns a function that reports whether a queue has signalled since the last call.
func edges(t *testing.T, q endpoint.Queue) func() bool {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	check(t, err, watch(epoll, q.FD(), onEdges))
	t.Cleanup(func() { _ = unix.Close(epoll) })
	return func() bool {
		n, _ := unix.EpollWait(epoll, make([]unix.EpollEvent, 1), 0)
		return n == 1
	}
}

func TestAGuestKicksOnlyAReaderThatSleeps(t *testing.T) {
	for _, features := range []frontend.Features{frontend.Basic, frontend.Basic | frontend.EventIndex} {
		b := open(t)
		guest := b.attach(t, frontend.Config{Features: features})
		b.exchange(t, guest)
		send := func() { check(t, guest.Pairs[0].Out.Send(frontend.Header{}, frameOf(60, 0), frontend.Layout{})) }
		signalled := edges(t, b.queue(0))
		for range 3 {
			signalled()
			if send(); signalled() || !b.queue(0).AskForSignal() {
				t.Fatal("a busy reader was kicked, or is not told of the frame before it sleeps")
			}
			if _, _, errno := b.read(); errno != 0 || b.queue(0).AskForSignal() {
				t.Fatal("an empty ring keeps the reader awake")
			}
			if send(); !signalled() {
				t.Fatal("a sleeping reader was not kicked")
			}
			_, _, _ = b.read()
		}
	}
}

func TestEachSendRingHasOneQueue(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{Features: frontend.Linux | frontend.Multiqueue, Protocol: frontend.ProtocolMultiqueue, Pairs: 3})
	for queues, want := range [][][]int{{{0, 1, 2}}, {{0, 2}, {1}}, {{0}, {1}, {2}}, {{0}, {1}, {2}, nil}} {
		check(t, b.AddQueues(queues+1))
		for i, pair := range guest.Pairs {
			check(t, pair.Out.Send(frontend.Header{}, frameOf(60, i), frontend.Layout{}))
		}
		for i := range want {
			var got []int
			for buffer := make([]byte, 200); ; got = append(got, int(buffer[offload.VirtioHeaderLen])) {
				if _, errno := b.queue(i).Read(buffer); errno != 0 {
					break
				}
			}
			b.queue(i).EndReads()
			if slices.Sort(got); !slices.Equal(got, want[i]) {
				t.Errorf("queue %d of %d reads the rings %v, want %v", i, queues+1, got, want[i])
			}
		}
	}
}

func TestFramesWaitForCarrierAndAreThenDiscarded(t *testing.T) {
	t.Parallel()
	b := open(t)
	guest := b.attach(t, frontend.Config{})
	check(t, b.SetCarrier(false), guest.Pairs[0].Out.Send(frontend.Header{}, frameOf(60, 0), frontend.Layout{}))
	if _, _, errno := b.read(); errno != syscall.EAGAIN {
		t.Errorf("without carrier a read gives %v", errno)
	}
	check(t, guest.Pairs[0].Out.Flush(patience))
	eventually(t, "the frame to be counted", func() bool { return b.discarded.Load() == 1 })
}

func TestAStoppedRingIsLeftAlone(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{})
	check(t, guest.Stop(), guest.Pairs[0].Out.Send(frontend.Header{}, frameOf(60, 0), frontend.Layout{}))
	_, _, readErrno := b.read()
	if errno := b.write(offload.VirtioHeader{}, frameOf(60, 0)); errno != syscall.EIO || readErrno != syscall.EAGAIN {
		t.Errorf("a write gives %v, and a read %v", errno, readErrno)
	}
	b.await(t, nic.Connected)
	check(t, guest.Start())
	b.admit(t, guest)
	if _, frame, _ := b.read(); len(frame) != 60 {
		t.Error("the frame that waited was lost")
	}
}

func TestAFrameCostsNoAllocation(t *testing.T) {
	b := open(t)
	pair := b.attach(t, frontend.Config{}).Pairs[0]
	frame, buffer, q := frameOf(60, 0), make([]byte, 200), b.queue(0)
	for range 101 {
		check(t, pair.Out.Send(frontend.Header{}, frame, frontend.Layout{}))
	}
	pieces, failed := [][]byte{make([]byte, offload.VirtioHeaderLen), frame}, false
	allocations := testing.AllocsPerRun(100, func() {
		pair.In.Arm()
		_, errno := q.Read(buffer)
		q.EndReads()
		failed = failed || errno != 0 || q.Write(pieces) != 0
	})
	if allocations != 0 || failed {
		t.Errorf("%v allocations; failed: %v", allocations, failed)
	}
}

func TestEverySignalArrives(t *testing.T) {
	b := open(t)
	guest := b.attach(t, frontend.Config{Features: frontend.Basic})
	in := guest.Pairs[0].In
	// The kernel keeps a completion for each, and has room for only so many.
	for i := range 5000 {
		_, _ = in.Call.Take()
		in.Arm()
		_ = b.write(offload.VirtioHeader{}, frameOf(60, i))
		if count, _ := in.Call.Take(); count != 1 {
			t.Fatalf("frame %d came with %d signals", i, count)
		}
		_, err := in.Receive(patience)
		check(t, err)
	}
	if _, err := in.Receive(0); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a further frame: %v", err)
	}
}
