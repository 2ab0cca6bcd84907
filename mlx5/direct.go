package mlx5

import (
	"errors"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// ringError tells a failed request, which a reset cures, from a corrupt ring.
func ringError(err error) error {
	if err == nil || errors.Is(err, rings.ErrCorrupt) {
		return err
	}
	return stopped(err)
}

// directSender writes the requests and rings the doorbell from Go.
type directSender struct {
	ring *rings.Send
	qp   *verbs.QP
	// inlineHeaders is set for a card that needs all headers inside the request.
	inlineHeaders bool

	// These are filled in place for each packet, which costs less than building them anew.
	request  rings.Request
	segments [2][]byte // the rest of a header that is too long to be inline, and the payload
	start    [maxInline]byte
}

func (s *directSender) inlineLimit() int { return maxInline }

// post divides a packet into the bytes that are copied into the request and the
// segments that the card reads from registered memory.
func (s *directSender) post(header []byte, p *Packet) error {
	r := &s.request
	r.MSS, r.Checksum, r.Tunnel, r.Segments = p.MSS, p.Checksum, rings.Tunnel{}, s.segments[1:]
	if p.InnerIP != 0 {
		var found bool
		if r.Tunnel, found = findTunnel(p); !found {
			return ErrBadPacket
		}
	}
	switch {
	case s.inlineHeaders && p.MSS == 0:
		s.inlineAllHeaders(header, p.Payload)
	case len(header) == 0 && !isTag(p.Payload[etherType:]):
		// The usual frame has no tag. It saves the call of splitEthernet, which gives the same.
		r.Inline, s.segments[1] = p.Payload[:minInline], p.Payload[minInline:]
	case len(header) == 0:
		// The tags go inline with the Ethernet header.
		r.Inline, s.segments[1] = splitEthernet(p.Payload)
	case len(header) <= maxInline:
		// The header goes inline whole, as LSO demands.
		r.Inline, s.segments[1] = header, p.Payload
	default:
		// The header is too long for that, so the queue has copied it to registered memory.
		r.Inline, s.segments[0] = splitEthernet(header)
		r.Segments, s.segments[1] = s.segments[:], p.Payload
	}
	return s.ring.Post(r)
}

// inlineAllHeaders finds the IP and transport headers wherever the header ends
// and the payload begins.
func (s *directSender) inlineAllHeaders(header, payload []byte) {
	r := &s.request
	n := copy(s.start[:], header)
	n += copy(s.start[n:], payload)
	length := headersLength(s.start[:n])
	if len(header) > maxInline {
		r.Inline, s.segments[0], s.segments[1] = header[:length], header[length:], payload
		r.Segments = s.segments[:]
		return
	}
	length = max(length, len(header)) // a short header is not in registered memory
	r.Inline, s.segments[1] = s.start[:length], payload[length-len(header):]
}

func (s *directSender) flush() (rings.Position, error) { return s.ring.Flush(), nil }

func (s *directSender) poll() (rings.Position, error) {
	done, err := s.ring.Poll()
	return done, ringError(err)
}

func (s *directSender) reset() error {
	if err := s.qp.Reset(); err != nil {
		return err
	}
	s.ring.Reset()
	return s.qp.Start()
}

func (s *directSender) arm() error { s.ring.Arm(); return nil }
func (s *directSender) notified()  { s.ring.Notified() }

// directReceiver reads the completions from Go.
type directReceiver struct {
	ring *rings.Receive
	wq   *verbs.WQ
}

func (r *directReceiver) poll(frames []Frame) (int, error) {
	n, err := r.ring.Poll(frames)
	return n, ringError(err)
}

func (r *directReceiver) release() error { r.ring.Release(); return nil }

func (r *directReceiver) reset() (lost int, err error) {
	if err := r.wq.Reset(); err != nil {
		return 0, err
	}
	lost, err = r.ring.Reset()
	if err != nil {
		return lost, err
	}
	if err := r.wq.Start(); err != nil {
		return lost, err
	}
	return lost, r.release()
}

func (r *directReceiver) arm() error { r.ring.Arm(); return nil }
func (r *directReceiver) notified()  { r.ring.Notified() }
