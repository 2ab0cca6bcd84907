package bridge

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// runner is queues whose frames pass between two processes, in the steps of relay.go.
type runner interface {
	isAside() bool
	// news is what it has learned from its frames, for hear in the other process.
	news() engine.News
	hear(engine.News)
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

func (s share) news() (news engine.News) {
	for _, r := range s.runners() {
		news = r.news() // only a NIC has any
	}
	return news
}

func (s share) hear(news engine.News) {
	_ = s.onEach(true, func(r runner) error {
		r.hear(news)
		return nil
	})
}

// Give implements [engine.Share].
func (s share) Give(awaitTaker func(engine.News) error) (last engine.News, err error) {
	err = s.loop.call(func() error {
		news := s.news()
		err := s.loop.waitFor(func() error { return awaitTaker(news) })
		if err == nil {
			err, last = s.onEach(false, yield), s.news()
		}
		return err
	})
	return last, err
}

// Take implements [engine.Share].
func (s share) Take(news engine.News, awaitGiver func() (engine.News, error)) error {
	return s.loop.call(func() error {
		s.hear(news)
		var last engine.News
		err := s.onEach(true, runner.standBy)
		if err == nil {
			err = s.loop.waitFor(func() (err error) {
				last, err = awaitGiver()
				return err
			})
		}
		if err != nil {
			return errors.Join(err, s.onEach(true, yield))
		}
		if !bytes.Equal(last, news) {
			s.hear(last)
		}
		return s.onEach(true, runner.take)
	})
}

// Seize implements [engine.Share].
func (s share) Seize() error {
	return s.loop.call(func() error {
		s.hear(nil)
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

func (r nicRunner) news() engine.News {
	news, _ := json.Marshal(r.of.learned()) // it is plain data
	return news
}

// hear also reads the TAP's lists, whose changes only its frames tell of.
func (r nicRunner) hear(news engine.News) {
	b := r.of
	var from learned
	if json.Unmarshal(news, &from) == nil {
		b.learn(from)
	}
	if b.link.detail == netlinkwatch.Everything {
		_ = b.link.read() // if this fails, the next event or poll causes another reading
	}
	b.groups.read(0)
	b.converge()
}

func (r nicRunner) yield() {
	b := r.of
	r.nicQueues.yield(func() {
		// Frames from a new MAC may be waiting for a look.
		if _, asked := b.looks.Asked(); asked {
			b.looks.pace.Forgive()
			b.converge()
		}
	})
	b.macs.aside = true
}

func (r nicRunner) take() error {
	b, err := r.of, r.nicQueues.take()
	if b.macs.aside = false; b.phase == running { // no commit follows
		b.macs.inherited = nil
	}
	b.converge()
	return err
}

// Multicast implements [engine.Engine].
func (h host) Multicast() engine.Share {
	return share{h.loop, func() (all []runner) {
		for _, p := range h.ports.open {
			all = append(all, multicastRunner{&p.queues.multicast, p})
		}
		return all
	}}
}

type multicastRunner struct {
	*receiveQueues
	of *port
}

func (multicastRunner) news() engine.News { return nil }
func (multicastRunner) hear(engine.News)  {}

func (r multicastRunner) take() error {
	err := r.receiveQueues.take()
	if err != nil { // the port's round tries again
		r.of.queues.hasMulticastRule = false
		r.of.wake()
	}
	return err
}

func (r multicastRunner) yield() {
	r.receiveQueues.yield()
	r.crews.awaitSpreaders(spreadingPause, func(s *pump.Spreader) bool { return !s.Holds(nil) })
}
