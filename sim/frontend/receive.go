package frontend

import (
	"bytes"
	"errors"
	"time"
)

var errOwnChain = errors.New("a chain that was given to Add must be taken back by Collect")

// ReceiveQueue carries frames to the guest.
type ReceiveQueue struct {
	Queue
	// Buffers describes those that are posted from now on.
	Buffers Buffers
	// lenient is Config.AnyNumBuffers.
	lenient bool
	parts   [][]byte
}

// Buffers describes receive buffers.
type Buffers struct {
	// Bytes includes the header. Its default is 1,536, or 65,562 where a large frame must fit one buffer.
	Bytes  int
	Layout Layout
	// Manual leaves all posting to the caller, who can so starve the back end.
	Manual bool
}

func (f Features) bufferBytes() int {
	if !f.Has(Mergeable) && f&(GuestTSO4|GuestTSO6) != 0 {
		return 65562 // virtio 1.2, 5.1.6.3.1
	}
	return 1536
}

// Received is a frame that the guest got.
type Received struct {
	Header Header
	Frame  []byte
}

// Post publishes count more buffers, or as many as the ring has room for.
func (q *ReceiveQueue) Post(count int) error {
	for range min(count, q.Free()/q.Buffers.Layout.inRing()) {
		if _, _, err := q.addBuffer(q.Buffers.Bytes, q.Buffers.Layout, DescriptorWrite); err != nil {
			return err
		}
	}
	return q.Publish()
}

// Refill fills the ring with buffers, unless they are Manual.
func (q *ReceiveQueue) Refill() error {
	if q.Buffers.Manual {
		return nil
	}
	return q.Post(q.Size)
}

// Receive waits at most limit for a frame, as [Queue.Await] does, and refills the ring.
func (q *ReceiveQueue) Receive(limit time.Duration) (Received, error) {
	if err := q.Await(time.Now().Add(limit)); err != nil {
		return Received{}, err
	}
	header, parts, err := q.Next()
	if err != nil {
		return Received{}, err
	}
	frame := bytes.Join(parts, nil)[q.features.HeaderBytes():]
	return Received{header, frame}, q.Refill()
}

// Next collects a frame without waiting or copying. The parts begin with the virtio header, and
// are nil if no frame is there. They last until the next call of Next, Post or Refill.
func (q *ReceiveQueue) Next() (Header, [][]byte, error) {
	q.parts = q.parts[:0]
	used, ok, err := q.collectParts()
	if !ok {
		return Header{}, nil, err
	}
	const ethernetHeaderBytes = 14
	headerBytes := q.features.HeaderBytes()
	if used.Written < headerBytes {
		return Header{}, nil, violation("ring %d: a frame's first buffer has %d bytes", q.Index, used.Written)
	}
	var raw rawHeader
	for i, filled := 0, 0; filled < headerBytes; i++ {
		filled += copy(raw[filled:headerBytes], q.parts[i])
	}
	header := raw.parse()
	size, err := q.collectRest(used, int(header.NumBuffers))
	if err != nil {
		return header, nil, err
	}
	if size -= headerBytes; size < ethernetHeaderBytes {
		return header, nil, violation("ring %d: a frame has %d bytes", q.Index, size)
	}
	return header, q.parts, header.checkReceived(q.features, size)
}

// collectRest collects the buffers that follow a frame's first, and returns the bytes of all.
func (q *ReceiveQueue) collectRest(last Used, buffers int) (size int, err error) {
	size = last.Written
	if !q.features.Has(Mergeable) {
		if buffers != 1 && q.features.Has(Version1) && !q.lenient {
			return 0, violation("ring %d: num_buffers is %d without mergeable buffers", q.Index, buffers)
		}
		return size, nil
	}
	// The back end must publish all buffers of a frame at once.
	if there := int(q.seenUsed-q.collected) + 1; buffers == 0 || buffers > there {
		return 0, violation("ring %d: num_buffers is %d, and %d are used", q.Index, buffers, there)
	}
	for range buffers - 1 {
		if room := q.chains[last.Head].writable; uint64(last.Written) != room {
			return 0, violation("ring %d: it went on to another buffer after %d bytes of %d", q.Index, last.Written, room)
		}
		if last, _, err = q.collectParts(); err != nil {
			return 0, err
		}
		size += last.Written
	}
	return size, nil
}

// collectParts collects a chain, and appends what was written to q.parts.
func (q *ReceiveQueue) collectParts() (Used, bool, error) {
	used, ok, err := q.Collect()
	if !ok {
		return used, false, err
	}
	left := used.Written
	for _, p := range q.chains[used.Head].buffer.pieces {
		if n := min(left, len(p.bytes)); n > 0 {
			q.parts, left = append(q.parts, p.bytes[:n]), left-n
		}
	}
	if left > 0 {
		return used, false, errOwnChain
	}
	return used, true, nil
}
