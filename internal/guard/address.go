package guard

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
)

// number is a MAC as an integer.
type number uint64

func numberOf(mac []byte) number {
	return number(binary.BigEndian.Uint32(mac))<<16 | number(binary.BigEndian.Uint16(mac[4:]))
}

// address is an IP address as an integer. One of IPv4 has its mapped form, so that an IPv6
// packet from that form, which a socket would show as IPv4, is held to the same rules.
type address struct{ high, low uint64 }

const mapped = 0xffff << 32

func ipv4At(b []byte) address { return address{0, mapped | uint64(binary.BigEndian.Uint32(b))} }

func ipv6At(b []byte) address {
	return address{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}

func addressOf(ip netip.Addr) address {
	bytes := ip.As16()
	return ipv6At(bytes[:])
}

func (a address) is4() bool { return a.high == 0 && a.low>>32 == mapped>>32 }

func (a address) addr() netip.Addr {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:], a.high)
	binary.BigEndian.PutUint64(bytes[8:], a.low)
	return netip.AddrFrom16(bytes).Unmap()
}

func mix(a address, more uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio
	high, low := bits.Mul64((a.high*odd+more)*odd+a.low, odd)
	return (high ^ low) * odd
}

// prefixSet is sorted ranges of IPv4 that do not overlap.
type prefixSet []struct{ first, last uint32 }

// setOf leaves out IPv6, which is never held to a list.
func setOf(prefixes []netip.Prefix) (set prefixSet) {
	// Of two that overlap, the one that holds the other comes first.
	for _, p := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		first := uint32(addressOf(p.Addr()).low)
		if p.Addr().Is4() && (len(set) == 0 || set[len(set)-1].last < first) {
			set = append(set, prefixSet{{first, first | (1<<(32-p.Bits()) - 1)}}...)
		}
	}
	return set
}

// contains searches by hand, since a call for each comparison would triple its time.
func (s prefixSet) contains(a address) bool {
	from, to := 0, len(s)
	for from < to {
		if middle := int(uint(from+to) / 2); s[middle].last < uint32(a.low) {
			from = middle + 1
		} else {
			to = middle
		}
	}
	return from < len(s) && s[from].first <= uint32(a.low)
}
