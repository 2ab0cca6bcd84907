package mlx5

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/devlink"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
)

// ErrNoPlace means that a MAC does not fit in the port's [AddressList].
var ErrNoPlace = errors.New("there is no place in the address list")

// AddressList is the card's copy of the MACs that a port's interface has and lists. The
// kernel cuts it to length by the MACs' last bytes, and tells only its own log
// (mlx5e_vport_context_update_addr_list in Linux). So a MAC too many may evict any other.
type AddressList struct {
	// Places includes that of the interface's own MAC.
	Places int
	// Required is set on a VF, which gets no frames for other MACs (esw_add_uc_addr). Any
	// other function gets those of the wire, but none that would be looped back.
	Required bool
	// Load differs after each reload of the driver. Until then devlink shows a length that has only been asked for.
	Load parent.Load

	// devices are those whose max_macs sets the length, and bond the one that they are in.
	devices []devlink.Device
	bond    string
}

// AddressList reads the list's length, as it is to be from the driver's next load on.
func (l Location) AddressList() AddressList {
	functions, list := []function{l.device.function}, AddressList{Places: parent.DefaultPlaces, Required: l.device.function.isVF()}
	if l.Bond { // each member has a list
		functions, list.bond = l.device.function.siblings(), l.Interface
	}
	var node unix.Stat_t
	if unix.Stat(l.device.NodePath, &node) == nil {
		list.Load = parent.Load(node.Ino)
	}
	for _, f := range functions {
		device := f.devlink()
		places, err := device.Parameter("max_macs")
		if err != nil || f.isVF() != list.Required {
			continue
		}
		if list.devices = append(list.devices, device); len(list.devices) == 1 || int(places) < list.Places {
			list.Places = int(places)
		}
	}
	return list
}

func (f function) devlink() devlink.Device {
	if f.pciAddress() == "" {
		return devlink.Device{Bus: "auxiliary", Name: f.name()}
	}
	return devlink.Device{Bus: "pci", Name: f.name()}
}

// NoPlace returns the [ErrNoPlace] of one or more MACs, with the cure.
func (a AddressList) NoPlace(macs, parent string) error {
	outcome := "the wire and this daemon's other NICs reach such a MAC, but the host, its VFs and other daemons' NICs do not"
	if a.Required {
		outcome = "a VF gets no frames for such a MAC"
	}
	return fmt.Errorf("%w of %q for %s: all %d places are taken, and %s; remove a NIC or a macvlan, or %s", ErrNoPlace, parent, macs, a.Places, outcome, a.cure())
}

func (a AddressList) cure() string {
	if len(a.devices) == 0 {
		return "use another port or VF, since this one does not offer devlink's max_macs"
	}
	var commands []string
	for _, device := range a.devices {
		commands = append(commands, fmt.Sprintf("devlink dev param set %s name max_macs value %d cmode driverinit && devlink dev reload %[1]s", device, max(1024, 2*a.Places)))
	}
	run := "run `" + strings.Join(commands, " && ") + "`"
	if a.bond != "" { // a reload is refused in a bond (mlx5_devlink_reload_down in Linux), or ends it
		run = fmt.Sprintf("take the members out of %q, %s, and put them back", a.bond, run)
	}
	return "lengthen the list from a console, since that cuts the host off until the port is set up again: " + run
}
