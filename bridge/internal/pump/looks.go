package pump

import (
	"sync/atomic"
	"time"
)

// Look numbers the times that the control loop has read a TAP at a worker's request.
type Look uint64

// Looks lets workers ask for a fresh reading of a TAP, when a frame shows that it has
// changed. The kernel tells of a new MAC too late, and of a new group not at all.
type Looks struct {
	// Wake is called once for each look. It must not block.
	Wake func()

	// askedAt is on the limiters' clock, and 0 while nobody asks.
	askedAt           atomic.Int64
	started, finished atomic.Uint64
}

// ask returns a look that starts after the call.
func (l *Looks) ask() Look {
	look := Look(l.started.Load() + 1)
	if l.askedAt.Load() == 0 && l.askedAt.CompareAndSwap(0, int64(clock())) {
		l.Wake()
	}
	return look
}

// Asked reports whether a look is due, and for how long it has been.
func (l *Looks) Asked() (since time.Duration, asked bool) {
	at := l.askedAt.Load()
	return clock() - time.Duration(at), at != 0
}

// Start comes before the reading.
func (l *Looks) Start() {
	l.askedAt.Store(0)
	l.started.Add(1)
}

// Finish comes once the NIC has been configured for what was read.
func (l *Looks) Finish() { l.finished.Store(l.started.Load()) }
