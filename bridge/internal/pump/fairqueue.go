package pump

import "time"

const (
	// quantum is the bytes that a line may send in each turn.
	quantum = 1514

	// A line whose frames have waited longer than targetDelay for all of a dropInterval
	// loses one, which tells its sender to slow down. This is CoDel (RFC 8289) at a fixed
	// pace: one flow needs no more, and a sender that does not listen loses little.
	targetDelay  = 10 * time.Millisecond
	dropInterval = 100 * time.Millisecond
)

// fairQueue holds frames in a line for each flow, and gives them out in equal shares of
// bytes, as fq_codel does (RFC 8290). The zero value is empty.
type fairQueue struct {
	// lines is made for the first frame.
	lines *[2 * linesPerKind]line
	// The lines that have frames form a circle. last is the one before whose turn it is.
	last *line
	// memory is that of all the parcels, and tcpMemory that of those in TCP's lines.
	memory, tcpMemory int
	frames            int
	// heldBack says that other frames than TCP's have filled it, and some are still there.
	// Their senders wait for the TAP, so a drop would only be a loss.
	heldBack bool
}

type line struct {
	head, tail *parcel
	// next is nil unless the line is in the circle, which it leaves at its first turn without frames.
	next *line
	// calmAt is when the line was last short, or lost a frame.
	calmAt        time.Duration
	bytes, credit int32
	isTCP         bool
}

func (q *fairQueue) pending() bool { return q.frames != 0 }

// holds reports whether a line has frames.
func (q *fairQueue) holds(index lineIndex) bool { return q.pending() && q.lines[index].head != nil }

func (q *fairQueue) add(index lineIndex, p *parcel) {
	if q.lines == nil {
		q.lines = new([2 * linesPerKind]line)
	}
	l := &q.lines[index]
	if l.head == nil {
		l.head, l.calmAt, l.isTCP = p, p.since, index.isTCP()
	} else {
		l.tail.next = p
	}
	l.tail = p
	q.account(l, p, 1)
	if l.next != nil {
		return
	}
	l.credit, l.next = quantum, l
	if q.last != nil {
		l.next, q.last.next = q.last.next, l
	}
	q.last = l
}

func (q *fairQueue) account(l *line, p *parcel, sign int) {
	l.bytes += int32(sign * len(p.read))
	q.frames += sign
	q.memory += sign * p.memory()
	if l.isTCP {
		q.tcpMemory += sign * p.memory()
	}
}

func (q *fairQueue) takeFrom(l *line) *parcel {
	p := l.head
	if l.head = p.next; l.head == nil {
		l.tail = nil
	}
	q.account(l, p, -1)
	q.heldBack = q.heldBack && q.memory != q.tcpMemory
	return p
}

// take returns the next frame of a queue that has one, and whether it should be dropped. It
// never should with fewer than spare bytes behind it.
func (q *fairQueue) take(now time.Duration, spare int) (p *parcel, drop bool) {
	l := q.turn()
	p = q.takeFrom(l)
	if now-p.since < targetDelay || int(l.bytes) < spare || q.heldBack && !l.isTCP {
		l.calmAt = now
	} else if p.since > l.calmAt+dropInterval { // so its sender has had time to act on the last drop
		l.calmAt = now
		return p, true
	}
	l.credit -= int32(len(p.frame()))
	return p, false
}

// turn returns the line that is to send.
func (q *fairQueue) turn() *line {
	for {
		switch l := q.last.next; {
		case l.credit <= 0:
			l.credit += quantum
			q.last = l
		case l.head == nil: // another line has frames, so the circle stays
			q.last.next, l.next = l.next, nil
		default:
			return l
		}
	}
}

// takeFromLongestTCP returns the oldest frame of the TCP flow that has the most. There must be one.
func (q *fairQueue) takeFromLongestTCP() *parcel {
	longest := &q.lines[linesPerKind]
	for i := range q.lines[linesPerKind:] {
		if l := &q.lines[linesPerKind+i]; l.bytes > longest.bytes {
			longest = l
		}
	}
	return q.takeFrom(longest)
}

// abandon forgets all frames, and returns how many they would have made on the wire.
func (q *fairQueue) abandon(mtu int) (frames int) {
	for q.pending() {
		p := q.takeFrom(q.turn())
		frames += p.segments(mtu)
		p.free()
	}
	return frames
}
