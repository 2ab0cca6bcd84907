package netavark

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/setting"
)

// network is what `podman network create` describes.
type network struct {
	Name string `json:"name"`
	// Interface is from --interface-name, podman's other way to name a parent.
	Interface string   `json:"network_interface"`
	Internal  bool     `json:"internal"`
	Subnets   []subnet `json:"subnets"`
	Routes    []struct {
		Destination netip.Prefix `json:"destination"`
		Gateway     netip.Addr   `json:"gateway"`
		Metric      uint32       `json:"metric"`
	} `json:"routes"`
	IPAM struct {
		Driver string `json:"driver"`
	} `json:"ipam_options"`
	Options map[string]string `json:"options"`
}

type subnet struct {
	Prefix  netip.Prefix `json:"subnet"`
	Gateway netip.Addr   `json:"gateway"`
}

// options are a network's -o flags.
type options struct {
	container.Settings
	runDir         string
	metric         int
	noDefaultRoute bool
}

const runDirOption = "run_dir"

// defaultMetric is the one that netavark's own drivers give a default route.
const defaultMetric = 100

func (n network) parse() (options, error) {
	o := options{Settings: container.Settings{Parent: n.Interface}, metric: defaultMetric}
	for _, name := range slices.Sorted(maps.Keys(n.Options)) {
		err := o.set(name, n.Options[name])
		if err != nil {
			return o, fmt.Errorf("option %.40q: %w", name, err)
		}
	}
	if n.IPAM.Driver == "dhcp" {
		return o, errors.New("--ipam-driver dhcp works only with podman's own macvlan driver: give a --subnet, or run a DHCP client in the container")
	}
	return o, explain(o.Validate())
}

func (o *options) set(name, value string) (err error) {
	switch name {
	case "parent":
		o.Parent = value
	case "vlan":
		o.VLAN, err = parseNumber(value)
	case "mtu":
		o.MTU, err = parseNumber(value)
	case "queues":
		o.Queues, err = parseNumber(value)
	case "trust":
		o.Trust = value
	case "metric":
		o.metric, err = parseNumber(value)
	case "no_default_route":
		o.noDefaultRoute, err = strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("got %.40q, want true or false", value)
		}
	case runDirOption:
		o.runDir = value
		if !filepath.IsAbs(value) {
			return errors.New("it must be an absolute path")
		}
	default:
		return errors.New("there is no such option: use parent, vlan, mtu, queues, trust, metric, no_default_route or " + runDirOption)
	}
	return err
}

func parseNumber(text string) (int, error) {
	number, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("got %.40q, want a whole number, 0 or more", text)
	}
	return int(number), nil
}

// explain names the option at fault, if the error has one.
func explain(err error) error {
	var cause *setting.Error
	if !errors.As(err, &cause) {
		return err
	}
	if cause.Setting == setting.MAC || cause.Setting == setting.TakeParentMAC {
		return fmt.Errorf("--mac-address: %w", err)
	}
	name, known := map[setting.Name]string{
		setting.Parent: "parent", setting.VLAN: "vlan", setting.MTU: "mtu", setting.Queues: "queues", setting.Trust: "trust",
	}[cause.Setting]
	if !known {
		return err
	}
	return fmt.Errorf("option %q: %w", name, err)
}

// addressing gives each family a default route through its first gateway, and
// adds the network's own routes.
func (n network) addressing(leases []lease, o options) (a container.Addressing) {
	for _, l := range leases {
		a.Addresses = append(a.Addresses, l.Address)
		everywhere := netip.PrefixFrom(l.Gateway, 0).Masked()
		routed := slices.ContainsFunc(a.Routes, func(r container.Route) bool { return r.Destination == everywhere })
		if l.Gateway.IsValid() && !routed && !n.Internal && !o.noDefaultRoute {
			a.Routes = append(a.Routes, container.Route{Destination: everywhere, Gateway: l.Gateway, Metric: o.metric})
		}
	}
	for _, r := range n.Routes {
		a.Routes = append(a.Routes, container.Route{Destination: r.Destination, Gateway: r.Gateway, Metric: int(r.Metric)})
	}
	return a
}
