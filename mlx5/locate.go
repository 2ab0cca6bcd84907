package mlx5

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/linux/rdmanl"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/verbs"
)

// This file ties an interface to its function, its verbs device and its port.

func (f function) listsRepresentor(name string) bool {
	return connectx.NamesRepresentor(f.read("net", name, "phys_port_name"))
}

// isInSwitchdevMode takes the child that Linux 5.11 makes for the representors, or one of those.
func (f function) isInSwitchdevMode() bool {
	return f.auxiliary("eth-rep") != "" || slices.ContainsFunc(f.list("net"), f.listsRepresentor)
}

func isRepresentor(f function, link rtnl.Summary) bool {
	return connectx.NamesRepresentor(link.PortName) || f.lists(link) && f.listsRepresentor(link.Name)
}

// functionAmong returns the function that an interface belongs to. The driver's
// answer holds in any namespace, so it comes before that of sysfs.
func (m *machine) functionAmong(functions []function, link rtnl.Summary) (function, bool) {
	_, bus := m.driver(link)
	i := slices.IndexFunc(functions, func(f function) bool { return f != "" && f.name() == bus })
	if i < 0 && !pciAddress.MatchString(bus) {
		i = slices.IndexFunc(functions, func(f function) bool { return f.lists(link) })
	}
	if i < 0 {
		return "", false
	}
	return functions[i], true
}

// deviceOf returns the verbs device on an interface's own function. A device on
// another function may have a port for it too, but the rules made there would
// not see its frames.
func (m *machine) deviceOf(link rtnl.Summary) (listedDevice, bool) {
	functions := make([]function, len(m.devices))
	for i, device := range m.devices {
		functions[i] = device.function
	}
	f, ok := m.functionAmong(functions, link)
	if !ok {
		return listedDevice{}, false
	}
	return m.devices[slices.Index(functions, f)], true
}

// interfacesOf lists a function's interfaces in this network namespace, without
// the representors.
func (m *machine) interfacesOf(f function) []rtnl.Summary {
	var links []rtnl.Summary
	add := func(link rtnl.Summary, err error) {
		if err != nil || isRepresentor(f, link) {
			return
		}
		if _, ok := m.functionAmong([]function{f}, link); ok {
			links = append(links, link)
		}
	}
	for _, name := range f.list("net") {
		if !f.listsRepresentor(name) {
			add(m.byName(name))
		}
	}
	i := slices.IndexFunc(m.devices, func(d listedDevice) bool { return d.function == f })
	if len(links) == 0 && i >= 0 { // sysfs may show another namespace
		ports, _ := m.portsByNetlink(m.devices[i])
		for _, index := range slices.Sorted(maps.Keys(ports)) {
			add(m.byIndex(index))
		}
	}
	return links
}

// portsByNetlink maps interface indexes to ports. It is empty without RDMA netlink.
func (m *machine) portsByNetlink(device listedDevice) (map[int]rdmanl.Port, error) {
	ports, err := m.rdmaPorts(device.Name)
	if errors.Is(err, rdmanl.ErrAbsent) {
		return nil, nil
	}
	if now := device.Renamed().Name; err != nil && now != device.Name {
		return m.rdmaPorts(now)
	}
	return ports, err
}

// portOf returns the port of a device that carries one of its interfaces. It
// never guesses: in switchdev mode the uplink is the last port, and on a BlueField
// the first is the host's representor. mlx5 does not set dev_port.
func (m *machine) portOf(device listedDevice, link rtnl.Summary) (rdmanl.Port, error) {
	names := listDir(device.Renamed().Path, "ports")
	if len(names) == 1 {
		return parsePort(names[0])
	}
	ports, err := m.portsByNetlink(device)
	if port, ok := ports[link.Index]; ok {
		return port, nil
	}
	// With RoCE on, a port's first GID names its interface.
	for _, name := range names {
		if device.function.lists(link) && readLine(device.Path, "ports", name, "gid_attrs", "ndevs", "0") == link.Name {
			return parsePort(name)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("find the port of %s that carries %q: %w", device.Name, link.Name, err)
	}
	return 0, unknownPortError(device, link)
}

func parsePort(name string) (rdmanl.Port, error) {
	port, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("read the number of a port: %w", err)
	}
	return rdmanl.Port(port), nil
}

// locate returns the port of a device that carries one of its interfaces.
func (m *machine) locate(device listedDevice, link rtnl.Summary) (Location, error) {
	if isRepresentor(device.function, link) {
		return Location{}, representorError(link)
	}
	port, err := m.portOf(device, link)
	if err != nil {
		return Location{}, err
	}
	if port > math.MaxUint8 {
		return Location{}, fmt.Errorf("%q is port %d of %s, and libibverbs reaches only the first %d; use one of the card's VFs or subfunctions, or %s",
			link.Name, port, device.Name, math.MaxUint8, legacyModeCure(device.function))
	}
	return Location{
		Interface: link.Name, Index: link.Index, MTU: link.MTU,
		Device: device.Name, Node: device.Node, Port: verbs.PortNumber(port), PCIAddress: device.function.pciAddress(),
		device: device, named: device.function,
	}, nil
}
