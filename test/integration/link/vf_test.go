package link_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func onVF(settings simctl.VFSettings) rig.Options {
	return rig.Options{Card: simctl.Config{Profile: simctl.VF, VF: settings}}
}

// parentFilter is all that the parent asks its card to let in.
func (r *linkRig) parentFilter() string {
	r.t.Helper()
	unicast := rig.LinesWith(r.Run(r.Host, "bridge", "fdb", "show", "dev", simctl.HostLink), "02:00:00:00:")
	// Unlike netlink's flags, these include what packet sockets have asked for.
	return strings.Join(unicast, "") + r.LinkAttribute(r.Host, simctl.HostLink, "flags")
}

func TestTrustedVF(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const group = "01:00:5e:7c:00:01"
		r := newRig(t, onVF(simctl.VFSettings{Trust: true}))
		before := r.parentFilter()
		n := r.up()
		n.expect(rig.TAPMAC, toTAP)
		r.IP(r.Host, "address add 233.252.0.1/32 dev tap0 autojoin")
		r.Eventually("the group to be joined", func() bool { return slices.Contains(n.Status().Groups, group) })
		n.expect(group, toBoth)
		n.expect(extraMAC, toNobody)
		n.crossing(3, func() { r.Ping(r.Far, rig.TAPIPv6) })

		n.fdb("add", extraMAC)
		n.set("address " + newMAC)
		n.catchUp()
		n.expect(extraMAC, toTAP)
		n.expect(newMAC, toTAP)
		if filter := r.parentFilter(); strings.Contains(filter, rig.TAPMAC) {
			t.Errorf("the old MAC is still on the parent:\n%s", filter)
		}

		n.set("promisc on")
		n.catchUp()
		n.expect(stranger, toBoth)
		if flags := r.IP(r.Host, "link show mlx0"); strings.Contains(flags, "PROMISC") || strings.Contains(flags, "ALLMULTI") {
			t.Errorf("the parent's own flags were changed: %s", flags)
		}

		n.Kill()
		r.Eventually("the parent to be as before", func() bool { return r.parentFilter() == before })
		r.AssertNothingLeft()
	})
}

func TestUntrustedVF(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, onVF(simctl.VFSettings{}))
		n := r.up()
		n.pingFar()
		n.set("promisc on")
		n.catchUp()
		n.expect(stranger, toNobody)
		n.expect(rig.TAPMAC, toTAP)
	})
}

// cloudVF passes nothing but its assigned MAC, either way.
var cloudVF = simctl.VFSettings{OwnMACOnly: true, SpoofCheck: true}

func TestCloudVFNeedsTheParentsMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, onVF(cloudVF))
		n := r.up()
		n.expect(rig.TAPMAC, toNobody)
		n.StopCleanly()

		r.IP(r.Host, "address flush dev mlx0 scope global")
		n = r.upInContainer("--mac", "parent")
		if mac := n.attribute("address"); mac != simctl.HostMAC {
			t.Errorf("the TAP's MAC is %s", mac)
		}
		n.expect(simctl.HostMAC, toTAP)
		n.crossing(500, func() {
			r.Transfer(r.Far, n.at, rig.TAPIP, 1<<20)
			r.Transfer(n.at, r.Far, lab.FarIP, 1<<20)
		})
		r.refused("--name tap1 --mac parent", simctl.HostMAC, "in use")

		// The host gets its MAC back for as long as it has a use for it.
		r.IP(r.Host, "address add "+lab.HostIP+"/24 dev mlx0")
		n.awaitProblem(simctl.HostMAC, "not steered", lab.HostIP)
		r.Ping(r.Far, lab.HostIP)
		r.IP(r.Host, "address flush dev mlx0 scope global")
		n.AwaitNoProblem()
		n.pingFar()

		n.Kill()
		r.IP(r.Host, "address add "+lab.HostIP+"/24 dev mlx0")
		r.Ping(r.Far, lab.HostIP)
	})
}

func TestParentsMACIsRefusedWhileTheHostNeedsIt(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, onVF(cloudVF))
		r.refused("--name tap0 --mac parent", "mlx0", lab.HostIP)
		r.IPBatch(r.Host, "address flush dev mlx0 scope global", "address add 2001:db8::10/64 dev mlx0")
		r.refused("--name tap0 --mac parent", "mlx0", "2001:db8::10")
		r.IPBatch(r.Host, "address flush dev mlx0 scope global", "link add br0 type bridge", "link set mlx0 master br0")
		r.refused("--name tap0 --mac parent", "mlx0", "br0")
		if made := r.RulesMade(); made != 0 || r.HasLink(r.Host, rig.TAP) {
			t.Errorf("%d rules were made; the links are\n%s", made, r.IP(r.Host, "-brief link"))
		}
	})
}
