package offload

import (
	"encoding/binary"
	"math"
)

// Ethernet (IEEE 802.3, 802.1Q).
const (
	ethernetType = 12
	ethernetLen  = 14
	tagLen       = 4

	groupBit = 0x01 // in the first byte of a MAC

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
	etherTypeCTag = 0x8100
	etherTypeSTag = 0x88a8
)

// IPv4 (RFC 791).
const (
	ipv4TotalLen  = 2
	ipv4ID        = 4
	ipv4Fragment  = 6
	ipv4Protocol  = 9
	ipv4Checksum  = 10
	ipv4Addresses = 12
	ipv4Len       = 20

	ipv4ReservedFlag = 0x8000
	ipv4FragmentMask = 0x3fff // more fragments, and the offset
)

// IPv6 (RFC 8200).
const (
	ipv6PayloadLen = 4
	ipv6NextHeader = 6
	ipv6Addresses  = 8
	ipv6Len        = 40

	extensionUnit = 8
)

// TCP (RFC 9293) and UDP (RFC 768). Both start with the two ports.
const (
	portsLen = 4

	tcpSequence   = 4
	tcpAck        = 8
	tcpDataOffset = 12
	tcpFlags      = 13
	tcpChecksum   = 16
	tcpUrgent     = 18
	tcpLen        = 20

	tcpFIN = 0x01
	tcpSYN = 0x02
	tcpRST = 0x04
	tcpPSH = 0x08
	tcpURG = 0x20
	tcpCWR = 0x80

	// tcpLastOnly are the flags that segmentation leaves on the last segment alone.
	tcpLastOnly = tcpFIN | tcpPSH
	// tcpIrregular are the flags that keep a frame from both LSO and merging.
	tcpIrregular = tcpSYN | tcpRST | tcpURG | tcpCWR

	udpDestination = 2
	udpLength      = 4
	udpChecksum    = 6
	udpLen         = 8
)

// protocol is an IP protocol number, or an IPv6 next header.
type protocol uint8

const (
	protoHopByHop    protocol = 0
	protoTCP         protocol = 6
	protoUDP         protocol = 17
	protoRouting     protocol = 43
	protoFragment    protocol = 44
	protoDestOptions protocol = 60
)

// content is what parse found in a frame.
type content uint8

const (
	unrelated content = iota // neither TCP nor UDP
	obscure                  // a fragment, or malformed: it may belong to any flow
	transport                // one whole TCP segment or UDP datagram
)

// layout locates the parts of a TCP or UDP frame. Offsets count from the frame's
// start, and ip < l4 < payload <= end <= len(frame).
type layout struct {
	ip, l4, payload int
	end             int // of the IP packet; link-layer padding may follow
	proto           protocol
	ipv6            bool
}

// parse fills in l. Unless it returns transport, only l.ip has a meaning.
// Precondition: frame has at least ethernetLen bytes.
func (l *layout) parse(frame []byte) content { return l.parseFrame(frame, false) }

// parseFrame is parse for any frame. In a GSO frame, an IP length of 0 stands for
// the rest of the frame. Windows guests send those, and Linux cuts them
// (inet_gso_segment, ipv6_gso_segment).
func (l *layout) parseFrame(frame []byte, gso bool) content {
	var etherType uint16
	etherType, l.ip = skipTags(frame)
	return l.parsePacket(frame, etherType, gso)
}

// parsePacket is parseFrame for the packet at l.ip.
func (l *layout) parsePacket(frame []byte, etherType uint16, gso bool) content {
	var whole bool
	switch etherType {
	case etherTypeIPv4:
		whole = l.parseIPv4(frame, gso)
	case etherTypeIPv6:
		whole = l.parseIPv6(frame, gso)
	default:
		return unrelated
	}
	if !whole {
		return obscure
	}

	switch room := l.end - l.l4; l.proto {
	case protoTCP:
		if room < tcpLen {
			return obscure
		}
		n := int(frame[l.l4+tcpDataOffset]>>4) * 4
		if n < tcpLen || n > room {
			return obscure
		}
		l.payload = l.l4 + n
	case protoUDP:
		if room < udpLen || int(get16(frame, l.l4+udpLength)) != room {
			return obscure
		}
		l.payload = l.l4 + udpLen
	default:
		return unrelated
	}
	return transport
}

func (l *layout) parseIPv4(frame []byte, gso bool) (whole bool) {
	ip := frame[l.ip:]
	if len(ip) < ipv4Len || ip[0]>>4 != 4 {
		return false
	}
	headerLen, totalLen := int(ip[0]&0x0f)*4, int(get16(ip, ipv4TotalLen))
	if totalLen == 0 && gso {
		totalLen = len(ip)
	}
	l.ipv6, l.proto = false, protocol(ip[ipv4Protocol])
	l.l4, l.end = l.ip+headerLen, l.ip+totalLen
	return ipv4Len <= headerLen && headerLen <= totalLen && totalLen <= len(ip) &&
		get16(ip, ipv4Fragment)&ipv4FragmentMask == 0
}

// parseIPv6 steps over the same extension headers as Linux's ipv6_gso_pull_exthdrs.
func (l *layout) parseIPv6(frame []byte, gso bool) (whole bool) {
	ip := frame[l.ip:]
	if len(ip) < ipv6Len || ip[0]>>4 != 6 {
		return false
	}
	l.ipv6, l.proto = true, protocol(ip[ipv6NextHeader])
	l.l4 = l.ip + ipv6Len
	l.end = l.l4 + int(get16(ip, ipv6PayloadLen))
	if l.end == l.l4 && gso {
		l.end = len(frame)
	}
	if l.end > len(frame) {
		return false
	}
	for l.proto == protoHopByHop || l.proto == protoRouting || l.proto == protoDestOptions {
		if l.l4+extensionUnit > l.end {
			return false
		}
		l.proto = protocol(frame[l.l4])
		l.l4 += (int(frame[l.l4+1]) + 1) * extensionUnit
	}
	return l.l4 <= l.end && l.proto != protoFragment
}

func (l *layout) tags() int { return (l.ip - ethernetLen) / tagLen }

// frameLimit returns the length of the longest frame with these tags.
func (l *layout) frameLimit(mtu int) int {
	return ethernetLen + min(l.tags(), maxFreeTags)*tagLen + mtu
}

// extended reports whether there are IPv4 options or IPv6 extension headers.
func (l *layout) extended() bool {
	if l.ipv6 {
		return l.l4-l.ip != ipv6Len
	}
	return l.l4-l.ip != ipv4Len
}

// lengthField returns the offset of the IP header's length in the frame.
func (l *layout) lengthField() int {
	if l.ipv6 {
		return l.ip + ipv6PayloadLen
	}
	return l.ip + ipv4TotalLen
}

// lengthFits reports whether that field can hold the packet's length.
func (l *layout) lengthFits() bool {
	if l.ipv6 {
		return l.end-l.ip-ipv6Len <= math.MaxUint16
	}
	return l.end-l.ip <= math.MaxUint16
}

// checksumField returns the offset of the TCP or UDP checksum in the frame.
func (l *layout) checksumField() int {
	if l.proto == protoTCP {
		return l.l4 + tcpChecksum
	}
	return l.l4 + udpChecksum
}

// pseudoSum returns the sum of the pseudo-header for a packet that ends at end.
// It takes the IP header's destination, which a source route makes the wrong one.
func (l *layout) pseudoSum(frame []byte, end int) uint16 {
	total := uint64(l.proto) + uint64(end-l.l4)
	addresses := frame[l.ip+ipv4Addresses : l.ip+ipv4Len]
	if l.ipv6 {
		addresses = frame[l.ip+ipv6Addresses : l.ip+ipv6Len]
	}
	for ; len(addresses) >= 8; addresses = addresses[8:] {
		word := binary.BigEndian.Uint64(addresses)
		total += word>>32 + word&0xffffffff
	}
	return fold(total)
}

// seedWithoutLength takes the packet's length out of the seed in its checksum field.
func (l *layout) seedWithoutLength(frame []byte) uint16 {
	return add(get16(frame, l.checksumField()), ^fold(uint64(l.end-l.l4)))
}

// ipChecksumGood verifies the IP header, which IPv6 has no checksum for.
func (l *layout) ipChecksumGood(frame []byte) bool { return l.ipv6 || sum(frame[l.ip:l.l4]) == 0xffff }

// setLengths makes a copy of the headers describe a packet that ends at end.
// It renews the IPv4 header checksum, so other IP fields must be set first.
func (l *layout) setLengths(headers []byte, end int) {
	if l.proto == protoUDP {
		put16(headers, l.l4+udpLength, uint16(end-l.l4))
	}
	ip := headers[l.ip:l.l4]
	if l.ipv6 {
		put16(ip, ipv6PayloadLen, uint16(end-l.ip-ipv6Len))
		return
	}
	length := end - l.ip
	if length > math.MaxUint16 {
		length = 0
	}
	put16(ip, ipv4TotalLen, uint16(length))
	put16(ip, ipv4Checksum, 0)
	put16(ip, ipv4Checksum, ^sum(ip))
}

func get16(b []byte, at int) uint16    { return binary.BigEndian.Uint16(b[at : at+2]) }
func get32(b []byte, at int) uint32    { return binary.BigEndian.Uint32(b[at : at+4]) }
func get64(b []byte, at int) uint64    { return binary.BigEndian.Uint64(b[at : at+8]) }
func put16(b []byte, at int, v uint16) { binary.BigEndian.PutUint16(b[at:at+2], v) }
func put32(b []byte, at int, v uint32) { binary.BigEndian.PutUint32(b[at:at+4], v) }
