package pump

import (
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/mlx5"
)

// destination is where the frames of a receive ring go.
type destination interface {
	// batch is how many frames it takes at once. With 0 they are to wait. It may begin a batch of the scratch.
	batch() int
	// deliver hands frames on. It returns the bytes that went up, and about how many writes that took.
	deliver(frames []mlx5.Frame) (bytes, writes int)
	// catchUp delivers what was withheld, as far as it is wanted now.
	catchUp()
	// rest is how long the ring should be left alone for the sake of a rate limit.
	rest() time.Duration
	// lost counts frames that the ring lost, and whether it was reset.
	lost(frames int, reset bool)
}

// Short frames each cost a write of their own, so a long batch of them saves
// nothing, and keeps the worker's other NICs waiting.
const (
	shortFrame      = 256 // bytes
	shortFrameBatch = 16
	// A write to a guest is only a copy.
	shortFramesToGuest = 64
)

// Ring is the task that empties one receive ring.
type Ring struct {
	hardware *Hardware
	scratch  *Scratch
	to       destination
	// maxBatch is a quarter of the buffers, since the card lacks them during a batch. It is
	// rounded up, to half at most, so that a busy flow's last merged frame is full too.
	maxBatch int
	// capacity is the most frames that can wait in the ring.
	capacity int

	// toGuest is set if frames may have to wait for room, and waits while they do.
	toGuest, waits bool
	// short says that the last batch was of short frames, and emptied that it was all.
	short, emptied bool
	intake         atomic.Uint64

	// resting is set while a rate limit keeps the ring from being read.
	resting   bool
	restUntil time.Duration // on the limiters' clock
	sinceRest int           // frames

	// held is nil unless other rings still have earlier frames.
	held *hold
}

// NewRing returns a ring whose frames go to one queue of a NIC.
func NewRing(hardware *Hardware, scratch *Scratch, queue Queue) *Ring {
	in := &inbound{Queue: queue, scratch: scratch}
	r := newRing(hardware, scratch, in)
	in.intake, r.toGuest = &r.intake, queue.Rings != nil
	return r
}

// NewMulticastRing returns a ring whose frames are copied to the NICs of a switch that want them.
func NewMulticastRing(hardware *Hardware, scratch *Scratch, to *Switch) *Ring {
	return newRing(hardware, scratch, &fanOut{to: to, scratch: scratch, index: hardware.Index})
}

func newRing(hardware *Hardware, scratch *Scratch, to destination) *Ring {
	const stridesPerBuffer, mergedSegments = 4, 45
	size := hardware.Features.RxQueueSize
	batch := (size/4 + mergedSegments - 1) / mergedSegments * mergedSegments
	return &Ring{hardware: hardware, scratch: scratch, to: to, maxBatch: min(maxReceiveBatch, batch, size/2), capacity: stridesPerBuffer * size}
}

// Signal implements [worker.Task].
func (r *Ring) Signal() worker.Signal { return r.hardware.signal() }

// Wake implements [worker.Task].
func (r *Ring) Wake() bool { return r.hardware.wake() }

// Step hands one batch on, straight from the receive buffers.
func (r *Ring) Step() worker.Load {
	h := r.hardware
	if r.held != nil {
		return r.stepHeld(false)
	}
	if h.broken || r.resting && clock() < r.restUntil {
		return worker.Load{}
	}
	r.resting, h.justArmed = false, false
	batch := r.nextBatch()
	switch {
	case r.waits:
		return worker.Load{}
	case r.short && r.toGuest:
		batch = min(batch, shortFramesToGuest)
	case r.short:
		batch = min(batch, shortFrameBatch)
	}
	moved := r.receive(batch)
	r.scratch.endBatch()
	r.short = moved.Bytes < moved.Frames*shortFrame
	if r.emptied {
		moved.Sequel = worker.Replies
	}

	// A rest begins only once all that waited has been taken, so that no frame waits twice.
	r.sinceRest += moved.Frames
	if r.sinceRest != 0 && moved.Frames < batch || r.sinceRest >= r.capacity {
		r.sinceRest = 0
		if rest := r.to.rest(); rest > 0 {
			r.resting, r.restUntil = true, clock()+rest
		}
	}
	return moved
}

func (r *Ring) nextBatch() int {
	batch := min(r.maxBatch, r.to.batch())
	if r.waits = batch == 0; r.waits {
		r.scratch.endBatch()
	}
	return batch
}

// receive takes one batch, and further ones for as long as they have cost next to no writes.
func (r *Ring) receive(batch int) (moved worker.Load) {
	card, writes := r.hardware.Card, 0
	for {
		n, err := card.Receive(r.scratch.frames[:batch])
		if n != 0 {
			bytes, written := r.to.deliver(r.scratch.frames[:n])
			moved, writes = moved.Plus(worker.Load{Frames: n, Bytes: bytes}), writes+written
		}
		if err == nil {
			err = card.Release()
		}
		if err != nil {
			r.reset(err)
		}
		r.emptied = err == nil && n < batch
		if err != nil || n < batch || writes >= batch || moved.Frames >= maxReceiveBatch {
			return moved
		}
	}
}

// CatchUp is for when the NIC has a new [Interest]. It runs on the ring's worker.
func (r *Ring) CatchUp() { r.to.catchUp() }

func (r *Ring) reset(cause error) {
	r.hardware.recover("resetting a receive ring", cause, r.hardware.Log, func() error {
		lost, err := r.hardware.Card.ResetReceive()
		r.to.lost(lost, err == nil)
		return err
	})
}

// Park asks the card for an interrupt. On some cards what arrived before that
// raises none, so a ring that had to ask gets one more step.
func (r *Ring) Park() time.Duration {
	h := r.hardware
	switch {
	case h.broken:
		return worker.UntilSignal
	case r.resting:
		return max(r.restUntil-clock(), 0)
	case r.waits:
		return roomPoll
	}
	if h.arm(false) || h.justArmed {
		return 0
	}
	if r.held != nil {
		return r.held.left()
	}
	return worker.UntilSignal
}

// Drain delivers all that the ring has, also what it holds back. If the queue is not sound
// it counts the frames as lost. No buffer goes back to the card before the end, so the ring
// runs dry even under a flood.
func (r *Ring) Drain() {
	h := r.hardware
	r.Open()
	for {
		n, err := h.Card.Receive(r.scratch.frames[:r.maxBatch])
		if !h.broken {
			r.to.deliver(r.scratch.frames[:n])
		} else {
			r.to.lost(n, false)
		}
		if n == 0 || err != nil { // a ring that has failed tells no more
			break
		}
	}
	if !h.broken {
		_ = h.Card.Release()
	}
}
