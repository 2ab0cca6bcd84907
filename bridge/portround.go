package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// portView holds the parts of a port's state that concern all its NICs. A round
// compares two of them to see whether to wake the NICs.
type portView struct {
	state           portState
	location        mlx5.Location
	up, carrier     bool
	mac             mlx5.MAC
	cable           mlx5.Link
	sending         bool
	send, multicast *queueSet
	announcement    announcement
}

func (p *port) view() portView {
	return portView{
		state: p.state, location: p.location, up: p.parentLink.Up, carrier: p.parentLink.Carrier, mac: p.parentLink.MAC,
		cable: p.cable, sending: p.queues.send.serving(), send: p.queues.send.set, multicast: p.queues.multicast.set,
		announcement: p.moves.due,
	}
}

func sameError(a, b error) bool {
	return a == nil && b == nil || a != nil && b != nil && a.Error() == b.Error()
}

// round observes the port, and wakes the NICs that anything new concerns.
func (p *port) round() {
	before, conflicts, segments := p.view(), p.macs.conflicts, p.segments
	switch {
	case p.state == portClosed, p.state == portLost && p.findRetry.waiting():
		return
	case p.state == portLost:
		if p.roundErr = p.findAgain(); p.roundErr != nil {
			p.findRetry.later()
		}
	default:
		err := p.observe()
		if errors.Is(err, mlx5.ErrGone) {
			p.lose(err)
			return
		}
		p.roundErr = err
		p.roundRetry.after(err)
	}
	if p.roundErr != nil {
		p.log.Failure(retrying, p.roundErr)
	}

	errs := append(p.problems(), p.roundErr, p.reach.problem(p.location))
	changed := p.view() != before || !maps.Equal(segments, p.segments) ||
		!maps.EqualFunc(conflicts, p.macs.conflicts, sameError) || !slices.EqualFunc(errs, p.toldErrs, sameError)
	p.toldErrs = errs
	for _, n := range p.nics {
		if changed || n.needsRound() {
			n.wake()
		}
	}
}

// findAgain looks for a port that went away. Its verbs name and interface
// index may have changed.
func (p *port) findAgain() error {
	location, err := p.card.Refresh(p.location)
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
	// A new master may be a bond.
	hasNewMaster := link.Master != p.parentLink.Master
	p.recordParent(link)
	if hasNewMaster || p.openErr != nil || p.card.Renamed(p.location) {
		if p.openErr = p.refresh(); errors.Is(p.openErr, mlx5.ErrGone) {
			return p.openErr
		}
	}
	p.missesFramesErr = p.card.Check(p.location)

	conflicts, conflictsErr := p.parent.Conflicts()
	if conflictsErr == nil {
		p.macs.conflicts = conflicts
	}
	if segments, err := p.parent.Segments(); err == nil { // else Conflicts has failed too
		p.segments = segments
	}
	p.moves.observe(p.parent.Moves(), p.wake)
	if p.location.Bond { // its speed changes with its members
		p.cableKnown.Store(false)
	}
	return errors.Join(conflictsErr, p.queues.repair(link.MTU), p.queryCable(), p.sharePlaces(), p.syncModes(), p.refreshNeighbourhood(), p.measureReach())
}

func (p *port) refreshNeighbourhood() error {
	if !p.attached() {
		return nil
	}
	changed, err := p.neighbourhood.refresh(p.parent, p.segments)
	for i := 0; changed && i < len(p.nics); i++ {
		p.nics[i].neighbourhoodChanged()
	}
	return err
}

// readMTU reads the parent's MTU now, for a NIC that cannot wait for its event.
func (p *port) readMTU() {
	if !p.attached() {
		return
	}
	if link, err := p.parent.Read(); err == nil && !link.Gone && link.MTU != p.parentLink.MTU {
		p.parentLink.MTU, p.location.MTU = link.MTU, link.MTU // the rest is for the port's own round
		p.wakeNICs()
		p.wake()
	}
}

// refresh reads again where the port is: udev may have renamed the device. The
// error wraps mlx5.ErrGone if another interface carries the port now.
func (p *port) refresh() error {
	location, err := p.card.Refresh(p.location)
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

// queryCable asks the card for the port's state, if that may have changed.
func (p *port) queryCable() error {
	if p.queues.send.set == nil || p.cableKnown.Swap(true) {
		return nil
	}
	cable, err := p.queues.send.set.Link()
	if err != nil {
		p.cableKnown.Store(false)
		return err
	}
	if cable != p.cable {
		p.cable = cable
		p.wakeNICs()
	}
	return nil
}

// linked says whether frames can cross the port. A bond stays up while any
// member is, whatever the first port says.
func (p *port) linked() bool { return (p.cable.Up || p.location.Bond) && p.parentLink.Carrier }

// problems lists what is wrong with the port, and so with every NIC on it. Some may be nil.
func (p *port) problems() []error {
	problems := []error{cmp.Or(p.missesFramesErr, p.openErr), p.queues.send.problem(), p.queues.multicast.problem()}
	if problems[0] != nil {
		problems[0] = fmt.Errorf("the parent is no longer fit for use: %w", problems[0])
	}
	return problems
}

// checkFCS reports an error if the port may write a time stamp over a frame's FCS.
func (p *port) checkFCS() error {
	if !p.attached() {
		return nil
	}
	kept, err := p.card.KeepsFCS(p.location)
	if err != nil {
		return fmt.Errorf("cannot tell whether the port keeps the FCS: %w", err)
	} else if kept {
		return nil
	}
	err = fmt.Errorf("the last four bytes of a frame may be a time stamp and not its FCS: turn rx-fcs on for %q with `ethtool -K`", p.location.Interface)
	return nic.Cure(err, nic.KeyKeepFCS, "")
}
