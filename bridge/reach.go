package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// No query tells whether a port loops the host's frames back, so that is measured. The host
// sends a probe to one NIC by each of its paths into the card, and the NIC's ring catches it.
// A probe that is not looped back goes to the switch, from a MAC and for a MAC that are at home there.
const (
	// The pauses double, since the card learns of a new MAC a little later than we list it.
	firstProbeGap = 50 * time.Millisecond
	// A path counts as blind when probesInVain have had their time. Rare ones follow, in case that changes.
	probesInVain, mostDoublings = 4, 10
)

// reach is what has been measured on a port.
type reach struct {
	rings *pump.Switch
	wake  func()
	// trials has the paths that the host uses.
	trials []*trial
}

type trial struct {
	parent.Path
	pump.Probe
	sent int
	next time.Time
	// blind is set once probes have been in vain, until one arrives.
	blind bool
}

func (t *trial) isOpen() bool { return !t.Arrived.Load() && !t.blind }

// follow starts afresh for each path that the host has begun to use.
func (r *reach) follow(paths []parent.Path) {
	var trials []*trial
	for _, path := range paths {
		if i := slices.IndexFunc(r.trials, func(t *trial) bool { return t.Path == path }); i >= 0 {
			trials = append(trials, r.trials[i])
		} else if !path.Idle {
			trials = append(trials, &trial{Path: path, Probe: pump.Probe{Probe: neighbour.NewProbe()}})
		}
	}
	r.trials = trials
}

// step sends the probes that are due, for as long as send has somebody to send them to.
func (r *reach) step(send func(*trial) bool) {
	probes := &pump.Probes{Wake: r.wake}
	for _, t := range r.trials {
		// Further probes may follow one that has arrived.
		if !t.Arrived.Load() || time.Now().Before(t.next) {
			probes.List = append(probes.List, &t.Probe)
		}
	}
	if len(probes.List) == 0 {
		probes = nil
	}
	r.rings.Probes.Store(probes)
	for _, t := range r.trials {
		switch {
		case t.Arrived.Load():
			t.blind = false
		case time.Now().Before(t.next):
		case send(t):
			gap := firstProbeGap << min(t.sent, mostDoublings)
			t.blind, t.sent, t.next = t.sent >= probesInVain, t.sent+1, time.Now().Add(gap)
			time.AfterFunc(gap, r.wake)
		case !t.blind: // those so far may have found no rule
			t.sent = 0
		}
	}
}

func (r *reach) problem(location mlx5.Location) error {
	var blind []string
	for _, t := range r.trials {
		if t.blind {
			blind = append(blind, t.Name)
		}
	}
	if len(blind) == 0 {
		return nil
	}
	return nic.Cure(fmt.Errorf("%w; where the host is not needed, a flag ends this check", location.NoLoopback(blind)), nic.KeyNoLoopback, "")
}

func (p *port) measureReach() error {
	paths, err := p.parent.Paths()
	if err == nil {
		p.reach.follow(paths)
	}
	p.reach.step(func(t *trial) bool {
		for _, n := range p.nics {
			if mac, vlan, ok := n.witness(); ok {
				_ = p.parent.Send(t.Path, neighbour.Tagged(t.Frame(mac, t.Source), vlan)) // the host's own frames would fare no better
				return true
			}
		}
		return false
	})
	return err
}

// wantsHost is false for a NIC that does without the host.
func (b *Bridge) wantsHost() bool { return !b.spec.NoLoopback && !b.macs.takesParents }

func (b *Bridge) witness() (mac mlx5.MAC, vlan uint16, ok bool) {
	q := b.queues
	if b.phase != running || !b.wantsHost() || q.aside || q.paused || !q.serving() || len(q.installed.Unicast) == 0 {
		return mac, 0, false
	}
	mac = q.installed.Unicast[0]
	return mac, q.made.VLAN, !b.port.places.placeless[mac]
}

// offerAsWitness wakes a port that has had nobody to send its probes to.
func (b *Bridge) offerAsWitness() {
	waits := func(t *trial) bool { return !t.Arrived.Load() && !time.Now().Before(t.next) }
	if _, _, ok := b.witness(); ok && slices.ContainsFunc(b.port.reach.trials, waits) {
		b.port.wake()
	}
}

// awaitReach lets a start end only once its status says what was measured.
func (b *Bridge) awaitReach() {
	const patience = firstProbeGap << (probesInVain + 1)
	for deadline, open := time.Now().Add(patience), true; open && time.Now().Before(deadline); {
		open = false
		_ = b.call(func() error { // it fails only for a NIC that has ended
			_, _, ok := b.witness()
			if open = ok && slices.ContainsFunc(b.port.reach.trials, (*trial).isOpen); !open && b.reachProblem() != nil {
				b.converge()
			}
			return nil
		})
		if open {
			time.Sleep(time.Millisecond)
		}
	}
}

func (b *Bridge) reachProblem() error {
	if !b.wantsHost() {
		return nil
	}
	return b.port.reach.problem(b.port.location)
}
