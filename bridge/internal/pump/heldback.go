package pump

import (
	"sync/atomic"
	"time"
)

// stopwatch adds up spans of the limiters' clock. What the spans of several queues have in common counts once.
type stopwatch struct{ total, countedUntil atomic.Int64 }

func (s *stopwatch) cover(from, to time.Duration) {
	for counted := s.countedUntil.Load(); counted < int64(to); counted = s.countedUntil.Load() {
		if s.countedUntil.CompareAndSwap(counted, int64(to)) {
			s.total.Add(int64(to) - max(counted, int64(from)))
			return
		}
	}
}

// HeldBack returns for how long the rate limits have made the NIC's frames wait, or dropped them.
func (n *NIC) HeldBack() (in, out time.Duration) {
	return time.Duration(n.in.held.total.Load()), time.Duration(n.out.held.total.Load())
}

// countHeldBack follows each step of a reader that has a rate. Frames wait for as long as the
// NIC is ahead of that, and then until the worker wakes, which at a high rate is far longer.
func (r *Reader) countHeldBack() {
	held := r.awaitsRate() || r.stopped == batchDone && r.ahead.pending()
	if !held && r.heldAt == 0 {
		return
	}
	out, now := &r.queue.NIC.out, clock()
	if r.heldAt != 0 {
		out.held.cover(r.heldAt, now)
	}
	if r.heldAt = 0; held {
		r.heldAt = now
		out.held.cover(now, now+r.timeUntilRate(now))
	}
}

// timeUntilRate is how long a reader that is ahead of its rate sleeps.
func (r *Reader) timeUntilRate(now time.Duration) time.Duration {
	return min(max(r.queue.NIC.out.lead(now), 0), pendingSleepLimit)
}
