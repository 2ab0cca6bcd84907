package offload

import "math"

const vlanIDMask = 0x0fff

func isTag(etherType uint16) bool {
	return etherType == etherTypeCTag || etherType == etherTypeSTag
}

// InsertVLAN gives a frame an outer 802.1Q tag with priority 0. buf must be 4
// spare bytes followed by a frame of at least 14. Afterwards all of buf is the
// tagged frame, and h describes it. A request that pointed into the Ethernet
// header still points before the packet, so Start refuses it.
func InsertVLAN(h *VirtioHeader, buf []byte, id uint16) {
	copy(buf[:ethernetType], buf[tagLen:])
	put16(buf, ethernetType, etherTypeCTag)
	put16(buf, ethernetType+2, id&vlanIDMask)
	if h.Flags()&NeedsChecksum != 0 {
		h.SetChecksumStart(pastTag(h.ChecksumStart()))
	}
	if h.GSOType().InTunnel() {
		h.SetTunnelOffsets(pastTag(h.OuterTransportStart()), pastTag(h.InnerNetworkStart()))
	}
	if h.HeaderLen() != 0 {
		h.SetHeaderLen(pastTag(h.HeaderLen()))
	}
}

// pastTag saturates, so that an offset beyond the frame cannot wrap into it.
func pastTag(offset uint16) uint16 {
	return uint16(min(int(offset)+tagLen, math.MaxUint16))
}

// RemoveTag makes h describe its frame with one tag left out.
func (h *VirtioHeader) RemoveTag() {
	if h.Flags()&NeedsChecksum != 0 {
		h.SetChecksumStart(beforeTag(h.ChecksumStart()))
	}
	if h.GSOType().InTunnel() {
		h.SetTunnelOffsets(beforeTag(h.OuterTransportStart()), beforeTag(h.InnerNetworkStart()))
	}
	h.SetHeaderLen(beforeTag(h.HeaderLen()))
}

func beforeTag(offset uint16) uint16 { return max(offset, tagLen) - tagLen }

// OuterVLAN returns the id in a frame's outer tag, if that is an 802.1Q tag.
func OuterVLAN(frame []byte) (id uint16, tagged bool) {
	if len(frame) < ethernetLen+tagLen || get16(frame, ethernetType) != etherTypeCTag {
		return 0, false
	}
	return get16(frame, ethernetLen) & vlanIDMask, true
}

// skipTags returns the EtherType behind all tags, and where its packet starts.
// Precondition: frame has at least ethernetLen bytes.
func skipTags(frame []byte) (etherType uint16, start int) {
	etherType, start = get16(frame, ethernetType), ethernetLen
	for isTag(etherType) && start+tagLen <= len(frame) {
		etherType = get16(frame, start+2)
		start += tagLen
	}
	return etherType, start
}
