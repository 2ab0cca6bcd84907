package worker

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyRoundsThatMoveFramesAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Worker
		round := func(frames int) {
			w.meter.beginRound()
			time.Sleep(time.Millisecond)
			w.meter.endRound(Load{Frames: frames})
		}
		rest := func() { time.Sleep(time.Second) }
		for _, c := range []struct {
			what string
			play func()
			want time.Duration
		}{
			{"polls in vain", func() { round(0); round(0) }, 0},
			{"a sleep between frames", func() { round(1); round(0); rest(); round(1) }, 2 * time.Millisecond},
			{"a hold", func() { round(64); w.hold(); rest(); round(64) }, 2 * time.Millisecond},
			{"waiting for a CPU under load", func() { round(64); rest(); round(64) }, time.Second + 2*time.Millisecond},
		} {
			before := w.Busy()
			if c.play(); w.Busy()-before != c.want {
				t.Errorf("%s: busy for %v, want %v", c.what, w.Busy()-before, c.want)
			}
		}
	})
}

func TestAPollingWorkerIsBusyOnlyWithFrames(t *testing.T) {
	w, err := Start(Unpinned, true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Stop)
	idle := addPipeTask(t, w, false)
	await(t, "polls", func() bool { return idle.steps.Load() > 1000 })
	if busy := w.Busy(); busy != 0 {
		t.Errorf("busy for %v without a frame", busy)
	}
	addPipeTask(t, w, true)
	await(t, "a flood without a pause to count", func() bool { return w.Busy() > 10*time.Millisecond })
}
