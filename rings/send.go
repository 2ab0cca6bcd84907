package rings

import (
	"errors"
	"fmt"
	"sync"
)

const (
	recordSend = 1

	maxSendBlocks = 1 << 15 // more would be ambiguous in a 16-bit counter
)

// Errors of [Send.Post].
var (
	ErrFull     = errors.New("the send ring is full")
	ErrTooLarge = errors.New("the request is larger than the card takes")
)

// Request is one frame to send: the inline bytes, then each segment.
type Request struct {
	// Inline is copied into the ring. Some cards need the whole Ethernet
	// header here, and at least 18 bytes.
	Inline []byte
	// Segments lie in the registered memory and must stay unchanged until the
	// request completes. Empty ones are left out.
	Segments [][]byte
	// MSS, if not zero, has the card cut the segments into TCP or UDP payloads of that
	// size, with checksums. Inline must then be exactly the frame's headers.
	MSS uint16
	// Checksum has the card fill in the IP and the TCP or UDP checksum.
	Checksum bool
	// Tunnel, if set, has the card fill in both IP checksums and the inner TCP or UDP
	// checksum instead. An MSS then cuts the inner packet.
	Tunnel Tunnel
}

// Position counts the blocks posted to a send ring since it was made or reset.
type Position uint32

// Send is a send ring with its completion ring.
type Send struct {
	ring []byte
	mask Position
	key  LocalKey

	head    Position // where the next request starts
	last    Position // where the latest request starts
	flushed Position // how far the card has been told
	tail    Position // how far the card has finished
	// batchEnds holds, for the first block of a request that asked for a
	// completion, its length in blocks; 0 for all other blocks.
	batchEnds []uint8

	record   *Record
	register *Register
	lock     *sync.Mutex
	number   QueueNumber
	done     completions
}

// NewSend drives a send queue that is ready and has sent nothing. Requests
// refer to the memory that is registered as key.
func NewSend(queue SendMemory, completion CompletionMemory, key LocalKey) (*Send, error) {
	blocks, err := countEntries("send", queue.Ring, blockSize, maxSendBlocks)
	if err != nil {
		return nil, err
	}
	done, err := newCompletions(completion)
	if err != nil {
		return nil, err
	}
	// After an error every request is flushed with a completion of its own.
	if len(done.entries) < int(blocks) {
		return nil, fmt.Errorf("%d completions are too few for a send ring of %d blocks", len(done.entries), blocks)
	}
	return &Send{
		ring:      queue.Ring,
		mask:      Position(blocks - 1),
		key:       key,
		batchEnds: make([]uint8, blocks),
		record:    queue.Record,
		register:  queue.Register,
		lock:      queue.RegisterLock,
		number:    queue.Number,
		done:      done,
	}, nil
}

func (s *Send) offset(p Position) int { return int(p&s.mask) * blockSize }

// Post writes a request into the ring. The card sees it at the next [Send.Flush].
func (s *Send) Post(r *Request) error {
	if len(r.Inline) != usualInline || len(r.Segments) != 1 || len(r.Segments[0]) == 0 {
		return s.postAnyShape(r)
	}
	// The usual request fills one block exactly, and so needs no measuring.
	if s.head-s.tail > s.mask {
		return ErrFull
	}
	b := (*block)(s.ring[s.offset(s.head):])
	b.setHeader(uint16(s.head), s.number, unitsPerBlock, r)
	b.setUsualInline((*[usualInline]byte)(r.Inline))
	(*dataSegment)(b[blockSize-unitSize:]).set(len(r.Segments[0]), s.key, address(r.Segments[0]))
	s.last = s.head
	s.head++
	return nil
}

func (s *Send) postAnyShape(r *Request) error {
	headerUnits := (wqeInline + len(r.Inline) + unitSize - 1) / unitSize
	units := headerUnits
	for _, segment := range r.Segments {
		if len(segment) != 0 { // a zero-length data segment stops the queue
			units++
		}
	}
	if units > maxUnits {
		return ErrTooLarge
	}
	blocks := Position((units + unitsPerBlock - 1) / unitsPerBlock)
	if s.head-s.tail+blocks > s.mask+1 {
		return ErrFull
	}

	// A request may run over the ring's end, and goes on at its start.
	ring, start := s.ring, s.offset(s.head)
	(*block)(ring[start:]).setHeader(uint16(s.head), s.number, units, r)
	if n := copy(ring[start+wqeInline:], r.Inline); n < len(r.Inline) {
		copy(ring, r.Inline[n:])
	}
	at := start + headerUnits*unitSize
	for _, segment := range r.Segments {
		if len(segment) != 0 {
			(*dataSegment)(ring[at&(len(ring)-1):]).set(len(segment), s.key, address(segment))
			at += unitSize
		}
	}
	s.last = s.head
	s.head += blocks
	return nil
}

// Flush hands the posted requests to the card with one doorbell, and asks for
// one completion, of the last. It returns the position that [Send.Poll]
// reaches once they are all sent.
func (s *Send) Flush() Position {
	if s.flushed == s.head {
		return s.head
	}
	s.flushed = s.head
	last := (*block)(s.ring[s.offset(s.last):])
	last[wqeFlags] = wqeWantCompletion
	s.batchEnds[s.last&s.mask] = uint8(s.head - s.last)

	if s.lock != nil {
		s.lock.Lock()
		defer s.lock.Unlock()
	}
	ringDoorbell(&s.record[recordSend], bigEndian(uint32(uint16(s.head))), s.register, last.doorbell())
	return s.head
}

// Poll reads the completions and returns how far the card has sent. The error
// is a [Syndrome] or wraps [ErrCorrupt].
func (s *Send) Poll() (Position, error) {
	var err error
	for err == nil {
		entry, status := s.done.peek()
		if entry == nil {
			break
		}
		err = s.complete(entry, status)
	}
	s.done.publish()
	return s.tail, err
}

// complete frees the request that entry names, and all before it
// (mlx5e_poll_tx_cq in Linux).
func (s *Send) complete(entry *cqe, status status) error {
	if status.opcode() == opcodeSendError {
		return entry.syndrome()
	}
	if status.opcode() != opcodeSent || status.format() != formatPlain {
		return fmt.Errorf("%w: status %#02x on a send queue", ErrCorrupt, uint8(status))
	}
	ahead := Position(entry.counter() - uint16(s.tail))
	blocks := s.batchEnds[(s.tail+ahead)&s.mask]
	if ahead >= s.flushed-s.tail || blocks == 0 {
		return fmt.Errorf("%w: no batch ends at send index %d", ErrCorrupt, entry.counter())
	}
	first, freed := int(s.tail&s.mask), int(ahead)+int(blocks)
	beforeEnd := min(freed, len(s.batchEnds)-first)
	clear(s.batchEnds[first:][:beforeEnd])
	clear(s.batchEnds[:freed-beforeEnd])
	s.tail += Position(freed)
	s.done.index++
	return nil
}

// Reset forgets all requests, while the queue is in its reset state. Positions
// start again at 0, but the completion ring goes on where it was
// (tx_recover_qp in DPDK).
func (s *Send) Reset() {
	for range len(s.done.entries) {
		if entry, _ := s.done.peek(); entry == nil {
			break
		}
		s.done.index++
	}
	s.done.publish()
	s.head, s.last, s.flushed, s.tail = 0, 0, 0, 0
	clear(s.batchEnds)
}

// Arm asks for one event on the completion channel at the next completion.
func (s *Send) Arm() { s.done.arm() }

// Notified must be called once for each event read from the channel.
func (s *Send) Notified() { s.done.events++ }
