package frontend

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// Queue is the driver's side of a ring. It knows which chains are out, from records
// that the back end cannot reach. To give bad input, Add a chain, change it in
// the Table, and Publish.
type Queue struct {
	Ring
	// Index is the ring's number in messages.
	Index             int
	Kick, Call, Error Event
	// Base is where the back end is told to go on when the ring starts.
	Base uint16
	// Kicks and Calls count the signals sent and taken.
	Kicks, Calls uint64

	features Features
	fenced   bool
	pool     pool
	free     []uint16
	// chains is indexed by head.
	chains []chain
	// These are positions in the rings: collected <= seenUsed <= published <= added.
	collected, seenUsed, published, added uint16
	// writes is nil unless the back end logs.
	writes *pageSet
}

// chain is what the driver remembers of a chain.
type chain struct {
	out         bool
	position    uint16
	descriptors []uint16
	writable    uint64
	// buffer is empty if the caller brought the memory.
	buffer buffer
}

// Used is a chain that came back.
type Used struct {
	Head    uint16
	Written int
}

func (q *Queue) open(index int, memory *Memory, c Config) (err error) {
	first := c.FirstIndex
	*q = Queue{
		Index: index, Kick: -1, Call: -1, Error: -1, Base: first,
		features: c.Features, fenced: !c.NoFences, pool: pool{source: memory}, chains: make([]chain, c.RingSize),
		collected: first, seenUsed: first, published: first, added: first,
	}
	if q.Ring, err = newRing(memory, c.RingSize); err != nil {
		return err
	}
	q.startAt(first)
	q.Disarm()
	for i := c.RingSize - 1; i >= 0; i-- {
		q.free = append(q.free, uint16(i))
	}
	for _, event := range []*Event{&q.Kick, &q.Call, &q.Error} {
		if *event, err = NewEvent(); err != nil {
			return err
		}
	}
	return nil
}

func (q *Queue) close() (err error) {
	for _, event := range []Event{q.Kick, q.Call, q.Error} {
		if event >= 0 {
			err = errors.Join(err, event.Close())
		}
	}
	return err
}

// UseRegion takes all further buffers from one region.
func (q *Queue) UseRegion(r *Region) { q.pool = pool{source: r} }

// Free is the number of descriptors that are in no chain.
func (q *Queue) Free() int { return len(q.free) }

// Outstanding is the number of chains that were added and are not collected.
func (q *Queue) Outstanding() int { return int(q.added - q.collected) }

// Add links descriptors into a chain, and puts that into the available ring. The back end sees it after Publish.
func (q *Queue) Add(descriptors ...Descriptor) (head uint16, err error) {
	if len(descriptors) > len(q.free) {
		return 0, ErrFull
	}
	head = q.free[len(q.free)-1]
	c := &q.chains[head]
	c.out, c.position, c.descriptors, c.writable = true, q.added, c.descriptors[:0], 0
	for i, d := range descriptors {
		id := q.free[len(q.free)-1]
		q.free, c.descriptors = q.free[:len(q.free)-1], append(c.descriptors, id)
		if i < len(descriptors)-1 {
			d.Flags, d.Next = d.Flags|DescriptorNext, q.free[len(q.free)-1]
		}
		if d.Flags&DescriptorWrite != 0 {
			c.writable += uint64(d.Length)
		}
		q.Table().Set(id, d)
	}
	c.buffer.forget()
	q.SetAvailable(q.added, head)
	q.added++
	return head, nil
}

// Publish gives the back end what was added, and kicks only if it has asked for that.
func (q *Queue) Publish() error {
	before := q.published
	if q.added == before {
		return nil
	}
	q.published = q.added
	q.SetAvailableIndex(q.published)
	wanted := !q.NoNotify()
	if q.features.Has(EventIndex) {
		wanted = q.AvailableEvent()-before < q.published-before
	}
	if !wanted {
		return nil
	}
	q.Kicks++
	return q.Kick.Signal()
}

// Pending returns how many used chains wait to be collected.
func (q *Queue) Pending() (int, error) {
	used := q.UsedIndex()
	if used-q.seenUsed > q.published-q.seenUsed {
		return 0, violation("ring %d: the used index went from %d to %d, with the available index at %d", q.Index, q.seenUsed, used, q.published)
	}
	q.seenUsed = used
	return int(used - q.collected), nil
}

// Collect takes back the next used chain, if there is one.
func (q *Queue) Collect() (used Used, ok bool, err error) {
	if q.collected == q.seenUsed {
		if pending, err := q.Pending(); pending == 0 {
			return Used{}, false, err
		}
	}
	head, written := q.UsedEntry(q.collected)
	if head >= uint32(q.Size) || !q.chains[head].out || q.chains[head].position-q.published < q.added-q.published {
		return Used{}, false, violation("ring %d: it used %d, which is not the head of an available chain", q.Index, head)
	}
	c := &q.chains[head]
	switch {
	case uint64(written) > c.writable:
		return Used{}, false, violation("ring %d: it says it wrote %d bytes to a chain with room for %d", q.Index, written, c.writable)
	case q.features.Has(InOrder) && c.position != q.collected:
		return Used{}, false, violation("ring %d: it used entry %d when %d was next", q.Index, c.position, q.collected)
	case q.fenced && c.writable > 0 && !c.buffer.fencesStand():
		return Used{}, false, violation("ring %d: it wrote past the end of a buffer", q.Index)
	}
	if q.writes != nil {
		q.noteWrites(c, int(written))
	}
	c.out = false
	q.free = append(q.free, c.descriptors...)
	q.pool.put(c.buffer.block)
	q.collected++
	return Used{uint16(head), int(written)}, true, nil
}

// Arm asks for a call at the next used chain. It reports false if one has come
// already, for which there may be no call.
func (q *Queue) Arm() bool {
	if q.features.Has(EventIndex) {
		q.SetUsedEvent(q.collected)
	} else {
		q.SetNoInterrupt(false)
	}
	return q.UsedIndex() == q.collected
}

// Disarm asks for no calls.
func (q *Queue) Disarm() {
	if q.features.Has(EventIndex) {
		q.SetUsedEvent(q.collected - 1)
	} else {
		q.SetNoInterrupt(true)
	}
}

// Await sleeps on the call descriptor until there is a chain to collect. At the
// deadline its error wraps [os.ErrDeadlineExceeded]. A chain that comes without its call is a violation.
func (q *Queue) Await(deadline time.Time) error {
	const grace = 5 * time.Second
	defer q.Disarm()
	for q.Arm() {
		if err := q.awaitCall(deadline, grace); err != nil {
			return err
		}
	}
	return nil
}

// awaitCall waits on for grace if a chain has come by the deadline, since its call may be just behind.
func (q *Queue) awaitCall(deadline time.Time, grace time.Duration) error {
	calls, err := q.Call.Await(deadline)
	if errors.Is(err, os.ErrDeadlineExceeded) && q.UsedIndex() != q.collected {
		if calls, err = q.Call.Await(time.Now().Add(grace)); errors.Is(err, os.ErrDeadlineExceeded) {
			return violation("ring %d: it used a chain, and did not call", q.Index)
		}
	}
	if err != nil {
		return fmt.Errorf("wait for ring %d: %w", q.Index, err)
	}
	q.Calls += calls
	return nil
}
