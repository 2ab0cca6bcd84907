package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Reconfigure gives a running NIC other settings, without losing a frame or the carrier.
// New queues are made beside the old ones, so the memlock limit must have room for both.
// After an error the NIC is as before.
//
// All that `rdmatap set` takes can change. Only what differs is given to the TAP, so what
// its user has done with `ip` lasts. Parent, Name, IfName, MAC, Namespace, Persist and
// the vhost-user settings must be as before, or a [SettingError] names the one that differs.
func (b *Bridge) Reconfigure(config Config) error {
	config.Name = cmp.Or(config.Name, b.name)
	if err := refuseDaemonSettings(config); err != nil {
		return err
	}
	return b.change(config, nil, func() error { return nil })
}

func (b *Bridge) change(wanted nic.Spec, named []nic.Key, keep func() error) error {
	if err := b.group.check(wanted); err != nil {
		return err
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	var before nic.Spec
	var wantedMTU int
	err := b.call(func() error {
		if b.phase == joining {
			return errors.New("the NIC is being taken over from another process: try again when that is done")
		}
		before, wantedMTU = b.spec, b.mtuToRestore(wanted, named)
		b.port.readMTU()
		return cmp.Or(nic.CheckLive(before.Differences(wanted)), nic.CheckMTU(askedMTU(before, wanted, named), b.port.location.Interface, b.port.location.MTU))
	})
	if err != nil {
		return err
	}
	if err = b.clearAddresses(before, wanted, named); err == nil {
		err = b.apply(wanted.Clone(), named, nil)
	}
	b.cleared = nil
	if err == nil {
		err = keep()
	}
	if err == nil {
		if slices.ContainsFunc(before.Differences(wanted), bearsOnGuard) {
			b.refusals.forget()
		}
		return nil
	}
	undoErr := b.call(func() error {
		b.revert(before, wantedMTU)
		return nil
	})
	if undoErr == nil {
		undoErr = b.addresses.giveBack(before)
	}
	if undoErr != nil && !errors.Is(undoErr, errEnded) {
		return errors.Join(err, fmt.Errorf("return to the former settings: %w", undoErr))
	}
	return err
}

func bearsOnGuard(key nic.Key) bool {
	return slices.Contains([]nic.Key{nic.KeyAllow, nic.KeyTrust, nic.KeyPrivate, nic.KeyVLAN, nic.KeyAddresses, nic.KeyKnownAddresses}, key)
}

// clearAddresses asks for the addresses of a change before the TAP is touched, since a lower
// MTU or a pinned MAC takes from it what no undoing brings back. Only the VLAN must come first.
func (b *Bridge) clearAddresses(before, wanted nic.Spec, named []nic.Key) error {
	change, err := b.addresses.plan(wanted, named, b.Status().Up)
	if err == nil && len(change.fresh) != 0 && wanted.VLAN != before.VLAN {
		onNewVLAN := before
		onNewVLAN.VLAN = wanted.VLAN
		if wanted.Trust == nic.TrustOff { // It must not be trusted there.
			onNewVLAN.Trust = nic.TrustOff
		}
		onNewVLAN.Allow, onNewVLAN.Private = policy.LeftOut(before.Allow, policy.LeftOut(before.Allow, wanted.Allow)), before.Private || wanted.Private
		err = b.apply(onNewVLAN, nil, nil)
	}
	if err == nil {
		err = b.addresses.probe(change)
	}
	b.cleared = change
	return err
}

// revert returns to the settings from before a change that has failed. Those have no
// alternative, so they stand even if the card cannot take them now: the rounds go on
// trying.
func (b *Bridge) revert(before nic.Spec, mtu int) {
	reshaped, _ := b.want(before, nil)
	b.link.askedMTU = mtu
	if b.tryRound(reshaped, false) != nil {
		b.port.wake()
		b.wake()
	}
}

// mtuToRestore is the one that the TAP has now, which may be its user's, or 0 if a change asks for none.
func (b *Bridge) mtuToRestore(wanted nic.Spec, named []nic.Key) int {
	if b.mtuToGive(wanted, named) == 0 {
		return 0
	}
	return b.link.given.Wanted
}

// mtuToGive is askedMTU, where a default that is asked for by name is the parent's.
func (b *Bridge) mtuToGive(wanted nic.Spec, named []nic.Key) int {
	if wanted.MTU == 0 && slices.Contains(named, nic.KeyMTU) {
		return b.port.location.MTU
	}
	return askedMTU(b.spec, wanted, named)
}

// askedMTU is the MTU that is newly asked for, or 0.
func askedMTU(former, wanted nic.Spec, named []nic.Key) int {
	if wanted.MTU == former.MTU && !slices.Contains(named, nic.KeyMTU) {
		return 0
	}
	return wanted.MTU
}

// apply is the one way in which a Spec takes effect: at the start, by `set`, and in a
// hand-over both as the NIC joins and as it commits. first, if set, runs on the loop just before.
func (b *Bridge) apply(wanted nic.Spec, named []nic.Key, first func()) error {
	var starting, inCharge bool
	err := b.call(func() error {
		starting = b.phase == opening
		if first != nil {
			first()
		}
		inCharge = b.phase == running
		return b.try(wanted, named, starting)
	})
	if err != nil || !inCharge {
		return err
	}
	// Only a NIC that moves frames can ask whether its addresses are free.
	change := b.cleared
	b.cleared = nil
	if change == nil {
		if change, err = b.addresses.plan(wanted, named, b.Status().Up); err == nil {
			err = b.addresses.probe(change)
		}
		if err != nil {
			return err
		}
	}
	former := *b.addresses.given.Load()
	if err := b.addresses.give(*change); err != nil {
		return errors.Join(err, b.addresses.giveBack(former))
	}
	b.addresses.await(b.Status().Carrier, starting || len(change.fresh) != 0)
	// The TAP becomes persistent last, so that a start that fails or is killed leaves none behind.
	return b.call(func() error {
		b.link.keep = b.link.keep || wanted.Persist
		b.converge()
		if b.link.keep && !b.link.persistent {
			return b.link.tap.SetPersist(true) // this fails again, and says why
		}
		return nil
	})
}

// want makes a Spec the one that the rounds converge on.
func (b *Bridge) want(wanted nic.Spec, named []nic.Key) (reshaped bool, unwant func()) {
	b.link.askedMTU = cmp.Or(b.mtuToGive(wanted, named), b.link.askedMTU)
	if detail(wanted) != b.link.detail {
		b.link.detail = detail(wanted)
		b.link.tap.SetDetail(b.link.detail)
	}
	b.spec = wanted
	_ = b.link.read() // if this fails, the next event or poll causes another reading
	b.link.touched.Store(true)
	b.port.readMTU()
	return b.queues.want(wanted)
}

// try runs the first round with a Spec. A fault that has nothing to do with the Spec
// fails only a start.
func (b *Bridge) try(wanted nic.Spec, named []nic.Key, starting bool) error {
	before, mtu := b.spec, b.mtuToRestore(wanted, named)
	reshaped, unwant := b.want(wanted, named)
	err := b.tryRound(reshaped, starting)
	switch {
	case err == nil:
		return nil
	case !starting: // No other round may see a Spec that has been refused.
		b.revert(before, mtu)
		return err
	}
	b.phase = opening
	// The port's other NICs must not go on with a shape that may be the cause.
	unwant()
	if b.port.attached() {
		_ = b.port.queues.repair(b.port.parentLink.MTU) // the port's round tries again, and tells of the error
	}
	b.port.wake()
	return err
}

func (b *Bridge) tryRound(reshaped, starting bool) error {
	if !b.port.attached() && starting {
		return errLostAtStart
	} else if reshaped && b.port.attached() {
		if err := b.port.queues.repair(b.port.parentLink.MTU); err != nil {
			return err
		}
	}
	plan, err := b.runRound(true)
	b.roundRetry.after(err)
	if !starting {
		b.queues.crews.awaitRounds() // from then on no worker uses the former settings
	}
	lacksQueues := reshaped && b.queues.observe().State != policy.QueuesServing
	switch {
	case err != nil && (starting || plan.Unmet || lacksQueues):
		return err
	case lacksQueues:
		return fmt.Errorf("%w: change the queues when it is back", mlx5.ErrGone)
	}
	return nil
}
