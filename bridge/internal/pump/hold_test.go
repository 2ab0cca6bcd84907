package pump

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/test/frames"
)

// heldRing is a NIC's ring on hold, and what the NIC is to get.
type heldRing struct {
	*Ring
	card *fakeCard
	tap  *fakeTAP
	to   frames.Sender
	want [][]byte
}

func newHeldRing(t *testing.T) *heldRing {
	p := newFakePort(t)
	n := p.add(nil)
	r := &heldRing{Ring: NewRing(p.hardware, p.scratch, n.Queue), card: p.card, tap: n.tap, to: frames.Sender{From: farMAC, To: n.mac}}
	r.Hold()
	return r
}

// arrive gives the card frames, takes a step, and then overwrites the buffers that have been used.
func (r *heldRing) arrive(count int) {
	for range count {
		frame := r.to.UDP(farIP, "192.0.2.10", 1, 2, fmt.Sprint(len(r.want)))
		r.want, r.card.arrived = append(r.want, plain(frame)), append(r.card.arrived, frame)
	}
	buffers := slices.Clone(r.card.arrived)
	r.Step()
	for _, used := range buffers[:len(buffers)-len(r.card.arrived)] {
		clear(used)
	}
}

func TestAHoldEndsWhenItIsOpenedOrTooOld(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		opened, forgotten := newHeldRing(t), newHeldRing(t)
		time.Sleep(time.Minute) // Its time runs from the first frame.
		if forgotten.Step(); forgotten.Park() != worker.UntilSignal {
			t.Error("an empty hold keeps its worker awake")
		}
		for _, r := range []*heldRing{opened, forgotten} {
			r.arrive(10)
			equalFrames(t, "a held ring's TAP", r.tap.written)
		}
		opened.Open()
		time.Sleep(forgotten.Park())
		forgotten.Step()
		for _, r := range []*heldRing{opened, forgotten} {
			equalFrames(t, "the TAP", r.tap.written, r.want...)
		}
	})
}

func TestAFloodEndsAHoldAndNeverFillsTheRing(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		r := newHeldRing(t)
		for range 400 {
			// That is less than a step delivers.
			if r.arrive(shortFrameBatch - 1); len(r.card.arrived) != 0 {
				t.Fatalf("after %d frames some are left in the ring", len(r.want))
			}
		}
		equalFrames(t, "the TAP", r.tap.written, r.want...)
	})
}
