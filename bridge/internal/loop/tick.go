package loop

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
)

const (
	// Each tick checks every trusted TAP, and this many untrusted ones.
	untrustedPerTick = 4
	// slowTicks is how many ticks pass between the checks that can wait.
	slowTicks = 4
	// unusedPortTime is how long a group's port stays open without NICs, since a
	// container that ends is often replaced at once.
	unusedPortTime = 2 * time.Second
)

// tick polls for the changes that cause no event. Idle untrusted NICs take turns, so
// that their number adds next to nothing to the cost.
func (l *Loop) tick() {
	l.ticks++
	for _, p := range slices.Clone(l.ports) {
		if len(p.nics) == 0 && time.Since(p.unusedSince) > unusedPortTime {
			p.close()
			continue
		}
		if l.ticks%slowTicks == 0 && (p.location.Bond || p.refused != nil || p.unfit != nil) || p.state == portAttached && p.location.Renamed() {
			p.wake()
		}
		received := false
		turns := (len(p.nics) + untrustedPerTick - 1) / untrustedPerTick
		for i, n := range p.nics {
			if n.active() {
				l.heart.Beat()
				busy := n.warnAboutDrops()
				n.tick(l.ticks+i, turns, busy)
				received = received || busy && n.config.RateIn == 0 // a limit has the card drop on purpose
			}
		}
		// Reading the card's counter costs a firmware command, so an idle port goes
		// without.
		if received {
			p.warnAboutCardDrops()
		}
	}
}

// tick polls one NIC. Each NIC of a port is given a different turn, which spreads
// their checks over the ticks.
func (n *NIC) tick(turn, untrustedTurns int, busy bool) {
	if n.tap.Pinned() && (!n.loop.shared() || turn%slowTicks == 0) && n.tap.NameGone() {
		n.log.Info("the TAP's namespace has lost its name; letting go of it")
		n.end(closed)
		return
	}
	if n.warnings.addressErr != nil {
		n.warnings.addressErr = n.tap.AwaitAddresses(n.config.Addresses, 0)
		n.wake()
	}
	interval := 1
	if n.config.Trust == policy.TrustOff {
		interval = untrustedTurns
		// Some settings that decide on merging change without an event.
		if busy || turn%interval == 0 {
			n.watch.Check()
		}
	}
	if !n.link.Foreign && n.phase == running && turn%interval == 0 && n.tap.Harden() != nil {
		n.tapTouched.Store(true) // the round tries again, and tells of the error
		n.wake()
	}
	// A reading for the counters may have been the first to see a change.
	link, stale := n.watch.Latest()
	if n.needsPolling() || stale != nil || !link.Same(n.link) || n.config.Port.KeepFCS && turn%slowTicks == 0 {
		n.wake()
	}
}
