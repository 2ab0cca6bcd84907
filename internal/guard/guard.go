// Package guard decides which frames a tenant may send. [Rules.Check] is a pure function
// of a frame's headers, the tenant's [Rules] and a [Port]: it does not allocate, and its
// time does not grow with the port's NICs and addresses.
//
// A fixed list of a tenant's addresses would break DHCP, SLAAC and privacy addresses. So
// the guard forbids what is known to be another's. Only strict rules have such a list, for IPv4.
package guard

import (
	"net/netip"
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// MAC is an Ethernet address.
type MAC = [6]byte

// VLAN is the id in a tag, or 0 for the untagged network.
type VLAN uint16

const vlans = 1 << 12

// Config describes a tenant.
type Config struct {
	// MACs are those that it may send from, beside the allowed ones. The first is the likeliest.
	MACs []MAC
	// VLAN is that of its untagged frames.
	VLAN VLAN
	// Strict forbids tags and, if Given has an IPv4 address, all other IPv4 addresses.
	Strict bool
	// GivenPrefixes has an allowed prefix of IPv4 count as such an address.
	GivenPrefixes bool
	// Given are the addresses that the operator has given it, and Own further ones that
	// the Port lists because they are the tenant's. It may use both kinds even if a sibling
	// or a route names them too.
	Given []netip.Addr
	Own   []OnVLAN
	nic.Allowed
}

// Rules are a Config in the form that is quick to check. They never change.
type Rules struct {
	likeliest number
	macs      []number // sorted
	vlan      VLAN
	strict    bool
	// bound is set if IPv4 is held to the listed addresses and the prefixes.
	bound    bool
	rights   table[right]
	prefixes prefixSet
	tags     [vlans / 64]uint64
	anyTag   bool
	// listed is all of IPv4 that the tenant may have, unless open is set.
	listed []netip.Addr
	open   bool

	router, dhcpServer, toSwitch bool
}

// right is a set of reasons for which a tenant may use an address.
type right uint8

const (
	// An address that is its own may also be a sibling's or a next hop. One that it was
	// given is its own, and on the list. One that is allowed by name may be anybody's.
	owned right = 1 << iota
	given
	named
)

// New makes the rules of a tenant.
func New(c Config) *Rules {
	hasIPv4 := slices.ContainsFunc(c.Given, netip.Addr.Is4) || c.GivenPrefixes && slices.ContainsFunc(c.Prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() })
	r := &Rules{
		vlan: c.VLAN, strict: c.Strict, bound: c.Strict && hasIPv4, prefixes: setOf(c.Prefixes),
		anyTag: !c.Strict || len(c.VLANs) != 0, router: c.Router, dhcpServer: c.DHCPServer, toSwitch: c.Switch,
	}
	for rights, addresses := range map[right][]netip.Addr{owned | given: c.Given, named: c.Addresses} {
		for _, ip := range addresses {
			r.grant(0, ip, rights)
		}
	}
	for _, own := range c.Own {
		if own.VLAN == c.VLAN {
			own.VLAN = 0
		}
		r.grant(own.VLAN, own.Address, owned)
	}
	r.likeliest = ^number(0) // no MAC is so large
	for _, mac := range slices.Backward(slices.Concat(c.MACs, c.Allowed.MACs)) {
		r.likeliest = numberOf(mac[:])
		r.macs = append(r.macs, r.likeliest)
	}
	slices.Sort(r.macs)
	for _, allowed := range c.VLANs {
		for id := allowed.First; id <= allowed.Last; id++ {
			r.tags[id/64] |= 1 << (id % 64)
		}
	}
	r.listed = slices.DeleteFunc(slices.Concat(c.Given, c.Addresses), netip.Addr.Is6)
	r.open = !r.bound || r.anyTag || len(r.prefixes) != 0
	return r
}

// grant takes the tag under which an address is used, or 0.
func (r *Rules) grant(tag VLAN, ip netip.Addr, rights right) {
	r.rights.set(tag, addressOf(ip), rights|r.rights.get(tag, addressOf(ip)))
}

func (r *Rules) hasMAC(at []byte) bool {
	return numberOf(at) == r.likeliest || r.hasOtherMAC(at)
}

func (r *Rules) hasOtherMAC(at []byte) bool {
	_, found := slices.BinarySearch(r.macs, numberOf(at))
	return found
}

// MayTag reports whether the tenant may send and receive frames with a tag of its own.
func (r *Rules) MayTag(id VLAN) bool { return !r.strict || r.tags[id/64]&(1<<(id%64)) != 0 }

// MayUseTags reports whether there is any such tag.
func (r *Rules) MayUseTags() bool { return r.anyTag }

// IPv4Addresses returns those that the tenant was given or allowed by name, and whether it may have others.
func (r *Rules) IPv4Addresses() (listed []netip.Addr, others bool) { return r.listed, r.open }

// MayHave reports whether an IPv4 address may be the tenant's, within tags of its own or without.
func (r *Rules) MayHave(ip [4]byte, tagged bool) bool {
	a := ipv4At(ip[:])
	return !r.bound || tagged || r.rights.get(0, a)&(given|named) != 0 || r.prefixes.contains(a)
}
