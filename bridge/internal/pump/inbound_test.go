package pump

import (
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
)

func TestBigFramesThatTheTAPRefusesComeSinglyAndThenRestAWhile(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const segments = 80
		p := newFakePort(t)
		n := p.add(func(s *Settings) { s.Merging.MaxSizeIPv4 = 1 << 18 })
		ring, frames := NewRing(p.hardware, p.scratch, n.Queue), segmentsOf(t, n.mac, farMAC, 0, segments)
		writesFor := func() [][]byte {
			// The runt shifts the frames that are kept.
			p.card.arrived, n.tap.written = slices.Concat([][]byte{make([]byte, 13)}, frames), nil
			ring.Step()
			return n.tap.written
		}
		if got := len(writesFor()); got != 1 {
			t.Errorf("%d writes to a TAP that takes big frames", got)
		}
		n.tap.longest = 1 << 16
		var singly [][]byte
		for _, frame := range frames {
			singly = append(singly, plain(frame))
		}
		equalFrames(t, "a TAP that refuses them", writesFor(), singly...)
		if got := len(writesFor()); got != 2 {
			t.Errorf("%d writes just after that", got)
		}
		n.tap.longest = 0
		time.Sleep(time.Second)
		if got := len(writesFor()); got != 1 {
			t.Errorf("%d writes a second later", got)
		}
		if rx, _ := n.totals(); rx.Frames != 4*segments || rx.Bytes != 4*segments*(tcpHeaders+mss) || ring.Intake() != 4*(1+segments) {
			t.Errorf("an intake of %d, and %+v", ring.Intake(), rx)
		}
	})
}

func TestTheRateInHoldsForSegmentsThatMerge(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const rate Rate = 100e6
		p := newFakePort(t)
		n := p.add(func(s *Settings) { s.RateIn = rate })
		ring, frames := NewRing(p.hardware, p.scratch, n.Queue), segmentsOf(t, n.mac, farMAC, 0, 20)
		for start := time.Now(); time.Since(start) < floodTime; time.Sleep(time.Millisecond) {
			p.card.arrived, n.tap.written, ring.resting = frames, nil, false
			ring.Step()
		}
		rx, _ := n.totals()
		checkRate(t, rx.Bytes, rate)
	})
}

func TestAStepTellsWhatMayFollowIt(t *testing.T) {
	p := newFakePort(t)
	n, sibling := p.add(nil), p.add(nil)
	ring := NewRing(p.hardware, p.scratch, n.Queue)
	p.card.arrived = segmentsOf(t, n.mac, farMAC, 0, ring.maxBatch+1)
	toWire, toSibling := plain(tcpFrame(t, farMAC, n.mac, 0, 0, 10)), plain(tcpFrame(t, sibling.mac, n.mac, 0, 0, 10))
	sequelOf := func(reads ...[]byte) worker.Sequel {
		n.tap.waiting = reads
		return n.reader.Step().Sequel
	}
	got := []worker.Sequel{ring.Step().Sequel, ring.Step().Sequel, sequelOf(toSibling), sequelOf(toWire), sequelOf(slices.Repeat([][]byte{toWire}, maxSendBatch+1)...)}
	if want := []worker.Sequel{worker.MoreWork, worker.Replies, worker.MoreWork, worker.Nothing, worker.MoreWork}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
