package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/verbs"
)

// Find returns the port behind an interface name or altname, a verbs device
// such as mlx5_0, or a PCI address. It refuses, saying what to use instead,
// whatever would not get all of its frames.
func Find(name string) (Location, error) {
	m, err := survey()
	if err != nil {
		return Location{}, err
	}
	return m.find(name)
}

// List returns the ports that [Find] accepts.
func List() ([]Location, error) {
	m, err := survey()
	if err != nil {
		return nil, err
	}
	if len(m.devices) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrNoDevices, m.whyNoDevices())
	}
	return m.usable(), nil
}

// listedDevice is a verbs device, and what sysfs says of it.
type listedDevice struct {
	verbs.Device
	function function
	ports    int // 0 if sysfs does not show the device
}

func describeDevice(device verbs.Device) listedDevice {
	function, ports := functionOf(device), listDir(device.Path, "ports")
	if len(ports) == 0 { // it may have been renamed this moment
		device = device.Renamed()
		ports = listDir(device.Path, "ports")
	}
	return listedDevice{device, function, len(ports)}
}

// machine holds the verbs devices, and answers questions about interfaces.
type machine struct {
	kernel
	sysfs   string
	devices []listedDevice
}

func survey() (*machine, error) {
	devices, err := verbs.Devices()
	if err != nil && !errors.Is(err, syscall.ENOSYS) {
		return nil, err
	}
	m := &machine{kernel: host{}, sysfs: connectx.SysfsRoot()}
	for _, device := range devices {
		m.devices = append(m.devices, describeDevice(device))
	}
	return m, nil
}

func (m *machine) find(name string) (Location, error) {
	link, err := m.byName(name)
	if err == nil {
		return m.behind(link)
	}
	if !errors.Is(err, ErrNotFound) {
		return Location{}, err
	}
	typed := strings.ToLower(name)
	isNamed := func(f function) bool {
		return f.pciAddress() != "" && (f.name() == typed || f.name() == "0000:"+typed)
	}
	for _, device := range m.devices {
		if device.Name == name || isNamed(device.function) {
			return m.ofFunction(device.function)
		}
	}
	functions := m.cardFunctions()
	if i := slices.IndexFunc(functions, isNamed); i >= 0 {
		return m.ofFunction(functions[i])
	}
	return Location{}, m.unknownName(name)
}

// behind returns the port that carries an interface.
func (m *machine) behind(link rtnl.Summary) (Location, error) {
	if link.InfiniBand {
		return Location{}, infiniBandError(fmt.Sprintf("%q", link.Name))
	}
	if link.Kind == "bond" {
		return m.behindBond(link, rtnl.Summary{})
	}
	if link.Master != 0 {
		master, err := m.byIndex(link.Master)
		if err != nil {
			return Location{}, err
		}
		if master.Kind == "bond" {
			return m.behindBond(master, link)
		}
		if err := m.checkMaster(master); err != nil {
			return Location{}, err
		}
	}
	device, ok := m.deviceOf(link)
	if !ok {
		return Location{}, m.whyNoPort(link)
	}
	return m.locate(device, link)
}

// checkMaster refuses a master that gets some of its frames by another way than
// through the port.
func (m *machine) checkMaster(master rtnl.Summary) error {
	if master.Kind == "team" { // the card treats it as a bond
		_, err := m.behindBond(master, rtnl.Summary{})
		return err
	}
	if driver, _ := m.driver(master); driver == hyperVDriver {
		return hyperVError(master)
	}
	return nil
}

// portsOf returns the ports behind a function's interfaces, and the first
// reason for leaving one out.
func (m *machine) portsOf(f function) (found []Location, refusal error) {
	for _, link := range m.interfacesOf(f) {
		location, err := m.behind(link)
		switch {
		case err != nil:
			refusal = cmp.Or(refusal, err)
		case !slices.Contains(found, location):
			found = append(found, location)
		}
	}
	if len(found) == 0 && refusal == nil {
		refusal = m.whyNoInterface(f)
	}
	return found, refusal
}

// ofFunction returns the one port of a function.
func (m *machine) ofFunction(f function) (Location, error) {
	found, err := m.portsOf(f)
	switch len(found) {
	case 0:
		return Location{}, err
	case 1:
		return found[0], nil
	}
	return Location{}, fmt.Errorf("%s has several ports; name one of the interfaces %s", found[0].Device, quotedNames(found, " or "))
}

func (m *machine) refresh(old Location) (Location, error) {
	if old.Bond && old.named == "" {
		if bond, err := m.byIndex(old.Index); err == nil && bond.Kind == "bond" {
			return m.behind(bond)
		}
	}
	if _, err := m.byName(old.Interface); old.Bond && old.named == "" && errors.Is(err, ErrNotFound) {
		old.named = old.device.function // the port stays, and is followed into its next bond
	}
	if !old.named.has() {
		return m.find(old.Interface)
	}
	found, err := m.portsOf(old.named)
	if len(found) == 0 {
		return Location{}, err
	}
	for _, same := range []func(Location) bool{
		func(l Location) bool { return l.Index == old.Index },
		func(l Location) bool { return l.Port == old.Port },
		func(l Location) bool { return l.device.ports != old.device.ports && len(found) == 1 }, // the e-switch's mode has changed
		func(l Location) bool { return l.Interface == old.Interface },
	} {
		if i := slices.IndexFunc(found, same); i >= 0 {
			return found[i], nil
		}
	}
	return Location{}, cmp.Or(err, fmt.Errorf("%w: port %d of %s has none in this network namespace", ErrNotFound, old.Port, old.named.name()))
}

func (m *machine) check(old Location, link rtnl.Summary) error {
	now, err := m.behind(link)
	if err == nil && (now.device.function != old.device.function || now.Port != old.Port) {
		return fmt.Errorf("the frames of %q now arrive on port %d of %s, and no longer on port %d of %s", link.Name, now.Port, now.Device, old.Port, old.Device)
	}
	return err
}

// usable lists each port once, in the order of the interfaces.
func (m *machine) usable() []Location {
	var all []Location
	for _, device := range m.devices {
		for _, link := range m.interfacesOf(device.function) {
			// The advice for a refusal would list the usable ports in its turn.
			if _, ok := m.deviceOf(link); !ok {
				continue
			}
			if location, err := m.behind(link); err == nil {
				all = append(all, location)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Location) int { return a.Index - b.Index })
	return slices.CompactFunc(all, func(a, b Location) bool { return a.Index == b.Index })
}
