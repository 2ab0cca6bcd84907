package heartbeat

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckIsOnlyForALoopThatNeitherMovesNorRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Heart
		nothing := func() {}
		for step, c := range []struct {
			act     func()
			seconds time.Duration
		}{{nothing, 0}, {nothing, 0}, {h.Beat, 0}, {h.Beat, 0}, {h.Rest, 0}, {nothing, 0}, {h.Beat, 0}, {nothing, 1}, {nothing, 2}, {h.Beat, 0}} {
			time.Sleep(time.Second)
			c.act()
			if got := h.StuckFor(); got != c.seconds*time.Second {
				t.Errorf("step %d: stuck for %s", step, got)
			}
		}
	})
}
