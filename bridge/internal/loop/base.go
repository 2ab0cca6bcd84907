package loop

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// openBase opens the device afresh, under the name that it has now. A port that
// has no queues and cannot be found counts as gone.
func (p *port) openBase(config mlx5.Config) (*mlx5.Port, error) {
	err := p.refresh()
	switch {
	case err == nil:
		return mlx5.Open(p.location, config)
	case p.base == nil && !errors.Is(err, mlx5.ErrGone):
		return nil, fmt.Errorf("%w: %w", mlx5.ErrGone, err)
	}
	return nil, err
}

// useBase makes a running set of queues the port's base, and has the NICs' readers
// send through it.
func (p *port) useBase(fresh *queueSet) error {
	p.base, p.linkKnown = fresh, false
	fresh.forwardEvents(func() {
		p.deviceEvent.Store(true)
		p.wake()
	})
	var errs []error
	for _, n := range p.nics {
		errs = append(errs, n.startReaders())
	}
	return errors.Join(errs...)
}

// repairBase replaces a group's base if it is missing, has failed or is too small
// for the parent's MTU.
func (p *port) repairBase() error {
	// The first base is left to the first NIC, whose settings decide what it is like.
	if !p.loop.shared() || p.base == nil && !slices.ContainsFunc(p.nics, (*NIC).active) {
		return nil
	}
	state := policy.Queues{State: policy.QueuesMissing}
	if p.base != nil {
		if err := noteFailure(p.base, &p.rebuildRetry, p.wake); err != nil {
			return err
		}
		state = p.base.observe()
	}
	if !state.Needed(mlx5.LargestFrame(p.parentLink.MTU)) {
		return nil
	}
	if p.rebuildRetry.waiting() {
		return p.err
	}
	err := p.replaceBase(p.baseConfig)
	if errors.Is(err, syscall.ENOMEM) && errors.Is(p.err, syscall.ENOMEM) && state.State == policy.QueuesFailed {
		// The memlock limit has no room for a second base. This one's device context
		// and memory go only with its branches, so all are made anew.
		for _, n := range p.nics {
			n.dropQueues(toNobody)
		}
		p.loop.retire(p.base, toNobody, p.noteStuck)
		p.base = nil
		err = p.replaceBase(p.baseConfig)
	}
	if err != nil {
		p.rebuildRetry.later(p.wake)
	}
	return err
}

// replaceBase makes a group's send rings and multicast rings anew. The NICs'
// own rings follow in their rounds.
func (p *port) replaceBase(config mlx5.Config) error {
	config.Queues, config.MaxFrame = len(p.loop.pool), mlx5.LargestFrame(p.parentLink.MTU)
	config.CPUs = mlx5.NewCPUList(p.loop.poolWorkers.CPUs...)
	opened, err := p.openBase(config)
	if errors.Is(err, mlx5.ErrUnsupported) && config.Queues > 1 { // a card without RSS has one queue
		config.Queues = 1
		opened, err = p.openBase(config)
	}
	if err != nil {
		return fmt.Errorf("make the port's shared queues: %w", err)
	}

	fresh := newQueueSet(opened, nil, p.log)
	fresh.threads = p.loop.pool[:config.Queues]
	ring := func(hardware *pump.Hardware, scratch *pump.Scratch) *pump.Ring {
		return pump.NewMulticastRing(hardware, scratch, &p.siblings)
	}
	fresh.makeTasks(ring, p.wake)
	// After a reset no NIC has rules yet. The multicast rule goes in now all the same,
	// so that no NIC gets carrier before it can receive ARP.
	multicast := p.modes().Multicast || slices.ContainsFunc(p.nics, func(n *NIC) bool { return n.active() && n.link.Up })
	if err := fresh.start(mlx5.Filter{Multicast: multicast}); err != nil {
		p.loop.retire(fresh, toNobody, p.noteStuck)
		return fmt.Errorf("start the port's shared queues: %w", err)
	}
	old := p.base
	p.baseConfig, p.modesInSync = config, false
	err = p.useBase(fresh)
	if old != nil {
		p.loop.retire(old, toSuccessor, p.noteStuck)
	}
	p.wakeNICs()
	return err
}

// makeQueues gives a NIC queues for its present settings, on a base that suits
// them. After an error the NIC's queues and the port's settings are as before.
func (n *NIC) makeQueues(filter mlx5.Filter) error {
	p := n.port
	former, formerConfig := p.base, p.baseConfig
	if err := p.fitBase(n); err != nil {
		return err
	}
	err := n.replaceQueues(policy.MaxFrame(n.config.Port.MaxFrame, p.parentLink.MTU), filter)
	if err != nil && n.loop.shared() && former != nil && p.baseConfig != formerConfig {
		err = errors.Join(err, p.replaceBase(formerConfig))
	}
	return err
}

// fitBase makes sure that a group's port has a base that suits one NIC and those
// that run. Their send rings are shared, so those are as long as any NIC asks,
// and driven through libibverbs only if all ask for that.
func (p *port) fitBase(asking *NIC) error {
	if !p.loop.shared() {
		return nil
	}
	wanted := mlx5.Config{Mode: mlx5.ModeVerbs, NoLoopback: true}
	for _, n := range p.nics {
		if n != asking && n.phase == opening && n.queues == nil {
			continue // it may yet be refused
		}
		if n.config.Port.Mode != mlx5.ModeVerbs {
			wanted.Mode = mlx5.ModeAuto
		}
		wanted.NoLoopback = wanted.NoLoopback && n.config.Port.NoLoopback
		if size := n.config.Port.TxQueueSize; size > max(wanted.TxQueueSize, mlx5.DefaultQueueSize) {
			wanted.TxQueueSize = size
		}
	}
	now := p.baseConfig
	if p.base != nil && !p.base.failed && wanted.Mode == now.Mode && wanted.NoLoopback == now.NoLoopback && wanted.TxQueueSize <= now.TxQueueSize {
		return nil
	}
	return p.replaceBase(wanted)
}

// modes says whether any NIC on the port has a rule for multicast, and whether any
// is promiscuous.
func (p *port) modes() (modes mlx5.Filter) {
	for _, n := range p.nics {
		modes.Multicast = modes.Multicast || n.installed.Multicast
		modes.Promiscuous = modes.Promiscuous || n.installed.Promiscuous
	}
	return modes
}

// updateSwitch shows the workers of a group which NIC gets which frames.
func (p *port) updateSwitch() {
	p.modesInSync = false
	if !p.loop.shared() {
		return
	}
	members := make([]*pump.Member, 0, len(p.nics))
	for _, n := range p.nics {
		if n.member != nil {
			members = append(members, n.member)
		}
	}
	p.siblings.Set(members)
}

// syncModes turns multicast and promiscuous reception on or off, on the parent and
// in a group's base, as the NICs need them. The card's rules only sort the frames
// that reach its PCI function; on a VF it is the parent's address lists and modes
// that let them in.
func (p *port) syncModes() error {
	if p.modesInSync || p.state != portAttached {
		return nil
	}
	modes := p.modes()
	var steerErr error
	if p.loop.shared() && p.base != nil {
		steerErr = p.base.port.Steer(mlx5.Filter{Multicast: modes.Multicast})
	}
	multicastErr := p.parent.SetAllMulticast(modes.Multicast)
	promiscuousErr := p.parent.SetPromiscuous(modes.Promiscuous)
	err := errors.Join(steerErr, multicastErr, promiscuousErr)
	p.modesInSync = err == nil
	return err
}
