package linkmon

import "time"

// PollInterval bounds how long a change that has no event goes unnoticed.
const PollInterval = 700 * time.Millisecond

// epoch aligns all the polls of a process, since waking costs more than a reading.
var epoch = time.Now()

// UntilPoll returns the time to the process's next tick. Ticks are
// [PollInterval] apart.
func UntilPoll() time.Duration { return untilTick(PollInterval) }

func untilTick(interval time.Duration) time.Duration { return interval - time.Since(epoch)%interval }

// A pacer lets a burst of work through at once, and then holds it to a steady
// rate. Each piece of work is charged a time, which is paid off as time passes.
type pacer struct {
	// credit is how much may be owed before work has to wait.
	credit time.Duration
	// paidAt is when all charges so far will have been paid off.
	paidAt time.Time
}

// next is the earliest time for more work.
func (p *pacer) next() time.Time { return p.paidAt.Add(-p.credit) }

func (p *pacer) charge(now time.Time, cost time.Duration) { p.paidAt = later(p.paidAt, now).Add(cost) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
