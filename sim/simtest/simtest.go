// Package simtest gives tests a lab with a simulated card.
//
// A test of binaries calls Start. A test that calls libibverbs itself must run
// under the shim: it calls Inside, or its TestMain calls Main.
//
// Three environment variables change what is run:
//
//	MLX5SIM_BIN_DIR   holds prebuilt binaries, to be used in place of building
//	MLX5SIM_LIB_DIR   holds another rdma-core's libraries, to be found first
//	MLX5SIM_RACE=1    builds the binaries under test with the race detector
package simtest

import (
	"os"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// Options describe the lab. Executable and LibraryDir are filled in if empty.
type Options = lab.Options

// Sim is a lab bound to a test. Its own methods fail the test on an error, so
// call them from the test's goroutine; those of Lab and Control return errors.
type Sim struct {
	*lab.Lab
	t testing.TB
}

// Start makes a lab that ends with the test. The test fails if the simulator
// crashed, or saw a violation that the test did not take with TakeViolations.
// Labs share nothing, so their tests may be parallel.
func Start(t testing.TB, options Options) *Sim {
	t.Helper()
	l, err := start(options)
	if err != nil {
		t.Fatal(err)
	}
	return bind(t, l)
}

func start(options Options) (*lab.Lab, error) {
	if options.Executable == "" {
		var err error
		options.Executable, err = Build("mlx5sim")
		if err != nil {
			return nil, err
		}
	}
	if options.LibraryDir == "" {
		options.LibraryDir = os.Getenv("MLX5SIM_LIB_DIR")
	}
	return lab.Start(options)
}

func bind(t testing.TB, l *lab.Lab) *Sim {
	t.Cleanup(func() {
		for _, problem := range finish(l) {
			t.Error(problem)
		}
	})
	return &Sim{l, t}
}

// finish closes a lab and returns what went wrong in it.
func finish(l *lab.Lab) (problems []string) {
	violations, err := l.TakeViolations()
	for _, v := range violations {
		problems = append(problems, "violation: "+v.String())
	}
	for _, err := range []error{err, l.Close()} {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	return problems
}

// Must fails the test on an error, as in sim.Must(sim.Control.Inject(fault)).
func (s *Sim) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Run runs a command in a namespace and returns all that it printed.
func (s *Sim) Run(n *lab.Namespace, name string, args ...string) string {
	s.t.Helper()
	output, err := n.Run(name, args...)
	s.Must(err)
	return output
}

// Counters returns a snapshot of the card's counters.
func (s *Sim) Counters() simctl.Counters {
	s.t.Helper()
	counters, err := s.Control.Counters()
	s.Must(err)
	return counters
}

// Rules returns the installed rules, in the order they are searched.
func (s *Sim) Rules() []simctl.Rule {
	s.t.Helper()
	rules, err := s.Control.Rules()
	s.Must(err)
	return rules
}

// TakeViolations returns the violations so far, which then do not fail the test.
func (s *Sim) TakeViolations() []simctl.Violation {
	s.t.Helper()
	violations, err := s.Lab.TakeViolations()
	s.Must(err)
	return violations
}

// Eventually waits until done is true.
func (s *Sim) Eventually(what string, done func() bool) {
	s.t.Helper()
	Eventually(s.t, what, done)
}

// Reach waits until count is at least goal, for as long as it grows.
func (s *Sim) Reach(what string, goal int64, count func() int64) {
	s.t.Helper()
	if !Reach(goal, count) {
		s.t.Fatalf("%s: stalled at %d of %d", what, count(), goal)
	}
}

// Await polls the counters until done accepts them, and returns those.
func (s *Sim) Await(what string, done func(simctl.Counters) bool) (counters simctl.Counters) {
	s.t.Helper()
	accepted := Wait(func() bool {
		counters = s.Counters()
		return done(counters)
	})
	if !accepted {
		s.t.Fatalf("gave up waiting for %s; the card has %+v", what, counters)
	}
	return counters
}

// Wire opens a socket for raw frames on wire0, closed with the test.
func (s *Sim) Wire() *lab.FrameSocket {
	s.t.Helper()
	return s.Frames(s.Far, simctl.FarLink)
}

// Frames opens a socket for raw frames on a link, closed with the test.
func (s *Sim) Frames(n *lab.Namespace, link string) *lab.FrameSocket {
	s.t.Helper()
	socket, err := n.OpenFrames(link)
	s.Must(err)
	s.t.Cleanup(func() { socket.Close() })
	return socket
}

// Container makes an empty namespace that ends with the lab, or by its Kill.
func (s *Sim) Container() *lab.Namespace {
	s.t.Helper()
	n, err := s.NewNamespace()
	s.Must(err)
	return n
}
