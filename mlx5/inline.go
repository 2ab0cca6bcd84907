package mlx5

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/verbs"
)

// This file works out how much of a frame the card needs inside the send request.

// needsInlineHeaders reports whether the card is a ConnectX-4 or 4 Lx, or a VF of
// one (mlx5_set_min_inline in DPDK). They classify a frame by its inline bytes
// alone. Under DSCP trust those must hold the IP header, and an e-switch may ask
// for the transport header too (mlx5e_calc_min_inline in Linux). Both can be
// switched on at any time, so these cards always get all the headers.
func needsInlineHeaders(caps verbs.Capabilities) bool {
	const connectX4, connectX4LxVF = 0x1013, 0x1016
	return caps.MLX5 && caps.Model >= connectX4 && caps.Model <= connectX4LxVF
}

const (
	etherType, tagSize         = 12, 4
	ipv4Header, ipv4Protocol   = 20, 9
	ipv6Header, ipv6NextHeader = 40, 6
	udpHeader, tcpHeader       = 8, 20
)

func isTag(field []byte) bool {
	kind := binary.BigEndian.Uint16(field)
	return kind == unix.ETH_P_8021Q || kind == unix.ETH_P_8021AD
}

// ethernetLength is that of the Ethernet header and its tags, up to maxInline.
func ethernetLength(frame []byte) int {
	end := etherType + 2
	for end+tagSize <= min(len(frame), maxInline) && isTag(frame[end-2:]) {
		end += tagSize
	}
	return end
}

// splitEthernet cuts a frame behind its Ethernet header and tags. Some cards
// need those inside the request (mlx5e_skb_l2_header_offset in Linux), and
// mlx5dv_query_device does not say which.
func splitEthernet(frame []byte) (inline, rest []byte) {
	end := max(ethernetLength(frame), minInline)
	return frame[:end], frame[end:]
}

// headersLength is the length of a frame's Ethernet, IP and TCP or UDP headers,
// as far as they lie in start, which has at least minInline bytes.
func headersLength(start []byte) int {
	const extensionUnit = 8
	at := func(i int) int { // 0 beyond the end
		if i < len(start) {
			return int(start[i])
		}
		return 0
	}
	end, protocol := ethernetLength(start), -1
	switch binary.BigEndian.Uint16(start[end-2:]) {
	case unix.ETH_P_IP:
		end, protocol = end+max(at(end)&0x0f*4, ipv4Header), at(end+ipv4Protocol)
	case unix.ETH_P_IPV6:
		end, protocol = end+ipv6Header, at(end+ipv6NextHeader)
	}
	for end < len(start) {
		switch protocol {
		case unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_DSTOPTS, unix.IPPROTO_FRAGMENT:
			end, protocol = end+(at(end+1)+1)*extensionUnit, at(end)
			continue
		case unix.IPPROTO_TCP:
			end += max(at(end+12)>>4*4, tcpHeader)
		case unix.IPPROTO_UDP:
			end += udpHeader
		}
		break
	}
	return min(max(end, minInline), len(start))
}
