package pump

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

func onVLAN(id uint16) func(*Settings) { return func(s *Settings) { s.VLAN = id } }

func TestARingMergesAndCountsWhatItDrops(t *testing.T) {
	p := newFakePort(t)
	n := p.add(nil)
	p.card.arrived = append(segmentsOf(t, n.mac, farMAC, 0, 3), make([]byte, 13), make([]byte, 1523), tcpFrame(t, broadcast, n.mac, 0, 0, 10))
	ring := NewRing(p.hardware, p.scratch, n.Queue)
	ring.Step()
	rx, _ := n.totals()
	if len(n.tap.written) != 1 || rx.Frames != 3 || rx.LargeSegments != 3 || rx.Drops["runt"] != 1 || rx.Drops["too_long"] != 1 || rx.Drops["own_frame"] != 1 {
		t.Errorf("%d writes, and %+v", len(n.tap.written), rx)
	}
	if ring.Step().Frames != 0 || ring.Park() != worker.UntilSignal {
		t.Error("an empty ring keeps its worker awake")
	}
}

func TestShortFramesComeInShortBatches(t *testing.T) {
	p := newFakePort(t)
	n := p.add(nil)
	ring := NewRing(p.hardware, p.scratch, n.Queue)
	for _, c := range []struct{ payload, want int }{{10, shortFrameBatch}, {1400, ring.maxBatch}} {
		p.card.arrived = slices.Repeat([][]byte{tcpFrame(t, n.mac, farMAC, 0, 0, c.payload)}, 2*ring.maxBatch)
		ring.Step()
		if got := ring.Step().Frames; got != c.want {
			t.Errorf("a batch of %d frames with %d bytes of payload, want %d", got, c.payload, c.want)
		}
	}
}

func TestAFullRingHoldsFramesBackInOrder(t *testing.T) {
	p := newFakePort(t)
	a, b := p.add(nil), p.add(nil)
	p.card.room, p.card.stalled = 2, true
	a.send(large(t, farMAC, a.mac, 5))
	last := tcpFrame(t, farMAC, b.mac, 0, 0, 10)
	b.send(plain(last))
	if rest := b.reader.Park(); len(b.tap.waiting) != 1 || rest == worker.UntilSignal {
		t.Fatalf("%d frames wait in the TAP, whose reader rests for %s", len(b.tap.waiting), rest)
	}
	p.card.stalled = false
	for range 3 {
		b.reader.Step()
	}
	equalFrames(t, "the card", p.card.sent, append(segmentsOf(t, farMAC, a.mac, 0, 5), last)...)
}

func TestAFloodLeavesRoomInASharedRing(t *testing.T) {
	p := newFakePort(t)
	flooder, other := p.add(nil), p.add(nil)
	other.send(plain(tcpFrame(t, farMAC, other.mac, 0, 0, 10)))
	p.card.stalled = true
	for range 10 {
		flooder.send(slices.Repeat([][]byte{plain(tcpFrame(t, farMAC, flooder.mac, 0, 0, 10))}, 100)...)
	}
	other.send(large(t, farMAC, other.mac, 10))
	if len(other.tap.waiting) != 0 || p.card.pending != 1+fairPending+10 {
		t.Errorf("the ring has %d packets, and %d frames wait behind the flood", p.card.pending, len(other.tap.waiting))
	}
}

func TestAResetCountsEachNICsOwnLoss(t *testing.T) {
	p := newFakePort(t)
	a, b := p.add(nil), p.add(nil)
	b.send(large(t, farMAC, b.mac, 7)) // these complete
	a.send()
	p.card.stalled = true
	a.send(large(t, farMAC, a.mac, 3))
	b.send(large(t, farMAC, b.mac, 2))
	p.card.sendErr = mlx5.ErrStopped
	b.send()
	_, aTx := a.totals()
	_, bTx := b.totals()
	if aTx.Drops["ring_reset"] != 3 || bTx.Drops["ring_reset"] != 2 || a.Counters.SendResets.Load() != 1 || p.failure != nil {
		t.Errorf("the drops are %v and %v, and the failure %v", aTx.Drops, bTx.Drops, p.failure)
	}

	p.card.sendErr = errors.New("beyond a reset")
	b.send()
	if !errors.Is(p.failure, p.card.sendErr) || b.reader.Park() != worker.UntilSignal {
		t.Errorf("the failure is %v", p.failure)
	}
}

func TestAResetCountsTheFramesOfLSORequests(t *testing.T) {
	p := newFakePort(t)
	f := &p.hardware.Features
	f.Checksum, f.MaxLSOPayload, f.MaxLSOHeader = true, 64<<10, 192
	p.sender = NewSender(p.hardware)
	n := p.add(nil)
	p.card.stalled, p.card.room = true, 3
	reads := [][]byte{large(t, farMAC, n.mac, 3), large(t, farMAC, n.mac, 1), large(t, farMAC, n.mac, 5), large(t, farMAC, n.mac, 7)}
	n.send(reads...)
	p.sender.Finish(time.Now())
	if _, tx := n.totals(); len(p.card.sent) != 3 || tx.Frames != 16 || tx.Drops["ring_reset"] != 16 {
		t.Errorf("%d requests for %d frames, and the drops are %v", len(p.card.sent), tx.Frames, tx.Drops)
	}
}

func TestTheWatchdogOutlastsAPeersPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFakePort(t)
		n := p.add(nil)
		p.card.stalled = true
		n.send(plain(tcpFrame(t, farMAC, n.mac, 0, 0, 10)))
		for _, c := range []struct {
			wait   time.Duration
			resets uint64
		}{{0, 0}, {3 * time.Second, 0}, {stallLimit, 1}, {2 * stallLimit, 1}} {
			time.Sleep(c.wait)
			n.send()
			if got := n.Counters.WatchdogResets.Load(); got != c.resets {
				t.Errorf("%d resets after another %s", got, c.wait)
			}
		}
	})
}

func TestSiblingsGetAFrameWholeOnlyIfTheyMerge(t *testing.T) {
	p := newFakePort(t)
	a, merging, xdp := p.add(onVLAN(7)), p.add(onVLAN(7)), p.add(func(s *Settings) { s.VLAN, s.Merging = 7, offload.Merging{} })
	trunk, elsewhere := p.add(func(s *Settings) { s.Merging = offload.Merging{} }), p.add(onVLAN(8))
	whole := large(t, merging.mac, a.mac, 4)
	a.send(whole, large(t, xdp.mac, a.mac, 2), large(t, trunk.mac, a.mac, 2), large(t, elsewhere.mac, a.mac, 2))

	equalFrames(t, "the NIC that merges", merging.tap.written, whole)
	cut, tagged := segmentsOf(t, xdp.mac, a.mac, 0, 2), segmentsOf(t, trunk.mac, a.mac, 7, 2)
	equalFrames(t, "the NIC that does not", xdp.tap.written, plain(cut[0]), plain(cut[1]))
	equalFrames(t, "the NIC without a VLAN", trunk.tap.written, plain(tagged[0]), plain(tagged[1]))
	equalFrames(t, "the NIC on another VLAN", elsewhere.tap.written)
	equalFrames(t, "the card", p.card.sent, segmentsOf(t, elsewhere.mac, a.mac, 7, 2)...)

	rx, _ := merging.totals()
	_, tx := a.totals()
	if rx.Frames != 4 || rx.Bytes != 4*(tcpHeaders+mss) || tx.Frames != 10 {
		t.Errorf("received %+v, and sent %+v", rx, tx)
	}
}

func TestABroadcastIsHeardOnceOnItsVLANAndNotByItsSender(t *testing.T) {
	p := newFakePort(t)
	a, same, other, trunk := p.add(onVLAN(7)), p.add(onVLAN(7)), p.add(onVLAN(8)), p.add(nil)
	own, ownTagged := tcpFrame(t, broadcast, a.mac, 0, 0, 10), tcpFrame(t, broadcast, a.mac, 7, 0, 10)
	a.send(plain(own))
	far, farTagged := tcpFrame(t, broadcast, farMAC, 0, 0, 10), tcpFrame(t, broadcast, farMAC, 8, 0, 10)
	p.card.arrived = [][]byte{farTagged, far}
	NewMulticastRing(p.hardware, p.scratch, &p.siblings).Step()

	equalFrames(t, "the card", p.card.sent, ownTagged)
	equalFrames(t, "the sender", a.tap.written)
	equalFrames(t, "its VLAN", same.tap.written, plain(own))
	equalFrames(t, "another VLAN", other.tap.written, plain(far))
	equalFrames(t, "the NIC without one", trunk.tap.written, plain(ownTagged), plain(farTagged), plain(far))
}

func TestNoFrameMakesOneStepLong(t *testing.T) {
	for name, to := range map[string]mlx5.MAC{"the wire": farMAC, "a sibling": {2, 0, 0, 0, 0, 2}, "all": broadcast} {
		p := newFakePort(t)
		a, b := p.add(untrusted), p.add(nil)
		read := large(t, to, a.mac, 5)
		(*offload.VirtioHeader)(read).SetGSOSize(1)
		a.tap.waiting = [][]byte{read}
		for done := 0; done < 5*mss; {
			a.reader.Step()
			now := max(len(p.card.sent), len(b.tap.written))
			if now == done || now > done+maxSendBatch {
				t.Fatalf("to %s: a step has taken %d segments to %d", name, done, now)
			}
			done = now
		}
	}
}

func TestAnUntrustedNICsFramesReachNoSiblingThatTheWireWouldNotGet(t *testing.T) {
	p := newFakePort(t)
	a, b := p.add(func(s *Settings) { s.VLAN = 7; untrusted(s) }), p.add(nil)
	a.send(plain(tcpFrame(t, b.mac, farMAC, 0, 0, 10)), plain(tcpFrame(t, b.mac, a.mac, 8, 0, 10)),
		plain(tcpFrame(t, mlx5.MAC{0x01, 0x80, 0xc2, 0, 0, 1}, a.mac, 0, 0, 10)), plain(tcpFrame(t, b.mac, a.mac, 0, 0, 1461)))
	_, tx := a.totals()
	for _, reason := range []string{"spoofed_source", "tagged", "link_local", "too_long"} {
		if tx.Drops[reason] != 1 {
			t.Errorf("%s: %d", reason, tx.Drops[reason])
		}
	}
	equalFrames(t, "the sibling and the card", slices.Concat(b.tap.written, p.card.sent))
}

// atRates runs a test for some rates, on a clock that moves only when it sleeps.
func atRates(t *testing.T, test func(t *testing.T, rate Rate)) {
	for _, rate := range []Rate{1e6, 30e6} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) { test(t, rate) })
		})
	}
}

const floodTime = 2 * time.Second

func checkRate(t *testing.T, bytes uint64, rate Rate) {
	t.Helper()
	if share := float64(bytes) * 8 / floodTime.Seconds() / float64(rate); share < 0.98 || share > 1.04 {
		t.Errorf("%.3f of the rate has passed", share)
	}
}

func TestTheRateInDropsTheExcessBeforeAWrite(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		n := p.add(func(s *Settings) { s.RateIn = rate })
		ring := NewRing(p.hardware, p.scratch, n.Queue)
		frame, offered := tcpFrame(t, n.mac, farMAC, 0, 0, mss), uint64(0)
		for start := time.Now(); time.Since(start) < floodTime; {
			p.card.arrived = slices.Repeat([][]byte{frame}, 250)
			offered += 250
			for ring.Step().Frames != 0 {
			}
			rest := ring.Park()
			if rest > 50*time.Millisecond || len(p.card.arrived) != 0 {
				t.Fatalf("the ring rests for %s, with %d frames in it", rest, len(p.card.arrived))
			}
			time.Sleep(rest)
		}
		rx, _ := n.totals()
		checkRate(t, rx.Bytes, rate)
		if rx.Frames != uint64(len(n.tap.written)) || rx.Frames+rx.Drops["rate_limit"] != offered {
			t.Errorf("%d frames were offered and %d written: %+v", offered, len(n.tap.written), rx)
		}
	})
}

func TestTheRateInHoldsBetweenSiblings(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		a, b := p.add(nil), p.add(func(s *Settings) { s.RateIn = rate })
		read := large(t, b.mac, a.mac, 60)
		for start := time.Now(); time.Since(start) < floodTime; time.Sleep(5 * time.Millisecond) {
			a.send(read)
		}
		rx, _ := b.totals()
		checkRate(t, rx.Bytes, rate)
		if _, tx := a.totals(); rx.Frames+rx.Drops["rate_limit"] != tx.Frames {
			t.Errorf("%d frames were sent: %+v", tx.Frames, rx)
		}
	})
}

func TestATraceOfDropsLeavesOutWhatPasses(t *testing.T) {
	p := newFakePort(t)
	n := p.add(untrusted)
	frames, stop, _ := n.NIC.Trace(1, true, 100)
	defer stop()
	spoofed := tcpFrame(t, farMAC, farMAC, 0, 0, 200)
	n.send(plain(tcpFrame(t, farMAC, n.mac, 0, 0, 10)), plain(spoofed), plain(spoofed))
	if got := <-frames; got.Drop != DropSpoofed || got.Length != len(spoofed) || !slices.Equal(got.Data, spoofed[:100]) || len(frames) != 0 {
		t.Errorf("got %+v", got)
	}
}
