package neighbour

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"slices"
)

// probeType is the second EtherType for local experiments (IEEE 802), which machines ignore.
const probeType = 0x88b6

// Probe is the payload of a frame that shows only whether it arrives.
type Probe [46]byte

// NewProbe returns one that is unlike any other.
func NewProbe() (p Probe) {
	rand.Read(p[copy(p[:], "rdmatap loopback probe "):][:16])
	return p
}

// Frame puts the probe in a frame.
func (p *Probe) Frame(to, from [6]byte) []byte {
	return slices.Concat(to[:], from[:], binary.BigEndian.AppendUint16(nil, probeType), p[:])
}

// In reports whether an untagged frame has the probe.
func (p *Probe) In(frame []byte) bool {
	const payloadAt = etherTypeAt + 2
	return len(frame) > payloadAt && binary.BigEndian.Uint16(frame[etherTypeAt:]) == probeType && bytes.HasPrefix(frame[payloadAt:], p[:])
}
