package pump

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/internal/offload/prefetch"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

// inbound is the way from a NIC's own receive ring to its TAP.
type inbound struct {
	Queue
	scratch *Scratch
	intake  *atomic.Uint64

	// These are as of the start of the batch.
	settings *Settings
	tracer   *tracer
	tally    tally
	// interest is the latest for which the withheld frames were gone through.
	interest *Interest
	// fullSince is when the guest ran out of buffers, or 0.
	fullSince time.Duration
}

// deliver merges what it can of a batch. Nothing is held back for a later one.
func (in *inbound) deliver(frames []mlx5.Frame) (bytes, writes int) {
	in.catchUp()
	writes = len(frames)
	coalescer := in.scratch.coalescer
	coalescer.Reset(in.NIC.merging(in.settings))
	frames = in.admit(frames)
	if coalescer.SawUnknownTunnel() {
		in.settings.lookForTunnels()
	}
	in.scratch.beginBatch()
	for _, packet := range coalescer.Packets() {
		errno := in.scratch.writePieces(&in.Queue, packet.Pieces)
		switch {
		case errno == 0 && in.tracer == nil:
			in.tally.add(len(packet.Frames), packet.Bytes)
		case errno == endpoint.NotAgreed:
			in.deliverSingly(frames, packet)
		case dropOfWrite(errno) == DropTAPError && packet.IsBig():
			in.deliverSingly(frames, packet)
			in.NIC.pauseBigFrames()
		case errno == syscall.EINVAL && len(packet.Frames) > 1:
			if in.deliverSingly(frames, packet) { // then merging was the trouble
				in.NIC.stopMerging((*offload.VirtioHeader)(packet.Pieces[0]).GSOType())
			}
		default:
			in.account(frames, packet.Frames, errno)
		}
	}
	in.scratch.endBatch()
	bytes = in.tally.bytes
	in.Counters.rx.take(&in.tally)
	return bytes, writes
}

// catchUp reads the settings. If the NIC has joined a group, it gets what it has missed of that.
func (in *inbound) catchUp() {
	in.settings, in.tracer = in.NIC.settings.Load(), in.NIC.tracer.Load()
	interest := in.settings.Interest
	if interest == in.interest || interest == nil {
		return
	}
	in.interest = interest
	for k := range in.scratch.recent.oldestFirst() {
		if k.withheldBy == in && k.came >= interest.since && interest.wants(&k.topic, k.tags != 0) {
			k.withheldBy = nil
			in.scratch.pass(&in.Queue, 0, &k.passing)
		}
	}
}

// withholds reports whether a multicast frame is of no interest to the NIC.
func (in *inbound) withholds(frame []byte) bool {
	t := topicOf(frame)
	in.NIC.port.noteTopic(&t)
	if in.settings.Interest.wants(&t, t.tags != 0) {
		return false
	}
	in.Counters.Filtered.Add(1)
	if t.reach != toHolders {
		in.scratch.recent.keep(&letter{passing: passing{frame: frame, segments: 1, wireBytes: len(frame)}, topic: t}, nil, in)
	}
	return true
}

// admit gives the frames that go up to the coalescer, and returns them. It counts the others.
func (in *inbound) admit(frames []mlx5.Frame) []mlx5.Frame {
	port := in.NIC.port
	rate, routers, echoing, returns, probes := in.settings.RateIn, port.routers.Load(), port.whileEchoing(), port.Returns.Load(), port.Probes.Load()
	var now time.Duration
	if rate != 0 {
		now = clock()
	}
	for i := 1; i < min(offload.FetchAhead, len(frames)); i++ {
		prefetch.Start(frames[i].Data)
	}
	var kept int
	var taken uint64
	for i := 0; i < len(frames); i++ {
		if i+offload.FetchAhead < len(frames) {
			prefetch.Start(frames[i+offload.FetchAhead].Data)
		}
		frame := &frames[i]
		wasTaken := in.settings.wasTaken(frame.Data)
		if wasTaken {
			taken++
		}
		if probes != nil && probes.catch(frame.Data) {
			in.Counters.Filtered.Add(1)
			continue
		}
		drop := in.settings.refuses(frame.Data)
		// A tenant that has taken the router's MAC makes the router's frames look like its own.
		if routers != nil && drop != DropRunt {
			routers.hear(frame.Data, in.settings.VLAN)
		}
		if returns != nil && !wasTaken && returns.has(frame.Data, in.settings.VLAN) {
			in.drop(frame, DropReturned)
			continue
		}
		if echoing != nil && drop != DropRunt && echoing.isEcho(frame.Data) {
			continue
		}
		if drop == notDropped && (in.settings.Guard != nil || in.settings.Private) {
			drop = in.NIC.bars(in.settings, frame.Data, etherTypeAt)
		}
		switch {
		case frame.Flags&rings.TooLong != 0:
			in.drop(frame, DropTooLong)
		case drop != notDropped:
			in.drop(frame, drop)
		case isMulticast(frame.Data) && in.withholds(frame.Data):
			in.settings.noteReceived(frame.Data)
		case rate != 0 && !in.NIC.in.admit(now, rate.timeFor(len(frame.Data))):
			in.drop(frame, DropRateLimit)
		default:
			in.settings.noteReceived(frame.Data)
			prefetch.Rest(frame.Data)
			in.scratch.coalescer.Add(frame.Data, in.settings.Offload && frame.Flags&rings.ChecksumGood != 0)
			if kept != i {
				frames[kept] = *frame
			}
			kept++
			alike := in.admitAlike(frames[i+1:], len(frames[i].Data), now)
			if wasTaken {
				taken += uint64(alike)
			}
			if kept != i+1 {
				copy(frames[kept:], frames[i+1:][:alike])
			}
			i, kept = i+alike, kept+alike
		}
	}
	in.intake.Add(taken)
	return frames[:kept]
}

// admitAlike admits the frames that have the length and the headers of the one before them,
// and returns how many they are. Only the rate could judge them differently.
func (in *inbound) admitAlike(frames []mlx5.Frame, length int, now time.Duration) int {
	rate, limiter := in.settings.RateIn, &in.NIC.in
	if rate != 0 && !limiter.fits(now, rate.timeFor(len(frames)*length)) {
		return 0
	}
	alike := in.scratch.coalescer.Follow(frames)
	if rate != 0 && alike != 0 {
		limiter.charge(now, rate.timeFor(alike*length))
	}
	return alike
}

// deliverSingly writes the frames of a packet that the kernel rejected, and reports whether it took all.
func (in *inbound) deliverSingly(frames []mlx5.Frame, packet offload.Packet) (taken bool) {
	taken = true
	for n, i := range packet.Frames {
		errno := in.scratch.write(&in.Queue, offload.VirtioHeader{}, nil, frames[i].Data, false)
		in.account(frames, packet.Frames[n:n+1], errno)
		taken = taken && errno == 0
	}
	return taken
}

// account counts the frames of one write.
func (in *inbound) account(frames []mlx5.Frame, written []int, errno syscall.Errno) {
	if errno != 0 {
		for _, i := range written {
			in.drop(&frames[i], dropOfWrite(errno))
		}
		return
	}
	bytes := 0
	for _, i := range written {
		bytes += len(frames[i].Data)
		if in.tracer != nil {
			in.tracer.received(&in.Queue, &frames[i], in.settings.VLAN, len(written), notDropped)
		}
	}
	in.tally.add(len(written), bytes)
}

func (in *inbound) drop(frame *mlx5.Frame, reason Drop) {
	in.Counters.rx.drops[reason].Add(1)
	if in.tracer != nil {
		in.tracer.received(&in.Queue, frame, in.settings.VLAN, 1, reason)
	}
}

// rest lets the rate catch up. Meanwhile frames wait in the ring, and the card
// drops those that do not fit at no cost to us.
func (in *inbound) rest() time.Duration {
	if in.settings.RateIn == 0 {
		return 0
	}
	now := clock()
	lead := in.NIC.in.lead(now)
	if lead < time.Millisecond { // a worker cannot sleep for less
		return 0
	}
	in.NIC.in.acted(now)
	return min(lead, maxLead)
}

func (in *inbound) lost(frames int, reset bool) {
	in.intake.Add(uint64(frames))
	in.Queue.lost(frames, reset)
}

func (q *Queue) lost(frames int, reset bool) {
	q.Counters.rx.drops[DropRingReset].Add(uint64(frames))
	if reset {
		q.Counters.ReceiveResets.Add(1)
	}
}
