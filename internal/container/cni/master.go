package cni

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// masterOf returns the entries of the field "master", for [container.ChoosePort].
func masterOf(fields []field) ([]string, error) {
	for _, f := range fields {
		if !f.is("master") || f.isNull() || f.says("") {
			continue
		}
		entries, err := f.texts()
		if err == nil && (len(entries) == 0 || entries[0] == "") {
			err = errors.New("the list names no port: name one, or remove the field")
		}
		if err == nil {
			err = container.CheckPortSyntax(entries)
		}
		if err != nil {
			return nil, f.refuse(err)
		}
		return entries, nil
	}
	return nil, nil
}

// checkPortSource refuses ipvlan's way to get a master, from an earlier plugin that names
// one of the host's links and nothing else.
func (c *config) checkPortSource() error {
	earlier := c.previous.Interfaces
	if len(c.master) > 0 || len(earlier) != 1 || earlier[0].Sandbox != "" {
		return nil
	}
	return badField("master", fmt.Errorf("the link %.40q of an earlier plugin is not taken for it: name the port here", earlier[0].Name))
}

// links looks at the host's links.
type links interface {
	LinkByName(name string) (netlink.Link, error)
	LinkByIndex(index int) (netlink.Link, error)
}

// choosePort completes the settings with this node's port.
func (c *config) choosePort(daemon container.Daemon) (err error) {
	if err = c.lookBelowVLAN(&netlink.Handle{}); err != nil {
		return err
	}
	if c.settings.Parent, err = container.ChoosePort(daemon, c.master, c.settings.VLAN); err != nil {
		return c.explain(nic.Cure(err, nic.KeyParent, ""))
	}
	return nil
}

// lookBelowVLAN replaces a master that is a VLAN device by its port, VLAN and MTU. That puts
// the container on the network where macvlan would.
func (c *config) lookBelowVLAN(host links) error {
	names := strings.Split(strings.Join(c.master, ","), ",")
	for _, name := range names {
		name = strings.TrimSpace(name)
		link, _ := host.LinkByName(name) // What is no link may be a pattern or a PCI address.
		device, isVLAN := link.(*netlink.Vlan)
		if !isVLAN {
			continue
		}
		refuse := func(reason string) error {
			return badField("master", fmt.Errorf("%q is a VLAN device %s", name, reason))
		}
		port, err := host.LinkByIndex(device.ParentIndex)
		switch {
		case err != nil || device.NetNsID >= 0:
			return refuse("of a link in another namespace: name a port of this one")
		case device.VlanProtocol == netlink.VLAN_PROTOCOL_8021AD || port.Type() == device.Type():
			return refuse(`with other tags than one of 802.1Q: name the port, give "allow": ["vlan:N"], and tag in the container`)
		case len(names) > 1:
			return refuse(fmt.Sprintf(`in a list of ports: list %q, and write "vlan": %d`, port.Attrs().Name, device.VlanId))
		case c.settings.VLAN != 0:
			return refuse(fmt.Sprintf(`and %q would add a second tag: name %q, or remove that field`, c.fieldOf[nic.KeyVLAN], port.Attrs().Name))
		case c.settings.MTU > device.MTU:
			return badField(c.fieldOf[nic.KeyMTU], fmt.Errorf("%q has an MTU of %d: use at most that", name, device.MTU))
		}
		c.master, c.settings.VLAN = []string{port.Attrs().Name}, device.VlanId
		if device.MTU < port.Attrs().MTU {
			c.settings.MTU = cmp.Or(c.settings.MTU, device.MTU)
		}
	}
	return nil
}

// findPort is choosePort for STATUS: it fails where the daemon would refuse the port.
func (c *config) findPort(daemon container.Daemon) (err error) {
	if err = c.lookBelowVLAN(&netlink.Handle{}); err != nil {
		return err
	}
	if c.settings.Parent, err = container.FindPort(daemon, c.master, c.settings.VLAN); err != nil {
		return badField("master", err)
	}
	return nil
}

// checkPortMTU fails if the port that has been chosen is too small for the network's frames.
func (c *config) checkPortMTU() error {
	if port, err := netlink.LinkByName(c.settings.Parent); err == nil && c.settings.MTU > port.Attrs().MTU {
		return badField("mtu", fmt.Errorf("%q has an MTU of %d: use at most that", c.settings.Parent, port.Attrs().MTU))
	}
	return nil
}
