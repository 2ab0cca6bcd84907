package pump

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func (n *fakeNIC) checkHeldBack(t *testing.T, when string, wantIn, wantOut time.Duration) {
	t.Helper()
	isNear := func(got, want time.Duration) bool { return (got - want).Abs() <= want/20 }
	if in, out := n.NIC.HeldBack(); !isNear(in, wantIn) || !isNear(out, wantOut) {
		t.Errorf("%s: held back for %v in and %v out, want %v and %v", when, in, out, wantIn, wantOut)
	}
}

func TestOverlappingSpansCountOnce(t *testing.T) {
	var s stopwatch
	for _, span := range [][2]time.Duration{{10, 20}, {12, 15}, {18, 25}, {40, 41}, {41, 41}} {
		s.cover(span[0], span[1])
	}
	if got := s.total.Load(); got != 16 {
		t.Errorf("got %d, want 16", got)
	}
}

func TestASenderIsHeldBackOnlyWhileItsFramesWait(t *testing.T) {
	for _, rate := range []Rate{1e6, 200e6} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				p := newFakePort(t)
				n := p.add(limitedTo(rate))
				read := plain(n.datagram(0))
				for range 100 {
					time.Sleep(2 * rate.timeFor(len(read)))
					n.send(read)
				}
				n.checkHeldBack(t, "at half the rate", 0, 0)

				// A worker sleeps for whole milliseconds, so at a high rate it is mostly behind that.
				for start := time.Now(); time.Since(start) < floodTime; time.Sleep(n.reader.Park().Truncate(time.Millisecond) + time.Millisecond) {
					for len(n.tap.waiting) < longestQueue {
						n.tap.waiting = append(n.tap.waiting, read)
					}
					for p.card.sent = nil; n.reader.Step().Frames != 0 && len(n.tap.waiting) != 0; {
					}
				}
				n.checkHeldBack(t, "in a flood", 0, floodTime)

				n.tap.waiting = nil
				for !n.reader.Flush() {
				}
				n.runFor(floodTime, func() {})
				n.checkHeldBack(t, "after the flood", 0, floodTime)
			})
		})
	}
}

func TestAReceiverIsHeldBackOnlyAboveItsRate(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		sibling, n := p.add(nil), p.add(func(s *Settings) { s.RateIn = rate })
		ring, frame := NewRing(p.hardware, p.scratch, n.Queue), tcpFrame(t, n.mac, farMAC, 0, 0, mss)
		receive := func(frames int) {
			for p.card.arrived = slices.Repeat([][]byte{frame}, frames); ring.Step().Frames != 0; {
			}
		}
		for range 100 {
			time.Sleep(2 * rate.timeFor(len(frame)))
			receive(1)
		}
		n.checkHeldBack(t, "at half the rate", 0, 0)
		for start := time.Now(); time.Since(start) < floodTime; time.Sleep(ring.Park()) {
			receive(250)
		}
		n.checkHeldBack(t, "in a flood from the wire", floodTime, 0)
		for start, read := time.Now(), large(t, n.mac, sibling.mac, 60); time.Since(start) < floodTime; time.Sleep(5 * time.Millisecond) {
			sibling.send(read)
		}
		n.checkHeldBack(t, "in a flood from a sibling", 2*floodTime, 0)
		sibling.checkHeldBack(t, "without a limit", 0, 0)
	})
}
