package nic

import (
	"time"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The layout of struct mlx5_wqe_ctrl_seg and mlx5_wqe_eth_seg in mlx5dv.h.
const (
	// BlockBytes is the unit of a send ring.
	BlockBytes  = 64
	maxSegments = 63

	wqeIndex      = 1
	wqeOpcode     = 3
	wqeQueue      = 4
	wqeSize       = 7
	wqeFlags      = 11
	wqeImmediate  = 12
	wqeHints      = 16
	wqeChecksum   = 20
	wqeHintFlags  = 21
	wqeMSS        = 22
	wqeInlineSize = 28
	wqeInline     = 30

	wantsCQE   = 0x08
	inlineData = 1 << 31
	// With insertTag in the inline size, a VLAN's TCI takes the place of the inline bytes.
	insertTag, insertSTag = 1 << 15, 1 << 0

	opcodeNOP, opcodeSend, opcodeLSO, opcodeMultiPacket = 0x00, 0x0a, 0x0e, 0x29

	// midBatchPatience is how long SendError waits for a batch of several.
	midBatchPatience = 200 * time.Millisecond
)

func sendsFrames(opcode byte) bool {
	return opcode == opcodeSend || opcode == opcodeLSO || opcode == opcodeMultiPacket
}

// fetch copies the next WQE out of the ring, and says how many blocks it takes.
func (c *Card) fetch(q *SQ) (wqe []byte, blocks uint16) {
	start, ringBytes := int(uint32(q.consumed)&(q.Blocks-1))*BlockBytes, int(q.Blocks)*BlockBytes
	if !q.Ring.Read(uint64(start), c.sendWQE[:BlockBytes]) {
		clear(c.sendWQE[:BlockBytes])
	}
	size := min(max(int(c.sendWQE[wqeSize]&maxSegments), 1)*SegmentBytes, ringBytes)
	wqe = c.sendWQE[:size]
	beforeEnd := min(size, ringBytes-start)
	if beforeEnd > BlockBytes {
		q.Ring.Read(uint64(start+BlockBytes), wqe[BlockBytes:beforeEnd])
	}
	if beforeEnd < size {
		q.Ring.Read(0, wqe[beforeEnd:])
		q.Wrapped++
	}
	return wqe, uint16((size + BlockBytes - 1) / BlockBytes)
}

func (c *Card) executeNext(q *SQ) {
	wqe, blocks := c.fetch(q)
	if q.hasSignal && q.signalled == q.consumed {
		wqe[wqeFlags] |= wantsCQE
		q.hasSignal = false
	}
	left := q.known - q.consumed
	done := completion{counter: q.consumed, title: title{userIndex: q.UserIndex, queue: uint32(wqe[wqeOpcode])<<24 | uint32(q.Number)}}
	switch {
	case q.state == Failed:
		done.syndrome = SyndromeFlushed
		q.Flushed++
	case c.armed(simctl.SendError, q.Owner, q.Number) && (blocks < left || time.Since(c.faults[simctl.SendError].since) > midBatchPatience):
		c.strikes(simctl.SendError, q.Owner, q.Number)
		done.syndrome = SyndromeProtection
	default:
		done.syndrome = c.executeWQE(q, wqe, blocks <= left)
	}
	q.lastHead = be.Uint64(wqe)
	q.consumed += min(blocks, left)
	switch {
	case done.syndrome != 0:
		done.opcode = cqeSendError
		if q.state != Failed {
			q.state = Failed
			q.Errors++
		}
	case wqe[wqeFlags]&wantsCQE == 0:
		return
	default:
		q.CQEs++
		if c.strikes(simctl.NonsenseSendIndex, q.Owner, q.Number) {
			done.counter ^= 0x7ff5
			q.CQ.gotBadCQE = true
		}
	}
	if q.CQ.Format != 0 {
		c.Violate(q.Owner, simctl.CompressedSendCQ, "QP %#x completes to CQ %#x, which may compress", q.Number, q.CQ.Number)
	}
	c.complete(q.CQ, &done)
}

// Reject records that the current WQE is a violation, and returns why.
func (c *Card) Reject(q *SQ, why Syndrome, kind simctl.ViolationKind, format string, args ...any) Syndrome {
	if !q.CQ.gotBadCQE {
		c.Violate(q.Owner, kind, "QP %#x, WQE %d: "+format, append([]any{q.Number, q.consumed}, args...)...)
	}
	return why
}

func (c *Card) executeWQE(q *SQ, wqe []byte, whole bool) Syndrome {
	opcode, size := wqe[wqeOpcode], int(wqe[wqeSize])
	switch {
	case q.Unready != "":
		return c.Reject(q, SyndromeOperation, simctl.BadState, "posted in state %s", q.Unready)
	case be.Uint16(wqe[wqeIndex:]) != q.consumed:
		return c.Reject(q, SyndromeOperation, simctl.BadWQEIndex, "it calls itself %d", be.Uint16(wqe[wqeIndex:]))
	case be.Uint32(wqe[wqeQueue:])>>8 != uint32(q.Number):
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "it names QP %#x", be.Uint32(wqe[wqeQueue:])>>8)
	case size*SegmentBytes != len(wqe) || size < 2 && opcode != opcodeNOP:
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "a size of %d segments", size)
	case !whole:
		return c.Reject(q, SyndromeOperation, simctl.BadRecord, "its %d segments run past the doorbell record", size)
	case q.Extension != nil && opcode != opcodeNOP && (q.NoFrames || !sendsFrames(opcode)):
		q.Requests++
		return q.Extension(wqe)
	case q.NoFrames && opcode != opcodeNOP:
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "this queue has no opcode %#x", opcode)
	case be.Uint32(wqe[wqeImmediate:]) != 0 || wqe[0] != 0:
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "the opmod and immediate fields are not zero")
	}
	q.Requests++
	if len(wqe) > BlockBytes {
		q.MultiBlock++
	}
	switch {
	case opcode == opcodeNOP:
		return 0
	case opcode == opcodeSend, opcode == opcodeLSO && c.Features.TSO:
		return c.sendOne(q, wqe)
	case opcode == opcodeMultiPacket && c.Features.MultiPacket:
		return c.sendMany(q, wqe)
	}
	return c.Reject(q, SyndromeOperation, simctl.BadWQE, "this card has no opcode %#x", opcode)
}

// nextBuffer reads one data segment, which may hold its bytes inline.
func (c *Card) nextBuffer(q *SQ, segments []byte) (b buffer, rest []byte, why Syndrome) {
	s := readSegment(segments)
	if s.count&inlineData != 0 {
		size := int(s.count &^ inlineData)
		if size == 0 || 4+size > len(segments) {
			return b, nil, c.Reject(q, SyndromeLength, simctl.BadWQE, "%d bytes of inline data", size)
		}
		return buffer{bytes: segments[4:][:size], size: size}, segments[roundUp(4+size, SegmentBytes):], 0
	}
	b, ok := c.translate(q.Owner, q.PD, q.Number, s, false)
	switch {
	case ok:
		return b, segments[SegmentBytes:], 0
	case s.count == 0:
		return b, nil, SyndromeLength
	}
	return b, nil, SyndromeProtection
}

// ReadSegment checks one data segment of the current WQE, and appends its bytes to a slice.
func (c *Card) ReadSegment(q *SQ, segment, to []byte) ([]byte, Syndrome) {
	b, _, why := c.nextBuffer(q, segment)
	if why != 0 {
		return to, why
	}
	longer, ok := b.appendTo(to)
	if !ok {
		return to, SyndromeProtection
	}
	return longer, 0
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// outgoing is a frame as a WQE describes it.
type outgoing struct {
	inline  []byte
	buffers []buffer
	size    int
	// tag is a VLAN tag for the card to insert, or 0.
	tag uint32
	offloads
}

func (c *Card) sendOne(q *SQ, wqe []byte) Syndrome {
	inline := int(be.Uint16(wqe[wqeInlineSize:]))
	tag, inserted := uint32(0), 0
	if q.InsertsVLAN && inline&insertTag != 0 {
		tag = packet.TypeCTag<<16 | uint32(be.Uint16(wqe[wqeInline:]))
		if inline&insertSTag != 0 {
			tag = packet.TypeSTag<<16 | tag&0xffff
		}
		inline, inserted = 0, packet.TagBytes
	}
	if wqeInline+inline > len(wqe) {
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "an inline size of %#x in a WQE of %d bytes", inline, len(wqe))
	}
	out := outgoing{inline: wqe[wqeInline:][:inline], buffers: c.buffers[:0], size: inline, tag: tag, offloads: readOffloads(wqe, inserted)}
	for segments := wqe[roundUp(wqeInline+inline, SegmentBytes):]; len(segments) > 0; {
		b, rest, why := c.nextBuffer(q, segments)
		if why != 0 {
			return why
		}
		out.buffers, out.size, segments = append(out.buffers, b), out.size+b.size, rest
	}
	if inline < c.Features.MinInline {
		return c.Reject(q, SyndromeOperation, simctl.ShortInline, "%d inline bytes, and this card needs %d", inline, c.Features.MinInline)
	}
	if inline > 0 {
		q.InlineHeaders++
	}
	if len(out.buffers) > 1 {
		q.MultiSegment++
	}
	mss := int(be.Uint16(wqe[wqeMSS:]))
	if wqe[wqeOpcode] == opcodeLSO {
		return c.sendLarge(q, &out, mss)
	}
	if mss != 0 {
		return c.Reject(q, SyndromeOperation, simctl.BadWQE, "an MSS of %d without LSO", mss)
	}
	out.count(q)
	return c.sendFrame(q, &out)
}

// sendMany executes an enhanced multi-packet WQE, in which each segment is a frame.
func (c *Card) sendMany(q *SQ, wqe []byte) Syndrome {
	q.MultiPacketRequests++
	asked := readOffloads(wqe, 0)
	asked.count(q)
	for segments := wqe[2*SegmentBytes:]; len(segments) > 0; {
		b, rest, why := c.nextBuffer(q, segments)
		if why == 0 {
			why = c.sendFrame(q, &outgoing{buffers: append(c.buffers[:0], b), size: b.size, offloads: asked})
		}
		if why != 0 {
			return why
		}
		segments = rest
	}
	return 0
}
