package rtnl

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// IPAddress is an address of a link.
type IPAddress struct {
	netip.Prefix
	Link int
	// Subnet is what the address makes reachable: its own prefix, or its peer's.
	Subnet netip.Prefix
	// Global is false for link and host scope, and HostOnly is set for the latter.
	Global, HostOnly bool
	// Tentative says that IPv6's duplicate detection has not passed, and
	// Duplicate that it has failed.
	Tentative, Duplicate bool
}

// AllLinks, in place of an index, asks for what all links have.
const AllLinks = 0

// IPAddresses reads one link's addresses, at a cost that other links do not add to.
func (c *Conn) IPAddresses(index int) (addresses []IPAddress, err error) {
	header := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	header.Index = uint32(index)
	err = c.dumpFiltered(unix.RTM_GETADDR, unix.RTM_NEWADDR, func(body []byte) bool {
		if address, ok := decodeAddress(body); ok && (index == AllLinks || address.Link == index) {
			addresses = append(addresses, address)
		}
		return true
	}, header)
	if err != nil {
		return nil, fmt.Errorf("list IP addresses: %w", err)
	}
	return addresses, nil
}

func decodeAddress(body []byte) (address IPAddress, ok bool) {
	if len(body) < unix.SizeofIfAddrmsg {
		return address, false
	}
	header := nl.DeserializeIfAddrmsg(body)
	// With a peer, IFA_ADDRESS is the peer's.
	far, hasFar := netip.AddrFromSlice(AttributeValue(body, unix.SizeofIfAddrmsg, unix.IFA_ADDRESS))
	own, hasOwn := netip.AddrFromSlice(AttributeValue(body, unix.SizeofIfAddrmsg, unix.IFA_LOCAL))
	if !hasOwn {
		own = far
	}
	return IPAddress{
		Prefix:    netip.PrefixFrom(own, int(header.Prefixlen)),
		Link:      int(header.Index),
		Subnet:    netip.PrefixFrom(far, int(header.Prefixlen)).Masked(),
		Global:    header.Scope < unix.RT_SCOPE_LINK,
		HostOnly:  header.Scope > unix.RT_SCOPE_LINK,
		Tentative: header.Flags&unix.IFA_F_TENTATIVE != 0,
		Duplicate: header.Flags&unix.IFA_F_DADFAILED != 0,
	}, hasOwn || hasFar
}

// Neighbours returns the entries of a link, or of [AllLinks], in the ARP and IPv6 neighbour tables.
func (c *Conn) Neighbours(index int) (neighbours []netlink.Neigh, err error) {
	err = c.dumpFiltered(unix.RTM_GETNEIGH, unix.RTM_NEWNEIGH, func(body []byte) bool {
		if entry, err := netlink.NeighDeserialize(slices.Clone(body)); err == nil && (index == AllLinks || entry.LinkIndex == index) {
			neighbours = append(neighbours, *entry)
		}
		return true
	}, &netlink.Ndmsg{}, uint32Attribute(unix.NDA_IFINDEX, uint32(index)))
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	return neighbours, nil
}

// ProbeNeighbour has the kernel ask now whether an entry still holds. It stays in use meanwhile.
func (c *Conn) ProbeNeighbour(index int, ip netip.Addr) error {
	header := &netlink.Ndmsg{Family: uint8(nl.GetIPFamily(ip.AsSlice())), Index: uint32(index), State: unix.NUD_PROBE}
	return c.change(unix.RTM_NEWNEIGH, 0, header, nl.NewRtAttr(unix.NDA_DST, ip.AsSlice()))
}
