package bridge

import (
	"errors"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/mlx5"
)

// runner is queues whose frames pass between two processes, in the steps of relay.go.
type runner interface {
	isAside() bool
	standBy() error
	yield()
	take() error
}

// share is an [engine.Share]. Each process keeps its loop for it from the first step to the
// last, so that no round lengthens the pause.
type share struct {
	loop    *loop
	runners func() []runner
}

// onEach takes a step with the runners that are aside, or with the others. A port that has
// gone has no frames to lose, and its round finds out by itself.
func (s share) onEach(aside bool, step func(runner) error) (err error) {
	for _, r := range s.runners() {
		if r.isAside() != aside {
			continue
		}
		if stepErr := step(r); !errors.Is(stepErr, mlx5.ErrGone) {
			err = errors.Join(err, stepErr)
		}
	}
	return err
}

func yield(r runner) error {
	r.yield()
	return nil
}

// Give implements [engine.Share].
func (s share) Give(awaitTaker func() error) error {
	return s.loop.call(func() error {
		if err := s.loop.waitFor(awaitTaker); err != nil {
			return err
		}
		return s.onEach(false, yield)
	})
}

// Take implements [engine.Share].
func (s share) Take(awaitGiver func() error) error {
	return s.loop.call(func() (err error) {
		if awaitGiver != nil {
			if err = s.onEach(true, runner.standBy); err == nil {
				err = s.loop.waitFor(awaitGiver)
			}
		}
		if err != nil {
			return errors.Join(err, s.onEach(true, yield))
		}
		return s.onEach(true, runner.take)
	})
}

// Frames implements [engine.NIC].
func (h hosted) Frames() engine.Share {
	return share{h.loop, func() []runner {
		if h.phase == ended {
			return nil
		}
		return []runner{nicRunner{h.queues, h.Bridge}}
	}}
}

type nicRunner struct {
	*nicQueues
	of *Bridge
}

func (r nicRunner) yield() {
	// Frames from a new MAC may be waiting for a look.
	r.readers.stopFrom(0)
	if _, asked := r.of.looks.Asked(); asked {
		r.of.looks.pace.Forgive()
		r.of.converge()
	}
	r.nicQueues.yield()
}

func (r nicRunner) take() error {
	defer r.of.wake() // its status has other rules now
	return r.nicQueues.take()
}

// Multicast implements [engine.Engine].
func (h host) Multicast() engine.Share {
	return share{h.loop, func() (all []runner) {
		for _, p := range h.ports.open {
			all = append(all, multicastRunner{&p.queues.multicast})
		}
		return all
	}}
}

type multicastRunner struct{ *receiveQueues }

func (r multicastRunner) yield() {
	r.receiveQueues.yield()
	r.crews.awaitSpreaders(spreadingPause, func(s *pump.Spreader) bool { return !s.Holds(nil) })
}
