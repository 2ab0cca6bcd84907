package rig

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// OwnTime waits until done is true, and returns the part of that wait which is
// the process's own doing: the time that it ran, and the time that it slept
// although the card owed it nothing, as it would on a timer.
//
// The rest is the machine's, and grows with its load: waiting for a CPU, for the
// simulator, or for a lock that the kernel shares among all namespaces.
func (p *Process) OwnTime(what string, done func() bool) (own time.Duration) {
	p.rig.t.Helper()
	last := sampleThreads(p.PID())
	p.rig.Eventually(what, func() bool {
		// In this order, an answer that the simulator has just given shows in the process.
		cardIsIdle := sampleThreads(p.rig.SimulatorPID()).asleep
		now := sampleThreads(p.PID())
		if done() {
			return true // the time since the last sample may have come after the change
		}
		if cardIsIdle && last.asleep && now.asleep {
			own += max(0, now.began.Sub(last.ended)-(now.queued-last.queued))
		} else {
			own += max(0, now.ran-last.ran)
		}
		last = now
		return false
	})
	return own
}

// CPUTime is how long the process's threads have run.
func (p *Process) CPUTime() time.Duration {
	p.rig.t.Helper()
	ran := sampleThreads(p.PID()).ran
	if ran == 0 {
		p.rig.t.Fatal("the kernel reports no CPU time in schedstat")
	}
	return ran
}

// threadSample is one look at all the threads of a process.
type threadSample struct {
	began, ended time.Time
	// ran and queued sum the threads' times on a CPU, and waiting for one.
	ran, queued time.Duration
	// asleep is set if no thread runs, is ready to, or is held up in the kernel.
	asleep bool
}

func sampleThreads(pid int) threadSample {
	s := threadSample{began: time.Now(), asleep: true}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		// The files of a thread that has just ended count as empty.
		stat, _ := os.ReadFile(thread + "/stat")
		schedstat, _ := os.ReadFile(thread + "/schedstat")
		var ran, queued time.Duration
		_, _ = fmt.Sscan(string(schedstat), &ran, &queued)
		s.ran += ran
		s.queued += queued
		s.asleep = s.asleep && bytes.Contains(stat, []byte(") S "))
	}
	s.ended = time.Now()
	return s
}
