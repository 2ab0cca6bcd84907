package nic

import (
	"slices"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// gather copies a frame together. It returns nil if the client is dying.
func (c *Card) gather(out *outgoing) []byte {
	frame := append(c.gathered[:0], out.inline...)
	for i := range out.buffers {
		var ok bool
		frame, ok = out.buffers[i].appendTo(frame)
		if !ok {
			return nil
		}
	}
	if out.tag != 0 {
		var tag [packet.TagBytes]byte
		be.PutUint32(tag[:], out.tag)
		frame = slices.Insert(frame, tagAt, tag[:]...)
	}
	return frame
}

// passesPort reports whether count frames, the largest of size bytes, get as far as
// the switch. If not, it counts them as dropped.
func (c *Card) passesPort(q *SQ, size int, count uint64) bool {
	switch {
	case q.NoLink:
		c.Counters.Port.DroppedLinkDown += count
		return false
	case size <= c.port.MTU+frameOverhead, c.Config.Lenient.OversizeSends && size <= MaxFrame:
		return true
	case size > c.port.recentMTU()+frameOverhead:
		c.Reject(q, 0, simctl.OversizeSend, "a frame of %d bytes on a port with an MTU of %d", size, c.port.MTU)
	}
	c.Counters.Port.DroppedOversize += count
	return false
}

// inlineForDSCP returns how much of a frame must be inline for the card to find
// its DSCP (mlx5e_params_calc_trust_tx_min_inline_mode in Linux).
func (c *Card) inlineForDSCP(frame []byte) int {
	const ipv6Header = 40
	if !c.Config.TrustDSCP || c.Features.MinInline == 0 {
		return 0
	}
	switch h := packet.Parse(frame); h.Version {
	case 4:
		return h.L4
	case 6:
		return h.L3 + ipv6Header
	}
	return 0
}

func (c *Card) sendFrame(q *SQ, out *outgoing) Syndrome {
	if out.size < packet.EthernetHeader {
		return c.Reject(q, SyndromeLength, simctl.BadWQE, "a frame of %d bytes", out.size)
	}
	if out.tag != 0 {
		out.size += packet.TagBytes
	}
	q.Frames++
	q.Bytes += uint64(out.size)
	if out.size < packet.MinFrame {
		q.Runts++
	}
	if !c.passesPort(q, out.size, 1) {
		return 0
	}
	frame := c.gather(out)
	if frame == nil {
		return SyndromeProtection
	}
	if needed := c.inlineForDSCP(frame); len(out.inline) < needed {
		return c.Reject(q, SyndromeOperation, simctl.ShortInline, "%d inline bytes, and under DSCP trust this card needs %d", len(out.inline), needed)
	}
	if out.offloads != (offloads{}) {
		l, why := c.locate(q, frame, &out.offloads)
		if why != 0 {
			return why
		}
		c.setChecksums(q, frame, &l, out.checksums)
	}
	c.transmit(frame, q)
	return 0
}

func (c *Card) setChecksums(q *SQ, frame []byte, l *layout, flags checksumFlags) {
	if flags&checksumL3 != 0 {
		l.outer.SetL3Checksum(frame)
	}
	if flags&checksumInnerL3 != 0 {
		l.SetL3Checksum(frame)
	}
	if flags&(checksumL4|checksumInnerL4) == 0 || !l.reached || !l.Summable() {
		return
	}
	if l.seeded {
		packet.FinishChecksum(frame[:l.End], l.L4, l.ChecksumOffset()-l.L4)
	} else {
		l.SetL4Checksum(frame)
	}
	if c.strikes(simctl.WrongSendChecksum, q.Owner, q.Number) || l.byHints && c.strikes(simctl.WrongSoftwareParser, q.Owner, q.Number) {
		frame[l.ChecksumOffset()] ^= 0x55
	}
}
