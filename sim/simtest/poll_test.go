package simtest

import (
	"testing"
	"testing/synctest"
	"time"
)

// underLoad runs a test on a fake clock, and on a machine with so many tasks for each CPU.
func underLoad(t *testing.T, tasks float64, test func(*testing.T)) {
	measured := tasksPerCPU
	defer func() { tasksPerCPU = measured }()
	tasksPerCPU = func() float64 { return tasks }
	synctest.Test(t, test)
}

func TestPatienceGrowsWithTheLoad(t *testing.T) {
	for tasks, want := range map[float64]time.Duration{0.1: Patience, 1: Patience, 3: 3 * Patience} {
		for name, giveUp := range map[string]func(){
			"Wait": func() { Wait(func() bool { return false }) },
			"AfterPatience": func() {
				fired := make(chan struct{})
				stop := AfterPatience(Patience, func() { close(fired) })
				if <-fired; stop() {
					t.Error("stop claims to have come in time")
				}
			},
		} {
			underLoad(t, tasks, func(t *testing.T) {
				start := time.Now()
				giveUp()
				if took := time.Since(start); took < want || took > want+Patience/10 {
					t.Errorf("%s with %v tasks a CPU gave up after %s, want %s", name, tasks, took, want)
				}
			})
		}
	}
}

func TestReachWaitsWhileThereIsProgress(t *testing.T) {
	const stallsAt = 10
	for goal, want := range map[int64]bool{stallsAt: true, stallsAt + 1: false} {
		underLoad(t, 1, func(t *testing.T) {
			start := time.Now()
			slowly := func() int64 { return min(int64(time.Since(start)/(Patience/2)), stallsAt) }
			if got := Reach(goal, slowly); got != want {
				t.Errorf("goal %d: got %t after %s", goal, got, time.Since(start))
			}
		})
	}
}
