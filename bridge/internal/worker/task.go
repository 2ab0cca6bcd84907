// Package worker is the threads of the data path. A worker runs any number of
// tasks in turn, shares its time fairly among them, and sleeps while none has
// work. It knows nothing of frames beyond their number and size.
package worker

import (
	"math"
	"time"
)

// Task is a source of work. Its methods run on its worker's thread, and do not block.
type Task interface {
	// Signal is the descriptor that becomes readable when a parked task has work.
	Signal() Signal
	// Wake is called when the signal has come. If it returns false, the
	// descriptor is no longer watched.
	Wake() bool
	// Step does one bounded batch of work.
	Step() Load
	// Park follows a step that found no work. It returns how long the worker may
	// sleep before the next step: 0 for not at all, or UntilSignal.
	Park() time.Duration
}

// UntilSignal parks a task until its descriptor is readable.
const UntilSignal time.Duration = math.MaxInt64

// Signal is a descriptor to watch.
type Signal struct {
	FD int
	// Edge asks for a signal only when something new arrives. It suits a task
	// that may leave its descriptor readable while it waits for something else.
	Edge bool
	// Muted is read after each Park. It is set while the task could not act on a
	// signal, which then wakes nobody. Such a task must not park until its signal.
	Muted bool
}

// Load is how much one step moved.
type Load struct {
	Frames, Bytes int
	Sequel        Sequel
}

// Sequel is what may follow from a step.
type Sequel uint8

const (
	// MoreWork says that the task may have left some.
	MoreWork Sequel = iota
	// Replies says that it has left none, but that its frames may have been answered already.
	Replies
	// Nothing says that it has left none, and caused none.
	Nothing
)

// Plus adds the frames and bytes of two loads.
func (l Load) Plus(other Load) Load {
	return Load{Frames: l.Frames + other.Frames, Bytes: l.Bytes + other.Bytes}
}

// then is Plus for the steps of a round. A step with Nothing to follow is taken to have
// found the replies to earlier ones. If they were another NIC's, they wait for one hold.
func (l Load) then(later Load) Load {
	both := l.Plus(later)
	both.Sequel = later.Sequel
	if l.Frames != 0 && (l.Sequel == MoreWork || later.Frames == 0 && later.Sequel != Nothing) {
		both.Sequel = l.Sequel
	}
	return both
}
