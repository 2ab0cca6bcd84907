package virtq

import (
	"encoding/binary"
	"errors"
)

// Take copies the next buffer, and returns it to the driver. What does not fit is left out.
func (r *Ring) Take(into []byte) (n int, err error) {
	head, err := r.head(0)
	if err != nil {
		return 0, err
	}
	c := chain{budget: MaxDescriptors}
	for c.start(head); c.more; {
		at, length, err := r.step(&c, 0)
		if err != nil {
			return 0, err
		}
		length = min(length, len(into)-n)
		if err := r.memory.read(into[n:n+length], at); err != nil {
			return 0, err
		}
		n += length
	}
	r.use(entryOf(head, 0))
	return n, nil
}

// span is memory that a frame is to fill.
type span struct {
	at    GuestAddress
	bytes []byte
}

// ErrTooShort means that the next buffer cannot hold a frame. It stays for a shorter one.
var ErrTooShort = errors.New("the buffer is too short")

// Put writes a header and then the pieces of a frame. With merge it takes as many buffers as
// that needs, and ends the header with their number. After an error it has taken none.
func (r *Ring) Put(header []byte, pieces [][]byte, merge bool) error {
	length := len(header)
	for _, piece := range pieces {
		length += len(piece)
	}
	buffers, err := r.gather(length, merge)
	if err != nil {
		return err
	}
	if merge {
		binary.LittleEndian.PutUint16(header[len(header)-2:], buffers)
	}
	spans, room := r.spans[1:], r.spans[0].bytes
	for from := header; ; from, pieces = pieces[0], pieces[1:] {
		for len(from) > len(room) {
			from = from[copy(room, from):]
			spans, room = spans[1:], spans[0].bytes
		}
		if room = room[copy(room, from):]; len(pieces) == 0 {
			break
		}
	}
	for i := 0; r.Log != nil && i < len(r.spans); i++ {
		if err := r.Log.mark(r.spans[i].at, len(r.spans[i].bytes)); err != nil {
			return err
		}
	}
	for _, entry := range r.filled {
		r.use(entry)
	}
	return nil
}

// gather finds spans for exactly so many bytes. It writes nothing.
func (r *Ring) gather(length int, merge bool) (buffers uint16, err error) {
	r.spans, r.filled = r.spans[:0], r.filled[:0]
	c := chain{budget: MaxDescriptors}
	for ; length != 0; buffers++ {
		if buffers != 0 && !merge {
			return 0, ErrTooShort
		}
		head, err := r.head(buffers)
		if err != nil {
			return 0, err
		}
		wanted, capacity := length, 0
		for c.start(head); c.more && length != 0; {
			at, size, err := r.step(&c, writable)
			if err != nil {
				return 0, err
			}
			capacity += size
			for size = min(size, length); size != 0; {
				piece := r.memory.piece(at, size)
				if len(piece) == 0 {
					return 0, ErrNotShared
				}
				r.spans = append(r.spans, span{at, piece})
				at, size, length = at+GuestAddress(len(piece)), size-len(piece), length-len(piece)
			}
		}
		r.filled, r.bufferLen = append(r.filled, entryOf(head, wanted-length)), capacity
	}
	return buffers, nil
}

// Room returns about how many frames of a length the available buffers hold.
func (r *Ring) Room(length int, merge bool) (int, error) {
	available, err := r.look()
	if merge && r.bufferLen == 0 && available != 0 {
		_, _ = r.gather(length, false) // It measures the next buffer. Put will report what is wrong with that.
	}
	if !merge || r.bufferLen == 0 {
		return available, err
	}
	// A ring that could never hold such a frame must not wait for one.
	buffersEach := min((length+r.bufferLen-1)/r.bufferLen, max(r.Size/4, 1))
	return available / buffersEach, err
}
