package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// This file words the reasons why an interface cannot be used, each with its cure.

const (
	loadDrivers  = "with a ConnectX card, load its drivers (modprobe -a mlx5_ib ib_uverbs) and install libmlx5 (ibverbs-providers)"
	useMacvlan   = "without a ConnectX card, a macvlan gives an interface a second MAC (ip link add link PARENT type macvlan)"
	tryAgain     = "its driver is being loaded, reloaded or reset; try again in a few seconds, and see dmesg if this lasts"
	hyperVDriver = "hv_netvsc"
)

// cardError is an error about a ConnectX that is there, but not ready for use.
type cardError struct{ error }

func (e cardError) Unwrap() []error { return []error{e.error, ErrNotReady} }

func infiniBandError(what string) error {
	return fmt.Errorf("%s is an InfiniBand port, which carries no Ethernet frames; use an Ethernet port, or switch this one with mlxconfig (LINK_TYPE_P1=ETH)", what)
}

func representorError(link rtnl.Summary) error {
	return fmt.Errorf("%q is a representor, whose traffic the e-switch decides; use the VF or subfunction that it stands for", link.Name)
}

func hyperVError(synthetic rtnl.Summary) error {
	return fmt.Errorf("%q is a Hyper-V interface, as on Azure: its VF gets only the frames for the interface's own MAC, and not all of those, and cannot be detached from it; "+
		"give the virtual machine a further NIC, or use an ipvlan on %[1]q", synthetic.Name)
}

const bondCure = "bond the two ports of one card in active-backup, balance-xor or 802.3ad mode, with no VFs on them and RoCE set alike, or use macvlan"

func splitBondError(bond, first, other rtnl.Summary) error {
	return fmt.Errorf("the members %q and %q of %s %q do not share one verbs device, so a share of the flows would be missed; %s",
		first.Name, other.Name, bond.Kind, bond.Name, bondCure)
}

func legacyModeCure(f function) string {
	return fmt.Sprintf("leave switchdev mode (devlink dev eswitch set pci/%s mode legacy)", f.name())
}

func unknownPortError(device listedDevice, link rtnl.Summary) error {
	return fmt.Errorf("%s has several ports, and neither RDMA netlink nor a GID says which one carries %q; see `rdma link`, and use a newer kernel, use one of the card's VFs, or %s",
		device.Name, link.Name, legacyModeCure(device.function))
}

// cardFunctions lists the PCI functions and subfunctions that mlx5_core drives.
func (m *machine) cardFunctions() []function {
	var all []function
	for _, dir := range connectx.FunctionDirs(m.sysfs) {
		all = append(all, function(dir))
	}
	return all
}

// whyNoPort explains why an interface has no port behind it.
func (m *machine) whyNoPort(link rtnl.Summary) error {
	if lower, err := m.byIndex(link.Below()); link.Below() != 0 && err == nil {
		if link.Kind == "vlan" {
			err := fmt.Errorf("%q is a VLAN device; use %q with VLAN %d", link.Name, lower.Name, link.VLAN)
			return nic.Cure(err, nic.KeyVLAN, strconv.Itoa(int(link.VLAN)))
		}
		return fmt.Errorf("%q is a %s device; use the interface under it, %q", link.Name, cmp.Or(link.Kind, "stacked"), lower.Name)
	}
	if link.Kind == "bridge" {
		return m.whyNoBridgePort(link)
	}
	if connectx.NamesRepresentor(link.PortName) {
		return representorError(link)
	}
	driver, bus := m.driver(link)
	if driver == hyperVDriver {
		return hyperVError(link)
	}
	if f, ok := m.functionAmong(m.cardFunctions(), link); ok {
		if len(m.devices) == 0 {
			return cardError{fmt.Errorf("%q is a ConnectX port, but there are %w here: %w", link.Name, ErrNoDevices, m.whyNoDevice(f))}
		}
		return cardError{fmt.Errorf("%q is a ConnectX port with %w: %w", link.Name, ErrNoPort, m.whyNoDevice(f))}
	}
	if driver == "mlx5_core" {
		return cardError{fmt.Errorf("%q is a ConnectX port with %w: sysfs does not show its function %s; mount /sys", link.Name, ErrNoPort, bus)}
	}
	if len(m.devices) == 0 {
		return fmt.Errorf("%q cannot be used: this machine has %w; %w; %s", link.Name, ErrNoDevices, m.whyNoDevices(), useMacvlan)
	}
	return fmt.Errorf("%q has %w; %s; %s", link.Name, ErrNoPort, m.usableInWords(), useMacvlan)
}

func (m *machine) whyNoBridgePort(bridge rtnl.Summary) error {
	ports := slices.DeleteFunc(m.usable(), func(l Location) bool {
		link, _ := m.byIndex(l.Index)
		return link.Master != bridge.Index
	})
	if len(ports) != 0 {
		return fmt.Errorf("%q is a bridge; use its port %s", bridge.Name, quotedNames(ports, " or "))
	}
	return fmt.Errorf("%q is a bridge with %w; %s", bridge.Name, ErrNoPort, m.usableInWords())
}

func (m *machine) whyNoBondPort(bond rtnl.Summary, members []rtnl.Summary) error {
	functions := m.cardFunctions()
	if len(members) == 0 && len(functions) != 0 {
		return cardError{fmt.Errorf("%s %q has no members, and so %w; give it the ports of a card", bond.Kind, bond.Name, ErrNoPort)}
	}
	for _, member := range members {
		if _, ok := m.functionAmong(functions, member); ok {
			return m.whyNoPort(member)
		}
	}
	return m.whyNoPort(bond)
}

// whyNoDevice explains why libibverbs lists no device for a function of a ConnectX.
func (m *machine) whyNoDevice(f function) error {
	class := filepath.Join(m.sysfs, "class", "infiniband_verbs")
	for _, node := range listDir(class) {
		if functionAt(class, node, "device") == f {
			return m.whyUnlisted(node, readLine(class, node, "ibdev"))
		}
	}
	child := f.auxiliary("rdma")
	switch {
	case f.auxiliary("multiport") != "":
		return errors.New("the card's dual-port RoCE mode gives its verbs device to the other port, where rules do not see this one's frames; use that port")
	case child == "" && f.auxiliary("rdma-rep") == "" && f.auxiliary("eth") != "":
		return whyNoRDMA(f)
	case !exists(class):
		return errors.New("the kernel module ib_uverbs is not loaded; run `modprobe -a mlx5_ib ib_uverbs` on the host, and list both in /etc/modules-load.d")
	case !exists(m.sysfs, "module", "mlx5_ib") && !exists(m.sysfs, "bus", "auxiliary", "drivers", "mlx5_ib.rdma"):
		return errors.New("the kernel module mlx5_ib is not loaded; run `modprobe mlx5_ib` on the host, and list it in /etc/modules-load.d")
	case child != "" && !f.has(child, "driver"):
		return fmt.Errorf("mlx5_ib is not bound to it; unless a reload is in progress, see dmesg and write %s to /sys/bus/auxiliary/drivers/mlx5_ib.rdma/bind", child)
	}
	return errors.New(tryAgain)
}

// whyUnlisted explains why libibverbs leaves out a device that the kernel has.
func (m *machine) whyUnlisted(node, device string) error {
	path := filepath.Join("/dev/infiniband", node)
	switch {
	case m.exclusiveRDMA() && !m.seesRDMADevice(device):
		return fmt.Errorf("RDMA namespaces are exclusive, and %s is in another one; run `rdma dev set %[1]s netns NAME` there, with this namespace's name", device)
	case !exists(path): // try_access_device in rdma-core
		return fmt.Errorf("%w; pass it into the container, or on a host run `udevadm trigger`", &fs.PathError{Op: "find the device node", Path: path, Err: fs.ErrNotExist})
	}
	return errors.New("libibverbs has no provider for it, unless it has only just appeared; install libmlx5 (ibverbs-providers)")
}

func (m *machine) seesRDMADevice(device string) bool {
	_, err := m.rdmaPorts(device)
	return err == nil
}

// whyNoRDMA is for a function that offers Ethernet alone, as subfunctions do by default.
func whyNoRDMA(f function) error {
	return fmt.Errorf("RDMA is switched off for it, unless a reload is in progress; run `devlink dev param set %s name enable_rdma value true cmode driverinit` and `devlink dev reload %[1]s`", f.devlink())
}

// whyNoDevices explains why libibverbs lists no device at all.
func (m *machine) whyNoDevices() error {
	if functions := m.cardFunctions(); len(functions) != 0 {
		return cardError{fmt.Errorf("for the ConnectX at %s, %w", functions[0].name(), m.whyNoDevice(functions[0]))}
	}
	return errors.New(loadDrivers)
}

// whyNoInterface explains why a function has no interface to use.
func (m *machine) whyNoInterface(f function) error {
	name := f.name()
	for _, device := range m.devices {
		if device.function != f {
			continue
		}
		name = device.Name
		if readLine(device.Path, "ports", "1", "link_layer") == "InfiniBand" {
			return infiniBandError(name)
		}
	}
	child := f.auxiliary("eth")
	switch {
	case f.has("net"):
		return fmt.Errorf("%w: %s has no Ethernet interface in this network namespace, other than representors; run where its interface is", ErrNotFound, name)
	case child != "" && !f.has(child, "driver"):
		return cardError{fmt.Errorf("%w: the Ethernet driver is not bound to %s; unless a reload is in progress, write %s to /sys/bus/auxiliary/drivers/mlx5_core.eth/bind", ErrNotFound, name, child)}
	}
	return cardError{fmt.Errorf("%w: %s has no Ethernet interface yet: %s", ErrNotFound, name, tryAgain)}
}

func (m *machine) unknownName(name string) error {
	err := fmt.Errorf("%w: %q is no interface, verbs device or PCI address of a card here; %s", ErrNotFound, name, m.usableInWords())
	for _, f := range m.cardFunctions() {
		// A subfunction has no interface until it is asked to.
		if f.pciAddress() != "" && !f.has("net") {
			return cardError{fmt.Errorf("%w; the ConnectX at %s has no interface at the moment, as while %s", err, f.name(), tryAgain)}
		}
	}
	return err
}

func (m *machine) usableInWords() string {
	usable := m.usable()
	if len(usable) == 0 {
		return "no port here is usable"
	}
	return "usable here: " + quotedNames(usable, ", ")
}

func quotedNames(locations []Location, separator string) string {
	names := make([]string, len(locations))
	for i, location := range locations {
		names[i] = strconv.Quote(location.Interface)
	}
	return strings.Join(names, separator)
}
