package bridge

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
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

// port is one port of a card with its own interface, the parent. It follows both for
// the NICs on it.
type port struct {
	job
	card          card.Card
	log           *eventlog.Log
	queues        *portQueues
	macs          macTable
	neighbourhood *neighbourhood
	places        places
	reach         reach
	moves         moves
	drops         portDrops
	nics          []portUser
	// unusedSince is when the last NIC left.
	unusedSince time.Time

	state                 portState
	location              mlx5.Location // where the port is, or was last seen
	parent                card.Parent   // nil unless attached
	findRetry, roundRetry retry
	// appliedModes is nil while the parent's are in doubt.
	appliedModes *modes

	// These hold what the latest round has observed.
	parentLink netlinkwatch.State
	segments   map[int]parent.Segment
	cable      mlx5.Link
	// cableKnown is cleared when the device has told of something, such as a new speed.
	cableKnown atomic.Bool
	// openErr says why the port could not be opened on this parent now, and
	// missesFramesErr why it misses some of the parent's frames.
	openErr, missesFramesErr, roundErr error
	// toldErrs are the errors for which the NICs were last woken.
	toldErrs []error
}

// portUser is a NIC as its port sees it.
type portUser interface {
	wake()
	// needsRound reports whether a round may find something although the port has not changed.
	needsRound() bool
	// neighbourhoodChanged is for other addresses of the host, and for private NICs of other processes.
	neighbourhoodChanged()
	// macClaimed is for a MAC that a NIC of this process has just taken.
	macClaimed()
	// witness returns where a probe would reach its rings now, if anywhere.
	witness() (mac mlx5.MAC, vlan uint16, ok bool)
	// tick is its turn to poll. It reports whether the card's drops would be worth a warning.
	tick(turn) (expectsNoDrops bool)
}

func newPort(loop *loop, c card.Card, log *eventlog.Log, newQueues func(wake func()) *portQueues) *port {
	p := &port{card: c, log: log, macs: newMACTable(), unusedSince: time.Now()}
	p.job = job{loop: loop, stage: portStage, round: p.round}
	p.findRetry.wake, p.roundRetry.wake, p.drops.card = p.wake, p.wake, c
	p.queues = newQueues(p.wake)
	p.neighbourhood = newNeighbourhood(&p.queues.siblings.Neighbours)
	p.reach.rings, p.reach.wake = &p.queues.siblings, p.wake
	p.queues.open = p.openDevice
	p.queues.deviceEvent = func() {
		p.cableKnown.Store(false)
		p.wake()
	}
	return p
}

func (p *port) attached() bool { return p.state == portAttached }

func (p *port) isAt(location mlx5.Location) bool {
	return p.location.Index == location.Index ||
		p.location.PCIAddress != "" && p.location.PCIAddress == location.PCIAddress && p.location.Port == location.Port
}

// attach has the port use a location that has just been found, and may so be newer than its own.
func (p *port) attach(location mlx5.Location) error {
	if p.attached() && p.location.Index == location.Index {
		return nil
	}
	p.lose(errors.New("the parent was replaced"))
	netdev, err := p.card.OpenParent(location, p.wake)
	if err != nil {
		return err
	}
	link, _ := netdev.State() // it has just been read
	if link.Gone {
		err = fmt.Errorf("%w: %q has just been removed", mlx5.ErrNotFound, location.Interface)
	} else {
		p.segments, err = netdev.Segments()
	}
	if err != nil {
		_ = netdev.Close()
		return err
	}
	p.state, p.parent, p.openErr, p.missesFramesErr, p.roundErr = portAttached, netdev, nil, nil, nil
	p.moveTo(location)
	p.drops.warned = p.drops.read().OutOfBuffer
	p.places = places{AddressList: p.card.AddressList(location)}
	p.places.Places = netdev.AgreeOnPlaces(p.places.Places, p.places.Load)
	p.moves.seen = 0
	p.recordParent(link)
	p.wakeNICs()
	p.wake()
	return nil
}

func (p *port) moveTo(location mlx5.Location) {
	p.location = location
	p.drops.follow(location)
	if returns := &p.queues.siblings.Returns; !location.Bond {
		returns.Store(nil)
	} else if returns.Load() == nil {
		returns.Store(pump.NewReturns())
	}
}

func (p *port) recordParent(link netlinkwatch.State) {
	if !link.Same(p.parentLink) {
		logLink(p.log, "the parent changed", link)
	}
	if link.Up != p.parentLink.Up || link.Carrier != p.parentLink.Carrier {
		p.cableKnown.Store(false)
	}
	p.parentLink = link
	p.location.Interface, p.location.MTU = link.Name, link.MTU
}

// openDevice opens the device afresh, under the name that it has now. A port that has no
// queues and cannot be found counts as gone.
func (p *port) openDevice(config mlx5.Config) (card.Queues, error) {
	err := p.refresh()
	switch {
	case err == nil:
		p.cableKnown.Store(false)
		return p.card.Open(p.location, config)
	case p.queues.send.set == nil && !errors.Is(err, mlx5.ErrGone):
		return nil, fmt.Errorf("%w: %w", mlx5.ErrGone, err)
	}
	return nil, err
}

// lose lets go of a device that is gone. The TAPs stay.
func (p *port) lose(why error) {
	if !p.attached() {
		return
	}
	if p.queues.send.set != nil {
		p.log.Failure("lost the device; the TAP stays, without carrier, until it returns", why)
	}
	p.findRetry.afterFailureOf(p.queues.send.set)
	p.state = portLost
	p.detach()
	p.wakeNICs()
	p.wake()
}

// detach gives up the queues and all that is held on the parent. The result is ready
// once the queues have been destroyed.
func (p *port) detach() <-chan error {
	destroyed := p.queues.loseDevice()
	if p.parent != nil {
		_ = p.parent.Close() // what it held may have gone with the interface
	}
	p.macs.forgetClaims()
	p.places.placeless = nil
	p.reach.follow(nil)
	p.parent, p.cable, p.appliedModes = nil, mlx5.Link{}, nil
	return destroyed
}

func (p *port) close() <-chan error {
	p.state = portClosed
	p.findRetry.reset()
	p.roundRetry.reset()
	return p.detach()
}

// leave takes a NIC that has no queues off the port.
func (p *port) leave(n portUser) {
	p.nics = slices.DeleteFunc(p.nics, func(other portUser) bool { return other == n })
	p.unusedSince = time.Now()
	if errors.Join(p.syncModes(), p.refreshNeighbourhood()) != nil {
		p.wake() // its round tries again, and reports the error
	}
}

func (p *port) wakeNICs() {
	for _, n := range p.nics {
		n.wake()
	}
}

// syncModes turns multicast and promiscuous reception on or off, on the parent and in
// the port's own rule, as the NICs need them. The card's rules only sort the frames
// that reach its PCI function; on a VF it is the parent's address lists and modes
// that let them in.
func (p *port) syncModes() error {
	wanted := p.queues.modes()
	if !p.attached() {
		return nil
	}
	// Where several functions share the port, the card gives an unlisted MAC's frames to no other.
	wanted.promiscuous = wanted.promiscuous || len(p.places.placeless) != 0 && !p.places.Required
	hadRule := p.queues.hasMulticastRule
	steerErr := p.queues.steerMulticast(wanted.multicast)
	if p.queues.hasMulticastRule && !hadRule {
		p.wakeNICs()
	}
	if p.appliedModes != nil && *p.appliedModes == wanted {
		return steerErr
	}
	err := errors.Join(p.parent.SetAllMulticast(wanted.multicast), p.parent.SetPromiscuous(wanted.promiscuous))
	if p.appliedModes = &wanted; err != nil {
		p.appliedModes = nil
	}
	return errors.Join(steerErr, err)
}
