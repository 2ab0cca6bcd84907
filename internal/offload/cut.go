package offload

// segment builds segment i as Linux's inet_gso_segment, tcp_gso_segment and
// __udp_gso_segment would. Unless it is the last, it must follow segment i-1.
func (s *Segmenter) segment(i int) (header, payload []byte) {
	l := &s.layout
	from := l.payload + i*s.mss
	header, payload = s.scratch[:l.payload], s.frame[from:min(from+s.mss, l.end)]
	// The first segment may have flags of its own, and the last a length too.
	alike := i >= 2 && i < s.segments-1
	if alike {
		s.advanceHeaders(header)
	} else {
		s.buildHeaders(header, i, len(header)+len(payload), i == s.segments-1)
	}
	if !s.cardChecksum {
		l.putChecksum(header, add(s.headerSum, sum(payload)))
	}
	return header, payload
}

// wholeSegments returns the first segment's headers, and the payload of all full segments.
//
// The seed is that of one segment too. A card whose parser leaves out the pseudo-header
// needs that (mlx5e_swp_encap_csum_partial in Linux), and the others ignore it.
func (s *Segmenter) wholeSegments() (header, payload []byte) {
	l, hasTail := &s.layout, s.sends > 1
	header, payload = s.scratch[:l.payload], s.frame[l.payload:l.end]
	if hasTail {
		payload = payload[:(s.segments-1)*s.mss]
	}
	s.buildHeaders(header, 0, l.payload+s.mss, !hasTail)
	return header, payload
}

// buildHeaders writes the headers of segment i, which ends at end, with the seed for a checksum.
// last keeps the flags that belong to the frame's end.
func (s *Segmenter) buildHeaders(header []byte, i, end int, last bool) {
	l := &s.layout
	copy(header, s.frame)
	l.describeSegment(header, i, end)
	if s.inTunnel {
		s.outer.describeSegment(header, i, end)
	}
	if l.proto == protoTCP {
		tcp := header[l.l4:]
		put32(tcp, tcpSequence, get32(tcp, tcpSequence)+uint32(i*s.mss))
		if i > 0 {
			tcp[tcpFlags] &^= tcpCWR
		}
		if !last {
			tcp[tcpFlags] &^= tcpLastOnly
		}
	}
	seed := add(s.seed, uint16(end-l.l4))
	put16(header, l.checksumField(), seed)
	// This follows __skb_udp_tunnel_segment. Once its checksum is in, a TCP or UDP segment
	// sums to the opposite of its seed. So the outer checksum needs no look at the payload,
	// and is the same for all segments of one length.
	if outer := &s.outer; s.outerChecksum {
		put16(header, outer.checksumField(), add(s.outerSeed, uint16(end-outer.l4)))
		outer.putChecksum(header, add(sum(header[outer.l4:l.l4]), ^seed))
	}
	if !s.cardChecksum {
		s.headerSum = sum(header[l.l4:])
	}
}

// advanceHeaders turns a full segment's headers into those of the next full one.
func (s *Segmenter) advanceHeaders(header []byte) {
	l := &s.layout
	l.advanceID(header)
	if s.inTunnel {
		s.outer.advanceID(header)
	}
	if l.proto == protoTCP {
		old := get32(header, l.l4+tcpSequence)
		next := old + uint32(s.mss)
		put32(header, l.l4+tcpSequence, next)
		s.headerSum = fold(uint64(s.headerSum) + uint64(^old) + uint64(next))
	}
}

// advanceID adds one to an IPv4 ID, and corrects the checksum as in RFC 1624.
func (l *layout) advanceID(header []byte) {
	if l.ipv6 {
		return
	}
	ip := header[l.ip:][:ipv4Len]
	old := get16(ip, ipv4ID)
	put16(ip, ipv4ID, old+1)
	put16(ip, ipv4Checksum, ^add(add(^get16(ip, ipv4Checksum), ^old), old+1))
}

// describeSegment makes a copy of the headers those of segment i, which ends at end.
func (l *layout) describeSegment(header []byte, i, end int) {
	if !l.ipv6 {
		put16(header, l.ip+ipv4ID, get16(header, l.ip+ipv4ID)+uint16(i))
	}
	l.setLengths(header, end)
}

// putChecksum writes the TCP or UDP checksum of a packet, given the sum of all that it covers.
func (l *layout) putChecksum(header []byte, total uint16) {
	checksum := ^total
	if l.proto == protoUDP {
		checksum = nonzero(checksum)
	}
	put16(header, l.checksumField(), checksum)
}
