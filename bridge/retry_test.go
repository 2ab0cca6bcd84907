package bridge

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesBetweenTriesDoubleUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		woken := make(chan struct{})
		r := retry{wake: func() { woken <- struct{}{} }}
		var pauses []int64
		fail := func(times int) {
			for range times {
				start := time.Now()
				r.later()
				<-woken
				pauses = append(pauses, time.Since(start).Milliseconds())
			}
		}
		fail(7)
		r.reset()
		fail(1)
		if want := []int64{10, 20, 40, 80, 160, 320, 320, 10}; !slices.Equal(pauses, want) {
			t.Errorf("got the pauses %v ms, want %v", pauses, want)
		}
	})
}
