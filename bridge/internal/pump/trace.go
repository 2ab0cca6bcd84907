package pump

import (
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

const (
	// headLength covers two tags and an IPv6 header.
	headLength = 64
	// maxTraceBytes bounds the copies of one trace. Later frames keep only their heads.
	maxTraceBytes = 64 << 20
)

// Traced is one frame as a task saw it. Its strings are constants.
type Traced struct {
	Time                         time.Time
	Direction, Checksum, Offload string
	Queue, Length, Segments      int
	// Head is the start of the frame, and Data as much of it as was asked for, if there was room.
	Head [headLength]byte
	Data []byte
	// StrippedVLAN is the tag that the card has removed, or 0.
	StrippedVLAN uint16
	Hash         uint32
	Hashed       bool
	Drop         Drop
}

// tracer has room for all the frames that were asked for, so no worker ever
// waits for the reader.
type tracer struct {
	dropsOnly bool
	snap      int
	remaining atomic.Int64
	frames    chan Traced
	copies    []byte
	copied    atomic.Int64
}

// Trace records the next count frames, or the next count drops, with snap bytes
// of each. The caller must stop it. It fails if another trace is running.
func (n *NIC) Trace(count int, dropsOnly bool, snap int) (frames <-chan Traced, stop func(), ok bool) {
	t := &tracer{dropsOnly: dropsOnly, snap: snap, frames: make(chan Traced, count), copies: make([]byte, min(count*snap, maxTraceBytes))}
	t.remaining.Store(int64(count))
	return t.frames, func() { n.tracer.CompareAndSwap(t, nil) }, n.tracer.CompareAndSwap(nil, t)
}

func (t *tracer) record(queue *Queue, frame []byte, traced Traced) {
	if t.dropsOnly && traced.Drop == notDropped {
		return
	}
	left := t.remaining.Add(-1)
	if left == 0 { // off again, however slow the reader is
		queue.NIC.tracer.CompareAndSwap(t, nil)
	}
	if left < 0 {
		return
	}
	traced.Time, traced.Queue, traced.Length = time.Now(), queue.Index, len(frame)
	copy(traced.Head[:], frame)
	size := min(len(frame), t.snap)
	if end := int(t.copied.Add(int64(size))); end <= len(t.copies) {
		traced.Data = t.copies[end-size : end : end]
		copy(traced.Data, frame)
	}
	t.frames <- traced
}

// received records a frame that went up as one of so many, or was dropped.
func (t *tracer) received(queue *Queue, frame *mlx5.Frame, strippedVLAN uint16, together int, drop Drop) {
	traced := Traced{Direction: "rx", Checksum: "unverified", StrippedVLAN: strippedVLAN, Hash: frame.Hash, Hashed: frame.Flags&rings.Hashed != 0, Drop: drop}
	if frame.Flags&rings.ChecksumGood != 0 {
		traced.Checksum = "good"
	}
	if together > 1 {
		traced.Offload, traced.Segments = "merged", together
	}
	t.record(queue, frame.Data, traced)
}

// sent records a frame that leaves. first is its first packet to the card, or
// nil if it went to a sibling.
func (t *tracer) sent(queue *Queue, frame []byte, header offload.VirtioHeader, segments int, first *mlx5.Packet) {
	traced := Traced{Direction: "tx", Checksum: "none"}
	switch {
	case first == nil:
		traced.Offload, traced.Segments = "sibling", segments
	case first.MSS != 0:
		traced.Offload, traced.Segments = "lso", segments
	case segments > 1:
		traced.Offload, traced.Segments = "segmented", segments
	}
	if first != nil && first.Checksum {
		traced.Checksum = "card"
	} else if first != nil && header.Flags()&offload.NeedsChecksum != 0 {
		traced.Checksum = "software"
	}
	t.record(queue, frame, traced)
}

func (t *tracer) unsent(queue *Queue, frame []byte, drop Drop) {
	t.record(queue, frame, Traced{Direction: "tx", Drop: drop})
}
