package container

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Route leads out of the container's link. Without a Gateway its destination is
// on the link. Zero values are the kernel's defaults.
type Route struct {
	Destination                netip.Prefix
	Gateway                    netip.Addr
	Metric, MTU, AdvMSS, Table int
	Scope                      netlink.Scope
	// Block makes it a route that leads nowhere. Such a one has no link, and so
	// stays until [Sandbox.Unblock].
	Block Block
}

// Block is the way in which a route refuses packets.
type Block int

// The kinds of Block are the kernel's types of route.
const (
	Blackhole   Block = unix.RTN_BLACKHOLE
	Unreachable Block = unix.RTN_UNREACHABLE
	Prohibit    Block = unix.RTN_PROHIBIT
)

const (
	// ipv6Metric is what Linux gives a route without one: IP6_RT_PRIO_USER.
	ipv6Metric = 1024
	// movedProtocol marks a route whose metric had to be raised, so that Verify can tell
	// that from a later change. All others have the protocol "boot".
	movedProtocol = unix.RTPROT_STATIC
)

// PodmanRank is how far a link's routes stand behind those of podman's own drivers.
// Podman attaches networks in no fixed order, and a driver that came later would join
// a route of its own metric. The N of ethN decides among our links, since a container
// keeps it for life.
func PodmanRank(link string) int {
	number, err := strconv.ParseUint(strings.TrimPrefix(link, "eth"), 10, 8)
	if err != nil {
		return 1
	}
	return 1 + int(number)
}

func (r Route) table() int { return cmp.Or(r.Table, unix.RT_TABLE_MAIN) }

// metric is the one that the route has where no other is in its way.
func (r Route) metric(rank int) int {
	switch {
	case r.Metric != 0:
		return r.Metric
	case isIPv6(r.Destination):
		return ipv6Metric + rank
	}
	return rank
}

func (r Route) sharesDestination(other netlink.Route) bool {
	return Prefix(other.Dst) == r.Destination.Masked()
}

func listRoutes() ([]netlink.Route, error) {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return nil, fmt.Errorf("list the container's routes: %w", err)
	}
	return routes, nil
}

// rivals are the metrics of the routes that other links have to the same place.
type rivals struct {
	taken []int
	// best is the lowest of those that lead somewhere, or -1.
	best int
}

func (r Route) rivalsAmong(routes []netlink.Route, link rtnl.Summary) rivals {
	found := rivals{best: -1}
	for _, other := range routes {
		if other.LinkIndex == link.Index || other.Table != r.table() || !r.sharesDestination(other) {
			continue
		}
		found.taken = append(found.taken, other.Priority)
		if other.Type == unix.RTN_UNICAST && (found.best < 0 || other.Priority < found.best) {
			found.best = other.Priority
		}
	}
	return found
}

// chooseMetrics gives each route a metric that no other link has for its destination.
// With equal ones IPv6 would split the flows, and IPv4 would take whichever default
// gateway has answered last (fib_select_default in net/ipv4/fib_semantics.c).
//
// The kernel's default differs between the families, so a rival may beat it in only
// one. Routes without a metric therefore all give way if one of them does.
func chooseMetrics(link rtnl.Summary, a Addressing, existing []netlink.Route) (metrics []int) {
	beaten := slices.ContainsFunc(a.Routes, func(r Route) bool {
		best := r.rivalsAmong(existing, link).best
		return r.Metric == 0 && best >= 0 && best <= r.metric(a.Rank)
	})
	for _, r := range a.Routes {
		metric, others := r.metric(a.Rank), r.rivalsAmong(existing, link)
		if beaten && r.Metric == 0 && r.Block == 0 {
			metric = max(metric, others.best+1)
		}
		// A block that gave way in a tie would block nothing.
		if r.Block != 0 && metric == others.best {
			for metric > 1 && slices.Contains(others.taken, metric) {
				metric--
			}
		}
		for slices.Contains(others.taken, metric) {
			metric++
		}
		metrics = append(metrics, metric)
	}
	return metrics
}

// addRoutes leaves no route that blocks if it fails.
func addRoutes(link rtnl.Summary, a Addressing) error {
	existing, err := listRoutes()
	if err != nil {
		return err
	}
	// A route on the link comes first, since it may lead to another's gateway.
	a.Routes = slices.Concat(
		slices.DeleteFunc(slices.Clone(a.Routes), func(r Route) bool { return r.Gateway.IsValid() }),
		slices.DeleteFunc(slices.Clone(a.Routes), func(r Route) bool { return !r.Gateway.IsValid() }))
	var blocks []*netlink.Route
	for i, metric := range chooseMetrics(link, a, existing) {
		r := a.Routes[i]
		request := r.request(link, metric)
		if r.Block == 0 && metric != r.metric(a.Rank) {
			request.Protocol = movedProtocol
		}
		err = r.checkNumbers(metric)
		if err == nil {
			// Among a link's own routes, this has the outcome that the stock plugins have.
			err = netlink.RouteAddEcmp(request)
		}
		switch {
		case err == nil && r.Block != 0:
			blocks = append(blocks, request)
		case err != nil && !errors.Is(err, unix.EEXIST):
			err = fmt.Errorf("add the route to %s: %w", r.Destination, r.explain(err, a.Addresses))
			for _, block := range blocks {
				err = errors.Join(err, netlink.RouteDel(block))
			}
			return err
		}
	}
	return nil
}

func (r Route) request(link rtnl.Summary, metric int) *netlink.Route {
	request := &netlink.Route{
		Dst: IPNet(r.Destination.Masked()), Gw: r.Gateway.AsSlice(), Type: int(r.Block),
		Priority: metric, MTU: r.MTU, AdvMSS: r.AdvMSS, Table: r.Table, Scope: r.Scope,
	}
	if r.Block != 0 {
		return request
	}
	request.LinkIndex = link.Index
	if !r.Gateway.IsValid() && r.Scope == netlink.SCOPE_UNIVERSE {
		request.Scope = netlink.SCOPE_LINK
	}
	return request
}

// checkNumbers refuses what package netlink would drop or cut short.
func (r Route) checkNumbers(metric int) error {
	names := []string{"metric", "mtu", "advmss", "table"}
	for i, number := range []int{metric, r.MTU, r.AdvMSS, r.Table} {
		if number < 0 || int64(number) > math.MaxUint32 {
			return fmt.Errorf("its %s would be %d: use 0 to %d", names[i], number, uint32(math.MaxUint32))
		}
	}
	return nil
}

// explain names the gateway in an error of the kernel's.
func (r Route) explain(err error, addresses []netip.Prefix) error {
	if !r.Gateway.IsValid() {
		return err
	}
	if cause := r.CheckGateway(addresses); cause != nil {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	if slices.ContainsFunc(addresses, func(own netip.Prefix) bool { return own.Addr() == r.Gateway }) {
		return fmt.Errorf("the gateway %s is the link's own address: keep it out of the range that containers get (%w)", r.Gateway, err)
	}
	return fmt.Errorf("through the gateway %s: %w", r.Gateway, err)
}

// CheckGateway fails unless a link in those subnets has the route's gateway for a neighbour.
func (r Route) CheckGateway(subnets []netip.Prefix) error {
	switch {
	case r.Gateway.Is6() != isIPv6(r.Destination):
		return fmt.Errorf("the gateway %s is of the other IP version: give one of the destination's", r.Gateway)
	case r.Gateway.Is6() && r.Gateway.IsLinkLocalUnicast(), anyContains(subnets, r.Gateway):
		return nil
	}
	return fmt.Errorf("the gateway %s is outside the link's subnets %v: give one inside them, or widen the subnet", r.Gateway, subnets)
}

func anyContains(subnets []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(ip) })
}

// indexOfBlock finds the block with the route's metric or the next higher one, or else
// the nearest that a tie has lowered. The kernel lists the lowest metric first.
func (r Route) indexOfBlock(routes []netlink.Route) int {
	found := -1
	for i, have := range routes {
		// Netavark's own routes are "static".
		if r.Block != 0 && Block(have.Type) == r.Block && r.sharesDestination(have) && have.Table == r.table() && have.Protocol == unix.RTPROT_BOOT {
			found = i
			if have.Priority >= r.Metric {
				break
			}
		}
	}
	return found
}

// Unblock removes those of a link's routes that block. Call it before the link goes:
// without it, the same routes of another NIC cannot be told from its own, and stay.
func (s *Sandbox) Unblock(name string, routes []Route) error {
	return namespace.Do(s.file, func() error {
		links, err := netlink.LinkList()
		if err != nil {
			return fmt.Errorf("list the container's links: %w", err)
		}
		present := slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Attrs().Name == name })
		if !present && slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Type() == "tuntap" }) {
			return nil
		}
		existing, err := listRoutes()
		for _, r := range routes {
			i := r.indexOfBlock(existing)
			if i < 0 {
				continue
			}
			if failure := netlink.RouteDel(&existing[i]); failure != nil && !errors.Is(failure, unix.ESRCH) {
				err = errors.Join(err, fmt.Errorf("remove the route to %s: %w", r.Destination, failure))
			}
		}
		return err
	})
}
