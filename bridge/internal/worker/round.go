package worker

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// With no more tasks than this, stepping all costs less than asking the
	// kernel which have work, and they belong to one NIC or two.
	fewTasks = 5
	// idleRoundsToPark is how many busy rounds a task may find nothing before it is parked.
	idleRoundsToPark = 32

	// timeShare is each task's time in a round. One that takes longer sits out
	// rounds until it has made up for that, so slow batches do not crowd out quick ones.
	timeShare = 40 * time.Microsecond
	// maxOverrun keeps a task from paying for all the time that the thread was preempted.
	maxOverrun = 2 * time.Millisecond

	// sleepLimit bounds the damage of a lost interrupt.
	sleepLimit = 5 * time.Second
)

// entry is a task and what the worker knows of it.
type entry struct {
	task       Task
	active     bool
	muted      bool
	idleRounds int
	overrun    time.Duration
}

func (w *Worker) activate(e *entry) {
	e.idleRounds = 0
	if !e.active {
		e.active = true
		w.active = append(w.active, e)
	}
}

// round gives each active task one step, or waits if none had work.
func (w *Worker) round() {
	w.Heart.Beat()
	if w.pendingRequests.Load() != 0 {
		w.pendingRequests.Add(-1)
		(<-w.requests)()
		if w.stopping {
			return
		}
	}

	w.meter.beginRound()
	var moved Load
	if len(w.tasks) <= fewTasks {
		w.activateAll()
		for _, e := range w.all {
			moved = moved.then(e.task.Step())
		}
	} else {
		moved = w.stepFairly()
	}
	w.meter.endRound(moved)

	switch {
	case moved.Frames != 0:
		w.spinner.worked(moved)
		w.moderator.worked(moved)
		if moved.Sequel == Nothing && !w.busyPoll && w.moderator.holdsAtOnce() {
			w.hold()
		} else if w.moderator.isSaturated() {
			w.slice.choose(false)
		}
	case w.busyPoll:
	case w.moderator.holds():
		w.hold()
	case w.spinner.spins():
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	default:
		w.sleep(w.park(0))
		return
	}
	if len(w.active) < len(w.tasks) {
		w.lookForSignals(moved.Frames != 0)
	}
}

// hold lets work gather. Nobody else has wanted the time, so no task owes any.
func (w *Worker) hold() {
	w.slice.choose(false)
	w.forgiveOverruns()
	w.meter.pause()
	sleepForHold()
}

func (w *Worker) forgiveOverruns() {
	for _, e := range w.active {
		e.overrun = 0
	}
}

// lookForSignals wakes parked tasks without waiting. A busy worker looks only once
// in a timeShare, since that costs as much as reading a short frame.
func (w *Worker) lookForSignals(busy bool) {
	now := time.Since(epoch)
	if busy && now-w.lastLook < timeShare {
		return
	}
	w.lastLook = now
	w.wake(waitKeepingProcessor(w.epoll, &w.events, 0))
}

// stepFairly is a round among many tasks. It returns nothing only if every
// active task had a step.
func (w *Worker) stepFairly() Load {
	// Whoever goes first gets the room that a shared send ring has made meanwhile.
	if len(w.active) > 1 {
		first := w.active[0]
		w.active = append(w.active[:0], w.active[1:]...)
		w.active = append(w.active, first)
	}
	moved, skipped := w.stepWithinShare()
	if moved.Frames == 0 && skipped {
		w.forgiveOverruns() // nobody else wants the time
		moved, _ = w.stepWithinShare()
	} else if skipped {
		moved.Sequel = MoreWork
	}
	if moved.Frames != 0 {
		for _, e := range w.active {
			e.idleRounds++
		}
		w.park(idleRoundsToPark)
	}
	return moved
}

var epoch = time.Now()

func (w *Worker) stepWithinShare() (moved Load, skipped bool) {
	before := time.Since(epoch)
	for _, e := range w.active {
		if e.overrun > 0 {
			e.overrun -= timeShare
			e.idleRounds, skipped = 0, true
			continue
		}
		load := e.task.Step()
		if moved = moved.then(load); load.Frames == 0 {
			continue
		}
		after := time.Since(epoch)
		e.overrun = min(after-before-timeShare, maxOverrun)
		e.idleRounds, before = 0, after
	}
	return moved, skipped
}

// park parks the tasks that have been idle for so many rounds, as far as they
// agree, and returns how long those let the worker sleep.
func (w *Worker) park(idleRounds int) time.Duration {
	limit := UntilSignal
	kept := w.active[:0]
	for _, e := range w.active {
		if e.idleRounds >= idleRounds {
			rest := e.task.Park()
			limit = min(limit, rest)
			e.active = rest != UntilSignal
			w.followMuting(e)
		}
		if e.active {
			kept = append(kept, e)
		}
	}
	clear(w.active[len(kept):])
	w.active = kept
	return limit
}

// sleep waits for a signal or a request, or until the limit.
func (w *Worker) sleep(limit time.Duration) {
	if limit == 0 && len(w.tasks) <= fewTasks {
		return
	}
	var n int
	w.Heart.Rest()
	switch now := time.Since(epoch); {
	case w.pendingRequests.Load() != 0: // its edge may have been consumed with an earlier one
	case limit == 0:
		n = waitKeepingProcessor(w.epoll, &w.events, 0)
	case w.napper.naps(now) && time.Since(w.spinner.idleSince) < napLimit:
		if w.moderator.isLight() {
			w.slice.choose(true)
		}
		n = waitKeepingProcessor(w.epoll, &w.events, milliseconds(min(limit, napLimit)))
	default:
		w.slice.choose(true)
		n = waitWithoutProcessor(w.epoll, &w.events, milliseconds(min(limit, sleepLimit)))
		if time.Since(epoch)-now >= sleepLimit {
			w.activateAll()
		}
	}
	w.Heart.Beat()
	w.wake(n)
}

func milliseconds(d time.Duration) int { return int((d + time.Millisecond - 1) / time.Millisecond) }

func (w *Worker) wake(events int) {
	for i := range events {
		fd := w.events[i].Fd
		e := w.tasks[fd]
		if e == nil { // the eventfd
			continue
		}
		if !e.task.Wake() {
			w.unwatch(fd)
		}
		w.activate(e)
	}
}

func (w *Worker) activateAll() {
	for _, e := range w.all {
		w.activate(e)
	}
}
