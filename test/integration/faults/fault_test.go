package faults

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// fault is one thing that goes wrong, and how the daemon must report it.
type fault struct {
	name string
	// fits is nil for a fault that is the same in all modes.
	fits func(rig.Mode) bool
	card simctl.Config
	// strike returns once the fault is over, and says when that was.
	strike func(*setup) (ended time.Time)

	// counter grows by exactly what strike adds to setup.dealt, or, if atLeast
	// is set, by no less.
	counter func(*setup) uint64
	atLeast bool
	// The log has a line with that message and, in its error, that cause.
	message, cause string
	// newQueues says that the cure replaces the queues and their rules.
	newQueues bool
}

func (f fault) occursIn(m rig.Mode) bool { return f.fits == nil || f.fits(m) }

func direct(m rig.Mode) bool   { return m.Direct }
func striding(m rig.Mode) bool { return m.Striding }
func legacy(m rig.Mode) bool   { return !m.Striding }

func sendResets(s *setup) uint64     { return s.daemon.Stats().Recoveries.SendResets }
func receiveResets(s *setup) uint64  { return s.daemon.Stats().Recoveries.ReceiveResets }
func watchdogResets(s *setup) uint64 { return s.daemon.Stats().Recoveries.WatchdogResets }
func rebuilds(s *setup) uint64       { return s.daemon.Stats().Recoveries.Rebuilds }
func reopens(s *setup) uint64        { return s.daemon.Stats().Recoveries.Reopens }

func receiveDrops(reason string) func(*setup) uint64 {
	return func(s *setup) uint64 { return s.daemon.Stats().Rx().Drops[reason] }
}

// endure has a fault strike once, and waits until all is as it was. It returns
// how long after the fault's end traffic flowed again on every queue.
func (s *setup) endure(f fault) time.Duration {
	s.t.Helper()
	objects := s.settledObjects()
	rules, before := s.checkedRules(), f.counter(s)
	s.dealt = 0
	ended := f.strike(s)
	// First the counter, or the echoes might get through before the daemon reacts.
	s.Eventually("the daemon to count "+f.name, func() bool { return f.counter(s) >= before+s.dealt })
	s.echo.await()
	resumed := time.Since(ended)

	s.awaitStreams()
	if grown := f.counter(s) - before; s.dealt == 0 || grown != s.dealt && !f.atLeast {
		s.t.Errorf("%s: its counter grew by %d, want %d", f.name, grown, s.dealt)
	}
	s.awaitRules(ruleShapes(rules))
	s.awaitObjects(objects)
	return resumed
}

// testFaults gives each fault a daemon of its own in each mode, so that the log
// and the counters can speak of nothing else. The fault strikes three
// times, which must not make three lines.
func testFaults(t *testing.T, faults []fault) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		for _, f := range faults {
			if !f.occursIn(m) {
				continue
			}
			t.Run(f.name, func(t *testing.T) {
				t.Parallel()
				s := underLoad(t, m, f.card)
				for range 3 {
					s.endure(f)
				}
				s.awaitLog(f.message, f.cause)
				if r := s.daemon.Stats().Recoveries; !f.newQueues && r.Rebuilds+r.Reopens != 0 {
					t.Errorf("the daemon made new queues without need: %+v", r)
				}
				s.finish()
			})
		}
	})
}
