package frontend

import (
	"errors"
	"time"
)

// SendQueue carries frames from the guest.
type SendQueue struct{ Queue }

// Send publishes a frame. If the ring is full, it first waits for room.
func (q *SendQueue) Send(h Header, frame []byte, l Layout) error {
	for {
		if err := q.Reclaim(); err != nil {
			return err
		}
		_, err := q.AddFrame(h, frame, l)
		if full := errors.Is(err, ErrFull) && q.Outstanding() > 0; err != nil && !full {
			return err
		}
		if published := q.Publish(); published != nil || err == nil {
			return published
		}
		if err := q.Await(time.Now().Add(patience)); err != nil {
			return err
		}
	}
}

// AddFrame adds a frame without publishing it, or returns ErrFull.
func (q *SendQueue) AddFrame(h Header, frame []byte, l Layout) (head uint16, err error) {
	raw := h.raw()
	header := raw[:q.features.HeaderBytes()]
	head, pieces, err := q.addBuffer(len(header)+len(frame), l, 0)
	for _, p := range pieces {
		n := copy(p.bytes, header)
		header, frame = header[n:], frame[copy(p.bytes[n:], frame):]
	}
	return head, err
}

// AddFrom has read write a header and a frame, of at most room bytes together, straight
// into the guest's memory. It adds them without publishing, unless read returns 0.
func (q *SendQueue) AddFrom(room int, read func([]byte) int) (added bool, err error) {
	if q.Free() == 0 {
		return false, ErrFull
	}
	block, err := q.pool.get(room)
	if err != nil {
		return false, err
	}
	size := read(block.bytes[:room])
	if size == 0 {
		q.pool.put(block)
		return false, nil
	}
	head, err := q.Add(Descriptor{Address: block.address, Length: uint32(size)})
	q.chains[head].buffer.block = block
	return true, err
}

// Reclaim collects all that the back end has used.
func (q *SendQueue) Reclaim() error {
	for {
		if _, ok, err := q.Collect(); !ok {
			return err
		}
	}
}

// Flush publishes, and waits at most limit until the back end has used every chain.
func (q *SendQueue) Flush(limit time.Duration) error {
	deadline := time.Now().Add(limit)
	if err := q.Publish(); err != nil {
		return err
	}
	for {
		if err := q.Reclaim(); err != nil || q.Outstanding() == 0 {
			return err
		}
		if err := q.Await(deadline); err != nil {
			return err
		}
	}
}
