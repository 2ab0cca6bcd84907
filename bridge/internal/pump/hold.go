package pump

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/mlx5"
)

// A hold ends by itself at any of these limits. The frames then overtake those of the
// other rings, which is better than losing them. A longer burst would overflow sockets.
const (
	holdFrames = 1024
	holdBytes  = 2 << 20
	holdTime   = time.Second
	// While a hold is delivered, later frames line up behind it, until it has had this many times the limits.
	lineLength = 8
)

// hold keeps the frames of a ring back. It copies them, so that the card never lacks buffers.
type hold struct {
	frames []mlx5.Frame
	// chunk has the latest copies, and room for more.
	chunk []byte
	// kept is all that it has ever got.
	kept  worker.Load
	since time.Duration
	over  bool
	// due is how many frames it had got when it was opened for a guest.
	due int
}

func (h *hold) keep(frames []mlx5.Frame) {
	const chunkSize = 128 << 10
	if h.kept.Frames == 0 {
		h.since = clock()
	}
	for _, frame := range frames {
		if cap(h.chunk)-len(h.chunk) < len(frame.Data) {
			h.chunk = make([]byte, 0, chunkSize)
		}
		at := len(h.chunk)
		h.chunk = append(h.chunk, frame.Data...)
		frame.Data = slices.Clip(h.chunk[at:])
		h.frames, h.kept = append(h.frames, frame), h.kept.Plus(worker.Load{Frames: 1, Bytes: len(frame.Data)})
	}
}

func (h *hold) hasKept(limits int) bool {
	return h.kept.Frames >= limits*holdFrames || h.kept.Bytes >= limits*holdBytes
}

// left is for how long the hold may go on.
func (h *hold) left() time.Duration {
	switch {
	case h.over || h.hasKept(1):
		return 0
	case h.kept.Frames == 0:
		return worker.UntilSignal
	}
	return max(h.since+holdTime-clock(), 0)
}

// Hold keeps the ring's frames back while other rings deliver earlier ones. Like
// [Ring.Open], it runs on the ring's worker.
func (r *Ring) Hold() {
	r.Open()
	r.held, r.resting, r.waits = new(hold), false, false
}

// Open ends a hold, and delivers all that has come during it.
func (r *Ring) Open() {
	for r.held != nil {
		r.held.over = true
		r.stepHeld(true)
	}
}

// stepHeld with hurry does not wait for a guest.
func (r *Ring) stepHeld(hurry bool) worker.Load {
	held, h := r.held, r.hardware
	before := held.kept.Frames
	h.justArmed = false
	for more := true; more && !h.broken && !held.hasKept(lineLength); {
		n, err := h.Card.Receive(r.scratch.frames[:r.maxBatch])
		if held.keep(r.scratch.frames[:n]); err == nil {
			err = h.Card.Release()
		}
		if err != nil {
			r.reset(err)
		}
		more = err == nil && n == r.maxBatch
	}
	moved := worker.Load{Frames: held.kept.Frames - before}
	if held.left() != 0 {
		return moved
	}
	batch := r.nextBatch()
	if r.waits && !hurry {
		return moved
	}
	batch = min(len(held.frames), cmp.Or(batch, r.maxBatch))
	bytes, _ := r.to.deliver(held.frames[:batch])
	if held.frames = held.frames[batch:]; len(held.frames) == 0 {
		r.held = nil
	}
	return moved.Plus(worker.Load{Frames: batch, Bytes: bytes})
}
