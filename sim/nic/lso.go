package nic

import (
	"fmt"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// maxLSOHeader is MLX5_MAX_TSO_HEADER in DPDK. mlx5e goes beyond it in tunnels, whose
// options may be long.
const maxLSOHeader = 192

// largeSend is an LSO request.
type largeSend struct {
	layout
	// headers start each segment.
	headers      []byte
	payload, mss int
}

func (s *largeSend) segments() uint64 { return uint64((s.payload + s.mss - 1) / s.mss) }

func (s *largeSend) inUDPTunnel() bool { return s.tunnelled && s.outer.Proto == packet.UDP }

func (s *largeSend) hasOuterChecksum() bool {
	return s.inUDPTunnel() && be.Uint16(s.headers[s.outer.ChecksumOffset():]) != 0
}

// fault returns the one that spoils this kind of request.
func (s *largeSend) fault() simctl.Fault {
	switch {
	case s.tunnelled:
		return simctl.WrongTunnelLSO
	case s.Proto == packet.UDP:
		return simctl.WrongUDPLSO
	}
	return simctl.WrongLSO
}

// neededChecksums are the flags without which no public driver sends such a request.
func (s *largeSend) neededChecksums() checksumFlags {
	needed := checksumL4
	if s.tunnelled {
		needed = checksumInnerL4
	}
	if s.tunnelled && s.Version == 4 {
		needed |= checksumInnerL3
	}
	if s.outer.Version == 4 {
		needed |= checksumL3
	}
	return needed
}

// mistake says what is wrong with the request, if anything.
func (s *largeSend) mistake(flags checksumFlags) (Syndrome, string) {
	longest := maxLSOHeader
	if s.tunnelled {
		longest = packet.MaxHeaders
	}
	switch {
	case s.Payload == 0 || s.Payload != len(s.headers):
		return SyndromeOperation, fmt.Sprintf("the %d inline bytes are not exactly the headers up to the end of TCP's or UDP's", len(s.headers))
	case !s.reached || s.Payload > longest:
		return SyndromeOperation, fmt.Sprintf("a fragment, two tags, extension headers or over %d bytes of headers", longest)
	case s.mss == 0 || s.payload == 0 || s.payload > MaxLSOPayload:
		return SyndromeLength, fmt.Sprintf("%d bytes of payload with an MSS of %d", s.payload, s.mss)
	case s.neededChecksums()&^flags != 0:
		return SyndromeOperation, fmt.Sprintf("checksum flags %#x", flags)

	// mlx5e sends the next two kinds only as partial GSO: whole segments, behind the
	// headers of one (skb_segment, inet_gso_segment and mlx5e_udp_gso_handle_tx_skb).
	case s.payload%s.mss != 0 && (s.Proto == packet.UDP || s.hasOuterChecksum()):
		return SyndromeOperation, fmt.Sprintf("a last segment of %d bytes with an MSS of %d, under a UDP length or an outer checksum that the card only repeats", s.payload%s.mss, s.mss)
	case s.Proto == packet.UDP && (s.StatedEnd(s.headers) != s.Payload+s.mss || s.L4+int(be.Uint16(s.headers[s.L4+udpLength:])) != s.Payload+s.mss):
		return SyndromeOperation, fmt.Sprintf("the IP and UDP lengths are not those of one datagram of %d bytes", s.mss)
	}
	return 0, ""
}

func (c *Card) sendLarge(q *SQ, out *outgoing, mss int) Syndrome {
	l, why := c.locate(q, out.inline, &out.offloads)
	if why != 0 {
		return why
	}
	s := largeSend{layout: l, headers: out.inline, payload: out.size - len(out.inline), mss: mss}
	if why, mistake := s.mistake(out.checksums); why != 0 {
		return c.Reject(q, why, simctl.BadLSO, "%s", mistake)
	}
	segments := s.segments()
	q.LSORequests++
	if s.Proto == packet.UDP {
		q.UDPLSORequests++
	}
	if s.tunnelled {
		q.TunnelLSORequests++
	}
	q.Frames += segments
	q.Bytes += uint64(s.payload) + segments*uint64(s.Payload)
	if !c.passesPort(q, s.Payload+min(mss, s.payload), segments) {
		return 0
	}
	if c.crossesWhole(&s) && !c.armed(s.fault(), q.Owner, q.Number) {
		switch c.switchFrame(out.inline, segments, c.port.Up) {
		case egress{}:
			return 0
		case egress{wire: true}:
			return c.sendWhole(out, &s)
		}
	}
	frame := c.gather(out)
	if frame == nil {
		return SyndromeProtection
	}
	c.cut(q, frame, &s)
	return 0
}

// cut sends the segments of a checked request. It never touches a tunnel's UDP
// checksum, which the driver has made for one whole segment (__skb_udp_tunnel_segment).
func (c *Card) cut(q *SQ, frame []byte, s *largeSend) {
	c.segmenter.Start(frame, s.Headers, s.mss, c.Config.Lenient.ClearsCWR)
	for index := 0; ; index++ {
		segment, h := c.segmenter.Next(), &c.segmenter.Headers
		if segment == nil {
			return
		}
		if index > 0 && c.strikes(s.fault(), q.Owner, q.Number) {
			segment[h.Payload] ^= 0x55
			h.SetL4Checksum(segment)
		}
		if s.seeded {
			// The seed is for a whole segment (mlx5e_swp_encap_csum_partial). mlx5e's PSP
			// sends short last ones under it, so the card must allow for their length.
			var missing [2]byte
			be.PutUint16(missing[:], ^uint16(s.Payload+s.mss-h.End))
			be.PutUint16(segment[h.ChecksumOffset():], packet.Sum(missing[:], be.Uint16(s.headers[h.ChecksumOffset():])))
			packet.FinishChecksum(segment, h.L4, h.ChecksumOffset()-h.L4)
		}
		if s.tunnelled {
			s.outer.Wrap(segment, index)
		}
		c.transmit(segment, q)
	}
}
