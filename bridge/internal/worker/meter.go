package worker

import (
	"sync/atomic"
	"time"
)

// meter adds up the time of the rounds that move frames. The thread's CPU time would not do:
// it includes spinning, and leaves out the time that frames waited for the thread to get a CPU.
// While work goes on, the meter reads the clock once in a round.
type meter struct {
	busy atomic.Int64
	// countedUntil is the start of the round or, while working, the end of the one before.
	countedUntil time.Duration
	working      bool
}

func (m *meter) beginRound() {
	if !m.working {
		m.countedUntil = time.Since(epoch)
	}
}

func (m *meter) endRound(moved Load) {
	if m.working = moved.Frames != 0; m.working {
		now := time.Since(epoch)
		m.busy.Add(int64(now - m.countedUntil))
		m.countedUntil = now
	}
}

// pause leaves out the time until the next round.
func (m *meter) pause() { m.working = false }

// Busy returns for how long the worker has moved frames. Sleeps, holds and polls that find nothing do not count.
func (w *Worker) Busy() time.Duration { return time.Duration(w.meter.busy.Load()) }
