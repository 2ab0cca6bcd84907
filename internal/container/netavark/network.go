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
	"github.com/rdmatap/rdmatap/internal/nic"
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
	nic.Spec
	runDir         string
	metric         int
	noDefaultRoute bool
}

const runDirOption = "run_dir"

// defaultMetric is the one that netavark's own drivers give a default route.
const defaultMetric = 100

func (n network) parse() (options, error) {
	o := options{Spec: nic.Spec{Parent: n.Interface}, metric: defaultMetric}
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
		err = container.SetOption(&o.Spec, nic.Key(name), value)
		if errors.Is(err, container.ErrNoOption) {
			return fmt.Errorf("%w: use parent, metric, no_default_route, %s or one of %v", err, runDirOption, container.Options())
		}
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
	var cause *nic.SettingError
	if !errors.As(err, &cause) {
		return err
	}
	switch cause.Setting {
	case nic.KeyMAC:
		return fmt.Errorf("--mac-address: %w", err)
	case nic.KeyParent, nic.KeyVLAN, nic.KeyMTU, nic.KeyQueues, nic.KeyTrust, nic.KeyAllow, nic.KeyPrivate:
		return fmt.Errorf("option %q: %w", cause.Setting, err)
	default:
		return err
	}
}

// addressing gives each family a default route through its first gateway, and
// adds the network's own routes.
func (n network) addressing(leases []lease, o options) (a container.Addressing) {
	for _, l := range leases {
		a.Addresses, a.Gateways = append(a.Addresses, l.Address), append(a.Gateways, l.Gateway)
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
