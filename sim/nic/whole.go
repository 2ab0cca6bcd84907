package nic

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/tap"
)

// The fast wire passes an LSO request to the far kernel as one large frame.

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

// fastWire is a Wire whose far end may take large frames other than plain TCP.
type fastWire interface {
	TakesTunnels() bool
	// TakesDatagrams is how many UDP datagrams one frame may hold, or 0.
	TakesDatagrams() int
}

// describeLarge finishes the headers of a large frame, and returns its virtio header.
func (c *Card) describeLarge(headers []byte, h packet.Headers, mss int) []byte {
	h.SetLength(headers)
	be.PutUint16(headers[h.ChecksumOffset():], h.PseudoSum(headers))
	clear(c.virtio[:])
	virtio, put := c.virtio[:], binary.NativeEndian.PutUint16
	virtio[virtioFlags], virtio[virtioGSOType] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4
	switch {
	case h.Proto == packet.UDP:
		virtio[virtioGSOType] = unix.VIRTIO_NET_HDR_GSO_UDP_L4
		be.PutUint16(headers[h.L4+udpLength:], uint16(h.End-h.L4))
	case h.Version == 6:
		virtio[virtioGSOType] = unix.VIRTIO_NET_HDR_GSO_TCPV6
	}
	put(virtio[virtioHeaderSize:], uint16(h.Payload))
	put(virtio[virtioGSOSize:], uint16(mss))
	put(virtio[virtioChecksumStart:], uint16(h.L4))
	put(virtio[virtioChecksumOffset:], uint16(h.ChecksumOffset()-h.L4))
	return virtio
}

// describeTunnelled is describeLarge for TCP inside a UDP tunnel.
func (c *Card) describeTunnelled(headers []byte, outer, inner packet.Headers, mss int) []byte {
	virtio := c.describeLarge(headers, inner, mss)
	outer.End = inner.End
	outer.SetLength(headers)
	be.PutUint16(headers[outer.L4+udpLength:], uint16(outer.End-outer.L4))
	if checksum := headers[outer.ChecksumOffset():]; be.Uint16(checksum) != 0 {
		be.PutUint16(checksum, outer.PseudoSum(headers))
		virtio[virtioFlags] |= virtioTunnelChecksum
	}
	if outer.Version == 4 {
		virtio[virtioGSOType] |= virtioTunnelIPv4
	} else {
		virtio[virtioGSOType] |= virtioTunnelIPv6
	}
	binary.LittleEndian.PutUint16(virtio[virtioOuterTransport:], uint16(outer.L4))
	binary.LittleEndian.PutUint16(virtio[virtioInnerNetwork:], uint16(inner.L3))
	return virtio
}

// crossesWhole reports whether the far kernel can take a request as one frame. It
// checks nothing in such a frame, so one whose segments would be wrong is cut here.
func (c *Card) crossesWhole(s *largeSend) bool {
	switch {
	case !c.Config.FastWire || s.Payload+s.payload-s.outer.L3 > 0xffff:
		return false
	case s.tunnelled:
		return c.port.takesTunnels && s.inUDPTunnel() && s.Proto == packet.TCP && s.checksumsComeOutRight()
	case s.Proto == packet.UDP:
		return s.segments() <= uint64(c.port.takesDatagrams)
	}
	return true
}

// checksumsComeOutRight judges, by the headers alone, what the driver has put in the
// checksum fields of TCP in a UDP tunnel.
func (s *largeSend) checksumsComeOutRight() bool {
	var room [packet.MaxHeaders]byte
	headers, outer, inner := room[:copy(room[:], s.headers)], s.outer, s.Headers
	outer.End, inner.End = s.Payload+s.mss, s.Payload+s.mss
	pseudo := inner.PseudoSum(headers)
	if s.seeded && be.Uint16(headers[inner.ChecksumOffset():]) != pseudo {
		return false
	}
	if !s.hasOuterChecksum() {
		return true
	}
	inner.SetLength(headers)
	be.PutUint16(headers[outer.L4+udpLength:], uint16(outer.End-outer.L4))
	// A TCP segment with a right checksum sums to the complement of its pseudo-header.
	be.PutUint16(headers[inner.L4:], ^pseudo)
	return packet.Sum(headers[outer.L4:inner.L4+2], outer.PseudoSum(headers)) == 0xffff
}

// sendWhole passes a checked LSO request to the far kernel as one frame.
func (c *Card) sendWhole(out *outgoing, s *largeSend) Syndrome {
	c.sendTunnelRun()
	s.End = out.size
	var virtio []byte
	if s.tunnelled {
		virtio = c.describeTunnelled(out.inline, s.outer, s.Headers, s.mss)
	} else {
		virtio = c.describeLarge(out.inline, s.Headers, s.mss)
	}
	parts := append(c.parts[:0], virtio, out.inline)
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
	c.CountWrite(&c.Counters.Port.ToWire, s.segments(), c.port.wire.Write(parts...))
	return 0
}
