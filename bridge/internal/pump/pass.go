package pump

import (
	"syscall"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// passing is a frame on its way through the switch. It is tagged as it would
// be on the wire, but may still be 64 KiB long and lack its checksum.
type passing struct {
	header              offload.VirtioHeader
	frame               []byte
	segments, wireBytes int
	// mtu is the one under which the frame was measured.
	mtu int
	// private is set if its sender is.
	private bool
}

// segmentLengths returns the lengths of the first and the last segment. All but the
// last are as long as the first.
func (p *passing) segmentLengths() (first, last int) {
	if p.segments == 1 {
		return len(p.frame), len(p.frame)
	}
	// Cutting adds one copy of the headers for each further segment.
	headers := (p.wireBytes - len(p.frame)) / (p.segments - 1)
	first = headers + int(p.header.GSOSize())
	return first, p.wireBytes - (p.segments-1)*first
}

// tooLongToPass reports whether the NIC would drop a frame that has this length on the wire.
func (s *Settings) tooLongToPass(length int, vlan uint16) bool {
	if vlan != 0 { // the card strips the tag
		length -= vlanTag
	}
	return length+s.FCSLength > s.MaxFrame
}

// drop counts the frame against a NIC that was to get it.
func (p *passing) drop(to *Queue, vlan uint16, reason Drop) {
	p.account(to, vlan, p.frame, p.segments, 0, reason)
}

// account counts and traces one write, or one drop.
func (p *passing) account(to *Queue, vlan uint16, frame []byte, segments, wireBytes int, drop Drop) {
	if drop != notDropped {
		to.Counters.rx.drops[drop].Add(uint64(segments))
	} else {
		if vlan != 0 { // as when the card strips the tag
			wireBytes -= segments * vlanTag
		}
		var t tally
		t.add(segments, wireBytes)
		to.Counters.rx.take(&t)
	}
	if tracer := to.NIC.tracer.Load(); tracer != nil {
		tracer.received(to, &mlx5.Frame{Data: frame}, 0, segments, drop)
	}
}

// pass gives a frame to one NIC, under the rules that hold for frames from the
// wire, and returns how many writes that took. A frame stays whole only where
// the NIC's own ring could have merged it.
func (s *Scratch) pass(to *Queue, vlan uint16, p *passing) (writes int) {
	settings := to.NIC.settings.Load()
	longest, shortest := p.segmentLengths()
	drop := DropTooLong
	if !settings.tooLongToPass(shortest, vlan) {
		drop = settings.refuses(p.frame[:min(shortest, ethernetHeader)])
	}
	switch {
	case drop != notDropped:
	case p.private && settings.Private:
		drop = DropPrivate
	case vlan != 0:
		drop = to.NIC.bars(settings, p.frame, etherTypeAt+vlanTag)
	default:
		drop = to.NIC.bars(settings, p.frame, etherTypeAt)
	}
	if drop != notDropped {
		p.drop(to, vlan, drop)
		return 0
	}
	settings.noteReceived(p.frame)
	if settings.tooLongToPass(longest, vlan) { // only the last segment fits
		return s.passCut(to, vlan, settings, p)
	}

	whole := true
	switch {
	case p.header.GSOType() != offload.GSONone:
		whole = to.NIC.merging(settings).Admits(p.header, p.frame)
		if !whole && p.header.GSOType().InTunnel() {
			settings.lookForTunnels()
		}
	case p.header.Flags()&offload.NeedsChecksum != 0:
		// An XDP program may forward the frame, and is not told that the sum is unfinished.
		whole = settings.Merging.TCP
	}
	if rate := settings.RateIn; rate != 0 {
		now, limiter := clock(), &to.NIC.in
		if limiter.lead(now) > 0 && !limiter.fits(now, rate.timeFor(longest)) {
			limiter.acted(now)
			p.drop(to, vlan, DropRateLimit)
			return 0
		}
		whole = whole && (p.segments == 1 || limiter.fits(now, rate.timeFor(p.wireBytes)))
	}
	if !whole {
		return s.passCut(to, vlan, settings, p)
	}

	errno := s.write(to, p.header, nil, p.frame, vlan != 0)
	if errno == syscall.EINVAL && p.header.GSOType() != offload.GSONone || errno == endpoint.NotAgreed {
		return s.passCut(to, vlan, settings, p)
	}
	if settings.RateIn != 0 {
		to.NIC.in.charge(clock(), settings.RateIn.timeFor(p.wireBytes))
	}
	p.account(to, vlan, p.frame, p.segments, p.wireBytes, dropOfWrite(errno))
	return 1
}

// passCut writes the frames that the wire would have carried.
func (s *Scratch) passCut(to *Queue, vlan uint16, settings *Settings, p *passing) (writes int) {
	if verdict := s.cutter.Start(p.header, p.frame, p.mtu); verdict != offload.Accepted {
		p.drop(to, vlan, DropTAPError)
		return 0
	}
	if p.segments == 1 {
		// The cutter has finished the frame where it lies, for whoever gets it next too.
		p.header = offload.VirtioHeader{}
	}
	for s.cutter.Pending() {
		segment := s.cutter.Next()
		size := len(segment.Header) + len(segment.Payload)
		var drop Drop
		switch rate := settings.RateIn; {
		case settings.tooLongToPass(size, vlan):
			drop = DropTooLong
		case rate != 0 && !to.NIC.in.admit(clock(), rate.timeFor(size)):
			drop = DropRateLimit
		default:
			drop = dropOfWrite(s.write(to, offload.VirtioHeader{}, segment.Header, segment.Payload, vlan != 0))
			writes++
		}
		p.account(to, vlan, p.frame[:size], 1, size, drop)
	}
	return writes
}

// write writes one frame, which is head and then tail. Its Ethernet header is
// whole in the first of those that is not empty.
func (s *Scratch) write(to *Queue, header offload.VirtioHeader, head, tail []byte, stripTag bool) syscall.Errno {
	if len(head) == 0 {
		head, tail = tail, nil
	}
	s.header = header
	pieces := append(s.pieces[:0], s.header[:])
	if stripTag {
		s.header.RemoveTag()
		pieces = append(pieces, head[:etherTypeAt])
		head = head[etherTypeAt+vlanTag:]
	}
	pieces = append(pieces, head)
	if len(tail) != 0 {
		pieces = append(pieces, tail)
	}
	return s.writePieces(to, pieces)
}
