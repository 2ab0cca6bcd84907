package nic

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/tap"
)

// maxLSOHeader is MLX5_MAX_TSO_HEADER in DPDK.
const maxLSOHeader = 192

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

// offloadable reports whether the card's parser gets to a frame's TCP or UDP header.
func (c *Card) offloadable(h *packet.Headers) bool {
	return h.HasPorts() && (c.Config.Lenient.DeepParse || h.Tags < 2 && (h.Version == 4 || !h.Options))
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

func (c *Card) sendFrame(q *SQ, out *outgoing, flags byte) Syndrome {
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
	if flags != 0 {
		h := packet.Parse(frame)
		if flags&checksumL3 != 0 {
			h.SetL3Checksum(frame)
		}
		if flags&checksumL4 != 0 && c.offloadable(&h) && h.Summable() {
			h.SetL4Checksum(frame)
			if c.strikes(simctl.WrongSendChecksum, q.Owner, q.Number) {
				frame[h.ChecksumOffset()] ^= 0x55
			}
		}
	}
	c.transmit(frame, q)
	return 0
}

func (c *Card) sendLarge(q *SQ, out *outgoing, flags byte, mss int) Syndrome {
	h, payload := packet.Parse(out.inline), out.size-len(out.inline)
	switch {
	case h.Proto != packet.TCP || h.Payload != len(out.inline):
		return c.Reject(q, SyndromeOperation, simctl.BadLSO, "the %d inline bytes are not exactly the headers up to the end of TCP's", len(out.inline))
	case !c.offloadable(&h) || h.Payload > maxLSOHeader:
		return c.Reject(q, SyndromeOperation, simctl.BadLSO, "a fragment, two tags, extension headers or over %d bytes of headers", maxLSOHeader)
	case mss == 0 || payload == 0 || payload > MaxLSOPayload:
		return c.Reject(q, SyndromeLength, simctl.BadLSO, "%d bytes of payload with an MSS of %d", payload, mss)
	case flags&checksumL4 == 0 || h.Version == 4 && flags&checksumL3 == 0:
		return c.Reject(q, SyndromeOperation, simctl.BadLSO, "checksum flags %#x", flags)
	}
	segments := uint64((payload + mss - 1) / mss)
	q.LSORequests++
	q.Frames += segments
	q.Bytes += uint64(payload) + segments*uint64(h.Payload)
	if !c.passesPort(q, h.Payload+min(mss, payload), segments) {
		return 0
	}
	if c.Config.FastWire && out.size-h.L3 <= 0xffff && !c.armed(simctl.WrongLSO, q.Owner, q.Number) {
		switch c.switchFrame(out.inline, segments, c.port.Up) {
		case egress{}:
			return 0
		case egress{wire: true}:
			return c.sendWhole(out, h, mss, segments)
		}
	}
	frame := c.gather(out)
	if frame == nil {
		return SyndromeProtection
	}
	c.segmenter.Start(frame, h, mss, c.Config.Lenient.ClearsCWR)
	for first := true; ; first = false {
		segment := c.segmenter.Next()
		if segment == nil {
			return 0
		}
		if !first && c.strikes(simctl.WrongLSO, q.Owner, q.Number) {
			segment[h.Payload] ^= 0x55
			c.segmenter.Headers.SetL4Checksum(segment)
		}
		c.transmit(segment, q)
	}
}

// The layout of the virtio header, which starts each frame on the fast wire.
const (
	virtioBytes          = tap.HeaderBytes
	virtioFlags          = 0
	virtioGSOType        = 1
	virtioHeaderSize     = 2
	virtioGSOSize        = 4
	virtioChecksumStart  = 6
	virtioChecksumOffset = 8
)

// describeLarge finishes the headers of a large TCP frame, and returns its virtio header.
func (c *Card) describeLarge(headers []byte, h packet.Headers, mss int) []byte {
	h.SetLength(headers)
	be.PutUint16(headers[h.ChecksumOffset():], h.PseudoSum(headers))
	clear(c.virtio[:])
	virtio, put := c.virtio[:], binary.NativeEndian.PutUint16
	virtio[virtioFlags], virtio[virtioGSOType] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4
	if h.Version == 6 {
		virtio[virtioGSOType] = unix.VIRTIO_NET_HDR_GSO_TCPV6
	}
	put(virtio[virtioHeaderSize:], uint16(h.Payload))
	put(virtio[virtioGSOSize:], uint16(mss))
	put(virtio[virtioChecksumStart:], uint16(h.L4))
	put(virtio[virtioChecksumOffset:], uint16(h.ChecksumOffset()-h.L4))
	return virtio
}

// sendWhole passes a checked LSO request to the far kernel as one frame.
func (c *Card) sendWhole(out *outgoing, h packet.Headers, mss int, segments uint64) Syndrome {
	c.sendTunnelRun()
	h.End = out.size
	parts := append(c.parts[:0], c.describeLarge(out.inline, h, mss), out.inline)
	for i := range out.buffers {
		if out.buffers[i].bytes == nil {
			parts = append(parts[:1], c.gather(out))
			if parts[1] == nil {
				return SyndromeProtection
			}
			break
		}
		parts = append(parts, out.buffers[i].bytes)
	}
	c.CountWrite(&c.Counters.Port.ToWire, segments, c.port.wire.Write(parts...))
	return 0
}
