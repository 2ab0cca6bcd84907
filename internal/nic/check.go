package nic

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

func checkOwnMAC(text string) error {
	const cure = "use a locally administered unicast address, such as 02:00:5e:10:00:01"
	if text == ParentMAC {
		return nil
	}
	switch mac, err := parseMAC(text); {
	case err != nil:
		return err
	case [6]byte(mac) == [6]byte{}:
		return errors.New("that is no Ethernet address: " + cure)
	case mac[0]&1 != 0:
		return errors.New("that is a multicast address: " + cure)
	}
	return nil
}

func checkNamespace(text string) error {
	if text == "." || text == ".." || strings.ContainsRune(text, 0) {
		return errors.New("that is no network namespace: give a name from `ip netns`, a process id or a path")
	}
	return nil
}

func checkAddresses(addresses []netip.Prefix) error {
	for _, address := range addresses {
		if !address.IsValid() || !isHostAddress(address.Addr()) || isSubnetBroadcast(address) {
			return fmt.Errorf("%s cannot be an interface's address: use a unicast one, such as 192.0.2.10/24", address)
		}
	}
	return nil
}

// isHostAddress leaves out loopback, multicast, broadcast and the unspecified address.
func isHostAddress(ip netip.Addr) bool { return ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast() }

// isSubnetBroadcast reports whether an address is the last of an IPv4 subnet. One
// of two addresses has no broadcast (RFC 3021).
func isSubnetBroadcast(address netip.Prefix) bool {
	return address.Addr().Is4() && address.Bits() < 31 && !address.Contains(address.Addr().Next())
}

func checkGateways(gateways []netip.Addr) error {
	for i, gateway := range gateways {
		sameVersion := func(other netip.Addr) bool { return other.Is4() == gateway.Is4() }
		if !isHostAddress(gateway) || gateway.Is4In6() {
			return fmt.Errorf("%s cannot be a gateway: use a router's unicast address", gateway)
		}
		if slices.ContainsFunc(gateways[:i], sameVersion) {
			return fmt.Errorf("%s is a second gateway for its IP version: give one for each", gateway)
		}
	}
	return nil
}

// CheckReachable refuses a gateway outside all subnets. It leaves a TAP with an address without a subnet
// to the kernel. Its user has then routed the gateway by hand.
func CheckReachable(gateways []netip.Addr, addresses []netip.Prefix) error {
	for _, gateway := range gateways {
		mayReach := func(p netip.Prefix) bool {
			return p.Contains(gateway) || p.IsSingleIP() && p.Addr().Is4() == gateway.Is4()
		}
		if !gateway.IsLinkLocalUnicast() && !slices.ContainsFunc(addresses, mayReach) {
			return Cure(fmt.Errorf("cannot route through %s: the TAP needs an address in the gateway's subnet; give it one, or name another gateway or none", gateway), KeyGateways, "")
		}
	}
	return nil
}

// CheckMTU refuses an MTU that is newly asked for and that the parent cannot carry. One
// that was asked for earlier is never refused: it waits for the parent's to return.
func CheckMTU(asked int, parent string, limit int) error {
	if asked <= limit {
		return nil
	}
	err := fmt.Errorf("an MTU of %d is above the %d of %q: use at most that, or raise the parent's MTU first", asked, limit, parent)
	return Cure(err, KeyMTU, fmt.Sprint(limit))
}
