package mlx5

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/linux/rdmanl"
	"github.com/rdmatap/rdmatap/verbs"
)

// Location is an Ethernet port of a verbs device, and the kernel's interface
// for it as it was when the port was found.
type Location struct {
	// Interface is the bond if the port is a member of one.
	Interface  string
	Index, MTU int
	Bond       bool

	Device     string // such as mlx5_0
	Node       string // its character device under /dev/infiniband
	Port       verbs.PortNumber
	PCIAddress string // empty for a subfunction

	device listedDevice
	// named is the function of the interface that was asked for. In a bond that
	// need not be the device's, and it is empty if the bond itself was asked for.
	named function
}

// Refresh returns the same port as it is now. After a reload of the driver its
// device and its interface may have other names and numbers, and it may have
// joined or left a bond. A bond that has been deleted leaves its first port. If its
// PCI function is no longer there, the port is looked for by the interface's name.
func (l Location) Refresh() (Location, error) {
	m, err := survey()
	if err != nil {
		return Location{}, err
	}
	return m.refresh(l)
}

// IsBeside reports whether another port is on the same card.
func (l Location) IsBeside(other Location) bool {
	return other.Index != l.Index && other.device.function != l.device.function && slices.Contains(l.device.function.siblings(), other.device.function)
}

// Renamed reports whether the verbs device has got another name than Device,
// which no netlink event about its interface tells. It reads one small file.
func (l Location) Renamed() bool { return l.device.Renamed().Name != l.device.Name }

// Check says why the port would now miss some of its interface's frames, as when
// a bond has got a member that the card does not serve. For an interface that
// neither is nor has a master, it costs one netlink query.
func (l Location) Check() error {
	link, err := host{}.byIndex(l.Index)
	if err != nil || !l.Bond && link.Master == 0 {
		return err
	}
	m, err := survey()
	if err != nil {
		return err
	}
	return m.check(l, link)
}

// open opens the verbs device on the port's function. Its name may have changed,
// and after a reload its old name and its old node may be another card's.
func (l Location) open() (*verbs.Context, error) {
	if l.device.function == "" { // the caller filled the location in
		return verbs.Open(l.Device)
	}
	m, err := survey()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(m.devices, func(d listedDevice) bool { return d.function == l.device.function && d.ports == l.device.ports })
	if i < 0 {
		return nil, fmt.Errorf("open the device of %s: %w", l.device.function.name(), syscall.ENODEV)
	}
	return m.devices[i].Open()
}

// OutOfBuffer is how many frames the card has dropped for want of a receive
// buffer. It counts for all verbs programs on the port together. An error means
// that the number is unknown.
func (l Location) OutOfBuffer() (uint64, error) {
	const counter = "out_of_buffer"
	device := l.device.Renamed()
	if functionOf(device) != l.device.function || device.Path == "" {
		return 0, fmt.Errorf("read the %s counter of %s: %w", counter, l.Device, ErrGone)
	}
	text := readLine(device.Path, "ports", strconv.Itoa(int(l.Port)), "hw_counters", counter)
	if text == "" {
		text = readLine(device.Path, "hw_counters", counter)
	}
	count, err := strconv.ParseUint(text, 10, 64)
	if err == nil {
		return count, nil
	}
	// Sysfs has the counters only in the device's own network namespace.
	count, err = rdmanl.Counter(device.Name, rdmanl.Port(l.Port), counter)
	if err != nil {
		return 0, fmt.Errorf("sysfs has no %s counter for %s, and %w", counter, device.Name, err)
	}
	return count, nil
}
