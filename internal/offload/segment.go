package offload

// MaxHeaderLen bounds len(Send.Header). Only a long chain of IPv6 extension
// headers gets near it; a frame that must be cut and has more is a BadOffload.
const MaxHeaderLen = 512

// Send is one request to the card: Header followed by Payload.
type Send struct {
	// Header is empty for a frame that goes out as it is. For LSO it is exactly
	// the headers. It may be the Segmenter's scratch, valid until the next call of Next.
	// Payload is a part of the frame given to Start, never empty, and lies after
	// the Payload of the send before.
	Header, Payload []byte
	// MSS, unless it is 0, asks for LSO.
	MSS uint16
	// Checksum asks the card for the IP and the TCP or UDP checksum.
	Checksum bool
	// InnerIP, unless it is 0, is where the packet inside a tunnel starts. MSS and
	// Checksum then concern that packet, and the outer UDP checksum is final.
	InnerIP uint8
}

// method is how a frame gets to the wire.
type method uint8

const (
	asItIs method = iota
	byLSO
	// byPartialLSO is Linux's partial GSO: the card gets only whole segments, behind the
	// headers of the first, since it renews neither a UDP length nor a tunnel's checksum.
	// A short last segment is a send of its own.
	byPartialLSO
	bySoftware
)

// Segmenter turns each frame read from a TAP into sends that a card can take.
// What reaches the wire is what Linux would send from a device without offloads.
type Segmenter struct {
	card Card

	frame []byte
	request
	method       method
	cardChecksum bool
	innerIP      uint8
	mss          int
	seed         uint16 // sum of the pseudo-header without its length
	// outerSeed is the same for a tunnel, if outerChecksum asks for its checksum.
	outerSeed     uint16
	outerChecksum bool

	sends, sent int
	// headerSum is the sum of the latest segment's pseudo-header and TCP or UDP header.
	headerSum uint16

	send    Send
	scratch [MaxHeaderLen]byte
}

// NewSegmenter returns a Segmenter for one send queue of card.
func NewSegmenter(card Card) *Segmenter {
	card.MaxLSOHeader = min(card.MaxLSOHeader, maxLSOHeader)
	return &Segmenter{card: card}
}

// Start takes up a frame, and forgets what remains of the one before. It may
// write a checksum, and an IP length that was left 0, into the frame. Only an
// Accepted frame leaves sends pending.
func (s *Segmenter) Start(h VirtioHeader, frame []byte, mtu int) Verdict {
	s.frame = frame
	s.sends, s.sent = 0, 0
	verdict := s.read(&h, frame, mtu)
	if verdict != Accepted {
		return verdict
	}
	if h.GSOType() != GSONone {
		s.completeHeaders(&h)
	}
	if s.segments == 1 {
		s.startSingle(&h)
	} else {
		s.startGSO(&h)
	}
	return Accepted
}

// completeHeaders fills in what the sender of a GSO frame may leave out.
func (s *Segmenter) completeHeaders(h *VirtioHeader) {
	l := &s.layout
	if get16(s.frame, l.lengthField()) == 0 && l.lengthFits() {
		l.setLengths(s.frame, l.end)
	}
	if h.Flags()&NeedsChecksum == 0 {
		// A frame that another device merged can come without a seed. Linux's
		// tcp4_gso_segment makes one too.
		put16(s.frame, l.checksumField(), l.pseudoSum(s.frame, l.end))
		h.SetFlags(NeedsChecksum)
		h.SetChecksumStart(uint16(l.l4))
		h.SetChecksumOffset(uint16(l.checksumField() - l.l4))
	}
}

func (s *Segmenter) startSingle(h *VirtioHeader) {
	s.method, s.sends, s.cardChecksum, s.innerIP = asItIs, 1, false, 0
	if h.Flags()&NeedsChecksum == 0 {
		return
	}
	switch {
	case !s.isTransport:
	case s.namesOwnChecksum(h):
		s.cardChecksum = s.cardCanSum()
	case s.cardCanSumInside(h):
		s.cardChecksum, s.innerIP = true, uint8(s.layout.ip)
	}
	if !s.cardChecksum {
		// As Linux's skb_checksum_help, whatever the protocol: the field holds
		// the seed, and the sum runs to the end of the frame.
		put16(s.frame, h.ChecksumField(), nonzero(^sum(s.frame[h.ChecksumStart():])))
	}
}

func (s *Segmenter) startGSO(h *VirtioHeader) {
	l := &s.layout
	s.mss, s.cardChecksum, s.innerIP = int(h.GSOSize()), s.cardCanSum(), 0
	if s.cardChecksum && l.proto == protoTCP && !s.inTunnel && s.cardCanCut(l.end-l.payload) {
		s.method, s.sends = byLSO, 1
		return
	}
	s.method, s.sends = bySoftware, s.segments
	s.seed = l.seedWithoutLength(s.frame)
	s.outerChecksum = s.inTunnel && h.Flags()&TunnelChecksum != 0
	if s.outerChecksum {
		s.outerSeed = s.outer.seedWithoutLength(s.frame)
	}
	if !s.cardChecksum {
		return
	}
	if s.inTunnel {
		s.innerIP = uint8(l.ip)
	}
	if whole := (l.end - l.payload) / s.mss; (s.inTunnel || l.proto == protoUDP) && s.cardCanCutWhole(whole) {
		s.method, s.sends = byPartialLSO, 1+s.segments-whole
	}
}

// Pending reports whether sends remain. The caller may pause between them for as
// long as it leaves the frame alone.
func (s *Segmenter) Pending() bool { return s.sent < s.sends }

// Left returns how many sends remain.
func (s *Segmenter) Left() int { return s.sends - s.sent }

// Segments returns how many frames the started frame makes on the wire.
func (s *Segmenter) Segments() int { return s.segments }

// WireBytes returns the total length of those frames, before padding and FCS.
func (s *Segmenter) WireBytes() int { return s.wireBytes }

// Next returns the next send, which is valid until the next call. It is filled in
// where it lies, since copying fields that were just written stalls the processor.
// Precondition: Pending.
func (s *Segmenter) Next() *Send {
	send := &s.send
	send.MSS, send.Checksum, send.InnerIP = 0, s.cardChecksum, s.innerIP
	switch s.method {
	case asItIs:
		send.Header, send.Payload = nil, s.frame
	case byLSO:
		at := s.layout.payload
		send.Header, send.Payload, send.MSS = s.frame[:at], s.frame[at:], uint16(s.mss)
	case byPartialLSO:
		if s.sent == 0 {
			send.Header, send.Payload = s.wholeSegments()
			send.MSS = uint16(s.mss)
		} else {
			send.Header, send.Payload = s.segment(s.segments - 1)
		}
	default:
		send.Header, send.Payload = s.segment(s.sent)
	}
	s.sent++
	return send
}
