//go:build kernel

package kernel

import (
	"os"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/vm/guest"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	hostBond = "bond1"
	// farSwitch joins the far ends of both cables, and has their addresses.
	farSwitch = "switch"
)

// member is one of the card's two ports.
type member struct {
	index      int
	link, wire string
}

var members = [2]member{{0, simctl.HostLink, simctl.FarLink}, {1, simctl.SecondLink, "wire1"}}

func (m member) other() member { return members[1-m.index] }

// bondMode is a kind of bond, and the kind of link that faces it, as `ip link add` takes them.
type bondMode struct{ near, far string }

const lacpOptions = "bond mode 802.3ad lacp_rate fast xmit_hash_policy layer3+4 miimon 100"

var (
	lacp = bondMode{lacpOptions, lacpOptions}
	// A bridge floods to the backup port, as a switch does.
	activeBackup = bondMode{"bond mode active-backup miimon 100", "bridge"}
)

func farAddresses(link string) []string {
	return []string{"address replace " + lab.FarIP + "/24 dev " + link, "address replace " + lab.FarIPForHost + "/24 dev " + link}
}

// joinFarEnds puts both far ends under farSwitch, until splitFarEnds or the end of the check.
func (h *host) joinFarEnds(mode bondMode) {
	h.t.Helper()
	commands := []string{"address flush dev " + simctl.FarLink, "link add name " + farSwitch + " up type " + mode.far}
	for _, m := range members {
		commands = append(commands, "link set "+m.wire+" down", "link set "+m.wire+" master "+farSwitch, "link set "+m.wire+" up")
	}
	h.IPBatch(h.Far, append(commands, farAddresses(farSwitch)...)...)
	h.t.Cleanup(h.splitFarEnds)
}

func (h *host) splitFarEnds() {
	h.t.Helper()
	if h.HasLink(h.Far, farSwitch) {
		h.IPBatch(h.Far, append([]string{"link delete " + farSwitch, "link set wire0 up", "link set wire1 up"}, farAddresses(simctl.FarLink)...)...)
	}
}

// addBond makes hostBond, with no members. It lasts until deleteBond, or the end of the check.
func (h *host) addBond(mode bondMode) {
	h.t.Helper()
	h.IP(h.Host, "link add name "+hostBond+" up type "+mode.near)
	h.t.Cleanup(h.deleteBond)
}

func (h *host) deleteBond() {
	h.t.Helper()
	if h.HasLink(h.Host, hostBond) {
		h.IPBatch(h.Host, "link delete "+hostBond, "link set mlx0 up", "link set mlx1 up")
		h.awaitVerbsDevices(2)
	}
}

// hardwareBond bonds both ports, with the first one active, and waits until the card runs the bond.
func (h *host) hardwareBond(mode bondMode) {
	h.t.Helper()
	h.joinFarEnds(mode)
	h.addBond(mode)
	h.enslave(members[0].link)
	h.AwaitCarrier(h.Host, hostBond, true)
	h.enslave(members[1].link)
	h.awaitVerbsDevices(1)
	h.awaitBothMembers(mode, members[0])
}

// awaitVerbsDevices waits for one device, which is a bond's, or for one on each port.
func (h *host) awaitVerbsDevices(count int) {
	h.t.Helper()
	h.Eventually("the kernel to replace the verbs devices", func() bool {
		bonded := len(h.Counters().Firmware.BondPorts) > 0
		devices, _ := os.ReadDir("/sys/class/infiniband")
		unnamed := slices.ContainsFunc(devices, func(d os.DirEntry) bool { return !strings.HasPrefix(d.Name(), udevName) })
		return bonded == (count == 1) && len(devices) == count && !unnamed
	})
}

// awaitSendsBy waits until the kernel has told the card which ports verbs queues send by.
func (h *host) awaitSendsBy(first, second member) {
	h.t.Helper()
	h.Await("the card to send by "+first.link+" and "+second.link, func(c simctl.Counters) bool {
		return slices.Equal(c.Firmware.BondPorts, []int{first.index + 1, second.index + 1})
	})
}

// awaitBothMembers waits until the bond is whole. active counts only for active-backup.
func (h *host) awaitBothMembers(mode bondMode, active member) {
	h.t.Helper()
	for _, m := range members {
		h.Eventually(m.link+" to be up in the bond", func() bool {
			return h.LinkAttribute(h.Host, m.link, "bonding_slave/mii_status") == "up" && (mode != lacp || h.aggregates(m))
		})
	}
	if mode == lacp {
		h.awaitSendsBy(members[0], members[1])
	} else {
		h.awaitSendsBy(active, active)
	}
}

// aggregates reports whether LACP has both ends of a cable collecting and distributing.
func (h *host) aggregates(m member) bool {
	// All bits of the port state in IEEE 802.1AX but Defaulted and Expired.
	const working = "63"
	return h.LinkAttribute(h.Host, m.link, "bonding_slave/ad_actor_oper_port_state") == working &&
		h.LinkAttribute(h.Far, m.wire, "bonding_slave/ad_actor_oper_port_state") == working
}

// setCable also sets the far end, which would keep its carrier.
func (h *host) setCable(m member, plugged bool) {
	h.t.Helper()
	h.Must(simctl.Client{Dir: guest.Dir(m.index)}.SetCable(plugged))
	h.IP(h.Far, "link set "+m.wire+map[bool]string{true: " up", false: " down"}[plugged])
}

// upOn starts the usual daemon on a parent of that name, with an IPv4 address only.
func (h *host) upOn(parent string, flags ...string) *rig.Daemon {
	h.t.Helper()
	usual := []string{"up", parent, "--name", rig.TAP, "--mac", rig.TAPMAC, "--addr", rig.TAPIP + "/24"}
	d := h.Launch(rig.TAP, h.Command(append(usual, flags...)...))
	h.AwaitCarrier(h.Host, rig.TAP, true)
	h.Eventually("the status to show the carrier", func() bool { return d.Status().Carrier })
	return d
}

// farPortOf returns the far end of the cable on which the bridge there has learned a MAC, or "".
func (h *host) farPortOf(mac string) string {
	h.t.Helper()
	for _, line := range rig.LinesWith(h.Run(h.Far, "bridge", "fdb", "show", "br", farSwitch), mac, "master") {
		return strings.Fields(line)[2]
	}
	return ""
}
