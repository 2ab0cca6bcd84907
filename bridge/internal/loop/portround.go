package loop

import (
	"errors"
	"fmt"
	"maps"

	"github.com/rdmatap/rdmatap/mlx5"
)

// portView holds the parts of a port's state that concern all its NICs. A round
// compares two of them to see whether to wake the NICs.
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
	before, conflicts, segments := p.view(), p.conflicts, p.segments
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
		p.roundRetry.after(err, p.wake)
	case p.findRetry.waiting():
		return
	default:
		err = p.findAgain()
		if err != nil {
			p.findRetry.later(p.wake)
		}
	}
	p.err = err
	if err != nil {
		p.log.Failure(retrying, err)
	}

	changed := p.view() != before || !maps.Equal(segments, p.segments) ||
		!maps.EqualFunc(conflicts, p.conflicts, func(a, b error) bool { return a.Error() == b.Error() })
	for _, n := range p.nics {
		if changed || n.needsPolling() || n.queues != nil && n.queues.err() != nil {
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
	p.recordParent(link)
	// The port is looked up again if the parent has a new master, which may be a bond,
	// or if udev has renamed the device.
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
	if segments, err := p.parent.Segments(); err == nil { // else Conflicts has failed too
		p.segments = segments
	}
	baseErr := p.repairBase()
	if p.deviceEvent.Swap(false) {
		p.linkKnown = false
	}
	linkErr := p.queryLink()
	return errors.Join(conflictsErr, baseErr, linkErr, p.syncModes())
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

// problems lists what is wrong with the port, and so with every NIC on it.
func (p *port) problems() (problems []error) {
	if why := errors.Join(p.refused, p.unfit); why != nil {
		problems = append(problems, fmt.Errorf("the parent is no longer fit for use: %w", why))
	}
	if stuck := p.stuck.Load(); stuck != nil {
		problems = append(problems, *stuck)
	}
	return problems
}
