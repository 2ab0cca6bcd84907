package rings

import "fmt"

const (
	recordReceive = 0

	maxReceiveEntries = 1 << 15 // more would be ambiguous in a 16-bit counter

	// The byte count of a striding completion (mlx5_rx_burst_mprq in DPDK).
	stridingFiller       = 1 << 31
	stridingStridesShift = 16
	stridingStridesMask  = 1<<14 - 1
	stridingLengthMask   = 1<<16 - 1
)

// Frame is one received frame.
type Frame struct {
	// Data lies in the receive buffers, and is the card's again once released.
	Data []byte
	// Hash is the RSS hash, if Flags has Hashed.
	Hash  uint32
	Flags FrameFlags
}

// FrameFlags is what the card says about a frame.
type FrameFlags uint32

const (
	// ChecksumGood marks plain TCP or UDP whose checksums the card found right.
	// It means nothing for a UDP datagram whose checksum field is zero.
	ChecksumGood FrameFlags = 1 << iota
	// Hashed marks a frame whose Hash is known.
	Hashed
	// Compressed marks a frame that was reported in a compressed run.
	Compressed
	// TooLong marks a frame that did not fit its buffers. It has no Data.
	TooLong
)

// Receive is a receive ring with its completion ring. Compressed runs must be
// in the stride-index format if the layout is striding, else in the hash format.
type Receive struct {
	layout     Layout
	buffers    []byte
	entryBytes int
	mask       uint32

	current uint32 // the entry that the next frame is in
	stride  int    // strides of that entry used so far
	posted  uint32 // entries given to the card

	// These describe the compressed run that is being read. The index stays at its
	// title until the run ends, so the card cannot overwrite it.
	runLength, runNext uint32
	runFlags           FrameFlags

	record *Record
	done   completions
}

// NewReceive drives a receive queue that has received nothing, with buffers
// that are registered as key. The card gets them at the first [Receive.Release],
// which must follow the queue's move to its ready state.
func NewReceive(queue ReceiveMemory, completion CompletionMemory, layout Layout, buffers []byte, key LocalKey) (*Receive, error) {
	entries, err := countEntries("receive", queue.Ring, queue.EntrySize, maxReceiveEntries)
	if err != nil {
		return nil, err
	}
	if err := layout.check(queue.EntrySize); err != nil {
		return nil, err
	}
	size := layout.EntryBytes()
	if len(buffers) < int(entries)*size {
		return nil, fmt.Errorf("%d bytes of buffers are too few for %d receive entries of %d", len(buffers), entries, size)
	}
	done, err := newCompletions(completion)
	if err != nil {
		return nil, err
	}
	// The ring needs room for twice as many, because the buffers of a half-read run
	// go back to the card before its slots do.
	if need := 2 * layout.Completions(int(entries)); len(done.entries) < need {
		return nil, fmt.Errorf("%d completions are too few for a receive ring that needs %d", len(done.entries), need)
	}
	for i := range int(entries) {
		layout.describe(queue.Ring[i*queue.EntrySize:][:queue.EntrySize], buffers[i*size:][:size], key)
	}
	return &Receive{layout: layout, buffers: buffers, entryBytes: size, mask: entries - 1, record: queue.Record, done: done}, nil
}

// Poll fills frames with what has arrived and returns how many there are, also
// beside an error. The error is a [Syndrome] or wraps [ErrCorrupt].
func (r *Receive) Poll(frames []Frame) (n int, err error) {
	for n < len(frames) && err == nil {
		var filled int
		if r.runLength != 0 {
			filled, err = r.readRun(frames[n:])
		} else if entry, status := r.done.peek(); entry != nil {
			filled, err = r.readEntry(&frames[n], entry, status)
		} else {
			break
		}
		n += filled
	}
	return n, err
}

func (r *Receive) readEntry(frame *Frame, entry *cqe, status status) (filled int, err error) {
	switch {
	case status.opcode() == opcodeReceived && status.format() == formatPlain:
		byteCount, counter := entry.byteCount(), entry.counter()
		if r.layout.Striding {
			filled = r.takeStrides(frame, byteCount, counter)
		} else {
			filled = r.takeEntry(frame, byteCount, counter)
		}
		if filled == impossible {
			return 0, r.misfit(byteCount, counter)
		}
		frame.Hash, frame.Flags = entry.hash(), entry.flags()
	case status.opcode() == opcodeReceived && status.format() == formatCompressed:
		return 0, r.startRun(entry)
	case status.opcode() != opcodeReceiveError || status.format() == formatCompressed:
		return 0, fmt.Errorf("%w: status %#02x on a receive queue", ErrCorrupt, uint8(status))
	case entry.syndrome() == syndromeLength && !r.layout.Striding:
		// Any peer can send a frame that is too long. It costs one entry and the queue
		// runs on (mlx5_rx_err_handle in DPDK). A striding ring is reset instead, since
		// of the public drivers only Linux trusts such a completion's count of strides.
		if r.current == r.posted {
			return 0, r.misfit(0, entry.counter())
		}
		*frame, filled = Frame{Flags: TooLong}, 1
		r.current++
	default:
		return 0, entry.syndrome()
	}
	r.done.index++
	return filled, nil
}

func (r *Receive) startRun(title *cqe) error {
	length := title.byteCount()
	if !r.possibleRun(length) {
		return fmt.Errorf("%w: a compressed run of %d", ErrCorrupt, length)
	}
	if !r.layout.Striding && !r.isCurrent(title.counter()) {
		return r.misfit(0, title.counter())
	}
	r.done.fetchMinis(length)
	r.runLength, r.runNext, r.runFlags = length, 0, title.flags()|Compressed
	if r.layout.Striding {
		r.runFlags &^= Hashed // the stride index takes the hash's place
	}
	return nil
}

func (r *Receive) possibleRun(length uint32) bool {
	return length >= 2 && length <= uint32(r.layout.Completions(int(r.mask)+1))
}

// readRun reads on in a compressed run, until it ends or frames is full.
func (r *Receive) readRun(frames []Frame) (n int, err error) {
	if r.layout.Striding {
		n = r.readUsualStrides(frames)
	}
	next := r.runNext
	for ; next != r.runLength && n < len(frames); next++ {
		m, frame := r.done.miniAt(next), &frames[n]
		var filled int
		if r.layout.Striding {
			filled, frame.Hash = r.takeStrides(frame, m.byteCount(), m.strideIndex()), 0
		} else {
			filled, frame.Hash = r.takeEntry(frame, m.byteCount(), uint16(r.current)), m.hash()
		}
		if filled == impossible {
			err = r.misfit(m.byteCount(), m.strideIndex())
			break
		}
		frame.Flags = r.runFlags
		n += filled
	}
	r.runNext = next
	if next == r.runLength {
		r.done.skipRun(r.runLength)
		r.runLength = 0
	}
	return n, err
}

// readUsualStrides is the short way through a striding run, with its state in registers. It
// stops at a filler, at the end of an entry, and at anything impossible.
func (r *Receive) readUsualStrides(frames []Frame) (n int) {
	if r.current == r.posted {
		return 0
	}
	stride, pieces, size, flags := r.stride, r.layout.Pieces, r.layout.PieceSize, r.runFlags
	entry := r.buffers[int(r.current&r.mask)*r.entryBytes:][:r.entryBytes]
	frames = frames[:min(len(frames), int(r.runLength-r.runNext))]
	for ; n < len(frames); n++ {
		m := r.done.miniAt(r.runNext + uint32(n))
		byteCount := m.byteCount()
		strides, length := int(byteCount>>stridingStridesShift&stridingStridesMask), int(byteCount&stridingLengthMask)
		if byteCount&stridingFiller != 0 || int(m.strideIndex()) != stride || strides == 0 || stride+strides >= pieces || length > strides*size {
			break
		}
		frame := &frames[n]
		frame.Data, frame.Hash, frame.Flags = entry[stride*size:][:length:length], 0, flags
		stride += strides
	}
	r.runNext, r.stride = r.runNext+uint32(n), stride
	return n
}

func (r *Receive) isCurrent(counter uint16) bool { return (uint32(counter)^r.current)&r.mask == 0 }

// impossible is returned in place of a number of frames if a completion contradicts
// the ring's state.
const impossible = -1

// takeEntry points frame at the bytes of a legacy completion, and accounts for
// the buffers it used. The place comes from our own count; the card's counter
// only has to agree.
func (r *Receive) takeEntry(frame *Frame, length uint32, counter uint16) (frames int) {
	if r.current == r.posted || !r.isCurrent(counter) || int(length) > r.entryBytes {
		return impossible
	}
	frame.Data = r.buffers[int(r.current&r.mask)*r.entryBytes:][:length:length]
	r.current++
	return 1
}

// takeStrides is takeEntry for a striding completion. A filler has no frame.
func (r *Receive) takeStrides(frame *Frame, byteCount uint32, firstStride uint16) (frames int) {
	strides := int(byteCount >> stridingStridesShift & stridingStridesMask)
	if r.current == r.posted || strides == 0 || r.stride+strides > r.layout.Pieces {
		return impossible
	}
	if byteCount&stridingFiller == 0 {
		length := int(byteCount & stridingLengthMask)
		if int(firstStride) != r.stride || length > strides*r.layout.PieceSize {
			return impossible
		}
		frame.Data, frames = r.buffers[int(r.current&r.mask)*r.entryBytes+r.stride*r.layout.PieceSize:][:length:length], 1
	}
	r.stride += strides
	if r.stride == r.layout.Pieces {
		r.stride = 0
		r.current++
	}
	return frames
}

func (r *Receive) misfit(byteCount uint32, counter uint16) error {
	return fmt.Errorf("%w: byte count %#x at index %d, where stride %d of entry %d is next and the card has %d entries of %d bytes",
		ErrCorrupt, byteCount, counter, r.stride, uint16(r.current), r.posted-r.current, r.entryBytes)
}

// Release gives the buffers of all frames polled so far back to the card.
func (r *Receive) Release() {
	r.done.publish()
	if all := r.current + r.mask + 1; r.posted != all {
		r.posted = all
		storeRecord(&r.record[recordReceive], bigEndian(uint32(uint16(all))))
	}
}

// Reset discards the unread completions, while the queue is in its reset
// state, and returns how many of them reported a frame or its loss. Once the
// queue is ready again, [Receive.Release] refills it.
func (r *Receive) Reset() (lost int, err error) {
	for range len(r.done.entries) {
		entry, status := r.done.peek()
		if entry == nil {
			break
		}
		if status.format() != formatCompressed {
			if status.opcode() == opcodeReceived && entry.byteCount()&stridingFiller == 0 ||
				status.opcode() == opcodeReceiveError && entry.syndrome() != syndromeFlushed {
				lost++
			}
			r.done.index++
			continue
		}
		length := entry.byteCount()
		if !r.possibleRun(length) {
			return lost, fmt.Errorf("%w: a compressed run of %d", ErrCorrupt, length)
		}
		if r.runLength == 0 {
			r.runNext = 0
		}
		for ; r.runNext < length; r.runNext++ {
			if r.done.miniAt(r.runNext).byteCount()&stridingFiller == 0 {
				lost++
			}
		}
		r.done.skipRun(length)
		r.runLength = 0
	}
	r.done.publish()
	r.current, r.stride, r.posted, r.runLength = 0, 0, 0, 0
	return lost, nil
}

// Arm asks for one event on the completion channel at the next completion.
func (r *Receive) Arm() { r.done.arm() }

// Notified must be called once for each event read from the channel.
func (r *Receive) Notified() { r.done.events++ }
