package offload

const (
	// maxMergedLen keeps a merged frame, Ethernet header included, under Linux's
	// GSO_LEGACY_MAX_SIZE, so that it can be forwarded whole.
	maxMergedLen = 65535
	// maxUDPSegments is UDP_GRO_CNT_MAX, and the lowest UDP_MAX_SEGMENTS of any kernel.
	maxUDPSegments = 64
	// maxTCPSegments leaves one of writev's UIO_MAXIOV pieces for the headers.
	maxTCPSegments = 1023
	// minTCPSegment is TCP_MIN_GSO_SIZE. Linux's virtio_net_hdr_to_skb raises a
	// smaller gso_size to it, and would then cut in other places.
	minTCPSegment = 8
	// maxMergedTags bounds the headers of a merged frame, which are longest in a tunnel.
	maxMergedTags      = 2
	maxMergedHeaderLen = 2*(ethernetLen+maxMergedTags*tagLen+ipv6Len) + udpLen + maxTunnelHeaderLen + 60
)

// run is consecutive frames of one flow that go to the TAP in one write.
//
// Frames join a run under the rules of Linux's inet_gro_receive, ipv6_gro_receive,
// tcp_gro_receive and udp_gro_receive_segment, and only if segmentation would give
// them back as they were. That leaves out a few that Linux merges: fixed IPv4 IDs,
// which a virtio header cannot express, CWR, IPv6 extension headers and tiny TCP
// segments.
type run struct {
	layout      layout // of the first frame; has a meaning only if the run was ever open
	first, last int    // indices of frames
	count       int
	length      int // of the merged frame
	longest     int // bounds length
	open        bool
	// inTunnel says that layout is the inner packet's. The Coalescer has the outer one.
	inTunnel bool
}

// isPlain reports whether a TCP or UDP frame has data, and nothing rare up to its IP header.
func isPlain(frame []byte, l *layout) bool {
	return l.payload != l.end && l.end == len(frame) && !l.extended() && l.tags() <= maxMergedTags &&
		(l.ipv6 || get16(frame, l.ip+ipv4Fragment)&ipv4ReservedFlag == 0)
}

// mergeable reports whether a TCP or UDP frame may be part of a longer run.
func mergeable(frame []byte, l *layout, m *Merging) bool {
	if !isPlain(frame, l) {
		return false
	}
	if l.proto == protoTCP {
		return m.TCP && frame[l.l4+tcpFlags]&tcpIrregular == 0
	}
	return m.UDP && frame[0]&groupBit == 0 && hasChecksum(frame, l)
}

// endsRun reports whether nothing may follow a mergeable frame.
func endsRun(frame []byte, l *layout) bool {
	return l.proto == protoTCP && (frame[l.l4+tcpFlags]&tcpLastOnly != 0 || l.end-l.payload < minTCPSegment)
}

// continuedBy reports whether the mergeable frame, laid out as l, comes next in
// the open run whose first frame is head. It looks neither at checksums nor at
// the bytes before start.
func (r *run) continuedBy(head, frame []byte, start int, l *layout) bool {
	if l.ip != r.layout.ip || l.payload != r.layout.payload || l.proto != r.layout.proto || l.end > r.layout.end || !r.hasRoomFor(l) {
		return false
	}
	// Every header byte must match, but for lengths, checksums, ID, sequence, FIN and PSH.
	if !l.sameThroughPorts(head, frame, start, r.count) {
		return false
	}
	if l.proto == protoUDP {
		return true
	}
	// From the acknowledgement to the window is one word.
	const lastOnly = tcpLastOnly << ((tcpAck + 7 - tcpFlags) * 8)
	return r.sequenceFollows(head, frame) &&
		get64(frame, l.l4+tcpAck)&^lastOnly == get64(head, l.l4+tcpAck) &&
		sameBytes(head, frame, l.l4+tcpUrgent, l.payload)
}

// hasRoomFor reports whether the run may grow by a segment that is laid out as l.
func (r *run) hasRoomFor(l *layout) bool {
	return r.length+l.end-l.payload <= r.longest && r.count < r.maxSegments()
}

// segmentsLeft is by how many segments of a size the run may grow.
func (r *run) segmentsLeft(size int) int {
	return min((r.longest-r.length)/size, r.maxSegments()-r.count)
}

func (r *run) maxSegments() int {
	if r.layout.proto == protoTCP {
		return maxTCPSegments
	}
	return maxUDPSegments
}

// sequenceFollows reports whether a TCP segment starts where the run ends.
func (r *run) sequenceFollows(head, frame []byte) bool {
	at := r.layout.l4 + tcpSequence
	return get32(frame, at) == get32(head, at)+uint32(r.length-r.layout.payload)
}

// idFollows reports whether frame's IPv4 ID is count higher than head's. IPv6 has none.
func (l *layout) idFollows(head, frame []byte, count int) bool {
	return l.ipv6 || get16(frame, l.ip+ipv4ID) == get16(head, l.ip+ipv4ID)+uint16(count)
}

// sameThroughPorts reports whether two frames match from start to the end of their
// ports, but for the IP length and checksum, and an ID that is count higher.
func (l *layout) sameThroughPorts(head, frame []byte, start, count int) bool {
	if l.ipv6 {
		return sameBytes(head, frame, start, l.ip+ipv6PayloadLen) && sameBytes(head, frame, l.ip+ipv6NextHeader, l.l4+portsLen)
	}
	return l.idFollows(head, frame, count) &&
		get32(frame, l.ip+ipv4Fragment) == get32(head, l.ip+ipv4Fragment) && // with TTL and protocol
		sameBytes(head, frame, start, l.ip+ipv4TotalLen) && sameBytes(head, frame, l.ip+ipv4Addresses, l.l4+portsLen)
}

// sameBytes compares a short range by words, which costs less than a call of
// bytes.Equal. Precondition: to is at least 8, and above from.
func sameBytes(a, b []byte, from, to int) bool {
	for ; from+8 < to; from += 8 {
		if get64(a, from) != get64(b, from) {
			return false
		}
	}
	// The last word may start before from; those bytes are shifted out.
	return (get64(a, to-8)^get64(b, to-8))<<((from+8-to)*8&63) == 0
}

// appendHeaders appends the virtio header and the headers of the merged frame,
// given its first and last frames. outer is nil unless the run is in a tunnel.
func (r *run) appendHeaders(b, head, tail []byte, outer *layout) []byte {
	l := &r.layout
	var h VirtioHeader
	h.SetFlags(NeedsChecksum)
	h.SetGSOType(gsoType(l))
	h.SetHeaderLen(uint16(l.payload))
	h.SetGSOSize(uint16(l.end - l.payload))
	h.SetChecksumStart(uint16(l.l4))
	h.SetChecksumOffset(uint16(l.checksumField() - l.l4))
	if outer != nil {
		h.SetGSOType(gsoType(l) | tunnelType(outer))
		h.SetTunnelOffsets(uint16(outer.l4), uint16(l.ip))
		if hasChecksum(head, outer) {
			h.SetFlags(NeedsChecksum | TunnelChecksum)
		}
	}
	b = append(append(b, h[:]...), head[:l.payload]...)

	headers := b[len(b)-l.payload:]
	l.setLengths(headers, r.length)
	if l.proto == protoTCP {
		headers[l.l4+tcpFlags] = tail[l.l4+tcpFlags]
	}
	// Local delivery ignores the field, but forwarding finishes the sum from it.
	put16(headers, l.checksumField(), l.pseudoSum(headers, r.length))
	if outer != nil {
		outer.setLengths(headers, r.length)
		if hasChecksum(head, outer) {
			put16(headers, outer.checksumField(), outer.pseudoSum(headers, r.length))
		}
	}
	return b
}

func gsoType(l *layout) GSOType {
	switch {
	case l.proto == protoUDP:
		return GSOUDPL4
	case l.ipv6:
		return GSOTCPv6
	default:
		return GSOTCPv4
	}
}

// hasChecksum is false for a UDP datagram whose sender computed none.
func hasChecksum(frame []byte, l *layout) bool {
	return l.proto != protoUDP || get16(frame, l.l4+udpChecksum) != 0
}

// checksumsGood verifies a mergeable frame in software.
func checksumsGood(frame []byte, l *layout) bool {
	return l.ipChecksumGood(frame) && add(l.pseudoSum(frame, l.end), sum(frame[l.l4:l.end])) == 0xffff
}
