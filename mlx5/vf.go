package mlx5

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// The PCI device IDs of VFs (mlx5_core_pci_table in Linux). In a virtual machine
// nothing else tells a VF from a physical function.
var vfModels = []string{"0x1014", "0x1016", "0x1018", "0x101a", "0x101c", "0x101e", "0xa2d3"}

func (f function) isVF() bool { return f.has("physfn") || slices.Contains(vfModels, f.read("device")) }

// vfSettings is what the owner of the physical function allows a VF.
type vfSettings struct {
	known               bool
	owner               string // the physical function's interface or, in switchdev mode, its address
	number              int
	trusted, spoofCheck bool
	// switchdev says that the rules on the VF's representor decide instead.
	switchdev bool
}

// vfSettings reads a VF's settings. They are known only if the physical function's
// interface is in this namespace.
func (f function) vfSettings() vfSettings {
	owner := functionAt(string(f), "physfn")
	for _, entry := range owner.list() {
		digits, isVF := strings.CutPrefix(entry, "virtfn")
		number, err := strconv.Atoi(digits)
		if isVF && err == nil && functionAt(string(owner), entry) == f {
			return owner.settingsOfVF(number)
		}
	}
	return vfSettings{}
}

func (f function) settingsOfVF(number int) vfSettings {
	if f.isInSwitchdevMode() {
		return vfSettings{switchdev: true, owner: f.name(), number: number}
	}
	for _, name := range f.list("net") {
		link, err := host{}.byName(name)
		if err != nil || !f.lists(link) || isRepresentor(f, link) {
			continue
		}
		withVFs, err := netlink.LinkByIndex(link.Index)
		if err != nil {
			continue
		}
		for _, vf := range withVFs.Attrs().Vfs {
			if vf.ID == number {
				return vfSettings{known: true, owner: name, number: number, trusted: vf.Trust != 0, spoofCheck: vf.Spoofchk}
			}
		}
	}
	return vfSettings{}
}

// vfWarnings follows esw_update_vport_rx_mode in Linux, which ignores an untrusted
// VF's all-multicast and promiscuous modes without telling it. In switchdev mode trust
// cannot be set (mlx5_eswitch_set_vport_trust).
func vfWarnings(name string, vf vfSettings) (warnings []string) {
	const (
		untrusted = "it gets no multicast for groups that it has not joined itself, which breaks IPv6 neighbour discovery, and no promiscuous mode"
		checked   = "it drops what is sent from any MAC but its own"
	)
	if vf.switchdev {
		return []string{fmt.Sprintf("%q is VF %d of %s, which is in switchdev mode: it gets only what the bridge, Open vSwitch or tc rules on its representor "+
			"forward, so let those pass each NIC's MAC both ways, and multicast", name, vf.number, vf.owner)}
	}
	if !vf.known {
		return []string{fmt.Sprintf("%q is a VF, whose settings cannot be read from here: without trust %s, and with spoof checking %s; "+
			"if its physical function is in switchdev mode, let the rules on its representor pass each NIC's MAC and multicast, "+
			"and otherwise run there `ip link set PF vf N trust on spoofchk off`", name, untrusted, checked)}
	}
	command := fmt.Sprintf("ip link set %s vf %d", quote.ForShell(vf.owner), vf.number)
	if !vf.trusted {
		warnings = append(warnings, fmt.Sprintf("%q is an untrusted VF, so %s: run `%s trust on`", name, untrusted, command))
	}
	if vf.spoofCheck {
		warnings = append(warnings, fmt.Sprintf("%q is a VF with spoof checking, so %s: run `%s spoofchk off`", name, checked, command))
	}
	return warnings
}
