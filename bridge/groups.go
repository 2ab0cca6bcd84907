package bridge

import (
	"reflect"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
)

const (
	// reportDelay is the longest from a join until a worker has read its report. Linux takes
	// 30 ms at most (igmp_ifc_event, mld_ifc_event), and the rest is for a busy machine.
	reportDelay = 250 * time.Millisecond
	// syncDelay is the wait for a group whose report has come first. Linux 7.3 passes the groups of a
	// VLAN device down in a work item (netif_rx_mode_queue), which may run after the report has left.
	syncDelay = 100 * time.Millisecond
	// A TAP is looked at for its frames' sake every lookGap, after a burst of lookBurst.
	lookGap   = 250 * time.Millisecond
	lookBurst = 40
)

// groups owns which multicast a NIC gets. The kernel has no event for a join, so the TAP's
// list is read when the TAP sends a report, when it changes, and in turns while groups have traffic.
type groups struct {
	tap    endpoint.Link
	latest endpoint.Groups
	readAt time.Time
	// changedAt, unless zero, is from when on the TAP may have had what interest lacks.
	changedAt time.Time
	// interest was made for the rules beside it.
	interest *pump.Interest
	rules    *guard.Rules
}

// read takes a reading for a change that may be so old, and reports whether that differs.
// A TAP that cannot be read gets all groups.
func (g *groups) read(age time.Duration) (changed bool) {
	started := time.Now()
	now, err := g.tap.Groups()
	if err != nil {
		now = endpoint.Groups{All: true}
	}
	if changed = !reflect.DeepEqual(now, g.latest); changed && g.changedAt.IsZero() {
		g.changedAt = started.Add(-min(age+reportDelay, started.Sub(g.readAt)))
	}
	g.latest, g.readAt = now, started
	return changed
}

// interestUnder stays the same pointer while nothing changes.
func (g *groups) interestUnder(rules *guard.Rules) *pump.Interest {
	if g.interest == nil || rules != g.rules || !g.changedAt.IsZero() {
		var age time.Duration
		if !g.changedAt.IsZero() {
			age = time.Since(g.changedAt)
		}
		g.interest, g.rules, g.changedAt = g.interest.Follow(g.latest, rules, age), rules, time.Time{}
	}
	return g.interest
}

// looks paces the readings that workers ask for, since a tenant's frames cause them.
type looks struct {
	*pump.Looks
	pace  pace.Pacer
	timer *time.Timer
}

// start reports whether a look is to be taken in this round, and for how long it has been asked for.
func (l *looks) start() (since time.Duration, started bool) {
	since, asked := l.Asked()
	if !asked {
		return 0, false
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	if wait := time.Until(l.pace.Next()); wait > 0 {
		l.timer = time.AfterFunc(wait, l.Wake)
		return since, false
	}
	l.pace.Charge(lookGap)
	l.Start()
	return since, true
}
