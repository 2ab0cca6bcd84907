package bridge

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// receiveQueues are receive rings and their rules: a NIC's, or a port's for multicast.
// They live in the device context of the port's send queues.
type receiveQueues struct {
	*slot
	send        *slot
	firstWorker int
	// wanted is their shape, and made that of the latest ones. Each set has its own MaxFrame and CPUs.
	wanted mlx5.Config
	made   *mlx5.Config
	// newRings makes a task for each ring of new queues. What it returns is called if those get their rules.
	newRings func(*queueSet) (adopt func())
	// paused keeps new queues from their workers, so that frames wait in the rings.
	paused bool
	// filter is what their rules pass. With aside they have none, since another process has the frames.
	filter mlx5.Filter
	aside  bool

	// fits is the latest frame size whose buffers could be made. tooLarge is one whose
	// buffers exceed the memlock limit, and tooLargeErr the error that showed it.
	fits, tooLarge int
	tooLargeErr    error
}

func (r *receiveQueues) observe() policy.Queues {
	queues := policy.Queues{State: policy.QueuesMissing, Misshapen: r.made == nil || *r.made != r.wanted}
	switch {
	case r.set == nil:
		return queues
	case !r.serving() || !r.send.serving():
		queues.State = policy.QueuesFailed
	case r.set.context != r.send.set:
		queues.State = policy.QueuesOutdated
	default:
		queues.State = policy.QueuesServing
	}
	queues.MaxFrame = r.set.Features().MaxFrame
	if !queues.Misshapen {
		queues.TooLarge, queues.TooLargeErr = r.tooLarge, r.tooLargeErr
	}
	return queues
}

// renew replaces the queues, unless it is too soon after the last try. If the memlock
// limit has no room for both sets, drop must end the old ones. If the larger buffers
// still do not fit, the new queues get those of the former size.
func (r *receiveQueues) renew(maxFrame int, filter mlx5.Filter, drop func()) error {
	if !r.send.serving() {
		return nil // the port's round makes send queues, and then wakes its NICs
	}
	return r.attempt(func() error { return r.replace(maxFrame, filter) }, func() error {
		drop()
		err := r.replace(maxFrame, filter)
		if !errors.Is(err, syscall.ENOMEM) || r.fits == 0 || r.fits >= maxFrame {
			return err
		}
		if smallerErr := r.replace(r.fits, filter); smallerErr != nil {
			return errors.Join(err, smallerErr)
		}
		r.tooLarge, r.tooLargeErr = maxFrame, err
		return nil
	})
}

// replace makes new queues with a filter, and moves the frames to them. After an error the
// old ones are as they were, unless the new ones have taken their place all the same.
func (r *receiveQueues) replace(maxFrame int, filter mlx5.Filter) error {
	context, config := r.send.set, r.wanted
	config.MaxFrame, config.CPUs = maxFrame, context.crew.cpusFrom(r.firstWorker, context.crew.count)
	opened, err := context.Branch(config)
	if err != nil {
		return fmt.Errorf("make new queues: %w", err)
	}
	crew, _ := r.crews.hold(context.crew.crewShape) // it runs already
	fresh := newQueueSet(opened, crew, r.firstWorker)
	fresh.context = context
	adopt := r.newRings(fresh)
	if !r.paused {
		err = fresh.run()
	}
	moved := false
	if err == nil {
		moved, err = r.moveTo(fresh, filter)
	}
	unused := fresh
	if moved {
		unused = r.set
		r.set, r.made, r.filter, r.fits, r.tooLarge = fresh, new(r.wanted), filter, maxFrame, 0
		adopt()
	}
	r.retire(unused)
	if err != nil {
		return fmt.Errorf("steer to new queues: %w", err)
	}
	return nil
}

// moveTo reports whether the fresh queues have the frames.
func (r *receiveQueues) moveTo(fresh *queueSet, filter mlx5.Filter) (moved bool, err error) {
	old := r.set
	switch {
	case r.aside:
		return true, nil
	case old == nil || r.paused:
		err = fresh.Steer(filter)
		return err == nil, err
	}
	if err := fresh.standBy(filter); err != nil {
		return false, err
	}
	_ = old.yield() // if a rule stays, closing tries again and tells of it
	if err = fresh.take(filter); err == nil {
		return true, nil
	}
	old.hold()
	defer old.open()
	if old.Steer(r.filter) != nil {
		return true, err // the standby rules are the only ones left
	}
	_ = fresh.yield()
	return false, err
}

func (r *receiveQueues) steer(filter mlx5.Filter) (err error) {
	if !r.aside {
		err = r.set.Steer(filter)
	}
	if err == nil {
		r.filter = filter
	}
	return err
}

func (r *receiveQueues) isAside() bool { return r.aside }

// standBy, yield and take are the steps of a queueSet, for a hand-over.
func (r *receiveQueues) standBy() error {
	if r.set == nil {
		return nil
	}
	return r.set.standBy(r.filter)
}

func (r *receiveQueues) yield() {
	if r.aside = true; r.set != nil {
		_ = r.set.yield() // if a rule stays, closing tries again and tells of it
	}
}

func (r *receiveQueues) take() error {
	if r.aside = false; r.set == nil {
		return nil
	}
	return r.set.take(r.filter)
}

// addRings gives a set its tasks.
func (r *receiveQueues) addRings(set *queueSet, newRing func(*pump.Hardware, *pump.Scratch) *pump.Ring) {
	for i, hardware := range set.hardware(r.log, r.wake) {
		set.rings = append(set.rings, newRing(hardware, set.thread(i).scratch))
	}
}
