package offload

import "encoding/binary"

const (
	wordLen         = 8
	maxPatternWords = (maxMergedHeaderLen + wordLen - 1) / wordLen
)

// pattern is the headers of a run's first frame, without the bits that change from
// segment to segment. A frame of the same length that matches it has the same
// layout and flow, so bulk traffic needs no parsing and no look-up.
type pattern struct {
	words [maxPatternWords]patternWord
	count int
}

// patternWord is 8 bytes of headers, little-endian. Only the bits in mask count.
type patternWord struct{ want, mask uint64 }

// describe takes up the first frame of a run. outer is nil unless that is in a
// tunnel. It returns false if the frame is too short to be read in whole words.
func (p *pattern) describe(head []byte, l, outer *layout) bool {
	p.count = (l.payload + wordLen - 1) / wordLen
	if p.count*wordLen > len(head) {
		return false
	}
	for i := range p.words[:p.count] {
		p.words[i] = patternWord{want: binary.LittleEndian.Uint64(head[i*wordLen:]), mask: ^uint64(0)}
	}
	p.words[p.count-1].mask >>= (p.count*wordLen - l.payload) * 8
	p.ignoreChanging(l)
	if outer != nil {
		p.ignoreChanging(outer)
	}
	return true
}

// ignoreChanging leaves out a packet's checksums, its ID, its sequence number, FIN and PSH.
func (p *pattern) ignoreChanging(l *layout) {
	const all = 0xffff
	p.ignore(l.checksumField(), all)
	if !l.ipv6 {
		p.ignore(l.ip+ipv4ID, all)
		p.ignore(l.ip+ipv4Checksum, all)
	}
	if l.proto == protoTCP {
		p.ignore(l.l4+tcpSequence, all)
		p.ignore(l.l4+tcpSequence+2, all)
		p.ignore(l.l4+tcpDataOffset, tcpLastOnly<<8) // the flags are the second byte
	}
}

// ignore leaves out some bits of two bytes. Every header has an even length, so
// they lie in one word.
func (p *pattern) ignore(at int, bits uint16) {
	p.words[at/wordLen].mask &^= uint64(bits) << (at % wordLen * 8)
}

// matches needs a frame as long as the one that was described.
func (p *pattern) matches(frame []byte) bool {
	var differences uint64
	for i, word := range p.words[:p.count] {
		differences |= (binary.LittleEndian.Uint64(frame[i*wordLen:i*wordLen+wordLen]) ^ word.want) & word.mask
	}
	return differences == 0
}
