package bridge

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// finishLimit is how long old send rings get to send what they hold.
	finishLimit = 500 * time.Millisecond
	// destroyPatience is how long the loop waits for queues to be destroyed. That
	// keeps memory and threads from piling up, and is all that a stuck destroy costs.
	destroyPatience = 100 * time.Millisecond
)

// slot holds the queues that serve one purpose. It notices their failure, paces their
// replacement and destroys the old ones.
type slot struct {
	set   *queueSet // nil while there are none
	crews *crews
	log   *eventlog.Log
	wake  func()
	retry retry
	// lastErr is the outcome of the latest attempt at new queues.
	lastErr error
	// stuck counts the old sets that the kernel has not finished destroying.
	stuck atomic.Int32
}

func newSlot(crews *crews, log *eventlog.Log, wake func()) *slot {
	return &slot{crews: crews, log: log, wake: wake, retry: retry{wake: wake}}
}

func (s *slot) serving() bool { return s.set != nil && !s.set.failed }

// noteFailure marks the queues as failed if a reset cannot cure them, and schedules
// their replacement. It returns an error only if the device is gone.
func (s *slot) noteFailure() error {
	if s.set == nil {
		return nil
	}
	err := s.set.err()
	if errors.Is(err, mlx5.ErrGone) {
		return err
	} else if err != nil && !s.set.failed {
		s.set.failed = true
		s.log.Failure("a queue has failed; rebuilding the queues", err)
		s.retry.afterFailureOf(s.set)
	}
	return nil
}

// attempt calls replace, unless it is too soon after the last failure. If the memlock
// limit has twice had no room for new queues beside the old, it calls withinMemory too.
func (s *slot) attempt(replace func() error, withinMemory func() error) error {
	if s.retry.waiting() {
		return s.lastErr
	}
	err := replace()
	if errors.Is(err, syscall.ENOMEM) && errors.Is(s.lastErr, syscall.ENOMEM) {
		err = withinMemory()
	}
	s.lastErr = err
	if err != nil {
		s.retry.later()
	}
	return err
}

// forgetFailures has the next attempt come at once, and spare the old queues.
func (s *slot) forgetFailures() {
	s.retry.reset()
	s.lastErr = nil
}

// empty retires the slot's queues. The result says how their destruction has ended.
func (s *slot) empty() <-chan error {
	old := s.set
	s.set = nil
	return s.retire(old)
}

// retire removes the rules of a set, delivers what its rings hold, and destroys it. No
// reader may be sending through it. The channel gets the outcome, perhaps later.
func (s *slot) retire(old *queueSet) <-chan error {
	result := make(chan error, 1)
	if old == nil {
		result <- nil
		return result
	}
	s.crews.loopHeart.Beat() // a lost device has the queues of all its NICs retired in one round
	close(old.retired)
	if len(old.rings) != 0 {
		_ = old.Steer(mlx5.Filter{}) // if a rule stays, closing tries again and tells of it
	}
	for i, ring := range old.rings {
		old.thread(i).Remove(ring, ring.Drain)
	}
	old.countDrops(func(int) uint64 { return 0 })
	for i, sender := range old.senders {
		old.thread(i).Remove(sender, func() {})
	}
	s.crews.release(old.crew)

	destroyed := make(chan struct{})
	go func() {
		defer close(destroyed)
		result <- s.destroy(old)
	}()
	select {
	case <-destroyed:
	case <-time.After(destroyPatience):
	}
	return result
}

func (s *slot) destroy(old *queueSet) error {
	deadline := time.Now()
	if old.err() == nil {
		deadline = deadline.Add(finishLimit)
	}
	for _, sender := range old.senders {
		sender.Finish(deadline)
	}
	err := old.Close()
	// Queues that are stuck are a problem while that lasts, and keep nothing from ending well.
	if stuck, isStuck := errors.AsType[*mlx5.StuckError](err); isStuck {
		s.log.Failure("a verbs call does not return", fmt.Errorf("%w: %w", errStuck, err))
		go s.awaitDestruction(stuck.Done)
		return nil
	} else if err != nil {
		s.log.Warn("the old queues did not close cleanly", zap.Error(err))
	}
	return err
}

var errStuck = errors.New("old queues cannot be destroyed, and keep their memory until the kernel returns from that call, or the machine restarts")

func (s *slot) awaitDestruction(done <-chan struct{}) {
	s.stuck.Add(1)
	s.wake()
	<-done
	s.log.Info("the old queues have been destroyed after all")
	s.stuck.Add(-1)
	s.wake()
}

func (s *slot) problem() error {
	if s.stuck.Load() != 0 {
		return errStuck
	}
	return nil
}
