package bridge

import (
	"errors"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/loop"
)

// Bridge is a running virtual NIC. Its methods are safe for concurrent use.
type Bridge struct {
	nic *loop.NIC
	// group is nil for a bridge that has workers to itself.
	group *Group
}

// Open makes or adopts the TAP, sets it up and connects it to the port. After
// an error nothing is left behind, and an adopted TAP has been changed only if
// the error is about one of its own settings.
func Open(config Config) (*Bridge, error) {
	from, err := prepare(config)
	if err != nil {
		return nil, err
	}
	l, err := loop.Start(0, loop.Workers{}, config.Logger)
	if err != nil {
		return nil, err
	}
	return open(l, config, from)
}

// prepare checks a configuration, and reads its hand-over if it has one.
func prepare(config Config) (*handoverState, error) {
	if err := config.Validate(); err != nil || config.From == nil {
		return nil, err
	}
	return config.From.read()
}

func open(l *loop.Loop, config Config, from *handoverState) (*Bridge, error) {
	var record *loop.Record
	if from != nil {
		record = &from.NIC
	}
	nic, err := l.Open(config.internal(), record)
	if err != nil {
		return nil, err
	}
	if from != nil {
		nic.Carry(from.Stats.internal())
	}
	return &Bridge{nic: nic}, nil
}

// Reconfigure gives a running bridge other settings, without losing a frame or
// the carrier. New queues are made beside the old ones, so the memlock limit must
// have room for both. After an error the bridge is as before.
//
// Port, MTU, Trust, NoPolicyRouting, NoOffload, the rates, BusyPoll and CPUs can
// change; an MTU of 0 leaves the TAP's as it is. The other settings must be the same
// as before, or a [SettingError] names the one that differs. Functions, Mark,
// FormerAddresses, Registry, Logger and From are not looked at.
func (b *Bridge) Reconfigure(config Config) error {
	err := config.Validate()
	if b.group != nil {
		var groupErr error
		config, groupErr = forGroup(config)
		err = errors.Join(err, groupErr)
	}
	if err != nil {
		return err
	}
	return b.nic.Reconfigure(config.internal())
}

// Done is closed once the bridge has ended and released everything: after
// [Bridge.Close], when the TAP or its namespace was deleted, or when the
// namespace in which the TAP was adopted has lost its name.
func (b *Bridge) Done() <-chan struct{} { return b.nic.Done() }

// Close ends the bridge and waits for [Bridge.Done]. The TAP goes with it,
// unless it is persistent.
func (b *Bridge) Close() error { return b.nic.Close(false) }

// Remove is like [Bridge.Close], but also deletes a persistent TAP that a
// bridge made. One that the user made is left in place.
func (b *Bridge) Remove() error { return b.nic.Close(true) }

// StuckFor returns for how long a worker or the control loop has been seen, by
// this and earlier calls, in one piece of work; 0 if all have moved on. A worker
// that is asleep or resetting a ring is not stuck. It is meant to feed a watchdog.
func (b *Bridge) StuckFor() time.Duration { return b.nic.Loop().StuckFor() }
