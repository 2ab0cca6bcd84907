package container

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Verify fails unless a link is up, and has the addresses, their subnets' routes, and
// each route with all that was given for it. It returns the link's MAC. The routes may
// have been moved as the sbr and vrf plugins do it.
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
		return verifyRoutes(link, a)
	})
	return mac, err
}

// routing is a container's routes, as they bear on one link.
type routing struct {
	link   rtnl.Summary
	rank   int
	routes []netlink.Route
	// sourceTables are those that a rule names for one of the link's addresses.
	sourceTables []int
}

func verifyRoutes(link rtnl.Summary, a Addressing) error {
	routes, err := listRoutes()
	if err != nil {
		return err
	}
	found := routing{link: link, rank: a.Rank, routes: splitMultipath(routes)}
	// A kernel without policy routing cannot list rules, and has none.
	rules, _ := netlink.RuleList(netlink.FAMILY_ALL)
	for _, rule := range rules {
		if slices.ContainsFunc(a.Addresses, func(p netip.Prefix) bool { return Prefix(rule.Src).Contains(p.Addr()) }) {
			found.sourceTables = append(found.sourceTables, rule.Table)
		}
	}
	for _, want := range a.Routes {
		// sbr deletes the routes whose gateway is in none of the subnets, such as fe80::1.
		dropped := len(found.sourceTables) > 0 && want.Table == 0 && want.Gateway.IsValid() && !anyContains(a.Addresses, want.Gateway)
		foreign := a.SharedRoutes && slices.ContainsFunc(found.routes, func(have netlink.Route) bool {
			return have.LinkIndex != link.Index && want.sharesDestination(have)
		})
		if err := found.verify(want); err != nil && !dropped && !foreign {
			return err
		}
	}
	for _, address := range a.Addresses {
		if err := found.verify(Route{Destination: address.Masked()}); err != nil && !address.IsSingleIP() {
			return err
		}
	}
	return nil
}

// splitMultipath makes a route of each next hop. Another plugin may have joined ours.
func splitMultipath(routes []netlink.Route) (split []netlink.Route) {
	for _, route := range routes {
		if len(route.MultiPath) == 0 {
			split = append(split, route)
		}
		for _, hop := range route.MultiPath {
			route.LinkIndex, route.Gw = hop.LinkIndex, hop.Gw
			split = append(split, route)
		}
	}
	return split
}

func (r routing) verify(want Route) error {
	problem := fmt.Errorf("the container lacks its route to %s on %q", want.Destination, r.link.Name)
	for _, have := range r.routes {
		if have.LinkIndex != r.link.Index || have.Type != unix.RTN_UNICAST || !want.sharesDestination(have) {
			continue
		}
		difference := r.difference(want, have)
		if difference == "" {
			return nil
		}
		problem = fmt.Errorf("the container's route to %s on %q has %s", want.Destination, r.link.Name, difference)
	}
	return problem
}

// difference names the first attribute in which a route is not as it was given.
func (r routing) difference(want Route, have netlink.Route) string {
	moved := want.Table == 0 && (r.link.Master != 0 || slices.Contains(r.sourceTables, have.Table))
	raised := have.Protocol == movedProtocol && have.Priority > want.Metric
	// The kernel chooses the metric of a subnet's route, and the release before gave no rank.
	asChosen := have.Protocol == unix.RTPROT_KERNEL || have.Priority == want.metric(r.rank) || have.Priority == want.metric(0)
	switch {
	case Addr(have.Gw) != want.Gateway:
		return fmt.Sprintf("the gateway %s, not %s", gatewayName(Addr(have.Gw)), gatewayName(want.Gateway))
	case have.Table != want.table() && !moved:
		return fmt.Sprintf("the table %d, not %d", have.Table, want.table())
	case !asChosen && !raised:
		return fmt.Sprintf("the metric %d, not %d", have.Priority, want.metric(r.rank))
	// IPv6 lowers a route's MTU with the link's.
	case want.MTU != 0 && have.MTU != want.MTU && have.MTU != min(want.MTU, r.link.MTU):
		return fmt.Sprintf("the mtu %d, not %d", have.MTU, want.MTU)
	case want.AdvMSS != 0 && have.AdvMSS != want.AdvMSS:
		return fmt.Sprintf("the advmss %d, not %d", have.AdvMSS, want.AdvMSS)
	// IPv6 routes have no scope.
	case want.Scope != netlink.SCOPE_UNIVERSE && have.Scope != want.Scope && !isIPv6(want.Destination):
		return fmt.Sprintf("the scope %d, not %d", have.Scope, want.Scope)
	}
	return ""
}

func gatewayName(gateway netip.Addr) string {
	if !gateway.IsValid() {
		return "none"
	}
	return gateway.String()
}
