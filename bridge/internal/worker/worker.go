package worker

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge/internal/heartbeat"
)

// Unpinned is the CPU of a worker that may run on any.
const Unpinned = -1

// Worker is one thread. Its methods are for other goroutines, and safe for concurrent use.
type Worker struct {
	// Heart shows whether the thread is stuck in a task.
	Heart heartbeat.Heart

	meter    meter
	busyPoll bool
	epoll    int
	// A caller puts a request in the channel, counts it, and writes to the eventfd.
	requests        chan func()
	pendingRequests atomic.Int32
	eventFD         int
	ended           chan struct{}

	// The rest belongs to the thread.
	stopping  bool
	tasks     map[int32]*entry // by descriptor
	all       []*entry         // the same, in the order in which they came
	active    []*entry         // those that are not parked
	spinner   spinner
	moderator moderator
	napper    napper
	slice     slice
	lastLook  time.Duration // for signals, since epoch
	events    events
}

type events [64]unix.EpollEvent

// Start starts a worker without tasks.
func Start(cpu int, busyPoll bool) (*Worker, error) {
	w := &Worker{busyPoll: busyPoll, requests: make(chan func(), 1), ended: make(chan struct{}), tasks: map[int32]*entry{}}
	if err := w.openDescriptors(); err != nil {
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	pinned := make(chan error)
	go func() {
		defer close(w.ended)
		defer w.closeDescriptors()
		err := takeThread(cpu)
		pinned <- err
		for err == nil && !w.stopping {
			w.round()
		}
		w.Heart.Rest()
	}()
	if err := <-pinned; err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Worker) openDescriptors() (err error) {
	w.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	w.eventFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		_ = unix.Close(w.epoll)
		return err
	}
	// Each write is an edge, so the count never needs reading.
	err = w.watch(Signal{FD: w.eventFD, Edge: true})
	if err != nil {
		w.closeDescriptors()
	}
	return err
}

func (w *Worker) closeDescriptors() {
	_ = unix.Close(w.epoll)
	_ = unix.Close(w.eventFD)
}

// takeThread gives the goroutine a thread of its own, which ends with it.
func takeThread(cpu int) error {
	runtime.LockOSThread()
	// The default slack of 50 µs would double holdTime.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(holdTime/10), 0, 0, 0)
	if cpu == Unpinned {
		return nil
	}
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin a worker to CPU %d: %w (is it online, and in this process's cpuset?)", cpu, err)
	}
	return nil
}

// CheckCPU tries a CPU on a thread that is then thrown away.
func CheckCPU(cpu int) error {
	result := make(chan error)
	go func() { result <- takeThread(cpu) }()
	return <-result
}

// Do runs work on the worker's thread, between two rounds, and waits for it.
// It must not be called after Stop.
func (w *Worker) Do(work func()) {
	done := make(chan struct{})
	w.request(func() {
		work()
		close(done)
	})
	<-done
}

// AwaitRound waits for the current round to end. After it, no task still uses
// anything that was replaced before the call. It must not be called after Stop.
func (w *Worker) AwaitRound() { w.Do(func() {}) }

func (w *Worker) request(work func()) {
	w.requests <- work
	w.pendingRequests.Add(1)
	_, _ = unix.Write(w.eventFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // 2^64 writes would fill it
}

// Add gives the worker a task, which gets a step at once.
func (w *Worker) Add(task Task) (err error) {
	w.Do(func() {
		signal := task.Signal()
		err = w.watch(signal)
		if err == nil {
			e := &entry{task: task, muted: signal.Muted}
			w.tasks[int32(signal.FD)] = e
			w.all = append(w.all, e)
			w.activate(e)
		}
	})
	return err
}

// Remove takes a task away, if the worker has it. Then it runs last on the
// worker's thread, for whatever the task must finish.
func (w *Worker) Remove(task Task, last func()) {
	w.Do(func() {
		fd := int32(task.Signal().FD)
		if e := w.tasks[fd]; e != nil && e.task == task {
			w.unwatch(fd)
			delete(w.tasks, fd)
			isIt := func(other *entry) bool { return other == e }
			w.all, w.active = slices.DeleteFunc(w.all, isIt), slices.DeleteFunc(w.active, isIt)
		}
		last()
	})
}

// Stop ends the thread, and waits for that.
func (w *Worker) Stop() {
	requested := make(chan struct{})
	w.request(func() {
		<-requested // the eventfd must outlive the write that announces this
		w.stopping = true
	})
	close(requested)
	<-w.ended
}

func eventOf(signal Signal) unix.EpollEvent {
	event := unix.EpollEvent{Fd: int32(signal.FD)}
	if !signal.Muted {
		event.Events |= unix.EPOLLIN
	}
	if signal.Edge {
		event.Events |= unix.EPOLLET
	}
	return event
}

// followMuting mutes a task's signal, or the reverse. The kernel then reports what has come meanwhile.
func (w *Worker) followMuting(e *entry) {
	signal := e.task.Signal()
	if signal.Muted != e.muted {
		e.muted = signal.Muted
		event := eventOf(signal)
		_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_MOD, signal.FD, &event) // it may be unwatched
	}
}

func (w *Worker) watch(signal Signal) error {
	event := eventOf(signal)
	if err := unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, signal.FD, &event); err != nil {
		return fmt.Errorf("watch a queue's descriptor: %w", err)
	}
	return nil
}

func (w *Worker) unwatch(fd int32) {
	_ = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_DEL, int(fd), nil) // it may be unwatched already
}
