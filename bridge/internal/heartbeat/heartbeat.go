// Package heartbeat lets a watchdog see whether a loop is stuck, at the cost of
// one atomic store for each round of the loop.
package heartbeat

import (
	"sync"
	"sync/atomic"
	"time"
)

// Heart records the progress of one loop. The zero value is at rest.
type Heart struct {
	beats uint64 // the loop's own count
	// beat is the number of the round in progress, or 0 at rest.
	beat atomic.Uint64

	mu        sync.Mutex
	seen      uint64
	seenSince time.Time
}

// Beat says that the loop begins a new piece of work.
func (h *Heart) Beat() {
	h.beats++
	h.beat.Store(h.beats)
}

// Rest says that the loop waits, or has ended. That is not being stuck.
func (h *Heart) Rest() { h.beat.Store(0) }

// StuckFor returns for how long this and earlier calls have found the loop in
// the same piece of work. Any goroutine may call it.
func (h *Heart) StuckFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	beat := h.beat.Load()
	if beat != 0 && beat == h.seen {
		return time.Since(h.seenSince)
	}
	h.seen, h.seenSince = beat, time.Now()
	return 0
}
