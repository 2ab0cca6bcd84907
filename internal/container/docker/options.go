package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Our own options, beside [container.Options].
const (
	parentOption      = "parent"
	defaultPoolOption = "default_pool"
	ownerOption       = "owner"
)

// Docker's options are in libnetwork/netlabel/labels.go.
const (
	dockers          = "com.docker.network."
	mtuOption        = dockers + "driver.mtu"
	linkPrefixOption = dockers + "container_iface_prefix"
	portsOption      = dockers + "portmap"
)

// options are a network's -o flags.
type options struct {
	nic.Spec
	linkPrefix  string
	defaultPool bool
	// givenBy names the option that has given each setting.
	givenBy map[nic.Key]string
}

func parseOptions(given map[string]string, n network) (options, error) {
	o := options{linkPrefix: "eth", givenBy: map[nic.Key]string{}}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if err := o.set(name, given[name], n); err != nil {
			return o, optionError(name, err)
		}
	}
	return o, nil
}

func (o *options) set(name, value string, n network) (err error) {
	switch name {
	case parentOption:
		var vlan string
		if o.Parent, vlan = splitVLAN(value); vlan != "" {
			err = o.give(name, nic.KeyVLAN, vlan)
		}
	case defaultPoolOption:
		o.defaultPool, err = parseSwitch(value)
	case mtuOption:
		err = o.give(name, nic.KeyMTU, value)
	case linkPrefixOption:
		// Docker appends a number.
		o.linkPrefix, err = cmp.Or(value, o.linkPrefix), nic.ValidateName(value+"0")
	case "macvlan_mode":
		if value == "private" {
			err = o.give(name, nic.KeyPrivate, "true")
		} else if value != "bridge" && value != "" {
			err = fmt.Errorf("got %.40q, want bridge or private: to keep the containers from each other, use -o private=true", value)
		}
	case string(nic.KeyMode):
		if err = o.give(name, nic.KeyMode, value); err != nil {
			err = fmt.Errorf("%w; for bridge or private, the option is macvlan_mode", err)
		}
	case "ipvlan_mode", "ipvlan_flag":
		err = errors.New("each container has a MAC of its own, as with macvlan: leave it out, and use -o private=true to keep the containers from each other")
	case dockers + "enable_ipv4":
		err = checkFamily(value, n.has(netip.Addr.Is4), "--ipv4")
	case dockers + "enable_ipv6":
		err = checkFamily(value, n.has(netip.Addr.Is6), "--ipv6")
	case dockers + "advertise_addr_nmsgs", dockers + "advertise_addr_ms": // The engine acts on these.
	default:
		if err = o.give(name, nic.Key(name), value); errors.Is(err, container.ErrNoOption) {
			err = fmt.Errorf("%w: use %s or one of %v", err, parentOption, container.Options())
		}
	}
	return err
}

// give sets a NIC's setting, unless another option has given it another value.
func (o *options) give(name string, key nic.Key, value string) error {
	var alone nic.Spec
	if err := container.SetOption(&alone, key, value); err != nil {
		return err
	}
	next := o.With(alone, []nic.Key{key})
	if other, given := o.givenBy[key]; given && len(next.Differences(o.Spec)) > 0 {
		return fmt.Errorf("it contradicts the option %q: give only one of them", other)
	}
	o.Spec, o.givenBy[key] = next, name
	return nil
}

// checkFamily is for an option on which only newer engines act.
func checkFamily(value string, has bool, flag string) error {
	wanted, err := parseSwitch(value)
	if err == nil && wanted != has {
		return fmt.Errorf("the network's subnets do not agree with it: use %s=%t", flag, wanted)
	}
	return err
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("got %.40q, want true or false", text)
	}
	return on, nil
}

// dottedVLAN leaves out lists, and PCI addresses such as 03:00.1.
var dottedVLAN = regexp.MustCompile(`^([^:,]+)\.([0-9]+)$`)

// splitVLAN reads a parent as macvlan does: it may be a VLAN device, or one such as
// eth0.10 that does not exist yet. We need no such device, since the NIC tags its frames.
func splitVLAN(parent string) (port, vlan string) {
	link, err := netlink.LinkByName(parent)
	if parts := dottedVLAN.FindStringSubmatch(parent); err != nil && parts != nil {
		return parts[1], parts[2]
	}
	if device, ok := link.(*netlink.Vlan); ok && device.VlanProtocol == netlink.VLAN_PROTOCOL_8021Q && device.NetNsID < 0 {
		if below, err := netlink.LinkByIndex(device.ParentIndex); err == nil {
			return below.Attrs().Name, strconv.Itoa(device.VlanId)
		}
	}
	return parent, ""
}

// applyEndpointOptions gives a Spec those of --driver-opt, and returns the owner that they name.
func applyEndpointOptions(s *nic.Spec, given map[string]json.RawMessage) (owner string, err error) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		// A user's values are text. All others are the engine's, such as lists of ports.
		var value *string
		if json.Unmarshal(given[name], &value) != nil || value == nil {
			continue
		}
		switch name {
		case ownerOption:
			owner = *value
		case dockers + "endpoint.macaddress", dockers + "endpoint.sysctls": // The engine acts on these.
		case dockers + "endpoint.ifname":
			err = fmt.Errorf("only Docker's own drivers can name the link: give the network -o %s", linkPrefixOption)
		default:
			if err = container.SetOption(s, nic.Key(name), *value); errors.Is(err, container.ErrNoOption) {
				err = fmt.Errorf("%w: use %s or one of %v", err, ownerOption, container.Options())
			}
		}
		if err != nil {
			return "", optionError(name, err)
		}
	}
	return owner, nil
}

func optionError(name string, err error) error { return fmt.Errorf("option %.60q: %w", name, err) }

// explain names the flag or option at fault, if the error has one.
func explain(err error) error {
	cause, ok := errors.AsType[*nic.SettingError](err)
	switch {
	case !ok:
	case cause.Setting == nic.KeyMAC:
		return fmt.Errorf("--mac-address: %w", err)
	case cause.Setting == nic.KeyParent, slices.Contains(container.Options(), cause.Setting):
		return optionError(string(cause.Setting), err)
	}
	return err
}
