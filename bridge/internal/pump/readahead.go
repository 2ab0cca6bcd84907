package pump

import (
	"time"

	"github.com/rdmatap/rdmatap/internal/offload"
)

// TCP does not count what waits in a TAP against its socket, so its whole window would
// wait there, and every other flow behind it. These methods of a Reader go on emptying the
// TAP into a fairQueue while the NIC is ahead of its rate.

const (
	// A queue of a TAP is read ahead by aheadTime at the rate, within these bounds of memory.
	aheadTime          = 50 * time.Millisecond
	minAhead, maxAhead = 256 << 10, 4 << 20
	// While all queues of a port have maxPortAhead together, each gets only one frame.
	maxPortAhead = 128 << 20
	// maxFramesAhead keeps the flush of a hand-over as short for small frames as for large ones.
	maxFramesAhead = 2048

	// spareSegments must follow a dropped one, or TCP would notice the loss only by a timeout.
	spareSegments = 4

	// A short frame whose flow has none waiting leaves at once. Such frames get at most
	// one part in expressShare of the rate, and count against it.
	expressShare = 8
	// shortTCP has room for an acknowledgement or a small request, and for no bulk data.
	shortTCP = 256

	// Dropping to make room is charged at these costs, some 50 times the real ones. So a
	// flood takes little of the worker's time, and most of it stays in the TAP.
	discardTime      = 100 * time.Microsecond
	discardRate Rate = 2e9

	// maxHeadStart bounds the burst of a worker that was kept from running.
	maxHeadStart = 250 * time.Millisecond

	// lookInterval is how often a busy worker, which may not look for signals, reads a TAP
	// that was empty while frames wait for the rate.
	lookInterval = 500 * time.Microsecond
)

func (r Rate) memoryAhead() int {
	return int(min(max(r/8/Rate(time.Second/aheadTime), minAhead), maxAhead))
}

// headStart is how far ahead of the rate a batch may go. It grows while the reader waits, or
// the queue that a worker steps first would take all of the rate.
func (r *Reader) headStart() time.Duration {
	if r.waitingSince == 0 {
		return 0
	}
	return min((clock()-r.waitingSince)/2, maxHeadStart)
}

// isEarly reports whether the next frame has to wait for the rate.
func (r *Reader) isEarly(now, headStart time.Duration) bool {
	early := r.queue.NIC.out.lead(now) > headStart
	if !early {
		r.waitingSince = 0
	} else if r.waitingSince == 0 {
		r.waitingSince = now
	}
	return early
}

// makeRoom reports whether another frame may be read ahead. Only TCP is dropped for that,
// since it slows down and sends again. All else is held back in the TAP.
func (r *Reader) makeRoom(now time.Duration) bool {
	if r.relieved { // or the flush would never end, and send without limit
		return false
	}
	if r.ahead.pending() && r.queue.NIC.port.memoryAhead.Load() >= maxPortAhead {
		return false
	}
	discards := &r.queue.NIC.discards
	for limit := r.settings.RateOut.memoryAhead(); r.ahead.memory >= limit || r.ahead.frames >= maxFramesAhead; {
		if r.ahead.tcpMemory < r.ahead.memory/2 {
			r.ahead.heldBack = true
			return false
		}
		if discards.lead(now) > 0 {
			return false
		}
		p := r.ahead.takeFromLongestTCP()
		discards.charge(now, discardTime+discardRate.timeFor(len(p.read)))
		r.discard(p)
	}
	return true
}

// defers keeps a copy of a read that has to wait for the rate, and reports whether it has.
func (r *Reader) defers(read []byte, now time.Duration, early bool) bool {
	index := r.classifier.lineOf(read) // it has to see every first fragment
	if !early {
		return false
	}
	express := &r.queue.NIC.express
	if !r.ahead.holds(index) && isShort(read, index) && express.lead(now) <= 0 {
		express.charge(now, expressShare*r.settings.RateOut.timeFor(len(read)))
		return false
	}
	r.ahead.add(index, newParcel(read, now))
	return true
}

func isShort(read []byte, index lineIndex) bool {
	return len(read) < offload.VirtioHeaderLen ||
		(*offload.VirtioHeader)(read).GSOType() == offload.GSONone && (!index.isTCP() || len(read) <= shortTCP)
}

// takeDeferred moves the frame whose turn it is into a buffer. One must be waiting.
func (r *Reader) takeDeferred(buffer []byte, mayDrop bool) int {
	for now := clock(); ; {
		p, drop := r.ahead.take(now, spareSegments*r.settings.MTU)
		if drop && mayDrop && r.ahead.pending() {
			r.discard(p)
			continue
		}
		n := copy(buffer, p.read)
		p.free()
		return n
	}
}

// discard counts a parcel as the frames that it would have made on the wire.
func (r *Reader) discard(p *parcel) {
	r.queue.Counters.tx.drops[DropRateLimit].Add(uint64(p.segments(r.settings.MTU) - 1))
	r.drop(p.frame(), DropRateLimit)
	p.free()
}

// reportMemory brings the port's sum up to date.
func (b *Backlog) reportMemory(port *Switch) {
	if change := b.ahead.memory - b.reportedMemory; change != 0 {
		port.memoryAhead.Add(int64(change))
		b.reportedMemory = b.ahead.memory
	}
}

// Close is for when its NIC ends, and no reader has it any more.
func (b *Backlog) Close(of *NIC) {
	b.ahead = fairQueue{}
	b.reportMemory(of.port)
}
