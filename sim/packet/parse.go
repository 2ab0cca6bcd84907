// Package packet is the simulated card's parser, checksum unit, segmenter and
// hash: pure functions on Ethernet frames.
package packet

import "encoding/binary"

// Sizes and protocol numbers.
const (
	EthernetHeader = 14
	MinFrame       = 60
	TagBytes       = 4

	TypeIPv4 = 0x0800
	TypeIPv6 = 0x86dd
	TypeCTag = 0x8100
	TypeSTag = 0x88a8

	TCP = 6
	UDP = 17

	VXLANPort  = 4789
	GenevePort = 6081

	ipv4Header   = 20
	ipv6Header   = 40
	tcpHeader    = 20
	udpHeader    = 8
	vxlanHeader  = 8
	geneveHeader = 8
)

var be = binary.BigEndian

// Headers says where the headers of one frame are.
type Headers struct {
	// Tags counts VLAN tags. CTag says that the first is 802.1Q; TCI is its value.
	Tags int
	CTag bool
	TCI  uint16
	// EtherType is the one after the tags.
	EtherType uint16
	// Version is 4 or 6, or 0 without a whole IP header.
	Version, Proto uint8
	// Options stands for IPv4 options or IPv6 extension headers.
	Options, Fragment bool
	// L3, L4 and Payload are offsets. Payload is 0 unless a whole TCP or UDP
	// header is at L4.
	L3, L4, Payload int
	// End is where the IP packet ends by its length field, or 0 if that cannot
	// be right.
	End int
}

// Parse finds the outermost headers. It accepts any bytes.
func Parse(frame []byte) Headers { return parseEthernet(frame, 0) }

func parseEthernet(frame []byte, start int) (h Headers) {
	if len(frame) < start+EthernetHeader {
		return h
	}
	h.EtherType, h.L3 = be.Uint16(frame[start+12:]), start+EthernetHeader
	for (h.EtherType == TypeCTag || h.EtherType == TypeSTag) && h.Tags < 2 && len(frame) >= h.L3+TagBytes {
		if h.Tags == 0 {
			h.CTag, h.TCI = h.EtherType == TypeCTag, be.Uint16(frame[h.L3:])
		}
		h.EtherType = be.Uint16(frame[h.L3+2:])
		h.L3 += TagBytes
		h.Tags++
	}
	h.parseIP(frame)
	return h
}

// ParseIP finds the headers of an IP packet that starts anywhere in a frame.
func ParseIP(frame []byte, start int) Headers {
	if start >= len(frame) {
		return Headers{}
	}
	h := Headers{EtherType: TypeIPv4, L3: start}
	if frame[start]>>4 == 6 {
		h.EtherType = TypeIPv6
	}
	h.parseIP(frame)
	return h
}

func (h *Headers) parseIP(frame []byte) {
	first := false
	switch ip := frame[h.L3:]; {
	case h.EtherType == TypeIPv4 && len(ip) >= ipv4Header && ip[0]>>4 == 4:
		first = h.parseIPv4(ip)
	case h.EtherType == TypeIPv6 && len(ip) >= ipv6Header && ip[0]>>4 == 6:
		first = h.parseIPv6(frame)
	}
	if h.End < h.L4 || h.End > len(frame) {
		h.End = 0
	}
	if first {
		h.parseTransport(frame[h.L4:])
	}
}

// parseIPv4 reports whether the transport header starts at L4.
func (h *Headers) parseIPv4(ip []byte) bool {
	size := int(ip[0]&0xf) * 4
	if size < ipv4Header || size > len(ip) {
		return false
	}
	fragment := be.Uint16(ip[6:])
	h.Version, h.Proto, h.Options, h.Fragment = 4, ip[9], size > ipv4Header, fragment&0x3fff != 0
	h.L4, h.End = h.L3+size, h.L3+int(be.Uint16(ip[2:]))
	return fragment&0x1fff == 0
}

// parseIPv6 reports whether the transport header starts at L4.
func (h *Headers) parseIPv6(frame []byte) bool {
	const hopByHop, routing, fragment, destination = 0, 43, 44, 60
	h.Version, h.Proto, h.L4 = 6, frame[h.L3+6], h.L3+ipv6Header
	h.End = h.L4 + int(be.Uint16(frame[h.L3+4:]))
	for h.Proto == hopByHop || h.Proto == routing || h.Proto == fragment || h.Proto == destination {
		extension := frame[h.L4:]
		if len(extension) < 8 {
			return false
		}
		size, later := 8+int(extension[1])*8, false
		if h.Proto == fragment {
			size, later, h.Fragment = 8, be.Uint16(extension[2:])>>3 != 0, true
		}
		if size > len(extension) {
			return false
		}
		h.Options, h.Proto, h.L4 = true, extension[0], h.L4+size
		if later {
			return false
		}
	}
	return true
}

func (h *Headers) parseTransport(l4 []byte) {
	switch {
	case h.Proto == UDP && len(l4) >= udpHeader:
		h.Payload = h.L4 + udpHeader
	case h.Proto == TCP && len(l4) >= tcpHeader:
		if size := int(l4[12]>>4) * 4; size >= tcpHeader && size <= len(l4) {
			h.Payload = h.L4 + size
		}
	}
}

// HasPorts reports an unfragmented TCP or UDP packet.
func (h *Headers) HasPorts() bool { return h.Payload != 0 && !h.Fragment }

// Addresses returns the source and the destination IP address.
func (h *Headers) Addresses(frame []byte) (src, dst []byte) {
	if h.Version == 4 {
		return frame[h.L3+12 : h.L3+16], frame[h.L3+16 : h.L3+20]
	}
	return frame[h.L3+8 : h.L3+24], frame[h.L3+24 : h.L3+40]
}

// UDPPort returns the destination port of an unfragmented UDP packet, or else 0.
func (h *Headers) UDPPort(frame []byte) uint16 {
	if !h.HasPorts() || h.Proto != UDP {
		return 0
	}
	return be.Uint16(frame[h.L4+2:])
}

// StatedEnd is End even if the frame is shorter.
func (h *Headers) StatedEnd(frame []byte) int {
	if h.Version == 6 {
		return h.L3 + ipv6Header + int(be.Uint16(frame[h.L3+4:]))
	}
	return h.L3 + int(be.Uint16(frame[h.L3+2:]))
}

// InVXLAN returns the inner headers of a UDP packet that is taken for VXLAN.
func (h *Headers) InVXLAN(frame []byte) Headers { return parseEthernet(frame, h.Payload+vxlanHeader) }

// VXLAN returns the frame inside a VXLAN packet and its network identifier, or nil.
func (h *Headers) VXLAN(frame []byte) (inner []byte, vni uint32) {
	if h.UDPPort(frame) != VXLANPort || h.End < h.Payload+vxlanHeader+EthernetHeader {
		return nil, 0
	}
	return frame[h.Payload+vxlanHeader : h.End], be.Uint32(frame[h.Payload+4:]) >> 8
}

// InTunnel returns the headers of an untagged IPv4 packet inside VXLAN or Geneve, or none.
func (h *Headers) InTunnel(frame []byte) Headers {
	const geneveOptionWords = 0x3f
	if !h.HasPorts() || h.Proto != UDP || len(frame) <= h.Payload {
		return Headers{}
	}
	start := h.Payload + EthernetHeader
	switch be.Uint16(frame[h.L4+2:]) {
	case VXLANPort:
		start += vxlanHeader
	case GenevePort:
		start += geneveHeader + 4*int(frame[h.Payload]&geneveOptionWords)
	default:
		return Headers{}
	}
	if start > len(frame) || be.Uint16(frame[start-2:]) != TypeIPv4 {
		return Headers{}
	}
	return ParseIP(frame, start)
}

// IsMulticast reports a frame to a group address, broadcast included.
func IsMulticast(frame []byte) bool { return frame[0]&1 != 0 }
