package offload

import "cmp"

// UsualMaxSize is GRO_LEGACY_MAX_SIZE, the default of gro_max_size.
const UsualMaxSize = 65536

// Merging holds the settings of a link that decide what Linux's GRO merges.
type Merging struct {
	// TCP needs generic-receive-offload on, and no XDP program (netif_elide_gro).
	// UDP needs rx-udp-gro-forwarding as well (udp_gro_receive).
	TCP, UDP bool
	// MaxSize is gro_max_size, which a merged frame without its Ethernet header
	// stays below (skb_gro_receive). 0 means the default.
	MaxSize int
	// MaxSizeIPv4 is gro_ipv4_max_size. 0 means MaxSize, as before Linux 6.3.
	MaxSizeIPv4 int
	// Tunnels, which may be nil, are the sockets on whose ports TCP is merged
	// inside the tunnel, and UDP is not.
	Tunnels *Tunnels
}

// longest returns the greatest length of a merged frame.
func (m *Merging) longest(ipv6 bool) int {
	size := m.MaxSize
	if !ipv6 {
		size = cmp.Or(m.MaxSizeIPv4, size)
	}
	if size == 0 {
		return maxMergedLen
	}
	return min(ethernetLen+size-1, maxMergedLen)
}

// longestPlain is longest for a packet that is in no tunnel. Linux merges only TCP beyond
// 64 KiB. Over IPv4 all kernels that have gro_ipv4_max_size take a length of 0 for that
// (iph_totlen). IPv6 is left out, since kernels differ in whether it needs a jumbo option.
func (m *Merging) longestPlain(l *layout) int {
	if l.proto == protoTCP && !l.ipv6 && m.IsBig() {
		return ethernetLen + m.MaxSizeIPv4 - 1
	}
	return m.longest(l.ipv6)
}

// IsBig reports whether a merged frame may be longer than 64 KiB.
func (m *Merging) IsBig() bool { return m.MaxSizeIPv4 > UsualMaxSize }

// Admits reports whether a frame read from one TAP may be written whole to a TAP
// with these settings: it is no GSO frame, or one that GRO could have made.
func (m Merging) Admits(h VirtioHeader, frame []byte) bool {
	if h.GSOType() == GSONone {
		return true
	}
	if len(frame) < ethernetLen {
		return false
	}
	if h.GSOType().InTunnel() {
		return m.admitsTunnel(&h, frame)
	}
	var r request
	l := &r.layout
	if l.parse(frame) != transport || !mergeable(frame, l, &m) || len(frame) > m.longest(l.ipv6) {
		return false
	}
	// Only such a frame has the seed that the kernel needs to forward it.
	if h.Flags()&NeedsChecksum == 0 || !r.fitsGSO(&h) {
		return false
	}
	if l.proto == protoUDP {
		return l.end-l.payload <= maxUDPSegments*int(h.GSOSize()) && m.Tunnels.kindAt(frame, l) == 0
	}
	return h.GSOSize() >= minTCPSegment
}
