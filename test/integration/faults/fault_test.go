package faults

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/internal/sim/simtest"
)

// fault is one thing that goes wrong, and how the daemon must report it.
type fault struct {
	name string
	// fits is nil for a fault that is the same in all modes.
	fits func(mode) bool
	card simctl.Config
	// strike returns once the fault is over, and says when that was.
	strike func(*scene) (ended time.Time)

	// counter grows by exactly what strike adds to scene.dealt, or, if atLeast
	// is set, by no less.
	counter func(*scene) uint64
	atLeast bool
	// The log has a line with that message and, in its error, that cause.
	message, cause string
	// newQueues says that the cure replaces the queues and their rules.
	newQueues bool
}

func (f fault) occursIn(m mode) bool { return f.fits == nil || f.fits(m) }

func direct(m mode) bool   { return m.direct }
func striding(m mode) bool { return m.striding }
func legacy(m mode) bool   { return !m.striding }

func sendResets(s *scene) uint64     { return s.stats().Recoveries.SendResets }
func receiveResets(s *scene) uint64  { return s.stats().Recoveries.ReceiveResets }
func watchdogResets(s *scene) uint64 { return s.stats().Recoveries.WatchdogResets }
func rebuilds(s *scene) uint64       { return s.stats().Recoveries.Rebuilds }
func reopens(s *scene) uint64        { return s.stats().Recoveries.Reopens }

func receiveDrops(reason string) func(*scene) uint64 {
	return func(s *scene) uint64 { return s.stats().Rx().Drops[reason] }
}

// endure has a fault strike once, and waits until all is as it was. It returns
// how long after the fault's end traffic flowed again on every queue.
func (s *scene) endure(f fault) time.Duration {
	s.t.Helper()
	rules, objects, before := s.checkedRules(), s.Counters().Objects, f.counter(s)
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

// resumeLimit is how long after a fault's end traffic may take to flow again: one
// second. Only a machine with over four tasks waiting for each CPU gets more. New
// queues take a hundred round trips to the simulator, and there each must queue.
func resumeLimit() time.Duration {
	const tasksPerCPU, loadScale = 4, 1 << unix.SI_LOAD_SHIFT
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // no load, no allowance
	return max(time.Second, time.Second*time.Duration(system.Loads[0])/time.Duration(loadScale*tasksPerCPU*runtime.NumCPU()))
}

// resumesOnce is a cheaper Rig.Promptly, for long series. An attempt that was too
// slow is repeated, since the machine may have been busy, and it returns how
// often. The daemon's own delays are timers, which a repeat does not shorten.
func (s *scene) resumesOnce(attempt func() time.Duration) (repeats int) {
	s.t.Helper()
	var took []time.Duration
	for start := time.Now(); time.Since(start) < simtest.Patience; {
		if took = append(took, attempt()); took[len(took)-1] <= resumeLimit() {
			return len(took) - 1
		}
	}
	s.t.Fatalf("traffic does not resume within %s: %v", resumeLimit(), took)
	return 0
}

// testFaults gives each fault a daemon of its own in each mode, so that the log
// and the counters can speak of nothing else. The fault strikes at least three
// times, which must not make three lines.
func testFaults(t *testing.T, faults []fault) {
	inEachMode(t, func(t *testing.T, m mode) {
		for _, f := range faults {
			if !f.occursIn(m) {
				continue
			}
			t.Run(f.name, func(t *testing.T) {
				t.Parallel()
				s := underLoad(t, m, f.card)
				s.Promptly("resuming", resumeLimit(), func() time.Duration { return s.endure(f) })
				s.awaitLog(f.message, f.cause)
				if r := s.stats().Recoveries; !f.newQueues && r.Rebuilds+r.Reopens != 0 {
					t.Errorf("the daemon made new queues without need: %+v", r)
				}
				s.finish()
			})
		}
	})
}
