package loop

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/linkmon"
	"github.com/rdmatap/rdmatap/internal/parent"
	"github.com/rdmatap/rdmatap/mlx5"
)

// portState says whether a port's device is there.
type portState uint8

const (
	// portLost: the device or the parent is gone, and is being looked for.
	portLost portState = iota
	portAttached
	// portClosed: no NIC uses it any more.
	portClosed
)

// port is one port of a card with its own interface, the parent, and all that
// the NICs on it have in common.
type port struct {
	loop  *Loop
	log   *eventlog.Log
	due   bool // guarded by the loop's mutex
	state portState
	nics  []*NIC
	// unusedSince is when the last NIC left.
	unusedSince time.Time

	location mlx5.Location  // where the port is, or was last seen
	parent   *parent.Parent // nil unless attached
	finding  retry
	again    retry

	// What the latest round has observed.
	parentLink linkmon.State
	conflicts  map[mlx5.MAC]error
	link       mlx5.Link
	linkKnown  bool
	// cardEvent is set when the device has told of something, such as a new speed.
	cardEvent atomic.Bool
	// refused is why the parent would now be refused, unfit why it misses frames,
	// and err what went wrong in that round.
	refused, unfit, err error
	// stuck is set for good once a base could not be destroyed.
	stuck atomic.Pointer[error]

	// base has the device context and the send rings. A NIC with workers of its
	// own makes it; in a group the port does, from baseConfig, and it gets the multicast.
	base       *queueSet
	baseConfig mlx5.Config
	rebuilding retry
	siblings   pump.Switch
	// followed is false while the switch and the parent's modes may lag behind the NICs' filters.
	followed bool

	// claims has the NIC that holds each address, and pinned the one whose own it is.
	claims, pinned map[mlx5.MAC]*NIC
	cardDrops      cardDrops
}

// portAt returns the loop's port for a location, attached.
func (l *Loop) portAt(location mlx5.Location, log *eventlog.Log) (*port, error) {
	for _, p := range slices.Clone(l.ports) {
		if !p.isAt(location) {
			continue
		}
		// What has just been found may be newer than what the loop has seen.
		if p.state == portAttached && p.location.Index != location.Index {
			p.lose(errors.New("the parent was replaced"))
		}
		if p.state == portLost {
			return p, p.attach(location)
		}
		return p, nil
	}
	p := &port{loop: l, log: log, claims: map[mlx5.MAC]*NIC{}, pinned: map[mlx5.MAC]*NIC{}, unusedSince: time.Now()}
	if l.shared() {
		p.log = eventlog.New(l.logger.With(zap.String("parent", location.Interface)), nil)
	}
	if err := p.attach(location); err != nil {
		return nil, err
	}
	for _, warning := range location.Warnings() {
		p.log.Warn(warning)
	}
	l.ports = append(l.ports, p)
	return p, nil
}

func (p *port) isAt(location mlx5.Location) bool {
	return p.location.Index == location.Index ||
		p.location.PCIAddress != "" && p.location.PCIAddress == location.PCIAddress && p.location.Port == location.Port
}

func (p *port) attach(location mlx5.Location) error {
	netdev, err := parent.Open(p.loop.monitor, location.Index, p.wake)
	if err != nil {
		return err
	}
	link, _ := netdev.State() // it has just been read
	if link.Gone {
		_ = netdev.Close()
		return fmt.Errorf("%w: %q has just been removed", mlx5.ErrNotFound, location.Interface)
	}
	p.state, p.parent, p.refused, p.unfit, p.err = portAttached, netdev, nil, nil, nil
	p.moveTo(location)
	p.seeParent(link)
	p.wakeNICs()
	p.wake()
	return nil
}

func (p *port) moveTo(location mlx5.Location) {
	p.location = location
	p.cardDrops.follow(location)
}

func (p *port) seeParent(link linkmon.State) {
	if !link.Same(p.parentLink) {
		logLink(p.log, "the parent changed", link)
	}
	if link.Up != p.parentLink.Up || link.Carrier != p.parentLink.Carrier {
		p.linkKnown = false
	}
	p.parentLink = link
	p.location.Interface, p.location.MTU = link.Name, link.MTU
}

// lose lets go of a device that is gone. The TAPs stay.
func (p *port) lose(why error) {
	if p.state != portAttached {
		return
	}
	if p.base != nil {
		p.log.Failure("lost the device; the TAP stays, without carrier, until it returns", why)
	}
	p.finding.afterFailureOf(p.base, p.wake)
	p.state = portLost
	for _, n := range p.nics {
		p.loop.heart.Beat()
		n.loseDevice()
	}
	p.detach()
	p.wakeNICs()
	p.wake()
}

// detach gives up the base and all that is held on the parent. The result, which
// is nil if there was no base, is ready once that has been destroyed.
func (p *port) detach() (destroyed <-chan error) {
	if p.base != nil {
		destroyed = p.loop.retire(p.base, toNobody, p.noteStuck)
		p.base = nil
	}
	if p.parent != nil {
		_ = p.parent.Close() // what it held may have gone with the interface
		p.parent = nil
	}
	clear(p.claims)
	p.siblings.Set(nil)
	p.conflicts, p.link, p.linkKnown, p.followed = nil, mlx5.Link{}, false, false
	p.rebuilding.reset()
	return destroyed
}

func (p *port) close() (destroyed <-chan error) {
	p.state = portClosed
	destroyed = p.detach()
	p.finding.reset()
	p.again.reset()
	p.loop.ports = slices.DeleteFunc(p.loop.ports, func(other *port) bool { return other == p })
	return destroyed
}

func (p *port) noteStuck(err error) {
	p.log.Failure("a verbs call does not return", err)
	p.stuck.Store(&err)
	p.wake()
}

func (p *port) wakeNICs() {
	for _, n := range p.nics {
		n.wake()
	}
}

// portView is what of a port bears on all its NICs.
type portView struct {
	state       portState
	location    mlx5.Location
	up, carrier bool
	mac         mlx5.MAC
	link        mlx5.Link
	base        *queueSet
	baseFailed  bool
	problems    string
}

func (p *port) view() portView {
	return portView{
		state: p.state, location: p.location, up: p.parentLink.Up, carrier: p.parentLink.Carrier, mac: p.parentLink.MAC,
		link: p.link, base: p.base, baseFailed: p.base != nil && p.base.failed, problems: fmt.Sprint(p.problems(), p.err),
	}
}

// round observes the port, and wakes the NICs that anything new concerns.
func (p *port) round() {
	before, conflicts := p.view(), p.conflicts
	var err error
	switch {
	case p.state == portClosed:
		return
	case p.state == portAttached:
		err = p.observe()
		if errors.Is(err, mlx5.ErrGone) {
			p.lose(err)
			return
		}
		p.again.after(err, p.wake)
	case p.finding.waiting():
		return
	default:
		err = p.findAgain()
		if err != nil {
			p.finding.later(p.wake)
		}
	}
	p.err = err
	if err != nil {
		p.log.Failure(retrying, err)
	}

	changed := p.view() != before || !maps.EqualFunc(conflicts, p.conflicts, func(a, b error) bool { return a.Error() == b.Error() })
	for _, n := range p.nics {
		if changed || n.inDoubt() || n.queues != nil && n.queues.err() != nil {
			n.wake()
		}
	}
}

// findAgain looks for a port that went away. Its verbs name and interface
// index may have changed.
func (p *port) findAgain() error {
	location, err := p.location.Refresh()
	if err != nil {
		return fmt.Errorf("find the port again: %w", err)
	}
	return p.attach(location)
}

func (p *port) observe() error {
	link, _ := p.parent.State() // after a failed reading the last good one serves
	if link.Gone {
		return fmt.Errorf("%w: the parent was removed", mlx5.ErrGone)
	}
	joined := link.Master != p.parentLink.Master
	p.seeParent(link)
	// Its master may be a bond. udev renames a new device a moment after it appears.
	if joined || p.refused != nil || p.location.Renamed() {
		p.refused = p.refresh()
		if errors.Is(p.refused, mlx5.ErrGone) {
			return p.refused
		}
	}
	p.unfit = p.location.Check()

	conflicts, conflictsErr := p.parent.Conflicts()
	if conflictsErr == nil {
		p.conflicts = conflicts
	}
	baseErr := p.repairBase()
	if p.cardEvent.Swap(false) {
		p.linkKnown = false
	}
	linkErr := p.queryLink()
	return errors.Join(conflictsErr, baseErr, linkErr, p.follow())
}

// refresh reads again where the port is: udev may have renamed the device. The
// error wraps mlx5.ErrGone if another interface carries the port now.
func (p *port) refresh() error {
	location, err := p.location.Refresh()
	switch {
	case err != nil:
		return err
	case location.Index != p.location.Index && location.Bond:
		return fmt.Errorf("%w: the parent has joined a bond", mlx5.ErrGone)
	case location.Index != p.location.Index:
		return fmt.Errorf("%w: the parent was replaced", mlx5.ErrGone)
	}
	p.moveTo(location)
	return nil
}

// queryLink asks the card for the port's state, if that may have changed.
func (p *port) queryLink() error {
	if p.base == nil || p.linkKnown {
		return nil
	}
	link, err := p.base.port.Link()
	if err == nil {
		p.link, p.linkKnown = link, true
	}
	return err
}

// linked says whether frames can cross the port. A bond stays up while any
// member is, whatever the first port says.
func (p *port) linked() bool { return (p.link.Up || p.location.Bond) && p.parentLink.Carrier }

// problems are those that all the port's NICs share.
func (p *port) problems() (problems []error) {
	if why := errors.Join(p.refused, p.unfit); why != nil {
		problems = append(problems, fmt.Errorf("the parent is no longer fit for use: %w", why))
	}
	if stuck := p.stuck.Load(); stuck != nil {
		problems = append(problems, *stuck)
	}
	return problems
}
