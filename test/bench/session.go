package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/test/bench/profile"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

// session is one run of the benchmark.
type session struct {
	options
	progress io.Writer
	started  time.Time
	results  report.Results
	// profiler is nil if there is to be no floor.
	profiler *profile.Profiler
	// bestSetup is testpmd's configuration by workload.like.
	bestSetup map[string]peerSetup
	stands    map[standKey]*stand
}

type standKey struct {
	contender, setup string
	mtu              int
}

func (s *session) run(ctx context.Context) (_ report.Results, err error) {
	s.started, s.stands = time.Now(), map[standKey]*stand{}
	defer func() { err = errors.Join(err, s.closeStands()) }()
	if err := s.prepare(); err != nil {
		return s.results, err
	}
	if slices.Contains(s.results.Contenders, report.Peer) {
		if err := s.tunePeer(ctx); err != nil {
			return s.results, err
		}
	}
	for round := 1; round <= s.rounds; round++ {
		if err := s.round(ctx, round); err != nil {
			return s.results, err
		}
	}
	return s.results, nil
}

func (s *session) prepare() error {
	s.results.Simulated = s.port.name == ""
	if _, err := exec.LookPath(s.mlx5sim); err != nil && s.results.Simulated {
		return fmt.Errorf("find the simulator (build it, or give --mlx5sim): %w", err)
	}
	for _, w := range s.workloads {
		s.results.Workloads = append(s.results.Workloads, w.Workload)
	}
	for _, c := range s.contenders {
		if _, err := exec.LookPath(c.binary); err != nil && c.binary != "" {
			return fmt.Errorf("find the binary of %s (build it, or give --rdmatap): %w", c.name, err)
		}
		if s.results.Contenders = append(s.results.Contenders, c.name); c.judged {
			s.results.Judged = append(s.results.Judged, c.name)
		}
	}
	s.describe()
	if !s.noProfile {
		var err error
		if s.profiler, err = profile.New(); err != nil {
			s.profiler = nil
			s.note("The floor was not measured: %v.", err)
		}
	}
	return nil
}

// round runs the contenders one right after another under each workload, each
// time beginning with another. All are started anew, since where a process's
// memory lies can favour it for as long as it lives.
func (s *session) round(ctx context.Context, round int) error {
	for _, w := range s.workloads {
		if !w.everyRound() && round != s.rounds {
			continue
		}
		entrants := slices.DeleteFunc(slices.Clone(s.contenders), func(c contender) bool { return !w.takes(c) })
		for i := range entrants {
			e := entry{contender: entrants[(i+round-1)%len(entrants)]}
			if e.name == report.Peer {
				e.setup = s.bestSetup[w.like]
			}
			sample, err := s.sample(ctx, e, w, s.duration)
			if err != nil {
				return fmt.Errorf("%s under %s: %w", e.name, w, err)
			}
			sample.Workload, sample.Contender, sample.Round = w.Name, e.name, round
			s.results.Samples = append(s.results.Samples, sample)
			s.say(fmt.Sprintf("%d of %d", round, s.rounds), w, e.name, sample)
		}
	}
	return s.closeStands()
}

// sample gives a contender its turn. Between turns it is stopped, or those that
// spin would take a core from the others.
func (s *session) sample(ctx context.Context, e entry, w workload, duration time.Duration) (report.Sample, error) {
	if w.Kind == report.CNIAdd {
		return s.timeCNIAdd(ctx, e.contender)
	}
	stand, err := s.stand(ctx, e, w.mtu)
	if err != nil {
		return report.Sample{}, err
	}
	stand.signal(unix.SIGCONT)
	if err := stand.pinger.AwaitReply(ctx); err != nil {
		return report.Sample{}, err
	}
	m := meter{stand: stand, duration: duration}
	if e.judged {
		m.profiler = s.profiler
	}
	var sample report.Sample
	switch w.Kind {
	case report.Idle:
		sample, err = m.idle(ctx)
	case report.Soak:
		sample, err = m.soak(ctx, s.soak)
	default:
		sample, err = m.underLoad(ctx, w)
	}
	if err = errors.Join(err, stand.violations(), stand.damage()); err == nil && stand.lab != nil {
		stand.signal(unix.SIGSTOP)
	}
	return sample, err
}

func (s *session) stand(ctx context.Context, e entry, mtu int) (*stand, error) {
	key := standKey{e.name, e.setup.name, mtu}
	if running := s.stands[key]; running != nil {
		return running, nil
	}
	// The user has lent us one address, so there contenders cannot coexist.
	if !s.results.Simulated {
		if err := s.closeStands(); err != nil {
			return nil, err
		}
	}
	started, err := s.newStand(ctx, e, mtu)
	if err == nil {
		s.stands[key] = started
	}
	return started, err
}

func (s *session) closeStands() (err error) {
	closed := make(chan error)
	for _, stand := range s.stands {
		go func() { closed <- stand.close() }()
	}
	for range s.stands {
		err = errors.Join(err, <-closed)
	}
	clear(s.stands)
	return err
}

func (s *session) say(stage string, w workload, name string, sample report.Sample) {
	seconds := int(time.Since(s.started).Seconds())
	fmt.Fprintf(s.progress, "%d:%02d %-7s %-13s %-10s %s\n", seconds/60, seconds%60, stage, w, name, report.Progress(w.Kind, sample))
}

// note adds a line to the description of the run.
func (s *session) note(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	s.results.Setting = append(s.results.Setting, line)
	fmt.Fprintln(s.progress, line)
}
