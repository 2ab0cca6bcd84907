package nic

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

const (
	// frameOverhead is what a port accepts beyond its MTU: the header and one tag.
	// MLX5E_ETH_HARD_MTU in Linux adds the FCS, which the frames here lack.
	frameOverhead = packet.EthernetHeader + packet.TagBytes
	// MaxFrame is the size of the largest frame that a link can carry.
	MaxFrame = 1<<16 + frameOverhead
	// tagAt is where a frame's VLAN tag starts.
	tagAt    = 12
	fcsBytes = 4

	// longestPause is how long the wire waits for a ring. The strict wire earns
	// that time back at 1/pauseShare of the clock's rate.
	longestPause = 100 * time.Millisecond
	pauseShare   = 4
)

// ingress is the frame that is coming in from the wire. On the fast wire it may
// be a large one, of which frame is the current segment.
type ingress struct {
	arrival
	large     bool
	segmenter packet.Segmenter
	// tunnel is the outer headers of a large frame that has any.
	tunnel packet.Headers
	buffer [virtioBytes + MaxFrame]byte
	runt   [packet.MinFrame]byte

	// paused is when the frame began to wait for a ring, or zero.
	paused time.Time
	// debt is the time spent in pauses that had not been earned back at debtAsOf.
	debt     time.Duration
	debtAsOf time.Time
}

func (in *ingress) waiting() bool { return in.frame != nil }

func (c *Card) listensToWire() bool { return !c.ingress.waiting() && !c.faults[simctl.HoldWire].armed }

// serveWire takes frames from the wire, and reports whether any went to a client.
func (c *Card) serveWire(readable bool, now time.Time) (worked bool) {
	in := &c.ingress
	for budget := FrameBudget; budget > 0; {
		if !in.waiting() {
			if !readable || !c.listensToWire() || !c.readWire() {
				return worked
			}
			budget--
			if !in.waiting() {
				continue
			}
		}
		r := c.steer(&in.arrival, c.Sniffer, c.wireRoot())
		for ; in.waiting(); in.advance() {
			if c.mustWait(r, now) {
				return worked
			}
			c.Counters.Port.FromWire++
			c.deliver(&in.arrival, r)
			worked = worked || len(r.targets) > 0
			if in.large {
				budget--
			}
		}
		if in.large {
			// Let the client start on these while the next are read.
			c.flushRuns()
			c.interruptAll(now)
		}
	}
	return worked
}

func (in *ingress) advance() {
	in.frame = nil
	if !in.large {
		return
	}
	if segment := in.nextSegment(); segment != nil {
		in.frame = pad(segment, &in.runt)
	}
}

// nextSegment cuts the large frame further, and returns nil at its end.
func (in *ingress) nextSegment() []byte {
	segment := in.segmenter.Next()
	in.outer = in.segmenter.Headers
	if segment != nil && in.tunnel.HasPorts() {
		in.wrap(segment)
		in.outer = in.tunnel
	}
	return segment
}

// readWire reads one frame, and makes it the ingress unless the port drops it.
func (c *Card) readWire() bool {
	in, counters := &c.ingress, &c.Counters.Port
	frame := c.port.wire.Read(in.buffer[:])
	if frame == nil {
		return false
	}
	in.arrival, in.large = arrival{}, false
	if c.Config.FastWire {
		frame = in.undoOffloads(frame[:virtioBytes], frame[virtioBytes:])
	}
	switch {
	case !c.port.Up:
		counters.DroppedLinkDown++
	case len(frame) > c.port.MTU+frameOverhead:
		counters.DroppedOversize++
	case !c.front.Accepts(frame):
		counters.DroppedByVFFilter++
	default:
		in.frame = pad(frame, &in.runt)
		in.outer = packet.Parse(in.frame)
		return true
	}
	counters.FromWire++
	return true
}

// undoOffloads returns the first frame that a cable would have carried.
func (in *ingress) undoOffloads(virtio, frame []byte) []byte {
	field := func(at int) int { return int(binary.NativeEndian.Uint16(virtio[at:])) }
	if virtio[virtioGSOType] != unix.VIRTIO_NET_HDR_GSO_NONE && in.startLarge(virtio, frame) {
		in.large, in.checksumsKnownGood = true, true
		return in.nextSegment()
	}
	if virtio[virtioFlags]&unix.VIRTIO_NET_HDR_F_NEEDS_CSUM != 0 {
		packet.FinishChecksum(frame, field(virtioChecksumStart), field(virtioChecksumOffset))
	}
	return frame
}

// mustWait models flow control. It reports whether the incoming frame should wait
// for room in a ring.
func (c *Card) mustWait(r *route, now time.Time) bool {
	in := &c.ingress
	for i := range r.targets {
		q := r.targets[i].queue
		if c.Config.NoFlowControl || q.state != Ready || q.stuck || q.CQ.failed || q.Owner.Dead || q.hasRoom(len(in.frame)+fcsBytes) {
			continue
		}
		if in.paused.IsZero() {
			in.paused, in.debt, in.debtAsOf = now, max(in.debt-now.Sub(in.debtAsOf)/pauseShare, 0), now
			c.Counters.Port.Pauses++
		}
		if now.Sub(in.paused)+in.debt < longestPause {
			return true
		}
		q.stuck = true
	}
	if !in.paused.IsZero() {
		if !c.Config.FastWire {
			in.debt += now.Sub(in.paused)
		}
		in.paused = time.Time{}
	}
	return false
}

var plainVirtio [virtioBytes]byte

func (c *Card) writeToWire(frame []byte) {
	if c.port.takesTunnels && c.mergeTunnelled(frame) {
		return
	}
	c.sendTunnelRun()
	parts := c.parts[:0]
	if c.Config.FastWire {
		parts = append(parts, plainVirtio[:])
	}
	c.CountWrite(&c.Counters.Port.ToWire, 1, c.port.wire.Write(append(parts, frame)...))
}

// CountWrite counts frames as written to a link, or by the error as dropped.
func (c *Card) CountWrite(written *uint64, frames uint64, errno unix.Errno) {
	switch errno {
	case 0:
		*written += frames
	case unix.EIO, unix.EBADFD, unix.EBADF:
		// The link went down, and the news is on its way.
		c.Counters.Port.DroppedLinkDown += frames
	default:
		c.Counters.Port.Lost += frames
	}
}
