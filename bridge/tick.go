package bridge

import (
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
)

const (
	// Each tick checks every trusted TAP, and this many untrusted ones. Those take
	// turns, so that their number adds next to nothing to the cost of being idle.
	untrustedPerTick = 4
	// groupsPerTick is how many TAPs have their groups read in a tick, while groups have traffic.
	groupsPerTick = 8
	// slowTicks is how many ticks pass between the checks that can wait.
	slowTicks = 4
)

// turn says which checks are due for a NIC. Each NIC of a port has its own, which
// spreads their checks over the ticks.
type turn struct{ untrusted, groups, slow bool }

func (p *port) tick(ticks int) {
	if ticks%slowTicks == 0 && p.mayChangeUnseen() || p.attached() && p.card.Renamed(p.location) {
		p.wake()
	}
	if (ticks%slowTicks == 0 || p.places.areUrgent()) && p.sharePlaces() != nil {
		p.wake() // its round tries again, and reports the error
	}
	rounds := (len(p.nics) + untrustedPerTick - 1) / untrustedPerTick
	groupRounds, sawGroups := (len(p.nics)+groupsPerTick-1)/groupsPerTick, p.queues.siblings.SawGroups()
	watchDrops := false
	for i, n := range p.nics {
		p.loop.heart.Beat()
		due := turn{untrusted: (ticks+i)%rounds == 0, groups: sawGroups && (ticks+i)%groupRounds == 0, slow: (ticks+i)%slowTicks == 0 || len(p.nics) == 1}
		watchDrops = n.tick(due) || watchDrops
	}
	p.pollNeighbourhood()
	// Reading the card's counter costs a firmware command, so an idle port goes without.
	if watchDrops {
		p.drops.warn(p.log)
	}
}

func (p *port) pollNeighbourhood() {
	if !p.attached() {
		return
	}
	for _, router := range p.neighbourhood.poll(p.parent) {
		if holder := p.macs.claims[router]; holder != nil && holder.tenant.guarded() {
			holder.yield()
		}
	}
	if p.neighbourhood.outdated && p.refreshNeighbourhood() != nil {
		p.wake() // its round tries again, and reports the error
	}
}

// mayChangeUnseen is true of a bond, whose members have events of their own, and of a
// port that is unfit for a reason which may pass.
func (p *port) mayChangeUnseen() bool {
	return p.location.Bond || p.openErr != nil || p.missesFramesErr != nil
}

func (b *Bridge) tick(due turn) (expectsNoDrops bool) {
	if !b.phase.active() {
		return false
	}
	if due.slow && b.link.tap.NameGone() {
		b.log.Info("the TAP's namespace has lost its name; letting go of it")
		b.end(closed)
		return false
	}
	busy, untrusted := b.counters.warnAboutDrops(b.log), b.spec.Trust == nic.TrustOff
	b.refusals.collect()
	joined := due.groups && b.groups.read(0)
	// Some settings that decide on merging change without an event.
	if untrusted && (busy || due.untrusted) {
		b.link.tap.Check()
	}
	hardened := b.phase != running || untrusted && !due.untrusted || b.link.harden() == nil
	// A reading for the counters may have been the first to see a change.
	latest, stale := b.link.tap.Latest()
	changed := b.addresses.recheck() || stale != nil || !latest.Same(b.link.State)
	sawRouter := due.untrusted && !slices.Equal(b.tenant.standing().Routers, b.report.Load().standing.Routers)
	if changed || joined || sawRouter || !hardened || b.needsRound() || b.spec.KeepFCS && due.slow {
		b.wake()
	}
	return busy && !b.queues.pump.LimitsReceiving()
}
