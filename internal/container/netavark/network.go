package netavark

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// network is what `podman network create` describes. Its lease ranges are for podman alone.
type network struct {
	Name string `json:"name"`
	// Interface is from --interface-name, podman's other way to name a parent.
	Interface   string            `json:"network_interface"`
	Internal    bool              `json:"internal"`
	IPv6        bool              `json:"ipv6_enabled"`
	NameServers []string          `json:"network_dns_servers"`
	Subnets     []subnet          `json:"subnets"`
	Routes      []route           `json:"routes"`
	IPAM        map[string]string `json:"ipam_options"`
	Options     map[string]string `json:"options"`
}

type subnet struct {
	Prefix  netip.Prefix `json:"subnet"`
	Gateway netip.Addr   `json:"gateway"`
}

type route struct {
	Destination netip.Prefix `json:"destination"`
	Gateway     netip.Addr   `json:"gateway"`
	Metric      *uint32      `json:"metric"`
	Type        string       `json:"route_type"`
}

// routeTypes are those of netavark.
var routeTypes = map[string]container.Block{
	"": 0, "unicast": 0, "blackhole": container.Blackhole, "unreachable": container.Unreachable, "prohibit": container.Prohibit,
}

// netavarkMetric is the one that netavark's bridge gives a route.
const netavarkMetric = 100

const ipamDriver = "driver"

func (n network) wantsAddresses() bool { return n.IPAM[ipamDriver] != "none" }

func (n network) prefixes() (prefixes []netip.Prefix) {
	for _, s := range n.Subnets {
		prefixes = append(prefixes, s.Prefix)
	}
	return prefixes
}

// parse refuses a network on which no container can run as it says. The Parent of its
// result is still a wish for [container.ChoosePort].
func (n network) parse() (options, error) {
	o := options{Spec: nic.Spec{Parent: n.Interface}}
	for _, name := range slices.Sorted(maps.Keys(n.Options)) {
		err := o.set(name, n.Options[name])
		if err != nil {
			return o, badOption(name, err)
		}
	}
	err := container.CheckPortSyntax([]string{o.Parent})
	if err != nil {
		return o, badOption(string(nic.KeyParent), err)
	}
	return o, cmp.Or(n.checkIPAM(), n.checkRoutes())
}

func (n network) checkIPAM() error {
	switch driver := n.IPAM[ipamDriver]; driver {
	case "none":
		if len(n.Subnets) > 0 {
			return errors.New("--ipam-driver none gives no address from a --subnet: leave one of the two out")
		}
	case "", "host-local":
		if len(n.Subnets) == 0 {
			return errors.New("the network has no subnet, so its containers would get no address: " +
				"create it with --subnet, or with --ipam-driver none if they need none")
		}
	case "dhcp":
		return errors.New("--ipam-driver dhcp works only with podman's own macvlan driver: " +
			"give a --subnet, or --ipam-driver none and run a DHCP client in the container")
	default:
		return fmt.Errorf("there is no --ipam-driver %.40q: use host-local or none", driver)
	}
	return nil
}

func (n network) checkRoutes() error {
	for _, r := range n.Routes {
		block, known := routeTypes[r.Type]
		var err error
		switch {
		case !r.Destination.IsValid():
			return errors.New("a --route has no destination: give one such as 203.0.113.0/24")
		case !known:
			err = fmt.Errorf("there is no route_type %.40q: use unicast, blackhole, unreachable or prohibit", r.Type)
		case block != 0 && r.Gateway.IsValid():
			err = fmt.Errorf("the route_type %s takes no gateway: leave %s out", r.Type, r.Gateway)
		case block == 0 && !r.Gateway.IsValid():
			err = errors.New("it has no gateway: give one, or a route_type that blocks")
		case block == 0:
			err = container.Route{Destination: r.Destination, Gateway: r.Gateway}.CheckGateway(n.prefixes())
		}
		if err != nil {
			return fmt.Errorf("--route %s: %w", r.Destination, err)
		}
	}
	return nil
}

// checkNew refuses what would have no effect, or fail only later. A stored network
// is not held to this.
func (n network) checkNew(o options) error {
	hasIPv6 := slices.ContainsFunc(n.Subnets, func(s subnet) bool { return s.Prefix.Addr().Is6() })
	switch {
	case n.Interface != "" && n.Interface != o.Parent:
		return fmt.Errorf("--interface-name %.40q and -o parent=%.40q both name the port: leave one out", n.Interface, o.Parent)
	case n.IPv6 && !hasIPv6 && n.wantsAddresses():
		return errors.New("--ipv6 cannot choose a subnet for the port's segment: give an IPv6 --subnet too")
	case len(n.NameServers) > 0:
		return errors.New("--dns (network_dns_servers) is for podman's name server, which needs a bridge: give --dns to `podman run`")
	}
	for _, name := range slices.Sorted(maps.Keys(n.IPAM)) {
		if name != ipamDriver {
			return fmt.Errorf("ipam_options has no %.40q: use --subnet, --gateway and --ip-range", name)
		}
	}
	return explain(container.CheckMTU(o.MTU, n.prefixes()))
}

// addressing adds to the network's own routes a default one for each family, through
// its first gateway.
func (n network) addressing(leases []lease, o options, link string) container.Addressing {
	metric := netavarkMetric + container.PodmanRank(link)
	if o.metric != nil {
		metric = *o.metric
	}
	a := container.Addressing{NoAutoconf: true, Routes: n.ownRoutes(metric)}
	for _, l := range leases {
		a.Addresses, a.Gateways = append(a.Addresses, l.Address), append(a.Gateways, l.Gateway)
		everywhere := netip.PrefixFrom(l.Gateway, 0).Masked()
		route := container.Route{Destination: everywhere, Gateway: l.Gateway, Metric: metricFor(everywhere, metric)}
		routed := slices.ContainsFunc(a.Routes, func(r container.Route) bool { return r.Destination == everywhere && r.Metric == route.Metric })
		if l.Gateway.IsValid() && !routed && !n.Internal && !o.noDefaultRoute {
			a.Routes = append(a.Routes, route)
		}
	}
	return a
}

// ownRoutes are those of --route. One without a metric gets that of the default
// routes, so that the same link wins for all. One that blocks gives way to nobody's.
func (n network) ownRoutes(metric int) (routes []container.Route) {
	for _, r := range n.Routes {
		own := container.Route{Destination: r.Destination, Gateway: r.Gateway, Metric: metric, Block: routeTypes[r.Type]}
		if r.Metric != nil {
			own.Metric = int(*r.Metric)
		} else if own.Block != 0 {
			own.Metric = netavarkMetric
		}
		own.Metric = metricFor(own.Destination, own.Metric)
		routes = append(routes, own)
	}
	return routes
}

// metricFor keeps 0 the best metric. In IPv6 the kernel would make 1024 of it.
func metricFor(destination netip.Prefix, metric int) int {
	if destination.Addr().Is6() {
		return max(metric, 1)
	}
	return metric
}
