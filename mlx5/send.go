package mlx5

import (
	"errors"

	"github.com/rdmatap/rdmatap/rings"
)

const (
	// MaxBuffer is the most that [Queue.Buffer] is sure to have once all sends are complete.
	MaxBuffer = 128 << 10
	// MaxHeader is the longest Header of a [Packet].
	MaxHeader = 1 << 10

	// minFrame is the shortest frame on the wire, without its FCS.
	minFrame = 60
	// minInline is what ConnectX-4 needs inside the request
	// (MLX5_ETH_L2_INLINE_HEADER_SIZE in rdma-core).
	minInline = 18
	// maxInline is the longest header of an LSO request (MLX5_MAX_TSO_HEADER in DPDK).
	maxInline = 192
)

var errNoSendRing = errors.New("the queue has no send ring: it is a branch's, or its port is closed")

// Packet is one thing to send: Header, then Payload. Short frames are padded;
// keeping within the MTU is up to the caller.
type Packet struct {
	// Header is copied. It is empty, or holds the whole Ethernet header and at
	// least 18 bytes.
	Header []byte
	// Payload lies in the latest [Queue.Buffer]. If it does not, the card
	// refuses it and the send ring stops.
	Payload []byte
	// MSS, if not zero, has the card cut Payload into segments of that size, within
	// the limits of [Features]. Header is then exactly the headers. For UDP and in a
	// tunnel, Payload is a multiple of MSS, and Header has the first segment's lengths.
	MSS uint16
	// Checksum has the card fill in the IP and the TCP or UDP checksum.
	Checksum bool
	// InnerIP, if not zero, is where the IP header inside a UDP tunnel starts. MSS and
	// Checksum, which must be set, then concern that packet. Its checksum field holds the
	// sum of one segment's pseudo-header, and the outer UDP checksum is sent as it is.
	// All the headers are in Header, or all in Payload, and IPv6 has no extension headers.
	InnerIP uint8
}

// batch is the sends of one doorbell, which complete together.
type batch struct {
	end              rings.Position
	packets          int
	payload, headers mark
}

// sending is the send half of a [Queue]: it keeps the memory of each batch
// until the ring reports it sent.
type sending struct {
	sender      sender
	inlineLimit int
	maxLSO      int
	tunnels     bool

	payload, headers arena

	batches        []batch // a circle, with room for one per packet
	oldest, newest int     // run freely
	unflushed      int     // packets in no batch yet
	pending        int     // packets not known to be sent, unflushed ones included

	padded [minFrame]byte
	runt   Packet
}

// Buffer returns size bytes to build payloads in, or nil until earlier sends
// complete. They may be cut into several packets, to be sent in ascending
// order. The buffer is valid until the next call.
func (q *Queue) Buffer(size int) []byte { return q.payload.reserve(size) }

// Send queues a packet for the next [Queue.Flush]. After [ErrFull], flush,
// reclaim and try again.
func (q *Queue) Send(p *Packet) error {
	if q.pending == len(q.batches) {
		if q.sender == nil {
			return errNoSendRing
		}
		return ErrFull
	}
	if len(p.Header)+len(p.Payload) < minFrame && p.MSS == 0 {
		p = q.pad(p)
	}
	header := p.Header
	if len(header) != 0 && len(header) < minInline || len(header) > MaxHeader || p.InnerIP != 0 && (!q.tunnels || !p.Checksum) ||
		p.MSS != 0 && (len(header) <= minInline || len(header) > maxInline || len(p.Payload) == 0 || len(p.Payload) > q.maxLSO) {
		return ErrBadPacket
	}
	if len(header) > q.inlineLimit {
		header = q.headers.reserve(len(header))
		if header == nil {
			return ErrFull
		}
		copy(header, p.Header)
	}
	if err := q.sender.post(header, p); err != nil {
		return err
	}
	q.headers.commit(header)
	q.payload.commit(p.Payload)
	q.unflushed++
	q.pending++
	return nil
}

// pad copies a short frame, since the bytes behind it may be the next payload.
func (s *sending) pad(p *Packet) *Packet {
	n := copy(s.padded[:], p.Header)
	n += copy(s.padded[n:], p.Payload)
	clear(s.padded[n:])
	s.runt = Packet{Header: s.padded[:], Checksum: p.Checksum, InnerIP: p.InnerIP}
	return &s.runt
}

// Flush hands the queued packets to the card.
func (q *Queue) Flush() error {
	if q.unflushed == 0 {
		return nil
	}
	end, err := q.sender.flush()
	if err != nil {
		return err
	}
	q.batches[q.newest&(len(q.batches)-1)] = batch{end, q.unflushed, q.payload.head, q.headers.head}
	q.newest++
	q.unflushed = 0
	return nil
}

// Reclaim frees the memory of the packets that the card has sent, and returns
// how many there were.
func (q *Queue) Reclaim() (sent int, err error) {
	if q.pending == 0 {
		return 0, nil
	}
	done, err := q.sender.poll()
	for ; q.oldest != q.newest; q.oldest++ {
		b := &q.batches[q.oldest&(len(q.batches)-1)]
		if int32(done-b.end) < 0 {
			break
		}
		q.payload.release(b.payload)
		q.headers.release(b.headers)
		sent += b.packets
	}
	q.pending -= sent
	return sent, err
}

// Pending is the number of packets queued and not yet reclaimed.
func (q *Queue) Pending() int { return q.pending }

// ResetSend restarts the send ring and forgets the pending packets, of which
// some may have been sent. The latest [Queue.Buffer] stays valid.
func (q *Queue) ResetSend() error {
	if q.sender == nil {
		return errNoSendRing
	}
	if err := q.sender.reset(); err != nil {
		return markGone(err)
	}
	q.payload.release(q.payload.head)
	q.headers.release(q.headers.head)
	q.oldest, q.unflushed, q.pending = q.newest, 0, 0
	return nil
}
