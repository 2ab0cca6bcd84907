package container

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/linux/sysctl"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Addressing is what a container's link needs for IP.
type Addressing struct {
	Addresses []netip.Prefix
	Routes    []Route
	// Gateways are the network's, whether or not a route uses them.
	Gateways []netip.Addr
}

// KnownTo returns a Spec whose guard knows the addresses and all next hops.
func (a Addressing) KnownTo(s nic.Spec) nic.Spec {
	gateways := slices.Clone(a.Gateways)
	for _, route := range a.Routes {
		gateways = append(gateways, route.Gateway)
	}
	gateways = slices.DeleteFunc(gateways, func(ip netip.Addr) bool { return !ip.IsValid() || ip.IsUnspecified() })
	slices.SortFunc(gateways, netip.Addr.Compare)
	s.KnownAddresses, s.KnownGateways = a.Addresses, slices.Compact(gateways)
	return s
}

// Route leads out of the container's link. Without a Gateway its destination is
// on the link. Zero values are the kernel's defaults.
type Route struct {
	Destination                netip.Prefix
	Gateway                    netip.Addr
	Metric, MTU, AdvMSS, Table int
	Scope                      netlink.Scope
}

// announceLimit bounds the wait for the daemon to take the announcements.
const announceLimit = 200 * time.Millisecond

// Configure gives a link its addresses and routes, and tells the neighbours.
func (s *Sandbox) Configure(name string, a Addressing) error {
	return s.withLink(name, func(link rtnl.Summary) error {
		for _, address := range a.Addresses {
			err := addAddress(link, address)
			if err != nil {
				return fmt.Errorf("add the address %s: %w", address, err)
			}
		}
		for _, route := range a.Routes {
			err := addRoute(link, route)
			if err != nil {
				return fmt.Errorf("add the route to %s: %w", route.Destination, err)
			}
		}
		return announce(link, a.Addresses)
	})
}

func addAddress(link rtnl.Summary, address netip.Prefix) error {
	request := &netlink.Addr{IPNet: IPNet(address)}
	if address.Addr().Is6() {
		// Some runtimes make their namespaces with IPv6 turned off.
		err := sysctl.IPv6("disable_ipv6").Write(link.Name, 0)
		if err != nil {
			return err
		}
		// Duplicate address detection would keep the address unusable for a
		// second or two, and whoever handed it out vouches for it.
		request.Flags = unix.IFA_F_NODAD
	}
	return netlink.AddrAdd(link.Handle(), request)
}

func addRoute(link rtnl.Summary, r Route) error {
	route := &netlink.Route{
		LinkIndex: link.Index, Dst: IPNet(r.Destination.Masked()), Gw: r.Gateway.AsSlice(),
		Priority: r.Metric, MTU: r.MTU, AdvMSS: r.AdvMSS, Table: r.Table, Scope: r.Scope,
	}
	if !r.Gateway.IsValid() && r.Scope == netlink.SCOPE_UNIVERSE {
		route.Scope = netlink.SCOPE_LINK
	}
	// Appending keeps the route that an earlier network has to the same place.
	err := netlink.RouteAppend(route)
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// announce corrects neighbours that remember an address at its last holder's MAC.
// Setting a link's MAC, even to the same one, makes the kernel send a gratuitous
// ARP or an unsolicited advertisement for each address (inetdev_event in
// net/ipv4/devinet.c, ndisc_netdev_event in net/ipv6/ndisc.c). A packet socket
// would do too, but closing one takes longer than all the rest.
func announce(link rtnl.Summary, addresses []netip.Prefix) error {
	if len(addresses) == 0 {
		return nil
	}
	err := sysctl.IPv4("arp_notify").Write(link.Name, 1)
	if err == nil && slices.ContainsFunc(addresses, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		err = sysctl.IPv6("ndisc_notify").Write(link.Name, 1)
	}
	if err != nil {
		return err
	}
	before := framesTaken(link)
	err = netlink.LinkSetHardwareAddr(link.Handle(), link.MAC[:])
	if err != nil {
		return fmt.Errorf("announce the addresses: %w", err)
	}
	// Without carrier nothing is sent now, and the kernel announces when it returns.
	if link.Flags&unix.IFF_LOWER_UP == 0 {
		return nil
	}
	for start := time.Now(); time.Since(start) < announceLimit; time.Sleep(100*time.Microsecond + time.Since(start)/4) {
		if framesTaken(link) >= before+uint64(len(addresses)) {
			break
		}
	}
	return nil
}

// framesTaken is how many frames the daemon has read from a TAP, or 0 if unknown.
func framesTaken(link rtnl.Summary) uint64 {
	now, err := netlink.LinkByIndex(link.Index)
	if err != nil || now.Attrs().Statistics == nil {
		return 0
	}
	return now.Attrs().Statistics.TxPackets
}

// Verify fails unless a link is up and has the addresses, and the container has
// a route to each destination. It returns the link's MAC. A route counts in any
// table, since the sbr plugin moves them.
func (s *Sandbox) Verify(name string, a Addressing) (mac net.HardwareAddr, err error) {
	err = s.withLink(name, func(link rtnl.Summary) error {
		mac = link.MAC[:]
		if link.Flags&unix.IFF_UP == 0 {
			return fmt.Errorf("the container's link %q is down", name)
		}
		addresses, err := netlink.AddrList(link.Handle(), netlink.FAMILY_ALL)
		if err != nil {
			return fmt.Errorf("list the addresses of %q: %w", name, err)
		}
		for _, want := range a.Addresses {
			if !slices.ContainsFunc(addresses, func(have netlink.Addr) bool { return Prefix(have.IPNet) == want }) {
				return fmt.Errorf("the container's link %q lacks the address %s", name, want)
			}
		}
		routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		if err != nil {
			return fmt.Errorf("list the container's routes: %w", err)
		}
		for _, want := range a.Routes {
			if !slices.ContainsFunc(routes, func(have netlink.Route) bool { return Prefix(have.Dst) == want.Destination.Masked() }) {
				return fmt.Errorf("the container lacks its route to %s", want.Destination)
			}
		}
		return nil
	})
	return mac, err
}

// IPNet converts a prefix for the libraries that use package net.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// Prefix is the reverse of [IPNet]. The result for nil is not valid.
func Prefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(Addr(n.IP), bits)
}

// Addr converts an address of package net. The result for nil is not valid.
func Addr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
