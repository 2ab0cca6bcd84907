package mlx5

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

func TestFramesCrossBothWaysLapAfterLap(t *testing.T) {
	for name, options := range map[string]simtest.Options{
		"current": {Card: simctl.Config{RunsCrossRingEnd: true}},
		"jumbo":   {MTU: 9000},
		"old":     {Card: simctl.Config{Profile: simctl.Old}},
	} {
		t.Run(name, func(t *testing.T) {
			withEachDriver(t, options, func(t *testing.T, r *rig) {
				r.exchange(640, r.port.device.location.MTU+14)
				counters, features := r.sim.Counters(), r.port.Features()
				queue := counters.ReceiveQueues[slices.IndexFunc(counters.ReceiveQueues, func(q simctl.ReceiveQueue) bool { return q.Live && q.Ready })]
				if (queue.StridingFrames != 0) != features.Striding || (queue.CompressedCQEs != 0) != features.Compression {
					t.Errorf("the port claims %+v, and the card saw %+v", features, queue)
				}
			})
		})
	}
}

func TestPlainCardFallsBackToOneQueuePair(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{Profile: simctl.Plain}}, func() {
		r := newRig(t, Config{RxQueueSize: 256}, ourMAC)
		if f := r.port.Features(); f.Mode != ModeVerbs || f.Queues != 1 || len(f.Fallbacks) == 0 {
			t.Errorf("the port uses %+v", f)
		}
		r.exchange(300, 1514)
		r.deliver(r.inbound(0, 60), r.inbound(1, 60))
		if lost, err := r.ResetReceive(); lost != 2 || err != nil {
			t.Errorf("ResetReceive = %d, %v; want 2", lost, err)
		}
		r.exchange(8, 1514)
	})
}

func TestShortFramesArePaddedWithZeros(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		runts := r.sim.Counters().Send.Runts
		for _, length := range []int{59, 14, 18, 19} {
			frame := r.outbound(-1, length)
			r.queue(frame, 0, Packet{})
			r.sim.Must(r.finishSends())
			r.wantOnWire(append(frame, make([]byte, 60-length)...))
		}
		if r.sim.Counters().Send.Runts != runts {
			t.Error("the padding was left to the card")
		}
	})
}

const tcpHeaders = 14 + 20 + 20

func tcpFrame(to, from MAC, port, id, sequence int, payload []byte) []byte {
	ip := &layers.IPv4{Version: 4, TTL: 64, Id: uint16(id), Protocol: layers.IPProtocolTCP, SrcIP: net.IP{198, 18, 0, 1}, DstIP: net.IP{198, 18, 0, 2}}
	tcp := &layers.TCP{SrcPort: layers.TCPPort(port), DstPort: 80, Seq: uint32(sequence), ACK: true}
	check(tcp.SetNetworkLayerForChecksum(ip))
	buffer := gopacket.NewSerializeBuffer()
	check(gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{DstMAC: to[:], SrcMAC: from[:], EthernetType: layers.EthernetTypeIPv4}, ip, tcp, gopacket.Payload(payload)))
	return buffer.Bytes()
}

func TestOffloads(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		direct, payload := r.port.Features().Mode == ModeDirect, r.outbound(0, 4000)

		want := tcpFrame(farMAC, ourMAC, 1, 0, 0, payload[:101])
		spoilt := bytes.Clone(want)
		spoilt[50]++
		r.queue(spoilt, 0, Packet{Checksum: true})
		r.queue(spoilt, 0, Packet{})
		r.sim.Must(r.finishSends())
		r.wantOnWire(want, spoilt)

		copy(want, ourMAC[:])
		copy(spoilt, ourMAC[:])
		r.deliver(want, spoilt)
		if got := r.wantReceived(want, spoilt); (got[0].Flags&rings.ChecksumGood != 0) != direct || got[1].Flags&rings.ChecksumGood != 0 {
			t.Errorf("a good and a bad checksum gave flags %#x and %#x", got[0].Flags, got[1].Flags)
		}
		if !direct {
			return
		}
		r.queue(tcpFrame(farMAC, ourMAC, 1, 0, 0, payload), tcpHeaders, Packet{MSS: 1448})
		r.sim.Must(r.finishSends())
		for i, segment := range slices.Collect(slices.Chunk(payload, 1448)) {
			r.wantOnWire(tcpFrame(farMAC, ourMAC, 1, i, i*1448, segment))
		}
	})
}

func TestSendRefusesWhatWouldStopTheRing(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		header, payload := r.outbound(0, MaxHeader+1), r.Buffer(100)
		for name, p := range map[string]Packet{
			"a short header":          {Header: header[:17], Payload: payload},
			"a long header":           {Header: header, Payload: payload},
			"LSO without a header":    {Payload: payload, MSS: 50},
			"LSO with a long header":  {Header: header[:193], Payload: payload, MSS: 50},
			"LSO without a payload":   {Header: header[:tcpHeaders], MSS: 50},
			"LSO beyond the card's":   {Header: header[:tcpHeaders], Payload: make([]byte, r.port.Features().MaxLSOPayload+1), MSS: 50},
			"a tunnel in no IP":       {Header: header[:100], Payload: payload, Checksum: true, InnerIP: 64},
			"LSO with only 18 inline": {Header: header[:18], Payload: payload, MSS: 50},
		} {
			if err := r.Send(&p); !errors.Is(err, ErrBadPacket) || r.Pending() != 0 {
				t.Errorf("%s: Send gave %v", name, err)
			}
		}
		r.exchange(2, 100)
	})
}

func TestFullSendRingLosesNothing(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		var want [][]byte
		for {
			frame := r.outbound(len(want), 60)
			buffer := r.Buffer(len(frame))
			copy(buffer, frame)
			if err := r.Send(&Packet{Payload: buffer}); errors.Is(err, ErrFull) {
				break
			}
			want = append(want, frame)
		}
		if len(want) != 256 || r.Pending() != 256 {
			t.Errorf("a ring of 256 took %d frames, with %d pending", len(want), r.Pending())
		}
		r.sim.Must(r.finishSends())
		r.wantOnWire(want...)
	})
}

// wake sleeps on the queue's descriptor as a worker would.
func (r *rig) wake() error {
	r.t.Helper()
	r.until("an event", func() bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(r.FD()), Events: unix.POLLIN}}, 100)
		return n == 1
	})
	return r.Wake()
}

func TestArmedQueueWakesEveryTime(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		for i := range 6 { // the card counts events in two bits
			if first, second := must(r.Arm(true)), must(r.Arm(true)); !first || second {
				t.Fatalf("arming twice reported the changes %v and %v", first, second)
			}
			r.sim.Must(r.wire.Send(r.inbound(i, 60)))
			r.sim.Must(r.wake())
			r.wantReceived(r.inbound(i, 60))
			r.queue(r.outbound(i, 60), 0, Packet{})
			r.sim.Must(r.Flush())
			r.sim.Must(r.wake())
			if sent := must(r.Reclaim()); sent != 1 {
				t.Fatalf("woken with %d frames sent", sent)
			}
		}
	})
}

func TestQueuesDoNotAllocate(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		const rounds = 30
		header, frames := r.outbound(0, 300), make([]Frame, 4)
		r.deliver(slices.Repeat([][]byte{r.inbound(0, 1000)}, (rounds+1)*len(frames))...)
		var p Packet
		if n := testing.AllocsPerRun(rounds, func() {
			for _, size := range [...]struct{ header, payload int }{{0, 100}, {54, 100}, {300, 100}, {18, 1}} {
				buffer := r.Buffer(size.payload)
				copy(buffer, header)
				p = Packet{Header: header[:size.header], Payload: buffer}
				check(r.Send(&p))
			}
			check(r.Flush())
			must(r.Arm(true))
			for received := 0; r.Pending() != 0 || received < len(frames); {
				must(r.Reclaim())
				received += must(r.Receive(frames[received:]))
				check(r.Wake())
				_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1000}, nil)
			}
			check(r.Release())
		}); n != 0 {
			t.Errorf("%v allocations a batch", n)
		}
	})
}

func TestResetSendCuresAStoppedRing(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		for range 2 {
			r.exchange(40, 1514)
			r.sim.Must(r.sim.Control.Inject(simctl.SendError))
			for i := range 10 {
				r.queue(r.outbound(i, 100), 0, Packet{})
			}
			if err := r.finishSends(); !errors.Is(err, ErrStopped) {
				t.Fatalf("a failed send gave %v", err)
			}
			if err := r.ResetSend(); err != nil || r.Pending() != 0 {
				t.Fatalf("ResetSend gave %v and left %d pending", err, r.Pending())
			}
		}
		r.exchange(300, 1514)
	})
}

func TestResetReceiveCuresAStoppedRing(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		for range 2 {
			r.exchange(40, 1514)
			r.sim.Must(r.sim.Control.Inject(simctl.ReceiveProtectionError))
			r.sim.Must(r.wire.Send(r.inbound(0, 100)))
			if got, err := r.receive(1); len(got) != 0 || !errors.Is(err, ErrStopped) {
				t.Fatalf("a failed receive gave %d frames and %v", len(got), err)
			}
			if lost, err := r.ResetReceive(); lost != 1 || err != nil {
				t.Fatalf("ResetReceive = %d, %v; want 1", lost, err)
			}
		}
		r.exchange(300, 1514)
	})
}

func TestResetReceiveCountsWhatWasLost(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		frame := r.inbound(0, 100)
		r.deliver(slices.Repeat([][]byte{frame}, 20)...)
		r.wantReceived(frame, frame, frame)
		if lost, err := r.ResetReceive(); lost != 17 || err != nil {
			t.Errorf("ResetReceive = %d, %v; want 17", lost, err)
		}
		r.exchange(8, 1514)
	})
}

func TestOversizeFrameCostsOnlyItself(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		r.sim.Must(r.sim.Control.Inject(simctl.OversizeFrame))
		r.sim.Must(r.wire.Send(r.inbound(0, 100)))
		got, err := r.receive(1)
		if r.port.Features().Striding && errors.Is(err, ErrStopped) {
			must(r.ResetReceive())
		} else if err != nil || got[0].Flags != rings.TooLong || got[0].Data != nil {
			t.Fatalf("got %+v, %v", got, err)
		}
		r.exchange(300, 200)
	})
}

func TestNonsenseIsNotTakenForAStoppedRing(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		r.sim.Must(r.sim.Control.Inject(simctl.NonsenseLength))
		r.sim.Must(r.wire.Send(r.inbound(0, 100)))
		if got, err := r.receive(1); len(got) != 0 || !errors.Is(err, rings.ErrCorrupt) || errors.Is(err, ErrStopped) {
			t.Errorf("got %d frames and %v", len(got), err)
		}
	})
}

func TestRefusedResetIsTriedAgainWithTheFailedState(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		r.sim.Must(r.sim.Control.Inject(simctl.ReceiveProtectionError))
		r.sim.Must(r.wire.Send(r.inbound(0, 100)))
		if _, err := r.receive(1); !errors.Is(err, ErrStopped) {
			t.Fatalf("a failed receive gave %v", err)
		}
		r.sim.Must(r.sim.Control.FailCommand(1, syscall.EINVAL))
		must(r.ResetReceive())
		r.sim.Must(r.sim.Control.FailCommand(1, syscall.EINVAL))
		r.sim.Must(r.ResetSend())
		r.exchange(8, 1514)
	})
}
