package pump

import (
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// These are the steps that differ for a guest, whose queues are rings in its own memory.

const (
	// guestPatience is how long frames wait in the card's ring for a guest that has no buffer.
	guestPatience = 200 * time.Millisecond
	// roomPoll is how often that is looked at, should the guest's kick wake another worker.
	roomPoll = time.Millisecond
)

// guestWrites gathers a worker's writes to a guest, so that they cost one lock and one signal.
// It holds one ring at a time, so two workers cannot wait for each other.
type guestWrites struct {
	inBatch bool
	to      *Queue
	writes  endpoint.Writes
}

func (g *guestWrites) beginBatch() { g.inBatch = true }

func (g *guestWrites) endBatch() {
	g.inBatch = false
	g.leave()
}

func (g *guestWrites) leave() {
	if g.to != nil {
		g.writes.End()
		g.to, g.writes = nil, nil
	}
}

func (g *guestWrites) enter(to *Queue) endpoint.Writes {
	if g.to != to {
		g.leave()
		g.to, g.writes = to, to.Rings.BeginWrites(to.Index)
	}
	return g.writes
}

// writePieces writes one frame to a queue of either kind.
func (g *guestWrites) writePieces(to *Queue, pieces [][]byte) syscall.Errno {
	if to.Rings == nil {
		return to.TAP.Write(pieces)
	}
	errno := g.enter(to).Write(pieces)
	if !g.inBatch {
		g.leave()
	}
	return errno
}

// batch keeps a guest's ring until the frames are in it, since another worker would take the room.
func (in *inbound) batch() int {
	if in.Rings == nil {
		return maxReceiveBatch
	}
	in.scratch.beginBatch()
	if room := in.scratch.enter(&in.Queue).Room(in.NIC.settings.Load().MaxFrame); room != 0 {
		in.fullSince = 0
		return min(room, maxReceiveBatch)
	}
	now := clock()
	if in.fullSince == 0 {
		in.fullSince = now
	}
	if now-in.fullSince < guestPatience {
		return 0
	}
	return maxReceiveBatch
}

// guestHasSent is for a reader that is about to sleep. A guest kicks only when it has been asked to.
func (r *Reader) guestHasSent() bool {
	if r.queue.Rings == nil || r.stopped != tapEmpty && r.stopped != allReadAhead || !r.queue.Rings.AskForSignal() {
		return false
	}
	r.nextLook = 0
	return true
}

// IsForGuest reports whether its frames may wait for room.
func (r *Ring) IsForGuest() bool { return r.toGuest }

// OpenGently is [Ring.Open] at a guest's pace. It is repeated until it reports that all which had
// come before its first call is delivered. Later frames may still be in line: a steady flow keeps one.
// Like [Ring.Settle], it runs on the ring's worker.
func (r *Ring) OpenGently() bool {
	held := r.held
	if held == nil {
		return true
	}
	first := !held.over
	held.over = true
	if r.Step(); first {
		held.due = held.kept.Frames
	}
	return held.kept.Frames-len(held.frames) >= held.due
}

// Settle gives a guest what it has room for. It reports whether [Ring.Drain] would now drop nothing for lack of that.
func (r *Ring) Settle() bool {
	if r.hardware.broken {
		return true
	}
	if r.held != nil {
		r.held.over = true
	}
	r.emptied, r.resting = false, false
	r.Step()
	return r.held == nil && r.emptied
}
