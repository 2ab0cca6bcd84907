package worker

import "time"

const (
	// napLimit is for how long after work a worker may nap.
	napLimit = 10 * time.Millisecond
	// A nap pays if sleeps come less than napGap apart, and have done so for napStreak of them.
	napGap    = 4 * time.Millisecond
	napStreak = 12
)

// napper decides whether a worker naps: sleeps without telling Go's scheduler. That keeps the
// runtime's monitor thread polling, at about a percent of a core. Telling it costs that
// thread a wake-up for each of ours, which is less only while those are few.
type napper struct {
	// paidUntil moves on by napGap with each sleep, and so runs ahead of a clock while they are dense.
	paidUntil time.Duration
}

// naps takes note of a sleep that begins.
func (n *napper) naps(now time.Duration) bool {
	lead := min(max(n.paidUntil-now, 0)+napGap, 2*napStreak*napGap)
	n.paidUntil = now + lead
	return lead > napStreak*napGap
}
