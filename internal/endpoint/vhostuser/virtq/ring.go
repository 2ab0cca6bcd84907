package virtq

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// MaxSize is the most descriptors that a split ring can have.
const MaxSize = 32768

// The available and the used ring each have flags, an index, their entries and an event index.
const (
	indexAt, entriesAt          = 2, 4
	availEntryLen, usedEntryLen = 2, 8

	noInterrupt = 1 // in the available ring's flags
	noNotify    = 1 // in the used ring's
)

// Layout says where a ring is.
type Layout struct {
	Size        int         `json:"size"`
	Descriptors UserAddress `json:"descriptors"`
	Available   UserAddress `json:"available"`
	Used        UserAddress `json:"used"`
	// UsedInLog is the used ring's address for the [Log], if LogsUsed is set.
	UsedInLog GuestAddress `json:"used_in_log"`
	LogsUsed  bool         `json:"logs_used"`
}

// Options are what the driver has agreed to. Log is nil except during a migration.
type Options struct {
	EventIndex, Indirect bool
	Log                  Log
}

// Ring is one virtqueue. It is used in batches, from [Ring.Begin] to [Ring.End].
//
// Buffers are used in their order, and none is kept beyond a batch. So the used index says
// where to go on, also after a crash or in another process, and a Ring itself keeps no place.
type Ring struct {
	Layout
	Options
	memory             Memory
	table, avail, used []byte

	// A batch began at first, has come to next, and knows of buffers up to last.
	first, next, last uint16

	// spans and filled are those of the frame that is being put.
	spans  []span
	filled []usedEntry
	// bufferLen is the length of the latest buffer that was filled, or 0.
	bufferLen int
}

// New checks a layout. It touches no memory.
func New(memory Memory, layout Layout, options Options) (*Ring, error) {
	size := layout.Size
	if size < 1 || size > MaxSize || size&(size-1) != 0 {
		return nil, fmt.Errorf("its size of %d is no power of two up to %d", size, MaxSize)
	}
	r := &Ring{
		Layout: layout, Options: options, memory: memory, table: memory.whole(layout.Descriptors, size*descriptorLen),
		avail: memory.whole(layout.Available, entriesAt+size*availEntryLen+2), used: memory.whole(layout.Used, entriesAt+size*usedEntryLen+2),
	}
	switch {
	case r.table == nil || r.avail == nil || r.used == nil:
		return nil, ErrNotShared
	case !isAligned(r.avail, 2) || !isAligned(r.used, 4):
		return nil, errors.New("it is not aligned")
	}
	return r, nil
}

// UsedIndex counts the buffers that have been returned.
func (r *Ring) UsedIndex() uint16 { return load16(r.used, indexAt) }

// IsBlank reports whether the ring looks as if no driver had ever written to it.
func (r *Ring) IsBlank() bool {
	return load16(r.avail, indexAt) == 0 && [descriptorLen]byte(r.table) == [descriptorLen]byte{}
}

// Begin starts a batch.
func (r *Ring) Begin() {
	r.first = r.UsedIndex()
	r.next, r.last = r.first, r.first
}

var errIndexJumped = errors.New("the available index is ahead by more than the ring's size")

// look returns how many buffers are available.
func (r *Ring) look() (int, error) {
	last := load16(r.avail, indexAt)
	if int(last-r.next) > r.Size {
		return 0, errIndexJumped
	}
	r.last = last
	return int(last - r.next), nil
}

// head returns the first descriptor of the buffer that is so many after the next.
func (r *Ring) head(ahead uint16) (head uint16, err error) {
	if r.last-r.next <= ahead {
		if available, err := r.look(); err != nil {
			return 0, err
		} else if available <= int(ahead) {
			return 0, ErrEmpty
		}
	}
	return binary.LittleEndian.Uint16(r.avail[entriesAt+r.slot(r.next+ahead)*availEntryLen:]), nil
}

// ErrEmpty means that the driver has made too few buffers available.
var ErrEmpty = errors.New("the ring has no buffer")

func (r *Ring) slot(index uint16) int { return int(index) & (r.Size - 1) }

// usedEntry has a buffer's first descriptor, and above that how many bytes were written.
type usedEntry uint64

func entryOf(head uint16, written int) usedEntry { return usedEntry(head) | usedEntry(written)<<32 }

// use takes the next buffer. The driver sees that when the batch ends.
func (r *Ring) use(entry usedEntry) {
	binary.LittleEndian.PutUint64(r.used[entriesAt+r.slot(r.next)*usedEntryLen:], uint64(entry))
	r.next++
}

// End returns the batch's buffers, and reports whether the driver wants a signal for them.
// The driver is asked for no kick until the next [Ring.AskForKick].
func (r *Ring) End() (signal bool, err error) {
	first, next := r.first, r.next
	if next == first {
		return false, nil
	}
	if r.first = next; r.EventIndex {
		r.publish(0)
	} else {
		r.publish(noNotify)
	}
	for i := first; r.Log != nil && i != next && err == nil; i++ {
		err = r.markUsed(entriesAt+r.slot(i)*usedEntryLen, usedEntryLen)
	}
	if err == nil {
		err = r.markUsed(0, entriesAt)
	}
	if !r.EventIndex {
		return load16(r.avail, 0)&noInterrupt == 0, err
	}
	event := load16(r.avail, len(r.avail)-2)
	return next-event-1 < next-first, err
}

func (r *Ring) publish(flags uint32) { store32(r.used, flags|uint32(r.first)<<16) }

func (r *Ring) markUsed(offset, length int) error {
	if r.Log == nil || !r.LogsUsed {
		return nil
	}
	return r.Log.mark(r.UsedInLog+GuestAddress(offset), length)
}

// AskForKick has the driver kick for the next buffer that it adds, and then returns how
// many are available. Its batch must not have used any.
func (r *Ring) AskForKick() (available int, err error) {
	if _, err := r.look(); err != nil {
		return 0, err
	}
	eventAt := len(r.used) - 2
	if r.EventIndex {
		binary.LittleEndian.PutUint16(r.used[eventAt:], r.last)
	}
	r.publish(0)
	if err := errors.Join(r.markUsed(0, entriesAt), r.markUsed(eventAt, 2)); err != nil {
		return 0, err
	}
	return r.look()
}
