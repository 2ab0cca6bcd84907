package eventlog

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestLimitsRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		log := New(zap.New(core), nil)
		for _, cause := range []string{"first", "second", "third"} {
			log.Failure("it broke", errors.New(cause))
		}
		log.Warn("something else")
		if last, _ := log.LastFailure(); logs.Len() != 2 || last != "it broke: third" {
			t.Fatalf("logged %v, and remembers %q", logs.All(), last)
		}
		time.Sleep(quietPeriod)
		log.Failure("it broke", errors.New("fourth"))
		if all := logs.All(); len(all) != 3 || all[2].ContextMap()["repeated"] != int64(2) {
			t.Errorf("want a third line that counts 2 repeats, got %v", all)
		}
	})
}

func TestLogsAProblemWhenItBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		log := New(zap.New(core), nil)
		for round, c := range []struct {
			present bool
			lines   int
		}{{true, 1}, {true, 1}, {false, 1}, {true, 2}} {
			time.Sleep(quietPeriod)
			var problems []string
			if c.present {
				problems = []string{"a loop"}
			}
			log.Problems(problems)
			if logs.Len() != c.lines {
				t.Fatalf("round %d: %d lines, want %d", round, logs.Len(), c.lines)
			}
		}
	})
}
