package packet

// MaxHeaders is the longest run of headers that a Segmenter repeats: the furthest
// offset that a send request can name, and a TCP header.
const MaxHeaders = 510 + 60

const (
	tcpFIN = 0x01
	tcpPSH = 0x08
	tcpCWR = 0x80
)

// Segmenter cuts a large TCP or UDP frame into frames of one MSS. It works in place:
// each segment's headers overwrite the end of the segment before.
type Segmenter struct {
	// Headers describes the segment that Next returned last.
	Headers Headers

	template  [MaxHeaders]byte
	rest      []byte
	mss       int
	index     int
	clearsCWR bool
}

// Start begins on frame, whose payload starts at h.Payload <= MaxHeaders.
// Its IP length and its checksums are ignored. A UDP length is only repeated.
func (s *Segmenter) Start(frame []byte, h Headers, mss int, clearsCWR bool) {
	copy(s.template[:], frame[:h.Payload])
	s.Headers, s.rest, s.mss, s.index, s.clearsCWR = h, frame, mss, 0, clearsCWR
}

// Next returns the next segment, valid until the next call, or nil.
func (s *Segmenter) Next() []byte {
	if s.rest == nil {
		return nil
	}
	h := &s.Headers
	h.End = min(h.Payload+s.mss, len(s.rest))
	segment := s.rest[:h.End]
	copy(segment, s.template[:h.Payload])
	if h.End == len(s.rest) {
		s.rest = nil
	} else {
		s.rest = s.rest[s.mss:]
	}
	if h.Proto == TCP {
		s.advanceTCP(segment[h.L4:])
	}
	h.advanceID(segment, s.index)
	h.SetLength(segment)
	h.SetL4Checksum(segment)
	s.index++
	return segment
}

func (s *Segmenter) advanceTCP(tcp []byte) {
	if s.rest != nil {
		tcp[13] &^= tcpFIN | tcpPSH
	}
	if s.index > 0 && s.clearsCWR {
		tcp[13] &^= tcpCWR
	}
	be.PutUint32(tcp[4:], be.Uint32(tcp[4:])+uint32(s.index*s.mss))
}

func (h *Headers) advanceID(frame []byte, by int) {
	if h.Version == 4 {
		be.PutUint16(frame[h.L3+4:], be.Uint16(frame[h.L3+4:])+uint16(by))
	}
}

// Wrap makes a tunnel's headers fit the segment of that index, but for a UDP checksum.
func (h *Headers) Wrap(segment []byte, index int) {
	h.End = len(segment)
	h.advanceID(segment, index)
	h.SetLength(segment)
	if h.Proto == UDP {
		be.PutUint16(segment[h.L4+4:], uint16(h.End-h.L4))
	}
}

// Count is how many segments Next has returned.
func (s *Segmenter) Count() int { return s.index }

// SetLength makes the IP header say that the packet ends at h.End.
func (h *Headers) SetLength(frame []byte) {
	if h.Version == 6 {
		be.PutUint16(frame[h.L3+4:], uint16(h.End-h.L3-ipv6Header))
		return
	}
	be.PutUint16(frame[h.L3+2:], uint16(h.End-h.L3))
	h.SetL3Checksum(frame)
}
