// Package pace keeps whoever causes a storm of events from making the daemon spin.
package pace

import "time"

// A Pacer lets a burst of work through at once, and then holds it to a steady
// rate. Each piece of work is charged a time, which is paid off as time passes.
type Pacer struct {
	// Credit is how much may be owed before work has to wait.
	Credit time.Duration
	// paidAt is when all charges so far will have been paid off.
	paidAt time.Time
}

// Next is the earliest time for more work.
func (p *Pacer) Next() time.Time { return p.paidAt.Add(-p.Credit) }

// Charge accounts for a piece of work.
func (p *Pacer) Charge(cost time.Duration) {
	if now := time.Now(); now.After(p.paidAt) {
		p.paidAt = now
	}
	p.paidAt = p.paidAt.Add(cost)
}

// Forgive lets the next piece of work through at once.
func (p *Pacer) Forgive() { p.paidAt = time.Time{} }
