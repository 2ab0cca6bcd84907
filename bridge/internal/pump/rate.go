package pump

import (
	"sync/atomic"
	"time"
)

// Rate is in bits per second, of frames as they are on the wire without their FCS.
type Rate uint64

// timeFor is how long so many bytes take at the rate, which is not 0.
func (r Rate) timeFor(bytes int) time.Duration {
	return time.Duration(uint64(bytes) * 8 * uint64(time.Second) / uint64(r))
}

const (
	// burst is the unused time that a NIC may make up for. It covers a worker
	// that was woken late.
	burst = 20 * time.Millisecond
	// maxLead is how far received frames may run ahead of the rate. The ring then
	// rests until the rate has caught up, so this is also the longest that a
	// frame waits, and TCP sees a drop-tail queue of that length.
	maxLead = 30 * time.Millisecond
	// A drop may cost TCP a retransmission timeout, 200 ms at least. So for a
	// while after the limit last acted, a NIC may make up for a longer pause.
	recoveryBurst  = 250 * time.Millisecond
	recoveryWindow = 700 * time.Millisecond
)

var epoch = time.Now()

// clock reads the monotonic time on which limiters count.
func clock() time.Duration { return time.Since(epoch) }

// limiter is a token bucket kept as one time, so that all the workers of a NIC
// share it without a lock.
type limiter struct {
	// busyUntil is when all that has passed would have, at the rate.
	busyUntil atomic.Int64
	// recoverUntil is the end of the recovery window.
	recoverUntil atomic.Int64
	// held is the time in which frames have waited for the rate, or were dropped for it.
	held stopwatch
}

func (l *limiter) reset() {
	l.busyUntil.Store(int64(clock()))
	l.recoverUntil.Store(0)
}

// lead is how far the traffic is ahead of the rate, if it is positive.
func (l *limiter) lead(now time.Duration) time.Duration {
	return time.Duration(l.busyUntil.Load()) - now
}

// charge accounts for frames that have passed.
func (l *limiter) charge(now, cost time.Duration) {
	earliest := now - burst
	if int64(now) < l.recoverUntil.Load() {
		earliest = now - recoveryBurst
	}
	for {
		old := l.busyUntil.Load()
		if l.busyUntil.CompareAndSwap(old, max(old, int64(earliest))+int64(cost)) {
			return
		}
	}
}

// fits reports whether frames of that cost stay within maxLead.
func (l *limiter) fits(now, cost time.Duration) bool {
	return max(l.lead(now), 0)+cost <= maxLead
}

// admit charges for a received frame, or reports that it is over the limit. A
// frame that takes longer than maxLead by itself passes when nothing is owed.
func (l *limiter) admit(now, cost time.Duration) bool {
	if l.lead(now) > 0 && !l.fits(now, cost) {
		l.acted(now)
		return false
	}
	l.charge(now, cost)
	return true
}

// acted opens the recovery window. Received frames are held back until the rate has caught up.
func (l *limiter) acted(now time.Duration) {
	l.recoverUntil.Store(int64(now + recoveryWindow))
	l.held.cover(now, now+min(max(l.lead(now), 0), maxLead))
}
