package offload

import (
	"bytes"
	"encoding/binary"
)

const (
	wordLen = 8
	// Headers are compared three words at a time. The usual ones, of 66, 86 and
	// 116 bytes, then leave little over.
	groupLen  = 3 * wordLen
	maxGroups = (maxMergedHeaderLen + groupLen - 1) / groupLen
)

// pattern is the headers of a run's first frame, without the bits that change from
// segment to segment. A frame of the same length that matches it has the same
// layout and flow, so bulk traffic needs no parsing and no look-up.
type pattern struct {
	// Only the bits that are set in mask count.
	want, mask [maxGroups * groupLen]byte
	length     int // in whole groups
}

var allBits = bytes.Repeat([]byte{0xff}, maxMergedHeaderLen)

// describe takes up the first frame of a run. outer is nil unless that is in a
// tunnel. It returns false if the frame is too short to be read in whole groups.
func (p *pattern) describe(head []byte, l, outer *layout) bool {
	p.length = (l.payload + groupLen - 1) / groupLen * groupLen
	if p.length > len(head) {
		return false
	}
	copy(p.want[:l.payload], head)
	copy(p.mask[:l.payload], allBits)
	clear(p.mask[l.payload:p.length])
	p.ignoreChanging(l)
	if outer != nil {
		p.ignoreChanging(outer)
	}
	return true
}

// ignoreChanging leaves out a packet's checksums, its ID, its sequence number, FIN and PSH.
func (p *pattern) ignoreChanging(l *layout) {
	mask := p.mask[:]
	put16(mask, l.checksumField(), 0)
	if !l.ipv6 {
		put16(mask, l.ip+ipv4ID, 0)
		put16(mask, l.ip+ipv4Checksum, 0)
	}
	if l.proto == protoTCP {
		put32(mask, l.l4+tcpSequence, 0)
		mask[l.l4+tcpFlags] &^= tcpLastOnly
	}
}

// matches needs a frame as long as the one that was described.
func (p *pattern) matches(frame []byte) bool {
	frame = frame[:p.length]
	var differences uint64
	for at := 0; at <= len(frame)-groupLen && at <= len(p.want)-groupLen; at += groupLen {
		got, want, mask := (*[groupLen]byte)(frame[at:]), (*[groupLen]byte)(p.want[at:]), (*[groupLen]byte)(p.mask[at:])
		differences |= (word(got[:])^word(want[:]))&word(mask[:]) |
			(word(got[wordLen:])^word(want[wordLen:]))&word(mask[wordLen:]) |
			(word(got[2*wordLen:])^word(want[2*wordLen:]))&word(mask[2*wordLen:])
	}
	return differences == 0
}

func word(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }
