package mlx5

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/devlink"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
)

// ErrNoPlace means that a MAC does not fit in the port's [AddressList].
var ErrNoPlace = errors.New("has no place in the address list")

// AddressList is the card's copy of the MACs that a port's interface has and lists. The
// kernel cuts it to length by the MACs' last bytes, and tells only its own log
// (mlx5e_vport_context_update_addr_list in Linux). So a MAC too many may evict any other.
type AddressList struct {
	// Places includes that of the interface's own MAC.
	Places int
	// Required is set on a VF, which gets no frames for other MACs (esw_add_uc_addr). Any
	// other function gets those of the wire, but none that would be looped back.
	Required bool
	// Cure says how to get more places.
	Cure string
}

// AddressList reads the list's length, which changes only with a reload of the driver.
func (l Location) AddressList() AddressList {
	functions := []function{l.device.function}
	if l.Bond { // each member has a list
		functions = l.device.function.siblings()
	}
	list := AddressList{Required: l.device.function.isVF()}
	var devices []devlink.Device
	for _, f := range functions {
		device := devlink.Device{Bus: "pci", Name: f.name()}
		if f.pciAddress() == "" {
			device.Bus = "auxiliary"
		}
		places, err := device.Parameter("max_macs")
		if err != nil || f.isVF() != list.Required {
			continue
		}
		if devices = append(devices, device); len(devices) == 1 || int(places) < list.Places {
			list.Places = int(places)
		}
	}
	if len(devices) == 0 {
		list.Places, list.Cure = parent.DefaultPlaces, "remove a NIC or a macvlan, or use another port or VF: this one does not offer devlink's max_macs"
		return list
	}
	var commands []string
	for _, device := range devices {
		commands = append(commands, fmt.Sprintf("devlink dev param set %s name max_macs value %d cmode driverinit && devlink dev reload %[1]s", device, max(1024, 2*list.Places)))
	}
	list.Cure = fmt.Sprintf("remove a NIC or a macvlan, or lengthen the list with `%s`, which takes the port down for a moment", strings.Join(commands, " && "))
	return list
}

// NoPlace returns the [ErrNoPlace] of a MAC, with the cure.
func (a AddressList) NoPlace(mac, parent string) error {
	outcome := "it reaches the wire and this daemon's other NICs, but the host, its VFs and other daemons' NICs cannot reach it"
	if a.Required {
		outcome = "a VF gets no frames for it"
	}
	return fmt.Errorf("%s %w of %q, whose %d are taken, so %s; %s", mac, ErrNoPlace, parent, a.Places, outcome, a.Cure)
}
