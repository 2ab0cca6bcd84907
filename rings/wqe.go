package rings

import (
	"encoding/binary"
	"math/bits"
)

// A send request (WQE) starts on a 64-byte block and is measured in 16-byte
// units: struct mlx5_wqe_ctrl_seg, struct mlx5_wqe_eth_seg with the inline
// bytes running on behind it, then one struct mlx5_wqe_data_seg a segment, all
// in mlx5dv.h. Fields are big-endian.
const (
	blockSize     = 64
	unitSize      = 16
	unitsPerBlock = blockSize / unitSize

	// The size field holds 63; DPDK (MLX5_WQE_SIZE_MAX) and VPP stop at 60.
	maxUnits = 60

	wqeFlags  = 11
	wqeInline = 30

	wqeSend = 0x0a
	wqeLSO  = 0x0e

	wqeWantCompletion = 0x08        // in wqeFlags: MLX5_WQE_CTRL_CQ_UPDATE
	wqeChecksums      = 0x40 | 0x80 // MLX5_ETH_WQE_L3_CSUM and MLX5_ETH_WQE_L4_CSUM
)

// mlx5dv.h calls the software parser's fields reserved. These follow struct mlx5_wqe_eth_seg
// in Linux's mlx5/qp.h, and mlx5e_txwqe_build_eseg_csum.
const (
	wqeTunnelChecksums = 0x40 | 0x10 | 0x20 // MLX5_ETH_WQE_L3_CSUM, _L3_INNER_CSUM and _L4_INNER_CSUM

	parserInnerIPv6 = 0x01
	parserInnerUDP  = 0x02
	parserOuterIPv6 = 0x10
	parserOuterUDP  = 0x20
)

// Headers locates the IP and the TCP or UDP header of a packet, by even offsets from
// the frame's start.
type Headers struct {
	IP, Transport uint8
	IPv6, UDP     bool
}

// Tunnel tells the card's software parser of a packet inside another. The zero value is none.
type Tunnel struct {
	word uint64 // the start of the Ethernet segment, without the MSS
}

// NewTunnel describes a frame as mlx5e_set_eseg_swp in Linux does, in units of two bytes.
func NewTunnel(outer, inner Headers) Tunnel {
	flag := func(set bool, bit uint64) uint64 {
		if set {
			return bit
		}
		return 0
	}
	offsets := uint64(outer.Transport/2)<<24 | uint64(outer.IP/2)<<16 | uint64(inner.Transport/2)<<8 | uint64(inner.IP/2)
	flags := flag(outer.IPv6, parserOuterIPv6) | flag(outer.UDP, parserOuterUDP) | flag(inner.IPv6, parserInnerIPv6) | flag(inner.UDP, parserInnerUDP)
	return Tunnel{offsets<<32 | wqeTunnelChecksums<<24 | flags<<16}
}

// block is the first block of a request, which never wraps.
type block [blockSize]byte

// setHeader writes the control segment and the Ethernet segment up to the
// inline bytes.
func (b *block) setHeader(index uint16, queue QueueNumber, units int, r *Request) {
	operation, offloads := uint64(wqeSend), r.Tunnel.word
	if r.MSS != 0 {
		operation = wqeLSO
	}
	if offloads == 0 && (r.Checksum || r.MSS != 0) {
		offloads = wqeChecksums << 24
	}
	binary.BigEndian.PutUint64(b[0:], uint64(index)<<40|operation<<32|uint64(queue)<<8|uint64(units))
	binary.BigEndian.PutUint64(b[8:], 0)
	// Left to PutUint64, the compiler would store this one byte by byte.
	binary.LittleEndian.PutUint64(b[16:], bits.ReverseBytes64(offloads|uint64(r.MSS)))
	binary.BigEndian.PutUint64(b[24:], uint64(len(r.Inline))<<16)
}

// usualInline is the inline length of an untagged frame.
const usualInline = 18

func (b *block) setUsualInline(inline *[usualInline]byte) {
	binary.NativeEndian.PutUint16(b[wqeInline:], binary.NativeEndian.Uint16(inline[0:]))
	binary.NativeEndian.PutUint64(b[wqeInline+2:], binary.NativeEndian.Uint64(inline[2:]))
	binary.NativeEndian.PutUint64(b[wqeInline+10:], binary.NativeEndian.Uint64(inline[10:]))
}

// doorbell is what the register takes: the request's first 8 bytes, unswapped.
func (b *block) doorbell() uint64 { return binary.NativeEndian.Uint64(b[:]) }

// dataSegment points the card at registered memory, to send from or receive into.
type dataSegment [unitSize]byte

// endOfList is MLX5_INVALID_LKEY, which ends a short scatter list
// (mlx5_post_wq_recv in rdma-core).
const endOfList LocalKey = 0x100

func (d *dataSegment) set(length int, key LocalKey, address uint64) {
	binary.BigEndian.PutUint64(d[0:], uint64(length)<<32|uint64(key))
	binary.BigEndian.PutUint64(d[8:], address)
}
