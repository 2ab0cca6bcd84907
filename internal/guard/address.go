package guard

import (
	"cmp"
	"encoding/binary"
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

func (a address) below(b address) bool { return a.high < b.high || a.high == b.high && a.low < b.low }

func (a address) addr() netip.Addr {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:], a.high)
	binary.BigEndian.PutUint64(bytes[8:], a.low)
	return netip.AddrFrom16(bytes).Unmap()
}

// addressSet is sorted ranges that do not overlap.
type addressSet []addressRange

type addressRange struct{ first, last address }

// setOf leaves out the prefixes of IPv6, which is never held to a list.
func setOf(addresses []netip.Addr, prefixes []netip.Prefix) (set addressSet) {
	var ranges []addressRange
	for _, ip := range addresses {
		ranges = append(ranges, addressRange{addressOf(ip), addressOf(ip)})
	}
	for _, prefix := range prefixes {
		if first := addressOf(prefix.Addr()); first.is4() {
			ranges = append(ranges, addressRange{first, address{0, first.low | (1<<(32-prefix.Bits()) - 1)}})
		}
	}
	slices.SortFunc(ranges, func(a, b addressRange) int {
		return cmp.Or(cmp.Compare(a.first.high, b.first.high), cmp.Compare(a.first.low, b.first.low))
	})
	for _, r := range ranges {
		if len(set) == 0 || set[len(set)-1].last.below(r.first) {
			set = append(set, r)
		} else if top := &set[len(set)-1]; top.last.below(r.last) {
			top.last = r.last
		}
	}
	return set
}

// contains searches by hand, since a call for each comparison would triple its time.
func (s addressSet) contains(a address) bool {
	from, to := 0, len(s)
	for from < to {
		if middle := int(uint(from+to) / 2); s[middle].last.below(a) {
			from = middle + 1
		} else {
			to = middle
		}
	}
	return from < len(s) && !a.below(s[from].first)
}

// LinkLocal returns the IPv6 address that Linux derives from a MAC (RFC 4291, appendix A).
func LinkLocal(mac MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}
