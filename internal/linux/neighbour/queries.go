package neighbour

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// GroupQueries returns the general queries of IGMPv3 and MLDv2, to which each listener reports
// its groups within a second. No router takes their senders for queriers: one is 0.0.0.0, as a
// switch's (RFC 4541, 2.1.1), and the other the highest link-local address.
func GroupQueries(from [6]byte) [][]byte {
	const igmpQuery, mldQuery, tenths, milliseconds = 0x11, 130, 10, 1000
	const routerAlert4, routerAlert6, padding = 0x94, 5, 1

	igmp := []byte{igmpQuery, tenths, 11: 0}
	setChecksum(igmp[2:], igmp)
	ipv4 := []byte{0x46, 0xc0, 0, byte(24 + len(igmp)), 8: 1, unix.IPPROTO_IGMP, 16: 224, 0, 0, 1, routerAlert4, 4, 0, 0}
	setChecksum(ipv4[10:], ipv4)

	mld := []byte{mldQuery, 27: 0}
	binary.BigEndian.PutUint16(mld[4:], milliseconds)
	addresses := slices.Concat(netip.MustParseAddr("fe80::ffff:ffff:ffff:ffff").AsSlice(), netip.IPv6LinkLocalAllNodes().AsSlice())
	setChecksum(mld[2:], addresses, []byte{0, byte(len(mld)), 0, unix.IPPROTO_ICMPV6}, mld)
	options := []byte{unix.IPPROTO_ICMPV6, 0, routerAlert6, 2, 0, 0, padding, 0}
	ipv6 := []byte{6 << 4, 0, 0, 0, 0, byte(len(options) + len(mld)), unix.IPPROTO_HOPOPTS, 1}

	return [][]byte{
		slices.Concat([]byte{0x01, 0x00, 0x5e, 0, 0, 1}, from[:], []byte{0x08, 0x00}, ipv4, igmp),
		slices.Concat([]byte{0x33, 0x33, 0, 0, 0, 1}, from[:], []byte{0x86, 0xdd}, ipv6, addresses, options, mld),
	}
}

// Tagged returns a frame with an 802.1Q tag, unless vlan is 0.
func Tagged(frame []byte, vlan uint16) []byte {
	if vlan == 0 {
		return frame
	}
	return slices.Concat(frame[:etherTypeAt], binary.BigEndian.AppendUint32(nil, unix.ETH_P_8021Q<<16|uint32(vlan)), frame[etherTypeAt:])
}
