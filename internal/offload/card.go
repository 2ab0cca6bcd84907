package offload

// This file decides what is left to the card. It gets only the kinds of request that
// Linux's mlx5e makes, so that no sender can take it where no driver has been. The exception is
// VXLAN, which has offsets and may be on any port, as a custom UDP tunnel in DPDK.

const (
	// maxLSOHeader is MLX5_MAX_TSO_HEADER in DPDK's mlx5 driver. It also keeps a tunnel's
	// offsets within the 8 bits that a request has for each.
	maxLSOHeader = 192
	// maxLSODatagrams is UDP_MAX_SEGMENTS in Linux.
	maxLSODatagrams = 128
	// minWireFrame is the shortest frame that needs no padding.
	minWireFrame = 60

	genevePort = 6081
	// vxlanGroupPolicy is a flag in the first byte that leaves the rest in place.
	vxlanGroupPolicy = 0x80
)

// Card is what the card can do for a frame. The zero value asks nothing of it.
type Card struct {
	Checksum bool
	// MaxLSOPayload and MaxLSOHeader bound one LSO request, which also needs
	// Checksum. If either is 0, all segmentation is done in software.
	MaxLSOPayload, MaxLSOHeader int
	// UDP extends LSO to UDP.
	UDP bool
	// Tunnels extends checksums and LSO to the packet inside VXLAN or Geneve.
	Tunnels bool
}

// cardCanSum reports whether the card would find the TCP or UDP header and reach
// the right checksum. It builds its own pseudo-header and ignores the seed, so the
// two must agree; with a source route they do not.
func (s *Segmenter) cardCanSum() bool {
	l := &s.layout
	if !s.card.Checksum || l.ipv6 && l.extended() {
		return false
	}
	if s.inTunnel && !s.cardKnowsTunnel() || !s.inTunnel && l.tags() > 1 {
		return false
	}
	return get16(s.frame, l.checksumField()) == l.pseudoSum(s.frame, l.end)
}

// cardKnowsTunnel reports whether the inner packet is where the tunnel's own headers put
// it. From ConnectX-5 on, the card's parser overrules a request's offsets in the tunnels
// that it knows (txq_mbuf_to_swp in DPDK), so a sender's word for them is not enough.
func (s *Segmenter) cardKnowsTunnel() bool {
	l, outer := &s.layout, &s.outer
	if !s.card.Tunnels || outer.tags() > 1 || outer.extended() || l.payload > s.card.MaxLSOHeader {
		return false
	}
	etherType, ip := innerPacket(s.frame, outer)
	return ip == l.ip && (l.ipv6 && etherType == etherTypeIPv6 || !l.ipv6 && etherType == etherTypeIPv4)
}

// innerPacket returns the EtherType and the start of the packet in a UDP datagram, or
// zeros. As in mlx5e_tunnel_features_check, Geneve counts only on its own port.
func innerPacket(frame []byte, outer *layout) (etherType uint16, ip int) {
	payload, length := frame[outer.payload:outer.end], 0
	if get16(frame, outer.l4+udpDestination) == genevePort {
		length = Geneve.headerLen(payload)
	} else if len(payload) != 0 && payload[0]&^vxlanGroupPolicy == vxlanHasID {
		length = VXLAN.headerLen(payload)
	}
	if length == 0 || length+ethernetLen > len(payload) {
		return 0, 0
	}
	etherType, ip = skipTags(payload[length:])
	if ip > ethernetLen+tagLen {
		return 0, 0
	}
	return etherType, outer.payload + length + ip
}

// cardCanSumInside is cardCanSum for a single datagram whose checksum request points into
// its payload. A TAP gives no offsets for such a frame, so this lays it out as a tunnel.
func (s *Segmenter) cardCanSumInside(h *VirtioHeader) bool {
	l := &s.layout
	if !s.card.Tunnels || l.proto != protoUDP {
		return false
	}
	s.outer, s.inTunnel = *l, true
	var etherType uint16
	etherType, l.ip = innerPacket(s.frame, &s.outer)
	// The card renews the inner IP checksum, which the outer UDP checksum has counted on.
	return l.parsePacket(s.frame, etherType, false) == transport && l.end == len(s.frame) &&
		s.namesOwnChecksum(h) && l.ipChecksumGood(s.frame) && s.cardCanSum()
}

// cardCanCut reports whether one LSO request can have so much of the payload. Linux does
// not trust the card with CWR.
func (s *Segmenter) cardCanCut(payloadLen int) bool {
	l := &s.layout
	return (l.proto == protoUDP || s.frame[l.l4+tcpFlags]&tcpIrregular == 0) && l.lengthFits() &&
		l.payload <= s.card.MaxLSOHeader && payloadLen <= s.card.MaxLSOPayload
}

// cardCanCutWhole reports whether LSO serves the whole segments of UDP or of a tunnel.
// Linux asks that for two or more (skb_segment), and its sockets keep to these limits.
func (s *Segmenter) cardCanCutWhole(segments int) bool {
	l := &s.layout
	if segments < 2 || !s.cardCanCut(segments*s.mss) {
		return false
	}
	if l.proto == protoTCP {
		return s.mss >= minTCPSegment
	}
	return s.card.UDP && segments <= maxLSODatagrams && l.payload+s.mss >= minWireFrame
}
