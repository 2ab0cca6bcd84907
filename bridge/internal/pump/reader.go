package pump

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// A batch ends at either limit, or as soon as the TAP is empty.
	maxSendBatch      = 64
	maxSendBatchBytes = 128 << 10

	// readSize is more than the virtio header, 64 KiB of IP and any Ethernet
	// header, so a read that fills it was cut short.
	readSize = 64<<10 + 256

	// pendingSleepLimit keeps the send watchdog running.
	pendingSleepLimit = 50 * time.Millisecond

	// longestQueue is more frames than a queue of a TAP and its qdisc usually hold.
	longestQueue = 4096
)

// stop is why a reader's latest batch ended.
type stop uint8

const (
	batchDone stop = iota
	tapEmpty
	ringFull
	// At rateReached no more may be read ahead. At allReadAhead the TAP is empty, and frames wait for the rate.
	rateReached
	allReadAhead
	lobbyBlocks
	tapGone
)

// Reader is the task that empties one queue of a TAP. It reads straight into
// the sender's registered memory. While that is full, frames wait in the TAP.
// While the NIC is ahead of its rate, they wait in the backlog, and then in the TAP.
type Reader struct {
	queue Queue
	// tap is the queue's, if that is a real one. Its Read is inlined, which saves a short frame 3%.
	tap     *tap.Queue
	sender  *Sender
	scratch *Scratch
	*Backlog
	stopped stop
	// pending counts its packets in the send ring.
	pending int
	// behind counts down the frames that may have been in the TAP when it was made.
	behind int
	// nextLook is when to read the TAP again after allReadAhead, if no signal comes.
	nextLook time.Duration
	// waitingSince is when the rate began to hold it back, or 0.
	waitingSince time.Duration
	// heldAt is the end of the last step, if that left frames waiting for the rate, or else 0.
	heldAt time.Duration
	// relieved is set from the start of a flush until what was read ahead has left.
	relieved bool

	// These are as of the start of the batch.
	settings *Settings
	tracer   *tracer
	table    *table
	taken    *guard.Port
	returns  *Returns
	looked   Look
	tally    tally
	sequel   worker.Sequel
	passing  passing
}

// Backlog is what has been read from one queue of a TAP, and has not left yet. The queue
// keeps it from reader to reader. The zero value is empty.
type Backlog struct {
	// A frame passes these in their order.
	pacer      pacer
	classifier classifier
	ahead      fairQueue
	lobby      lobby

	// reportedMemory is its part of the port's memoryAhead.
	reportedMemory int
}

func (b *Backlog) pending() bool { return b.unjudged() || len(b.lobby.waiting) != 0 }

// unjudged reports whether it has frames that have not come as far as the lobby.
func (b *Backlog) unjudged() bool { return b.pacer.pending() || b.ahead.pending() }

// NewReader returns the reader of a queue.
func NewReader(queue Queue, backlog *Backlog, sender *Sender, scratch *Scratch) *Reader {
	direct, _ := queue.TAP.(*tap.Queue)
	return &Reader{queue: queue, tap: direct, Backlog: backlog, sender: sender, scratch: scratch, behind: longestQueue}
}

// Signal implements [worker.Task]. While the reader has no room for a frame,
// each further frame in the TAP would wake the worker in vain.
func (r *Reader) Signal() worker.Signal {
	waiting := !r.sender.hardware.broken && (r.stopped == ringFull || r.stopped == rateReached || r.stopped == lobbyBlocks)
	return worker.Signal{FD: r.queue.TAP.FD(), Edge: true, Muted: waiting}
}

// Wake implements [worker.Task].
func (r *Reader) Wake() bool {
	r.nextLook = 0
	return r.stopped != tapGone
}

func (r *Reader) awaitsRate() bool { return r.stopped == rateReached || r.stopped == allReadAhead }

// Step reads one batch and sends it with one doorbell.
func (r *Reader) Step() worker.Load { return r.step(false) }

func (r *Reader) step(flushing bool) (moved worker.Load) {
	if r.stopped == tapGone || r.sender.hardware.broken {
		return moved
	}
	nic := r.queue.NIC
	r.looked = Look(nic.Looks.finished.Load()) // the settings are then at least as new
	r.settings, r.tracer, r.table, r.taken = nic.settings.Load(), nic.tracer.Load(), nic.port.table.Load(), nic.port.taken.Load()
	r.returns, r.sequel = nic.port.Returns.Load(), worker.Nothing
	err := r.sender.reclaim()
	r.scratch.beginBatch()
	if err == nil {
		moved, err = r.fillRing(flushing)
	}
	r.relieved = (r.relieved || flushing) && r.unjudged()
	r.reportMemory(nic.port)
	if r.behind = max(r.behind-moved.Frames, 0); r.stopped == tapEmpty {
		r.behind, r.waitingSince = 0, 0
	}
	if errors.Is(err, mlx5.ErrFull) {
		r.stopped, err = ringFull, nil
	}
	if r.settings.RateOut != 0 || r.heldAt != 0 {
		r.countHeldBack()
	}
	if r.tally.frames != 0 {
		r.queue.Counters.tx.take(&r.tally)
	}
	if err == nil {
		err = r.sender.hardware.Card.Flush()
	}
	r.scratch.endBatch()
	if r.queue.Rings != nil {
		r.queue.Rings.EndReads()
	}
	if err != nil {
		r.stopped = batchDone
		r.sender.reset(err, &r.queue)
	}
	if r.stopped == tapEmpty {
		moved.Sequel = r.sequel
	}
	return moved
}

func (r *Reader) fillRing(flushing bool) (moved worker.Load, err error) {
	rate := r.settings.RateOut
	paced := rate != 0 || r.table != nil || r.settings.Finishes || r.unjudged()
	headStart := r.headStart()
	for {
		// early says that the NIC is ahead of its rate.
		var early bool
		var now time.Duration
		if rate == 0 || flushing {
			r.waitingSince = 0
		} else {
			now = clock()
			early = r.isEarly(now, headStart)
		}
		packets, err := r.sender.post()
		moved.Frames = max(moved.Frames, min(packets, 1))
		switch {
		case err != nil:
			return moved, err
		case moved.Frames >= maxSendBatch || moved.Bytes >= maxSendBatchBytes || flushing && !r.Backlog.pending():
			r.stopped = batchDone
			return moved, nil
		case early && (len(r.lobby.waiting) != 0 || !r.makeRoom(now)): // nothing may pass those who leave the lobby
			r.stopped = rateReached
			return moved, nil
		case early && now < r.nextLook && r.ahead.pending():
			r.stopped = allReadAhead
			return moved, nil
		case !flushing && !r.sender.hasRoomFor(r):
			return moved, mlx5.ErrFull
		}
		buffer := r.sender.hardware.Card.Buffer(readSize)
		if buffer == nil {
			return moved, mlx5.ErrFull
		}
		if len(r.lobby.waiting) != 0 {
			if n := r.lobby.release(buffer, r.settings.Guard, r.looked, r.isFromUnknownMAC); n != 0 {
				moved = moved.Plus(worker.Load{Frames: max(1, r.takeUp(buffer[:n], false)), Bytes: n})
				continue
			} else if flushing && !r.unjudged() || !flushing && r.lobby.blocks() {
				r.stopped = lobbyBlocks
				return moved, nil
			}
		}
		var n int
		var errno syscall.Errno
		switch {
		case !paced && r.tap != nil:
			n, errno = r.tap.Read(buffer)
		case !paced:
			n, errno = r.queue.TAP.Read(buffer)
		case !early && r.ahead.pending():
			n = r.takeDeferred(buffer, rate != 0 && !flushing)
		default:
			n, errno = r.pacer.read(r.queue.TAP, buffer, r.settings, r.table != nil)
			if rate != 0 && errno == 0 && r.defers(buffer[:n], now, early) {
				moved = moved.Plus(worker.Load{Frames: 1, Bytes: n})
				continue
			}
		}
		switch errno {
		case 0:
			// Copies to siblings count toward the batch, or broadcasts would make it long.
			moved = moved.Plus(worker.Load{Frames: max(1, r.takeUp(buffer[:n], r.settings.FollowsMACs)), Bytes: n})
		case syscall.EAGAIN:
			if r.stopped = tapEmpty; r.ahead.pending() {
				r.stopped, r.nextLook = allReadAhead, now+lookInterval
			}
			return moved, nil
		case syscall.EINTR:
			r.stopped = batchDone
			return moved, nil
		case syscall.EBADFD: // the control loop hears of it by itself
			r.stopped = tapGone
			return moved, nil
		case syscall.EINVAL: // the kernel could not describe a frame, and dropped it
			moved.Frames++
			r.drop(nil, DropBadOffload)
		default:
			return moved, fmt.Errorf("read the TAP: %w", errno)
		}
	}
}

func (r *Reader) isFromUnknownMAC(read []byte) bool {
	return r.settings.judgeSent(r.taken, (*offload.VirtioHeader)(read), read[offload.VirtioHeaderLen:]).Reason == guard.ForeignMAC
}

// admits reports whether what was read may be sent now, and otherwise counts why not or,
// with mayWait, may keep it in the lobby.
func (r *Reader) admits(read []byte, mayWait bool) bool {
	nic, s, frame := r.queue.NIC, r.settings, read[min(len(read), offload.VirtioHeaderLen):]
	switch {
	case len(frame) < ethernetHeader:
		r.drop(frame, DropRunt)
		return false
	case len(read) == readSize:
		r.drop(frame, DropTooLong)
		return false
	case s.Looped: // the kernel takes up to a second to act on a lost carrier
		r.drop(frame, DropLoop)
		return false
	}
	verdict := s.judgeSent(r.taken, (*offload.VirtioHeader)(read), frame)
	// The loop needs to know these things before it steers a MAC to the TAP.
	if !verdict.Refused() || verdict.Reason == guard.ForeignMAC {
		if s.Speakers != nil {
			s.Speakers.sent(frame)
		}
		if s.FollowsMACs {
			nic.Bindings.hear(frame)
		}
	}
	switch {
	case !verdict.Refused():
		if isMulticast(frame) && mayReportGroups(frame) {
			nic.Looks.ask()
		}
		return true
	case mayWait && verdict.Reason == guard.ForeignMAC && r.lobby.admit(read, nic.Looks.ask()):
	default:
		nic.Refusals.note(verdict.Refusal(frame), true)
		r.drop(frame, dropOfReason[verdict.Reason])
	}
	return false
}

// takeUp gives what was read to the siblings that get it and to the sender, if it is
// admitted. It returns the number of writes to siblings.
func (r *Reader) takeUp(read []byte, mayWait bool) (writes int) {
	if !r.admits(read, mayWait) {
		return 0
	}
	header, frame := offload.VirtioHeader(read), read[offload.VirtioHeaderLen:]
	if r.settings.VLAN != 0 {
		// The tag takes the end of the virtio header's place.
		frame = read[offload.VirtioHeaderLen-vlanTag:]
		offload.InsertVLAN(&header, frame, r.settings.VLAN)
	}

	if r.table != nil && r.table.concerns(frame) {
		p := &r.passing
		*p = passing{header: header, frame: frame, mtu: r.settings.MTU, private: r.settings.Private}
		var verdict offload.Verdict
		p.segments, p.wireBytes, verdict = offload.Measure(header, frame, p.mtu)
		if verdict != offload.Accepted {
			r.drop(frame, dropOfVerdict[verdict])
			return 0
		}
		var taken bool
		writes, taken = r.table.forward(r.scratch, &r.queue, p)
		r.sequel = worker.MoreWork // a sibling may answer, and the Spreader may have got the frame
		if taken {
			r.count(frame, &header, p.segments, p.wireBytes, nil)
			return writes
		}
		header = p.header
	}

	segmenter := r.sender.segmenter
	if verdict := segmenter.Start(header, frame, r.settings.MTU); verdict != offload.Accepted {
		r.drop(frame, dropOfVerdict[verdict])
		return writes
	}
	if r.returns != nil && r.settings.mayReturn(frame) {
		r.returns.sent(frame)
	}
	r.sender.takeFor(r)
	r.count(frame, &header, segmenter.Segments(), segmenter.WireBytes(), r.sender.next())
	return writes
}

// count accounts for a frame that leaves. first is its first packet to the
// card, or nil if it went to a sibling.
func (r *Reader) count(frame []byte, header *offload.VirtioHeader, segments, wireBytes int, first *mlx5.Packet) {
	r.tally.add(segments, wireBytes)
	if rate := r.settings.RateOut; rate != 0 {
		r.queue.NIC.out.charge(clock(), rate.timeFor(wireBytes))
	}
	if r.tracer != nil {
		r.tracer.sent(&r.queue, frame, *header, segments, first)
	}
}

func (r *Reader) drop(frame []byte, reason Drop) {
	r.queue.Counters.tx.drops[reason].Add(1)
	if r.tracer != nil {
		r.tracer.unsent(&r.queue, frame, reason)
	}
}

// Park implements [worker.Task].
func (r *Reader) Park() time.Duration {
	h := r.sender.hardware
	switch {
	case h.broken || r.stopped == tapGone:
		return worker.UntilSignal
	case r.stopped == batchDone, r.guestHasSent():
		return 0
	case r.awaitsRate():
		return r.timeUntilRate(clock())
	case r.stopped == ringFull:
		if h.arm(true) {
			return 0
		}
		return pendingSleepLimit
	case len(r.lobby.waiting) != 0:
		return r.lobby.rest()
	case r.pending != 0:
		return pendingSleepLimit
	}
	return worker.UntilSignal
}
