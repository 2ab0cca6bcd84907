package vhostuser

import (
	"encoding/binary"

	"github.com/rdmatap/rdmatap/internal/offload"
)

// A frame in a ring follows a struct virtio_net_hdr. All but the oldest drivers add a count of buffers to that.
const (
	plainHeaderLen   = 10
	countedHeaderLen = 12
)

func (f features) headerLen() int {
	if f&(version1|mergeableBuffers) != 0 {
		return countedHeaderLen
	}
	return plainHeaderLen
}

// takesMerged reports whether the guest can be given merged frames of any kind.
func (f features) takesMerged() bool { return f.has(guestChecksum) && f&(guestTSO4|guestTSO6) != 0 }

// headerForGuest writes a header as the guest takes it. It reports whether the guest can be given such a frame.
func (f features) headerForGuest(into *[countedHeaderLen]byte, from *offload.VirtioHeader) bool {
	var needs features
	switch from.GSOType() {
	case offload.GSONone:
	case offload.GSOTCPv4:
		needs = guestTSO4
	case offload.GSOTCPv6:
		needs = guestTSO6
	default:
		return false
	}
	flags := from.Flags() & offload.DataValid
	if from.Flags()&offload.NeedsChecksum != 0 {
		flags, needs = offload.NeedsChecksum, needs|guestChecksum
	} else if !f.has(guestChecksum) {
		flags = 0
	}
	copy(into[:], from[:plainHeaderLen])
	into[0] = byte(flags)
	binary.LittleEndian.PutUint16(into[plainHeaderLen:], 1)
	return f.has(needs)
}

// widenHeader turns the guest's header, which ends where ours does, into ours. It reports
// whether that asks only for what the guest has been offered and has agreed on.
func (f features) widenHeader(h *offload.VirtioHeader, frameLen int) bool {
	copy(h[:plainHeaderLen], h[len(h)-f.headerLen():])
	clear(h[plainHeaderLen:])
	// A guest must not vouch for a checksum to its siblings.
	h.SetFlags(h.Flags() & offload.NeedsChecksum)
	// Nor may its hint make a sibling's TAP refuse the frame.
	h.SetHeaderLen(uint16(min(int(h.HeaderLen()), frameLen)))
	switch h.GSOType() {
	case offload.GSONone:
		return true
	case offload.GSOTCPv4:
		return f.has(hostTSO4)
	case offload.GSOTCPv6:
		return f.has(hostTSO6)
	}
	return false
}
