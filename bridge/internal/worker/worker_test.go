package worker

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestSpinsFollowLightWorkAndGrowRareWhenInVain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// spinsIn counts the spins in 200 pauses of one length between like rounds.
		var s spinner
		spinsIn := func(round Load, pause time.Duration) (spins int) {
			for range 200 {
				s.worked(round)
				if s.spins() {
					spins++
				}
				time.Sleep(pause)
				s.spins()
			}
			return spins
		}
		ping, bulk := Load{Frames: 1, Bytes: 100}, Load{Frames: 45, Bytes: 65536}
		if n := spinsIn(bulk, spinTime/2); n != 0 {
			t.Errorf("%d spins in bulk traffic", n)
		}
		if n := spinsIn(ping, 2*spinTime); n == 0 || n > 10 {
			t.Errorf("%d spins in sparse traffic", n)
		}
		if n := spinsIn(ping, spinTime/2); n < 200-maxSkips {
			t.Errorf("only %d spins in a ping-pong", n)
		}
	})
}

// pipeTask has a frame for each byte in its pipe, or always one if it floods.
type pipeTask struct {
	read, write  int
	flood        bool
	steps, moved atomic.Int64
}

func addPipeTask(t *testing.T, w *Worker, flood bool) *pipeTask {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	task := &pipeTask{read: fds[0], write: fds[1], flood: flood}
	if err := w.Add(task); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		w.Remove(task, func() {})
		_ = unix.Close(task.read)
		_ = unix.Close(task.write)
	})
	return task
}

func (p *pipeTask) Signal() Signal      { return Signal{FD: p.read, Edge: true} }
func (p *pipeTask) Wake() bool          { return true }
func (p *pipeTask) Park() time.Duration { return UntilSignal }

func (p *pipeTask) Step() Load {
	p.steps.Add(1)
	if n, _ := unix.Read(p.read, make([]byte, 1)); n != 1 && !p.flood {
		return Load{}
	}
	p.moved.Add(1)
	return Load{Frames: 64}
}

func start(t *testing.T) *Worker {
	w, err := Start(Unpinned, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Stop)
	return w
}

// await waits for less than sleepLimit, after which every task gets a step anyway.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > sleepLimit-time.Second {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestIdleTasksCostABusyOneNothingAndWakeAtTheirSignal(t *testing.T) {
	w := start(t)
	var idle []*pipeTask
	for range 50 {
		idle = append(idle, addPipeTask(t, w, false))
	}
	busy := addPipeTask(t, w, true)
	await(t, "the flood", func() bool { return busy.moved.Load() > 100 })
	last := idle[len(idle)-1]
	steps, moved := last.steps.Load(), busy.moved.Load()
	await(t, "more of the flood", func() bool { return busy.moved.Load() > moved+1000 })
	if more := last.steps.Load() - steps; more != 0 {
		t.Errorf("an idle task got %d steps", more)
	}
	for _, task := range idle {
		_, _ = unix.Write(task.write, []byte{1, 2})
	}
	for _, task := range idle {
		await(t, "a parked task's frames", func() bool { return task.moved.Load() == 2 })
	}
}

// mutedTask waits for something else than its pipe, for as long as it is told to.
type mutedTask struct {
	*pipeTask
	muted bool
}

func (m *mutedTask) Signal() Signal { return Signal{FD: m.read, Edge: true, Muted: m.muted} }

func TestAMutedSignalComesOnlyOnceItIsUnmuted(t *testing.T) {
	w := start(t)
	task := &mutedTask{pipeTask: addPipeTask(t, w, false)}
	w.Do(func() {
		e := w.all[0]
		e.task = task
		signalled := func(muted bool) bool {
			task.muted = muted
			w.activate(e)
			w.park(0)
			_, _ = unix.Write(task.write, []byte{1})
			n := waitKeepingProcessor(w.epoll, &w.events, 0)
			return slices.ContainsFunc(w.events[:n], func(event unix.EpollEvent) bool { return int(event.Fd) == task.read })
		}
		if muted, unmuted := signalled(true), signalled(false); muted || !unmuted {
			t.Errorf("signalled while muted: %t, and afterwards: %t", muted, unmuted)
		}
		e.task = task.pipeTask
	})
}

func TestNoRequestIsLeftWaiting(t *testing.T) {
	w := start(t)
	var done atomic.Int64
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 20 {
				w.Do(func() { done.Add(1) })
			}
		})
	}
	callers.Wait()
	if done.Load() != 160 {
		t.Errorf("%d requests were run", done.Load())
	}
}

// timedTask always has work, of which each step takes the same time.
type timedTask struct {
	pipeTask
	cost, spent time.Duration
}

func (p *timedTask) Step() Load {
	time.Sleep(p.cost)
	p.spent += p.cost
	return Load{Frames: 1}
}

func TestSlowBatchesGetNoMoreTimeThanQuickOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Worker
		quick, slow := &timedTask{cost: timeShare}, &timedTask{cost: 10 * timeShare}
		w.activate(&entry{task: quick})
		w.activate(&entry{task: slow})
		for range 1000 {
			w.stepFairly()
		}
		if slow.spent > quick.spent*11/10 || quick.spent > slow.spent*11/10 {
			t.Errorf("the quick task got %s, and the slow one %s", quick.spent, slow.spent)
		}
	})
}
