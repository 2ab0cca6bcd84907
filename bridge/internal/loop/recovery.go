package loop

import (
	"errors"
	"syscall"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/mlx5"
)

// recovery is the state of a NIC's attempts to get working queues.
type recovery struct {
	retry   retry
	lastErr error
	// lostDevice is set from the loss of the device until there are queues again.
	lostDevice bool
	// fits is the latest frame size whose buffers could be made. tooLarge is one whose
	// buffers exceed the memlock limit, and tooLargeErr the error that showed it.
	fits, tooLarge int
	tooLargeErr    error
}

// noteFailure marks a set of queues as failed if a reset cannot cure it, and
// schedules its replacement. It returns an error only if the device is gone.
func noteFailure(s *queueSet, pace *retry, wake func()) error {
	err := s.err()
	switch {
	case errors.Is(err, mlx5.ErrGone):
		return err
	case err != nil && !s.failed:
		s.failed = true
		s.log.Failure("a queue has failed; rebuilding the queues", err)
		pace.afterFailureOf(s, wake)
	}
	return nil
}

func (s *queueSet) observe() policy.Queues {
	queues := policy.Queues{State: policy.QueuesServing, MaxFrame: s.port.Features().MaxFrame}
	if s.failed {
		queues.State = policy.QueuesFailed
	}
	return queues
}

func (n *NIC) observeQueues() policy.Queues {
	if n.queues == nil {
		return policy.Queues{State: policy.QueuesMissing}
	}
	queues := n.queues.observe()
	queues.TooLarge, queues.TooLargeErr = n.recovery.tooLarge, n.recovery.tooLargeErr
	switch base := n.port.base; {
	case base == nil || base.failed:
		queues.State = policy.QueuesFailed
	case queues.State == policy.QueuesServing && n.queues.base != nil && n.queues.base != base:
		queues.State = policy.QueuesOutdated
	}
	return queues
}

// repairQueues replaces the NIC's queues, unless it is too soon after the last try.
func (n *NIC) repairQueues(maxFrame int, filter mlx5.Filter) error {
	r := &n.recovery
	if n.loop.shared() && (n.port.base == nil || n.port.base.failed) {
		return nil // the port's round makes a base, and then wakes its NICs
	}
	if r.retry.waiting() {
		return r.lastErr
	}
	err := n.replaceQueues(maxFrame, filter)
	if errors.Is(err, syscall.ENOMEM) && errors.Is(r.lastErr, syscall.ENOMEM) {
		err = n.replaceWithinMemory(maxFrame, filter)
	} else if err == nil {
		r.tooLarge = 0
	}
	r.lastErr = err
	if err != nil {
		r.retry.later(n.wake)
		return err
	}

	if r.lostDevice {
		n.counters.reopens.Add(1)
	} else {
		n.counters.rebuilds.Add(1)
	}
	r.lostDevice = false
	n.log.Info("running on new queues", zap.String("device", n.port.location.Device), zap.String("parent", n.port.location.Interface))
	return nil
}

// replaceWithinMemory destroys the old queues before it makes the new, for a memlock
// limit that has no room for both. If the larger buffers still do not fit, it makes
// queues of the former size.
func (n *NIC) replaceWithinMemory(maxFrame int, filter mlx5.Filter) error {
	r := &n.recovery
	n.dropQueues(toNobody)
	err := n.replaceQueues(maxFrame, filter)
	if !errors.Is(err, syscall.ENOMEM) || r.fits == 0 || r.fits >= maxFrame {
		return err
	}
	if smallerErr := n.replaceQueues(r.fits, filter); smallerErr != nil {
		return errors.Join(err, smallerErr)
	}
	r.tooLarge, r.tooLargeErr = maxFrame, err
	return nil
}

// loseDevice drops the queues of a device that is gone. The addresses are
// nobody's now, and must be claimed again before they are steered.
func (n *NIC) loseDevice() {
	n.recovery.lostDevice = n.recovery.lostDevice || n.queues != nil
	n.recovery.lastErr = nil
	n.dropQueues(toNobody)
	n.claimed = nil
}
