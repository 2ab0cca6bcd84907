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
	// NoAutoconf keeps the link from making IPv6 addresses of routers' advertisements.
	NoAutoconf bool
	// Rank is added to the kernel's metric for the routes that have none. See [PodmanRank].
	Rank int
	// SharedRoutes tells Verify that some of the routes may be another link's.
	SharedRoutes bool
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

// announceLimit bounds the wait for the daemon to take the announcements.
const announceLimit = 200 * time.Millisecond

// Configure gives a link its addresses and routes, and tells the neighbours. After
// a failure, all that it has done goes with the link.
func (s *Sandbox) Configure(name string, a Addressing) error {
	return s.withLink(name, func(link rtnl.Summary) error {
		err := prepare(link, a)
		if err != nil {
			return err
		}
		for _, address := range a.Addresses {
			err = addAddress(link, address)
			if err != nil {
				return fmt.Errorf("add the address %s: %w", address, err)
			}
		}
		err = announce(link, a.Addresses)
		if err != nil {
			return err
		}
		return addRoutes(link, a)
	})
}

// CheckMTU fails if a link with that MTU cannot have the addresses. 0 is an unknown MTU.
func CheckMTU(mtu int, addresses []netip.Prefix) error {
	i := slices.IndexFunc(addresses, isIPv6)
	if i < 0 || mtu == 0 || mtu >= nic.MinIPv6MTU {
		return nil
	}
	return nic.Cure(fmt.Errorf("%s needs an MTU of %d or more, and the link's is %d: raise the MTU, or leave IPv6 out",
		addresses[i], nic.MinIPv6MTU, mtu), nic.KeyMTU, "")
}

func isIPv6(p netip.Prefix) bool { return p.Addr().Is6() }

// prepare sets the sysctls that the reference CNI plugins and netavark set.
func prepare(link rtnl.Summary, a Addressing) error {
	err := CheckMTU(link.MTU, a.Addresses)
	if err == nil && a.NoAutoconf {
		err = stopAutoconf(link)
	}
	if err == nil && len(a.Addresses) > 0 {
		err = errors.Join(prefer(sysctl.IPv4("arp_notify"), link.Name, 1), prefer(sysctl.IPv6("ndisc_notify"), link.Name, 1))
	}
	if err != nil || !slices.ContainsFunc(a.Addresses, isIPv6) {
		return err
	}
	// Some runtimes make their namespaces with IPv6 turned off. Without it on lo,
	// the container could not reach its own address.
	for _, name := range []string{"lo", link.Name} {
		disabled := sysctl.IPv6("disable_ipv6")
		if value, _ := disabled.Read(name); value != 0 {
			err = errors.Join(err, disabled.Write(name, 0))
		}
	}
	return errors.Join(err, prefer(sysctl.IPv6("keep_addr_on_down"), link.Name, 1))
}

// prefer writes a sysctl, unless the link has no IPv6 or /proc/sys is read-only.
func prefer(setting sysctl.Setting, link string, value int) error {
	err := setting.Write(link, value)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EROFS) {
		return nil
	}
	return err
}

// stopAutoconf also removes what an advertisement has made since the link came up.
func stopAutoconf(link rtnl.Summary) error {
	err := prefer(sysctl.IPv6("autoconf"), link.Name, 0)
	if err != nil {
		return err
	}
	addresses, err := netlink.AddrList(link.Handle(), netlink.FAMILY_V6)
	for _, address := range addresses {
		// A temporary address goes with the one that it was made from.
		if address.Flags&(unix.IFA_F_PERMANENT|unix.IFA_F_TEMPORARY) == 0 {
			err = errors.Join(err, netlink.AddrDel(link.Handle(), &address))
		}
	}
	if err != nil {
		return fmt.Errorf("remove the addresses that a router has given: %w", err)
	}
	return nil
}

func addAddress(link rtnl.Summary, address netip.Prefix) error {
	request := &netlink.Addr{IPNet: IPNet(address)}
	if isIPv6(address) {
		// Duplicate address detection would keep the address unusable for a
		// second or two, and whoever handed it out vouches for it.
		request.Flags = unix.IFA_F_NODAD
	}
	err := netlink.AddrAdd(link.Handle(), request)
	if isIPv6(address) && errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w: this kernel runs without IPv6, so leave it out of the network", err)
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
	before := framesTaken(link)
	err := netlink.LinkSetHardwareAddr(link.Handle(), link.MAC[:])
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
