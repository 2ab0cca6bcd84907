package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/test/bench/profile"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

// compareRun is one run of the contenders against each other.
type compareRun struct {
	options
	started time.Time
	results report.Results
	// profiler is nil if there is to be no floor.
	profiler *profile.Profiler
	// chosenConfig is testpmd's configuration by workload.like.
	chosenConfig map[string]testpmdConfig
	testbeds     map[testbedKey]*testbed
}

type testbedKey struct {
	contender, config string
	mtu               int
}

// measure runs all rounds.
func (o options) measure(ctx context.Context) (_ report.Results, err error) {
	r := &compareRun{options: o, started: time.Now(), testbeds: map[testbedKey]*testbed{}}
	defer func() { err = errors.Join(err, r.closeTestbeds()) }()
	if err := r.prepare(); err != nil {
		return r.results, err
	}
	if slices.Contains(r.results.Contenders, report.Testpmd) {
		if err := r.tuneTestpmd(ctx); err != nil {
			return r.results, err
		}
	}
	if i := slices.Index(r.results.Contenders, report.NetVhost); i >= 0 {
		if err := r.tuneNetVhost(ctx, r.contenders[i]); err != nil {
			return r.results, err
		}
	}
	for round := 1; round <= r.rounds; round++ {
		if err := r.round(ctx, round); err != nil {
			return r.results, err
		}
	}
	return r.results, nil
}

func (r *compareRun) prepare() error {
	r.results.Card = r.card
	if _, err := exec.LookPath(r.mlx5sim); err != nil && r.card == report.Simulated {
		return fmt.Errorf("find the simulator (build it, or give --mlx5sim): %w", err)
	}
	if err := r.listWorkloads(); err != nil {
		return err
	}
	for _, c := range r.contenders {
		if _, err := exec.LookPath(c.binary); err != nil && c.binary != "" {
			return fmt.Errorf("find the binary of %s (build it, or give --rdmatap): %w", c.name, err)
		}
		r.results.Contenders = append(r.results.Contenders, c.name)
		if c.studied && !slices.Contains([]string{report.Default, report.TAP, report.Vhost}, c.name) {
			r.results.Added = append(r.results.Added, c.name)
		}
	}
	r.describe()
	if !r.noProfile {
		var err error
		r.profiler, err = profile.New()
		if err != nil {
			r.profiler = nil
			r.note("The floor was not measured: %v.", err)
		}
	}
	return nil
}

// listWorkloads enters the workloads in the results, and leaves out those whose
// tunnel the kernel lacks.
func (r *compareRun) listWorkloads() error {
	var possible []workload
	supported := map[tunnel]bool{"": true}
	for _, w := range r.workloads {
		if _, asked := supported[w.tunnel]; !asked {
			has, err := w.tunnel.supported()
			if err != nil {
				return err
			}
			supported[w.tunnel] = has
		}
		if supported[w.tunnel] {
			possible = append(possible, w)
		} else {
			w.LeftOut = fmt.Sprintf("this kernel has no %s links. Debian's kernels have them, as in `bench guest`", w.tunnel)
		}
		r.results.Workloads = append(r.results.Workloads, w.Workload)
	}
	r.workloads = possible
	return nil
}

// round runs the contenders one right after another under each workload, each
// time beginning with another. All are started anew, since where a process's
// memory lies can favour it for as long as it lives.
func (r *compareRun) round(ctx context.Context, round int) error {
	for _, w := range r.workloads {
		if !w.everyRound() && round != r.rounds {
			continue
		}
		contenders := slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool { return !w.takes(c) })
		for i := range contenders {
			e := entry{contender: contenders[(i+round-1)%len(contenders)]}
			if e.isTestpmd() {
				e.config = r.chosenConfig[w.like]
			}
			sample, err := r.sample(ctx, e, w, r.duration)
			if err != nil {
				return fmt.Errorf("%s under %s: %w", e.name, w, err)
			}
			sample.Workload, sample.Contender, sample.Round = w.Name, e.name, round
			r.results.Samples = append(r.results.Samples, sample)
			r.say(fmt.Sprintf("%d of %d", round, r.rounds), w, e.name, sample)
		}
	}
	return r.closeTestbeds()
}

// sample gives a contender its turn. Between turns it is stopped, or those that
// spin would take a core from the others.
func (r *compareRun) sample(ctx context.Context, e entry, w workload, duration time.Duration) (report.Sample, error) {
	if w.Kind == report.CNIAdd {
		return r.timeCNIAdd(ctx, e.contender, podsPerSample)
	}
	testbed, err := r.testbed(ctx, e, w.mtu)
	if err != nil {
		return report.Sample{}, err
	}
	testbed.signal(unix.SIGCONT)
	if err := testbed.pinger.AwaitReply(ctx); err != nil {
		return report.Sample{}, err
	}
	m := meter{testbed: testbed, duration: duration}
	if e.studied {
		m.profiler = r.profiler
	}
	var sample report.Sample
	switch w.Kind {
	case report.Idle:
		sample, err = m.idle(ctx)
	case report.Soak:
		sample, err = m.soak(ctx, r.soak)
	default:
		sample, err = m.underLoad(ctx, w)
	}
	err = errors.Join(err, testbed.violations(), testbed.damage())
	if err == nil && r.card != report.Real {
		testbed.signal(unix.SIGSTOP)
	}
	return sample, err
}

func (r *compareRun) testbed(ctx context.Context, e entry, mtu int) (*testbed, error) {
	key := testbedKey{e.name, e.config.name, mtu}
	if running := r.testbeds[key]; running != nil {
		return running, nil
	}
	// The user has lent us one address, so there contenders cannot coexist.
	if r.card == report.Real {
		if err := r.closeTestbeds(); err != nil {
			return nil, err
		}
	}
	started, err := r.newTestbed(ctx, e, mtu)
	if err == nil {
		r.testbeds[key] = started
	}
	return started, err
}

func (r *compareRun) closeTestbeds() (err error) {
	closed := make(chan error)
	for _, testbed := range r.testbeds {
		go func() { closed <- testbed.close() }()
	}
	for range r.testbeds {
		err = errors.Join(err, <-closed)
	}
	clear(r.testbeds)
	return err
}

func (r *compareRun) say(stage string, w workload, name string, sample report.Sample) {
	seconds := int(time.Since(r.started).Seconds())
	fmt.Fprintf(os.Stderr, "%d:%02d %-7s %-13s %-10s %s\n", seconds/60, seconds%60, stage, w, name, report.Progress(w.Kind, sample))
}

// note adds a line to the description of the run.
func (r *compareRun) note(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	r.results.Setting = append(r.results.Setting, line)
	fmt.Fprintln(os.Stderr, line)
}
