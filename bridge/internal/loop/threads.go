package loop

import (
	"slices"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/setting"
)

// thread is a worker with the memory that its tasks share.
type thread struct {
	*worker.Worker
	scratch *pump.Scratch
}

// threadList is all the workers of a loop, for the watchdog.
type threadList struct {
	mu      sync.Mutex
	running []*thread
}

func (t *threadList) start(count int, workers Workers) (started []*thread, err error) {
	for i := range count {
		w, err := worker.Start(workers.cpuOf(i), workers.BusyPoll)
		if err != nil {
			t.stop(started)
			return nil, err
		}
		started = append(started, &thread{w, pump.NewScratch()})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = append(t.running, started...)
	return started, nil
}

func (t *threadList) stop(threads []*thread) {
	for _, thread := range threads {
		thread.Stop()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = slices.DeleteFunc(t.running, func(running *thread) bool { return slices.Contains(threads, running) })
}

func (t *threadList) stuckFor() (longest time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, thread := range t.running {
		longest = max(longest, thread.Heart.StuckFor())
	}
	return longest
}

func (w Workers) cpuOf(index int) int {
	if len(w.CPUs) == 0 {
		return worker.Unpinned
	}
	return w.CPUs[index%len(w.CPUs)]
}

// Check tries every CPU, also those that no worker would get today.
func (w Workers) Check() error {
	for _, cpu := range w.CPUs {
		if err := worker.CheckCPU(cpu); err != nil {
			return setting.Cure(err, setting.CPUs, "")
		}
	}
	return nil
}

func (w Workers) equal(other Workers) bool {
	return w.BusyPoll == other.BusyPoll && slices.Equal(w.CPUs, other.CPUs)
}
