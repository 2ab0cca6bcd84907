package offload

import (
	"github.com/rdmatap/rdmatap/internal/offload/prefetch"
	"github.com/rdmatap/rdmatap/rings"
)

// FetchAhead is how many frames before its turn a frame's headers are asked for,
// which covers the time that they take to come from memory.
const FetchAhead = 8

// Follow is the short way for bulk traffic. It adds frames for as long as each is just like
// the one that was added last, and returns how many those were. Such a frame has the same
// length and the same headers, but for what changes from one segment to the next.
func (c *Coalescer) Follow(frames []rings.Frame) (added int) {
	if c.latest == noRun || len(frames) == 0 {
		return 0
	}
	r := &c.runs[c.latest]
	if !c.pattern.describe(c.frames[r.first].frame, &r.layout, c.outerOf(c.latest)) {
		return 0
	}
	return c.follow(r, frames)
}

// follow keeps its state in registers, and brings the run up to date at the end.
func (c *Coalescer) follow(r *run, frames []rings.Frame) (added int) {
	l, head, first := &r.layout, c.frames[r.first].frame, len(c.frames)
	size := l.end - l.payload
	room := c.frames[first : first+min(len(frames), r.segmentsLeft(size), cap(c.frames)-first)]
	// The card's verdict is all that plain TCP needs.
	var enough rings.FrameFlags
	if l.proto == protoTCP && !r.inTunnel {
		enough = rings.ChecksumGood
	}
	for open := r.open; open && added < len(room); added++ {
		if added+FetchAhead < len(frames) {
			prefetch.Start(frames[added+FetchAhead].Data)
		}
		frame, flags := frames[added].Data, frames[added].Flags
		if len(frame) != len(head) || !c.pattern.matches(frame) || !l.idFollows(head, frame, r.count+added) ||
			l.proto == protoTCP && get32(frame, l.l4+tcpSequence)-get32(head, l.l4+tcpSequence) != uint32((r.count+added)*size) ||
			flags&enough == 0 && !c.isSound(r, frame, r.count+added, flags&rings.ChecksumGood != 0) {
			break
		}
		prefetch.Rest(frame)
		next := &room[added]
		next.frame, next.next, next.integrity = frame, first+added+1, intact
		open = !endsRun(frame, l)
	}
	if added != 0 {
		c.frames = c.frames[:first+added]
		c.frames[r.last].next, room[added-1].next = first, 0
		r.last, r.count, r.length = first+added-1, r.count+added, r.length+added*size
		r.open = !endsRun(frames[added-1].Data, l)
	}
	return added
}

// isSound checks what the pattern leaves open of the frame at a place in the latest run.
func (c *Coalescer) isSound(r *run, frame []byte, place int, cardVerified bool) bool {
	if r.inTunnel {
		return followsInTunnel(c.frames[r.first].frame, frame, place, &c.outers[c.latest], &r.layout, cardVerified)
	}
	return hasChecksum(frame, &r.layout) && (cardVerified || checksumsGood(frame, &r.layout))
}
