package offload

import (
	"encoding/binary"
	"math"
)

// VirtioHeaderLen is the length of the header before every frame on a TAP.
const VirtioHeaderLen = 24

// VirtioHeader is struct virtio_net_hdr_v1_hash_tunnel of linux/virtio_net.h. A
// kernel before 6.17 uses only its first 10 bytes, struct virtio_net_hdr, which
// are in host byte order. The zero value describes a finished frame.
type VirtioHeader [VirtioHeaderLen]byte

const (
	virtioFlags          = 0
	virtioGSOType        = 1
	virtioHeaderLen      = 2
	virtioGSOSize        = 4
	virtioChecksumStart  = 6
	virtioChecksumOffset = 8
	virtioOuterTransport = 20
	virtioInnerNetwork   = 22
)

// VirtioFlags says what state a frame's checksum is in.
type VirtioFlags uint8

// The VIRTIO_NET_HDR_F_ flags.
const (
	NeedsChecksum VirtioFlags = 1 // the checksum field holds only the sum to start from
	DataValid     VirtioFlags = 2 // the checksum was verified; a TAP ignores this in a write
	// TunnelChecksum asks for the outer UDP checksum too. Its field holds a seed.
	TunnelChecksum VirtioFlags = 8
)

// GSOType says how a frame is to be cut into segments.
type GSOType uint8

// The VIRTIO_NET_HDR_GSO_ types.
const (
	GSONone  GSOType = 0
	GSOTCPv4 GSOType = 1
	GSOTCPv6 GSOType = 4
	GSOUDPL4 GSOType = 5
	GSOECN   GSOType = 0x80 // added to a TCP type when the frame has CWR set

	// One of these is added when the packet to be cut is inside a UDP tunnel.
	GSOTunnelIPv4 GSOType = 0x20
	GSOTunnelIPv6 GSOType = 0x40

	gsoTunnel = GSOTunnelIPv4 | GSOTunnelIPv6
)

// InTunnel reports whether the packet to be cut is inside a UDP tunnel.
func (t GSOType) InTunnel() bool { return t&gsoTunnel != 0 }

// Flags returns the flags field.
func (h *VirtioHeader) Flags() VirtioFlags { return VirtioFlags(h[virtioFlags]) }

// GSOType returns gso_type.
func (h *VirtioHeader) GSOType() GSOType { return GSOType(h[virtioGSOType]) }

// HeaderLen returns hdr_len. It is only a hint: Linux reports the length of the
// skb's linear part, which can cover payload and leave out a VLAN tag.
func (h *VirtioHeader) HeaderLen() uint16 { return h.get(virtioHeaderLen) }

// GSOSize returns gso_size, the payload of every segment but the last.
func (h *VirtioHeader) GSOSize() uint16 { return h.get(virtioGSOSize) }

// ChecksumStart returns csum_start, where summing begins in the frame.
func (h *VirtioHeader) ChecksumStart() uint16 { return h.get(virtioChecksumStart) }

// ChecksumOffset returns csum_offset, the place of the checksum counted from csum_start.
func (h *VirtioHeader) ChecksumOffset() uint16 { return h.get(virtioChecksumOffset) }

// ChecksumField returns where in the frame a checksum is to be written, or [math.MaxInt].
func (h *VirtioHeader) ChecksumField() int {
	if h.Flags()&NeedsChecksum == 0 {
		return math.MaxInt
	}
	return int(h.ChecksumStart()) + int(h.ChecksumOffset())
}

// OuterTransportStart returns outer_th_offset, the place of a tunnel's UDP header.
func (h *VirtioHeader) OuterTransportStart() uint16 {
	return binary.LittleEndian.Uint16(h[virtioOuterTransport:])
}

// InnerNetworkStart returns inner_nh_offset, the place of the IP header in a tunnel.
func (h *VirtioHeader) InnerNetworkStart() uint16 {
	return binary.LittleEndian.Uint16(h[virtioInnerNetwork:])
}

// SetTunnelOffsets sets outer_th_offset and inner_nh_offset.
func (h *VirtioHeader) SetTunnelOffsets(outerTransport, innerNetwork uint16) {
	binary.LittleEndian.PutUint16(h[virtioOuterTransport:], outerTransport)
	binary.LittleEndian.PutUint16(h[virtioInnerNetwork:], innerNetwork)
}

// SetFlags sets the flags field.
func (h *VirtioHeader) SetFlags(f VirtioFlags) { h[virtioFlags] = byte(f) }

// SetGSOType sets gso_type.
func (h *VirtioHeader) SetGSOType(t GSOType) { h[virtioGSOType] = byte(t) }

// SetHeaderLen sets hdr_len.
func (h *VirtioHeader) SetHeaderLen(n uint16) { h.put(virtioHeaderLen, n) }

// SetGSOSize sets gso_size.
func (h *VirtioHeader) SetGSOSize(n uint16) { h.put(virtioGSOSize, n) }

// SetChecksumStart sets csum_start.
func (h *VirtioHeader) SetChecksumStart(n uint16) { h.put(virtioChecksumStart, n) }

// SetChecksumOffset sets csum_offset.
func (h *VirtioHeader) SetChecksumOffset(n uint16) { h.put(virtioChecksumOffset, n) }

func (h *VirtioHeader) get(field int) uint16    { return binary.NativeEndian.Uint16(h[field:]) }
func (h *VirtioHeader) put(field int, v uint16) { binary.NativeEndian.PutUint16(h[field:], v) }
