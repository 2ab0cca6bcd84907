package offload

import "slices"

// TunnelKind is a protocol that carries Ethernet frames in UDP.
type TunnelKind uint8

// The kinds whose frames can be merged. A frame of any UDP tunnel can be cut.
const (
	VXLAN  TunnelKind = iota + 1 // RFC 7348
	Geneve                       // RFC 8926
)

const (
	tunnelHeaderLen = 8

	vxlanHasID          = 0x08 // in the first byte
	vxlanRemoteChecksum = 0x20 // in the second

	geneveOptionWords = 0x3f // in the first byte, below the version
	geneveControl     = 0x80 // in the second
	geneveProtocol    = 2
	etherTypeEthernet = 0x6558

	maxTunnelHeaderLen = tunnelHeaderLen + 4*geneveOptionWords
	// minTunnelPayload is the least that holds a TCP segment with data.
	minTunnelPayload = tunnelHeaderLen + ethernetLen + ipv4Len + tcpLen + 1
)

// Tunnel is a tunnel's socket in the kernel.
type Tunnel struct {
	Kind TunnelKind
	Port uint16
	IPv6 bool
}

// Tunnels are those of one network namespace.
type Tunnels []Tunnel

// kindAt returns the kind of the tunnel that a UDP datagram is sent to, or 0.
func (t *Tunnels) kindAt(frame []byte, outer *layout) TunnelKind {
	if t == nil {
		return 0
	}
	port := get16(frame, outer.l4+udpDestination)
	i := slices.IndexFunc(*t, func(tunnel Tunnel) bool { return tunnel.Port == port && tunnel.IPv6 == outer.ipv6 })
	if i < 0 {
		return 0
	}
	return (*t)[i].Kind
}

// headerLen returns the length of the tunnel's header at the start of a UDP
// payload, or 0 if vxlan_gro_receive or geneve_gro_receive would not merge it.
func (k TunnelKind) headerLen(payload []byte) int {
	switch {
	case len(payload) < minTunnelPayload:
		return 0
	case k == VXLAN && payload[0]&vxlanHasID != 0 && payload[1]&vxlanRemoteChecksum == 0:
		return tunnelHeaderLen
	case k == Geneve && payload[0] <= geneveOptionWords && payload[1]&geneveControl == 0 && get16(payload, geneveProtocol) == etherTypeEthernet:
		return tunnelHeaderLen + 4*int(payload[0])
	}
	return 0
}

// parseInner lays l out for the packet inside a UDP datagram, with offsets from
// the outer frame's start. It reports whether that is TCP that may be merged.
func (l *layout) parseInner(frame []byte, outer *layout, kind TunnelKind) bool {
	start := outer.payload + kind.headerLen(frame[outer.payload:outer.end])
	if start == outer.payload || start+ethernetLen > len(frame) || !isPlain(frame, outer) || frame[0]&groupBit != 0 {
		return false
	}
	inner := frame[start:]
	if l.parse(inner) != transport || !mergeable(inner, l, &Merging{TCP: true}) {
		return false
	}
	l.ip, l.l4, l.payload, l.end = l.ip+start, l.l4+start, l.payload+start, l.end+start
	return true
}

// looksTunnelled reports whether a UDP datagram could be merged if there were a
// tunnel on its port.
func looksTunnelled(frame []byte, outer *layout) bool {
	var inner layout
	return inner.parseInner(frame, outer, VXLAN) || inner.parseInner(frame, outer, Geneve)
}

// tunnelChecksumsGood verifies the outer and the inner checksums of a frame.
//
// If the inner TCP checksum is right, its segment sums to a value that the headers
// give. So one pass over the payload checks both, and none is needed if the card
// has checked the outer one.
func tunnelChecksumsGood(frame []byte, outer, inner *layout, cardVerified bool) bool {
	if !hasChecksum(frame, outer) {
		return outer.ipChecksumGood(frame) && checksumsGood(frame, inner)
	}
	segment := ^inner.pseudoSum(frame, inner.end)
	if add(add(outer.pseudoSum(frame, outer.end), sum(frame[outer.l4:inner.l4])), segment) != 0xffff {
		return false
	}
	if cardVerified {
		return inner.ipChecksumGood(frame)
	}
	return outer.ipChecksumGood(frame) && checksumsGood(frame, inner)
}

// tunnelType returns what a tunnel adds to the GSO type of the packet in it.
func tunnelType(outer *layout) GSOType {
	if outer.ipv6 {
		return GSOTunnelIPv6
	}
	return GSOTunnelIPv4
}

// readTunnel is read for a GSO frame in a UDP tunnel. What lies between the outer
// UDP header and the inner IP header is only copied, so it may be of any protocol.
//
// The outer family is the frame's: behind a tag, Linux 6.17 to 7.2 call every tunnel
// IPv4 (virtio_net_hdr_tnl_from_skb).
func (r *request) readTunnel(h *VirtioHeader, frame []byte, mtu int) Verdict {
	outer, l := &r.outer, &r.layout
	if outer.parseFrame(frame, true) != transport || outer.proto != protoUDP || outer.end != len(frame) ||
		h.GSOType()&gsoTunnel == gsoTunnel || h.Flags()&NeedsChecksum == 0 {
		return BadOffload
	}
	// Linux counts a tag that the TAP inserts in csum_start, and may leave it
	// out of these two offsets (virtio_net_hdr_tnl_from_skb).
	uncounted := outer.l4 - int(h.OuterTransportStart())
	l.ip = int(h.InnerNetworkStart()) + uncounted
	// At an odd offset, the inner packet would not line up with the outer sum's words.
	if uncounted != 0 && uncounted != tagLen || l.ip < outer.payload || l.ip >= len(frame) || l.ip%2 != 0 {
		return BadOffload
	}
	etherType := uint16(etherTypeIPv4)
	if frame[l.ip]>>4 == 6 {
		etherType = etherTypeIPv6
	}
	// Like Linux's tcp_gso_segment, we refuse to make just one segment.
	if l.parsePacket(frame, etherType, true) != transport || l.end != len(frame) || !r.fitsGSO(h) || l.end-l.payload <= int(h.GSOSize()) {
		return BadOffload
	}
	return r.countSegments(int(h.GSOSize()), outer.frameLimit(mtu))
}

// admitsTunnel is Admits for a GSO frame in a UDP tunnel.
func (m *Merging) admitsTunnel(h *VirtioHeader, frame []byte) bool {
	var r request
	var inner layout
	outer := &r.outer
	return m.TCP && r.readTunnel(h, frame, maxMergedLen) == Accepted && len(frame) <= m.longest(outer.ipv6) &&
		h.GSOType()&gsoTunnel == tunnelType(outer) && inner.parseInner(frame, outer, m.Tunnels.kindAt(frame, outer)) && inner == r.layout &&
		int(h.OuterTransportStart()) == outer.l4 && get16(frame, outer.lengthField()) != 0 && h.GSOSize() >= minTCPSegment
}
