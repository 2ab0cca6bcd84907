package bridge

import (
	"slices"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/heartbeat"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// thread is a worker with the memory that its tasks share.
type thread struct {
	*worker.Worker
	scratch *pump.Scratch
}

func startThread(cpu int, busyPoll bool) (t *thread, err error) {
	t = new(thread)
	if t.scratch, err = pump.NewScratch(); err != nil {
		return nil, err
	}
	if t.Worker, err = worker.Start(cpu, busyPoll); err != nil {
		t.scratch.Spreader.Close()
		return nil, err
	}
	if err := t.Add(t.scratch.Spreader); err != nil {
		t.stop()
		return nil, err
	}
	return t, nil
}

func (t *thread) stop() {
	t.Stop()
	t.scratch.Spreader.Close()
}

// await asks a question between the worker's rounds until it is true, and reports whether that was in time.
func (t *thread) await(limit time.Duration, done func() bool) (inTime bool) {
	for start := time.Now(); ; time.Sleep(100 * time.Microsecond) {
		if t.Do(func() { inTime = done() }); inTime || time.Since(start) >= limit {
			return inTime
		}
	}
}

// crewShape describes the workers of a crew.
type crewShape struct {
	count    int
	cpus     []int
	busyPoll bool
}

func (s crewShape) equal(other crewShape) bool {
	return s.count == other.count && s.busyPoll == other.busyPoll && slices.Equal(s.cpus, other.cpus)
}

func (s crewShape) cpuOf(index int) int {
	if len(s.cpus) == 0 {
		return worker.Unpinned
	}
	return s.cpus[index%s.count%len(s.cpus)]
}

// cpusFrom lists the CPUs of count workers, from the first on and round the crew.
func (s crewShape) cpusFrom(first, count int) mlx5.CPUList {
	var cpus []int
	for i := 0; i < count && len(s.cpus) != 0; i++ {
		cpus = append(cpus, s.cpuOf(first+i))
	}
	return mlx5.NewCPUList(cpus...)
}

// checkCPUs tries every CPU, also those that no worker would get today.
func checkCPUs(cpus []int) error {
	for _, cpu := range cpus {
		if err := worker.CheckCPU(cpu); err != nil {
			return nic.Cure(err, nic.KeyCPUs, "")
		}
	}
	return nil
}

// crew is workers that are started together, and stop when their last user lets go.
type crew struct {
	crewShape
	threads []*thread
	users   int
}

func (c *crew) thread(index int) *thread { return c.threads[index%len(c.threads)] }

// crews is all the workers of a group. It has more than one crew only while queues
// move from one to the next.
type crews struct {
	// announce, if set, is told how many workers there are about to be.
	announce func(int)
	// loopHeart is that of the one other thread which the watchdog watches.
	loopHeart *heartbeat.Heart

	mu      sync.Mutex
	running []*crew
	// ended is the busy time of the crews that have stopped, and earlier that of the predecessor, by worker.
	ended   []time.Duration
	earlier []nic.WorkerStats
}

// hold returns a crew of that shape, which it starts if there is none.
func (c *crews) hold(shape crewShape) (*crew, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := shape.count
	for _, running := range c.running {
		if running.equal(shape) {
			running.users++
			return running, nil
		}
		total += running.count
	}
	if c.announce != nil {
		c.announce(total)
	}
	fresh := &crew{crewShape: shape, users: 1}
	for i := range shape.count {
		t, err := startThread(shape.cpuOf(i), shape.busyPoll)
		if err != nil {
			fresh.stop()
			return nil, err
		}
		fresh.threads = append(fresh.threads, t)
	}
	c.running = append(c.running, fresh)
	return fresh, nil
}

func (c *crews) release(held *crew) {
	c.mu.Lock()
	held.users--
	unused := held.users == 0
	if unused {
		c.ended = held.addBusy(c.ended)
	}
	c.running = slices.DeleteFunc(c.running, func(running *crew) bool { return running.users == 0 })
	c.mu.Unlock()
	if unused {
		held.stop()
	}
}

func (c *crew) stop() {
	for _, t := range c.threads {
		t.stop()
	}
}

func (c *crews) threads() (all []*thread) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, running := range c.running {
		all = append(all, running.threads...)
	}
	return all
}

// awaitRounds returns once no task uses anything that was replaced before the call.
// Only the loop may call it, since only the loop stops workers.
func (c *crews) awaitRounds() {
	for _, t := range c.threads() {
		t.AwaitRound()
	}
}

// onEachWorker runs a step between two rounds of each. Only the loop may call it.
func (c *crews) onEachWorker(step func(*pump.Scratch)) {
	for _, t := range c.threads() {
		t.Do(func() { step(t.scratch) })
	}
}

// spreadingPause is how long a hand-over holds frames up for the sake of the order of multicast.
const spreadingPause = 20 * time.Millisecond

func (c *crews) awaitSpreaders(limit time.Duration, done func(*pump.Spreader) bool) {
	deadline := time.Now().Add(limit)
	for _, t := range c.threads() {
		t.await(time.Until(deadline), func() bool { return done(t.scratch.Spreader) })
	}
}

func (c *crews) stuckFor() time.Duration {
	longest := c.loopHeart.StuckFor()
	for _, t := range c.threads() {
		longest = max(longest, t.Heart.StuckFor())
	}
	return longest
}
