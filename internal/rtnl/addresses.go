package rtnl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// dumpOneLink runs a dump that the kernel limits to the link in the request. It
// does that only for a socket in strict mode, which other requests do not suit.
func (c *Conn) dumpOneLink(kind int, reply uint16, parts ...nl.NetlinkRequestData) ([][]byte, error) {
	if err := unix.SetsockoptInt(c.fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		return nil, err
	}
	defer func() { _ = unix.SetsockoptInt(c.fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 0) }()
	replies, err := c.execute(kind, unix.NLM_F_DUMP, reply, parts...)
	// A change on any link counts as an interruption, so it says nothing of this one.
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return replies, nil
	}
	return replies, err
}

// IPAddress is an address of a link.
type IPAddress struct {
	netip.Prefix
	// Global is false for link and host scope.
	Global bool
	// Tentative says that IPv6's duplicate detection has not passed, and
	// Duplicate that it has failed.
	Tentative, Duplicate bool
}

// IPAddresses reads one link's addresses, at a cost that other links do not add to.
func (c *Conn) IPAddresses(index int) ([]IPAddress, error) {
	header := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	header.Index = uint32(index)
	replies, err := c.dumpOneLink(unix.RTM_GETADDR, unix.RTM_NEWADDR, header)
	if err != nil {
		return nil, fmt.Errorf("list IP addresses: %w", err)
	}
	var addresses []IPAddress
	for _, reply := range replies {
		// With a peer, IFA_ADDRESS is the peer's.
		value := AttributeValue(reply, unix.SizeofIfAddrmsg, unix.IFA_LOCAL)
		if value == nil {
			value = AttributeValue(reply, unix.SizeofIfAddrmsg, unix.IFA_ADDRESS)
		}
		ip, ok := netip.AddrFromSlice(value)
		if !ok {
			continue
		}
		if found := nl.DeserializeIfAddrmsg(reply); int(found.Index) == index {
			addresses = append(addresses, IPAddress{
				Prefix:    netip.PrefixFrom(ip, int(found.Prefixlen)),
				Global:    found.Scope < unix.RT_SCOPE_LINK,
				Tentative: found.Flags&unix.IFA_F_TENTATIVE != 0,
				Duplicate: found.Flags&unix.IFA_F_DADFAILED != 0,
			})
		}
	}
	return addresses, nil
}

// UnresolvedNeighbours returns the neighbours on a link that are being asked for.
func (c *Conn) UnresolvedNeighbours(index int) ([]netlink.Neigh, error) {
	replies, err := c.dumpOneLink(unix.RTM_GETNEIGH, unix.RTM_NEWNEIGH,
		&netlink.Ndmsg{}, nl.NewRtAttr(unix.NDA_IFINDEX, nl.Uint32Attr(uint32(index))))
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	var unresolved []netlink.Neigh
	for _, reply := range replies {
		entry, err := netlink.NeighDeserialize(reply)
		if err == nil && entry.LinkIndex == index && entry.State == unix.NUD_INCOMPLETE {
			unresolved = append(unresolved, *entry)
		}
	}
	return unresolved, nil
}

// AdvertisedRoute is an on-link route that the kernel took from a router advertisement.
type AdvertisedRoute struct {
	Prefix netip.Prefix
	Metric uint32
	// Expires is the time left in hundredths of a second, or 0 for ever.
	Expires int32
}

// AdvertisedRoutes reads one link's advertised routes in the main table.
func (c *Conn) AdvertisedRoutes(index int) ([]AdvertisedRoute, error) {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET6, Table: unix.RT_TABLE_MAIN, Flags: unix.RTM_F_PREFIX}}
	replies, err := c.dumpOneLink(unix.RTM_GETROUTE, unix.RTM_NEWROUTE, header, nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(index))))
	if err != nil {
		return nil, fmt.Errorf("list IPv6 routes: %w", err)
	}
	var routes []AdvertisedRoute
	for _, reply := range replies {
		metric := AttributeValue(reply, unix.SizeofRtMsg, unix.RTA_PRIORITY)
		cache := AttributeValue(reply, unix.SizeofRtMsg, unix.RTA_CACHEINFO)
		const expiresField = 8 // in struct rta_cacheinfo
		if len(metric) != 4 || len(cache) < expiresField+4 || nl.DeserializeRtMsg(reply).Family != unix.AF_INET6 {
			continue
		}
		ip, ok := netip.AddrFromSlice(AttributeValue(reply, unix.SizeofRtMsg, unix.RTA_DST))
		if !ok {
			ip = netip.IPv6Unspecified()
		}
		routes = append(routes, AdvertisedRoute{
			Prefix:  netip.PrefixFrom(ip, int(nl.DeserializeRtMsg(reply).Dst_len)),
			Metric:  binary.NativeEndian.Uint32(metric),
			Expires: int32(binary.NativeEndian.Uint32(cache[expiresField:])),
		})
	}
	return routes, nil
}
