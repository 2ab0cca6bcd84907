package offload

import "slices"

// Packet is one write to the TAP.
type Packet struct {
	// Pieces go to one writev. Pieces[0] starts with the virtio header. For a
	// frame that was not merged it is only that, and Pieces[1] is the frame.
	Pieces [][]byte
	// Frames are the frames in the packet, numbered from 0 in the order of Add.
	Frames []int
	// Bytes is the sum of their lengths.
	Bytes int
}

// IsBig reports whether the packet is longer than 64 KiB, which a kernel may lack the memory for.
func (p *Packet) IsBig() bool {
	headers := len(p.Pieces[0]) - VirtioHeaderLen
	return p.Bytes-(len(p.Frames)-1)*headers > maxMergedLen
}

// integrity is what is known of a frame's checksums.
type integrity uint8

const (
	unchecked integrity = iota
	intact
	damaged
)

// received is one frame of the batch.
type received struct {
	frame     []byte
	next      int // the frame after it in its run
	integrity integrity
}

// verify sums the frame, unless that was done before.
func (r *received) verify(l *layout) bool {
	if r.integrity == unchecked {
		r.integrity = damaged
		if checksumsGood(r.frame, l) {
			r.integrity = intact
		}
	}
	return r.integrity == intact
}

// Coalescer turns a batch of received frames into writes to a TAP. It never
// changes a frame, so the frames of a packet that the kernel rejects can still be
// written singly.
type Coalescer struct {
	merging Merging
	frames  []received
	runs    []run // in the order of their first frames
	flows   flowTable
	// latest is the run that the last two frames went to, or noRun. Follow makes a pattern of it.
	latest  int
	pattern pattern
	// outers has the outer layout of each run that is in a tunnel, at the run's index.
	outers           []layout
	sawUnknownTunnel bool

	// What Packets returns points into these.
	packets         []Packet
	pieces          [][]byte
	indices         []int
	headers         []byte
	plain, verified VirtioHeader
}

// NewCoalescer returns a Coalescer that allocates nothing for batches of up to maxFrames.
func NewCoalescer(maxFrames int) *Coalescer {
	c := &Coalescer{
		frames:  make([]received, 0, maxFrames),
		runs:    make([]run, 0, maxFrames),
		flows:   newFlowTable(maxFrames),
		latest:  noRun,
		outers:  make([]layout, maxFrames),
		packets: make([]Packet, 0, maxFrames),
		pieces:  make([][]byte, 0, 2*maxFrames),
		indices: make([]int, 0, maxFrames),
		headers: make([]byte, 0, maxFrames/2*(VirtioHeaderLen+maxMergedHeaderLen)),
	}
	c.verified.SetFlags(DataValid)
	return c
}

// Reset starts a batch.
func (c *Coalescer) Reset(m Merging) {
	c.merging = m
	c.frames, c.runs = c.frames[:0], c.runs[:0]
	c.flows.forget()
	c.latest, c.sawUnknownTunnel = noRun, false
}

// Add puts a frame in the batch. It must stay as it is until the packets are written.
//
// cardVerified says that the card found the IP and the TCP or UDP checksum good,
// and saw no fragment, option or tunnel. Other frames are verified in software,
// but only when they are about to be merged.
func (c *Coalescer) Add(frame []byte, cardVerified bool) {
	index := len(c.frames)
	c.frames = append(c.frames, received{})
	c.frames[index].frame = frame

	// The frame starts as a run of its own. It is filled in where it lies, since
	// copying fields that were just written stalls the processor.
	newest := len(c.runs)
	c.latest = noRun
	c.runs = append(c.runs, run{})
	r := &c.runs[newest]
	r.first, r.last, r.count, r.length = index, index, 1, len(frame)
	l := &r.layout

	found := unrelated
	if len(frame) >= ethernetLen {
		found = l.parse(frame)
	}

	switch found {
	case obscure:
		c.flows.forget() // no later frame may overtake it
	case transport:
		if l.proto == protoUDP && c.merging.TCP && c.addTunnelled(cardVerified) {
			return
		}
		if cardVerified && hasChecksum(frame, l) {
			c.frames[index].integrity = intact
		}
		if l.proto == protoUDP && !c.merging.UDP {
			return // its flow has no run that it could overtake
		}
		slot := c.flows.slot(frame, l)
		if mergeable(frame, l, &c.merging) {
			if slot.run != noRun && c.continues(&c.runs[slot.run], frame, l) && c.extend(&c.runs[slot.run], index, l) {
				c.joined(slot.run)
				return
			}
			r.open, r.longest = !endsRun(frame, l), c.merging.longestPlain(l)
		}
		slot.run = newest
	}
}

// joined ends an Add whose frame has gone to an earlier run, and so needs none of its own.
func (c *Coalescer) joined(earlier int) {
	c.runs = c.runs[:len(c.runs)-1]
	r := &c.runs[earlier]
	if r.open && c.frames[r.last-1].next == r.last {
		c.latest = earlier
	}
}

// outerOf returns the outer layout of a run in a tunnel, and nil for any other.
func (c *Coalescer) outerOf(run int) *layout {
	if !c.runs[run].inTunnel {
		return nil
	}
	return &c.outers[run]
}

func (c *Coalescer) continues(r *run, frame []byte, l *layout) bool {
	return r.open && !r.inTunnel && r.continuedBy(c.frames[r.first].frame, frame, 0, l)
}

// extend adds a frame to the run that it continues, if both are intact.
func (c *Coalescer) extend(r *run, index int, l *layout) bool {
	head, next := &c.frames[r.first], &c.frames[index]
	if !head.verify(&r.layout) || !next.verify(l) {
		return false
	}
	c.link(r, index, l)
	return true
}

// link puts a frame at the end of a run.
func (c *Coalescer) link(r *run, index int, l *layout) {
	c.frames[r.last].next = index
	r.last = index
	r.count++
	r.length += l.end - l.payload
	r.open = l.end == r.layout.end && !endsRun(c.frames[index].frame, l)
}

// Packets returns the writes for the frames added so far, in an order that keeps
// each flow in order. They are read-only, and valid until the next Reset or Packets.
func (c *Coalescer) Packets() []Packet {
	packets := slices.Grow(c.packets, len(c.runs))[:len(c.runs)]
	pieces, indices, headers := c.pieces[:0], c.indices[:0], c.headers[:0]
	for i := range c.runs {
		r := &c.runs[i]
		head := &c.frames[r.first]
		firstPiece, firstIndex := len(pieces), len(indices)
		if r.count == 1 {
			h := &c.plain
			if head.integrity == intact && !r.inTunnel {
				h = &c.verified
			}
			pieces = append(pieces, h[:], head.frame)
			indices = append(indices, r.first)
			packets[i].Bytes = r.length
		} else {
			start := len(headers)
			headers = r.appendHeaders(headers, head.frame, c.frames[r.last].frame, c.outerOf(i))
			pieces = append(pieces, headers[start:])
			pieces, indices = slices.Grow(pieces, r.count)[:firstPiece+1+r.count], slices.Grow(indices, r.count)[:firstIndex+r.count]
			c.list(r, pieces[firstPiece+1:], indices[firstIndex:])
			packets[i].Bytes = r.length + (r.count-1)*r.layout.payload
		}
		packets[i].Pieces = slices.Clip(pieces[firstPiece:])
		packets[i].Frames = slices.Clip(indices[firstIndex:])
	}
	return packets
}

// list fills in the payloads of a run's frames, and their numbers.
func (c *Coalescer) list(r *run, payloads [][]byte, indices []int) {
	frames, index, start := c.frames, r.first, r.layout.payload
	indices = indices[:len(payloads)]
	for n := range payloads {
		frame := &frames[index]
		payloads[n], indices[n] = frame.frame[start:], index
		index = frame.next
	}
}
