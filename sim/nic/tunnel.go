package nic

import (
	"bytes"
	"encoding/binary"

	"github.com/rdmatap/rdmatap/sim/packet"
)

// The fast wire carries TCP inside a UDP tunnel in large frames, as it does plain
// TCP, so that the two cost the simulator and the far end about the same. The
// client sees no difference: its rings hold one segment in each frame.

// What struct virtio_net_hdr_v1_hash_tunnel adds. Its offsets are little-endian.
const (
	virtioOuterTransport = 20
	virtioInnerNetwork   = 22

	virtioTunnelChecksum               = 8
	virtioTunnelIPv4, virtioTunnelIPv6 = 0x20, 0x40
)

// Offsets in the IPv4, UDP and TCP headers, and TCP's flags.
const (
	ipLength, ipChecksum  = 2, 10
	udpLength             = 4
	tcpSequence, tcpFlags = 4, 13
	tcpPSH, tcpACK        = 0x08, 0x10
)

// wrap makes the tunnel's headers fit a segment that was cut from a large frame.
func (in *ingress) wrap(segment []byte) {
	h := &in.tunnel
	h.Wrap(segment, in.segmenter.Count()-1)
	if be.Uint16(segment[h.ChecksumOffset():]) != 0 {
		h.SetL4Checksum(segment)
	}
}

// tunnelRun is segments of one tunnelled TCP stream, merged as the far end's GRO would.
type tunnelRun struct {
	// frame is the first segment and the payload of the others.
	frame        []byte
	outer, inner packet.Headers
	segments     uint64
	mss          int
	// shared is the headers without what differs from segment to segment.
	shared, scratch [packet.MaxHeaders]byte
	buffer          [packet.EthernetHeader + 0xffff]byte
}

// parseTunnelled accepts only data over IPv4 whose four checksums are right. The
// far end checks none in a large frame, and must still see every wrong one.
func parseTunnelled(frame []byte) (outer, inner packet.Headers, ok bool) {
	outer = packet.Parse(frame)
	inner = outer.InTunnel(frame)
	return outer, inner, outer.Version == 4 && outer.Tags == 0 && inner.Version == 4 && inner.Proto == packet.TCP && inner.HasPorts() &&
		outer.End == len(frame) && inner.End == len(frame) && inner.Payload < min(inner.End, packet.MaxHeaders) &&
		frame[inner.L4+tcpFlags]&^tcpPSH == tcpACK && be.Uint16(frame[outer.ChecksumOffset():]) != 0 &&
		outer.L3OK(frame) && inner.L3OK(frame) && outer.L4OK(frame) && inner.L4OK(frame)
}

// sharedHeaders copies the headers, and clears what differs within a run.
func sharedHeaders(to, frame []byte, outer, inner *packet.Headers) []byte {
	to = to[:copy(to, frame[:inner.Payload])]
	for _, h := range [...]*packet.Headers{outer, inner} {
		clear(to[h.L3+ipLength:][:4]) // and the identification
		clear(to[h.L3+ipChecksum:][:2])
		clear(to[h.ChecksumOffset():][:2])
	}
	clear(to[outer.L4+udpLength:][:2])
	clear(to[inner.L4+tcpSequence:][:4])
	to[inner.L4+tcpFlags] &^= tcpPSH
	return to
}

func (r *tunnelRun) continuesWith(frame []byte, outer, inner *packet.Headers) bool {
	size, sequence := inner.End-inner.Payload, inner.L4+tcpSequence
	return r.segments > 0 && size <= r.mss && len(r.frame)+size <= len(r.buffer) &&
		bytes.Equal(sharedHeaders(r.scratch[:], frame, outer, inner), r.shared[:r.inner.Payload]) &&
		be.Uint32(frame[sequence:]) == be.Uint32(r.frame[sequence:])+uint32(len(r.frame)-r.inner.Payload)
}

// mergeTunnelled reports whether it has taken the frame into a run.
func (c *Card) mergeTunnelled(frame []byte) bool {
	outer, inner, ok := parseTunnelled(frame)
	if !ok {
		return false
	}
	r, payload := &c.tunnelRun, frame[inner.Payload:]
	if !r.continuesWith(frame, &outer, &inner) {
		c.sendTunnelRun()
		r.frame, r.outer, r.inner, r.mss = append(r.buffer[:0], frame[:inner.Payload]...), outer, inner, len(payload)
		sharedHeaders(r.shared[:], frame, &outer, &inner)
	}
	pushed := frame[inner.L4+tcpFlags] & tcpPSH
	r.frame = append(r.frame, payload...)
	r.frame[inner.L4+tcpFlags] |= pushed
	r.segments++
	if pushed != 0 || len(payload) < r.mss {
		c.sendTunnelRun()
	}
	return true
}

// sendTunnelRun writes the run, if there is one, to the wire.
func (c *Card) sendTunnelRun() {
	r := &c.tunnelRun
	if r.segments == 0 {
		return
	}
	virtio := plainVirtio[:]
	if r.segments > 1 {
		r.inner.End = len(r.frame)
		virtio = c.describeTunnelled(r.frame, r.outer, r.inner, r.mss)
	}
	c.CountWrite(&c.Counters.Port.ToWire, r.segments, c.port.wire.Write(append(c.parts[:0], virtio, r.frame)...))
	r.segments = 0
}

// startLarge has the segmenter begin on a large TCP frame from the far end.
func (in *ingress) startLarge(virtio, frame []byte) bool {
	h, mss := packet.Parse(frame), int(binary.NativeEndian.Uint16(virtio[virtioGSOSize:]))
	in.tunnel = packet.Headers{}
	if virtio[virtioGSOType]&(virtioTunnelIPv4|virtioTunnelIPv6) != 0 && h.Proto == packet.UDP && h.HasPorts() {
		in.tunnel, h = h, packet.ParseIP(frame, int(binary.LittleEndian.Uint16(virtio[virtioInnerNetwork:])))
		// The field says only whether the segments are to have a checksum.
		be.PutUint16(frame[in.tunnel.ChecksumOffset():], uint16(virtio[virtioFlags]&virtioTunnelChecksum))
	}
	if h.Proto != packet.TCP || !h.HasPorts() || h.Payload > packet.MaxHeaders || mss == 0 {
		return false
	}
	in.segmenter.Start(frame, h, mss, true)
	return true
}
