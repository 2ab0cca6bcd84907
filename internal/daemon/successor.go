package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/tapns"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// successor is the new process's side of one hand-over.
type successor struct {
	// daemon is nil until all the offers have come.
	*daemon
	predecessor *partner
	// pid is the predecessor's, or 0 if that cannot be seen.
	pid       int
	awaitExit func(limit time.Duration)
	disarm    func()

	process   processOffer
	seatFiles []*os.File
	transfers []*transfer
	// hasFrames is set once the predecessor may have given up some.
	hasFrames bool
}

// takeOver takes the predecessor's NICs, and answers in its place. After an error that one goes on, unless it has died.
func (s *successor) takeOver(ctx context.Context) error {
	s.predecessor.showProgress(s.launcher.engine.StuckFor)
	s.launcher.engine.CarryWorkers(s.process.Workers)
	err := s.seat.inherit(*s.Role.seat, s.seatFiles, s.process.Metrics)
	if s.seatFiles = nil; err == nil {
		err = s.launchAndCommit(ctx)
	}
	if err != nil {
		err = s.withdraw(ctx, err)
	}
	if err != nil {
		return err
	}
	s.disarm()
	s.predecessor.close()
	taken := 0
	for _, t := range s.transfers {
		if closeFiles(t.files...); t.nic != nil {
			t.nic.takeCharge()
			taken++
		}
	}
	s.log.Info("took over from the running process", zap.Int("nics", taken))
	err = s.seat.answer()
	// Once the old process has exited its queues are gone, which leaves room for the
	// next hand-over.
	s.awaitExit(time.Second)
	return err
}

// mayGoOn is asked before each step. Once the predecessor has died, a signal has to wait for the end.
func (s *successor) mayGoOn(ctx context.Context) error {
	switch {
	case isClosed(s.predecessor.refused):
		return s.predecessor.refusal
	case ctx.Err() != nil && !s.predecessor.hasDied():
		return errInterrupted
	}
	return nil
}

// await outlasts any silence while this process has frames, since leaving would cut them off.
func (s *successor) await(ctx context.Context, wanted ...step) (message, error) {
	m, err := s.predecessor.expect(wanted...)
	for warned := false; errors.Is(err, errSilent) && s.hasFrames && ctx.Err() == nil; warned = true {
		if !warned {
			s.log.Warn("waiting, with some of the frames", zap.Error(explainSilence(err)))
		}
		m, err = s.predecessor.expect(wanted...)
	}
	return m, explainSilence(err)
}

func (s *successor) launchAndCommit(ctx context.Context) error {
	if err := s.seat.listenForMetrics(s.metricsOnTAP()); errors.Is(err, syscall.EADDRINUSE) && s.process.Metrics != "" {
		return fmt.Errorf("%w; the running daemon listens on %s, which a replacement with `--metrics off` frees", err, s.process.Metrics)
	} else if err != nil {
		return err
	}
	if err := s.launchAll(ctx); err != nil {
		return err
	}
	if err := s.takeFrames(ctx); err != nil {
		return err
	}
	ready := message{Step: stepReady, Changed: map[string]*nic.Spec{}}
	for _, t := range s.transfers {
		if wish, own := s.Role.ownWish(t.Name); own && len(wish.Spec.Differences(t.Record.Settings)) != 0 {
			ready.Changed[t.Name] = &wish.Spec
		}
	}
	_ = s.predecessor.send(ready) // The answer shows a failure.
	m, err := s.await(ctx, stepRetired)
	if control.HungUp(err) {
		return s.finishAlone(ctx)
	} else if err != nil {
		return err
	}
	s.launcher.engine.CarryWorkers(m.Workers)
	if err := s.commitAll(ctx, m.Final); err != nil {
		return err
	}
	s.predecessor.say(stepCommitted)
	// The old process has retired. Only an explicit error from it stops this one now.
	if m, _ := s.await(ctx, stepDone); m.Error != "" {
		return m.Err()
	}
	return nil
}

func (s *successor) finishAlone(ctx context.Context) error {
	s.log.Warn("the old process has died; finishing without it")
	if err := s.seat.checkIntact(); err != nil {
		return err
	}
	return s.commitAll(ctx, nil)
}

func (s *successor) commitAll(ctx context.Context, finals map[string]*engine.Final) error {
	err := s.forEachTransfer(ctx, func(t *transfer) error { return s.commit(t, finals[t.Name]) })
	if err == nil {
		s.systemd.becomeMain(s.process.Watchdog)
	}
	return err
}

func (s *successor) launchAll(ctx context.Context) error {
	var mu sync.Mutex
	orphans := shares{s.launcher.engine.Multicast()}
	return s.forEachTransfer(ctx, func(t *transfer) error {
		if err := s.launch(t); err != nil || t.nic == nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		// Without a predecessor, no NIC waits for the others.
		if orphans = append(orphans, t.nic.Frames()); s.predecessor.hasDied() {
			_ = orphans.seize() // The rounds try again.
			orphans = orphans[:1]
		}
		return nil
	})
}

func (s *successor) takeFrames(ctx context.Context) (err error) {
	all := sharesOf(s.transfers, s.launcher.engine)
	if s.process.PassesFrames {
		err = all.take(s.predecessor, func(wanted ...step) (message, error) { return s.await(ctx, wanted...) }, func() error {
			err := s.mayGoOn(ctx)
			s.hasFrames = s.hasFrames || err == nil
			return err
		})
	}
	if err == nil || control.HungUp(err) {
		s.hasFrames, err = true, all.seize()
	}
	return cmp.Or(err, s.mayGoOn(ctx))
}

// forEachTransfer stops at the first failure.
func (s *successor) forEachTransfer(ctx context.Context, work func(*transfer) error) error {
	failed, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	_ = forEach(s.transfers, func(t *transfer) error {
		defer s.predecessor.advance()
		if err := cmp.Or(failed.Err(), s.mayGoOn(ctx)); err != nil {
			fail(err)
		} else if err := work(t); err != nil {
			fail(fmt.Errorf("take over %q: %w", t.Name, err))
		}
		return nil
	})
	return cmp.Or(context.Cause(failed), s.mayGoOn(ctx))
}

// launch starts a NIC from an offer. It keeps its settings, unless the command line names it.
func (s *successor) launch(t *transfer) (err error) {
	wish, own := s.Role.ownWish(t.Name)
	if !own {
		wish.Spec = t.Record.Settings
	}
	t.Record.Name = wish.Spec.Name // JSON may have spoilt the offer's
	t.nic, err = s.launcher.launchOffered(t.nicOffer, nil, wish, own)
	// A NIC without its port or TAP moves no frames, so it loses none by being left to
	// its record. One whose tenant keeps moving it must not hold up all others.
	for _, harmless := range []error{errNoPort, endpoint.ErrGone, netlinkwatch.ErrUnsteady, tapns.ErrDying} {
		if t.Record.Served && errors.Is(err, harmless) {
			return nil
		}
	}
	return err
}

func (s *successor) commit(t *transfer, final *engine.Final) error {
	if t.nic == nil || t.committed {
		return nil
	}
	t.committed = true
	err := t.nic.commit(final)
	if err == nil || !t.Record.Served {
		return err
	}
	// One tenant's TAP must not keep all others on the old process.
	t.nic.log.Warn("cannot take the NIC over; restarting it", zap.Error(err))
	t.nic.giveUp()
	t.nic = nil
	return nil
}
