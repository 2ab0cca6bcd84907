//go:build kernel

package kernel

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const nearVLANIP, farVLANIP = "203.0.113.1", "203.0.113.2"

// stackVLANs puts VLAN devices on a link, one on the other, and gives the top one an address.
// prefix makes the commands run at the far end.
func (h *host) stackVLANs(prefix, link, address, mtu string, protocols ...string) {
	h.t.Helper()
	var script string
	for i, protocol := range protocols {
		upper := link + ".10"
		if i == len(protocols)-1 {
			upper += " mtu " + mtu
		}
		script += "link add link " + link + " name " + upper + " up type vlan id 10 protocol " + protocol + "\n"
		link += ".10"
	}
	h.sh("echo '%saddress add %s/24 dev %s' | %s ip -batch -", script, address, link, prefix)
}

func (h *host) farVLANs(mtu string, protocols ...string) {
	h.t.Helper()
	h.stackVLANs("mlx5sim far", simctl.FarLink, farVLANIP, mtu, protocols...)
	h.undo("mlx5sim far ip link delete wire0.10")
}

func vlanDevices(h *host) {
	for _, protocols := range [][]string{{"802.1Q"}, {"802.1ad"}, {"802.1ad", "802.1Q"}} {
		h.run(strings.Join(protocols, "+"), func(h *host) {
			d := h.Up()
			// The port has room for one tag.
			mtu := []string{"1500", "1496"}[len(protocols)-1]
			h.farVLANs(mtu, protocols...)
			h.stackVLANs("", rig.TAP, nearVLANIP, mtu, protocols...)
			h.assertCarried(d, h.Host, nearVLANIP, farVLANIP)
			h.assertNoChecksumErrors()
			if stats := d.Stats(); len(stats.Rx().Drops)+len(stats.Tx().Drops) != 0 {
				h.t.Errorf("frames were dropped: %+v", stats)
			}
		})
	}
}

func accessPort(h *host) {
	h.farVLANs("1500", "802.1Q")
	d := h.UpNamed(rig.TAP, "--vlan", "10", "--addr", nearVLANIP+"/24")
	h.AwaitCarrier(h.Host, rig.TAP, true)
	h.assertCarried(d, h.Host, nearVLANIP, farVLANIP)
	h.assertNoChecksumErrors()
}

// trunkTenant follows the manual's recipe.
func trunkTenant(h *host) {
	const tenantIP, group = "203.0.113.10", "233.252.0.1"
	h.farVLANs("1500", "802.1Q")
	serve := h.Serve()
	h.sh("ip netns add fw")
	h.t.Cleanup(func() {
		h.MustCLI("down", "fw")
		serve.Stop()
		h.sh("ip netns delete fw")
	})
	add, rest, _ := strings.Cut(rig.Recipe(h.t, "../../docs/tenants.md", "A VLAN trunk")[0], "\n")
	h.MustCLI(strings.Fields(add)[1:]...)
	h.sh("%s", rest)
	h.Ping(h.Far, tenantIP)

	// A VLAN device's groups are the TAP's too.
	h.sh("ip -n fw address add %s/32 dev net1.10 autojoin; ip netns exec fw sysctl -q net.ipv4.icmp_echo_ignore_broadcasts=0", group)
	h.Ping(h.Far, group, "-I", "wire0.10")

	h.sh("ip -n fw link add link net1 name v30 up type vlan id 30; ip -n fw address add 10.30.0.10/24 dev v30; ! ip netns exec fw ping -c 1 -W 1 10.30.0.2")
	h.Named("fw").AwaitProblem("--allow vlan:10,vlan:20-29,vlan:30")
}

// twoTags on a full-size frame are more than the kernel lets the port send.
func twoTags(h *host) {
	d := h.Up()
	h.farVLANs("1500", "802.1ad", "802.1Q")
	h.stackVLANs("", rig.TAP, nearVLANIP, "1500", "802.1ad", "802.1Q")
	h.Ping(h.Host, farVLANIP, "-s", "1468")
	before := h.Counters().Port.DroppedOversize
	h.sh("! ping -c 1 -W 0.1 -s 1472 %s", farVLANIP)
	h.Eventually("the frame to count as too long", func() bool { return d.Stats().Tx().Drops["too_long"] == 1 })
	if now := h.Counters().Port.DroppedOversize; now != before {
		h.t.Errorf("the card had to drop %d frames", now-before)
	}
}

func keptFCS(h *host) {
	const cure = "rx-fcs on"
	warned := func(d *rig.Daemon) bool {
		status := d.Status()
		return strings.Contains(d.Output()+strings.Join(slices.Concat(status.Problems, status.Fallbacks), ""), cure)
	}
	d := h.Up("--keep-fcs")
	h.Eventually("a warning that names "+cure, func() bool { return warned(d) })
	d.Stop()

	h.sh("ethtool -K mlx0 %s", cure)
	h.undo("ethtool -K mlx0 rx-fcs off")
	d = h.Up("--keep-fcs")
	probe, tap := rig.FarProbe(rig.TAPMAC, 1), h.Frames(h.Host, rig.TAP)
	h.Send(h.Wire(), probe)
	h.ReceiveUntil(tap, binary.LittleEndian.AppendUint32(probe, crc32.ChecksumIEEE(probe)))
	h.Ping(h.Far, lab.HostIP)
	if warned(d) {
		h.t.Error("it still warns")
	}
}
