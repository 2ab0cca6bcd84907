package guard_test

import (
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

const chosenMAC = "02:00:00:00:03:00"

func TestTheMACOfAMachineThatHasGoneIsFreeForATenant(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		for _, address := range []string{freeIP, "2001:db8::99"} {
			l.IP(l.Host, "neighbour add "+address+" dev mlx0 lladdr "+chosenMAC+" nud stale")
		}
		p := l.pod("pod", withAddresses(podIP, podIPv6))
		l.IP(p.at, "link set net1 address "+chosenMAC)
		l.AwaitSteered(chosenMAC, true)
		l.Ping(p.at, hostIP)
	})
}

func TestAGuestOfATenantsBridgeWorksWithTheFlagThatShowNames(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p, guest := l.pod("pod", "--trust off"), l.namespace("guest")
		l.Sysctl(p.at, "ipv6/conf/default/disable_ipv6", "1")
		l.IPBatch(p.at, "link add br0 up type bridge", "link set net1 master br0", "link add v0 up master br0 type veth peer name e0 address "+chosenMAC+" netns "+rig.PID(guest))
		l.IPBatch(guest, "address add "+podIP+"/24 dev e0", "link set e0 up")
		l.refused(p, "--allow "+chosenMAC)
		l.MustCLI("set", "pod", "--allow", chosenMAC)
		l.Ping(guest, lab.FarIP)
		l.Ping(l.Host, podIP)
	})
}

func TestShowNamesAnAddressThatOnlyListens(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p := l.pod("pod", "--trust off --allow router"+withAddresses(podIP, podIPv6))
		l.IP(p.at, "address add "+freeIP+"/24 dev net1")
		p.AwaitProblem("was not given "+freeIP, "--allow router,"+freeIP)
		l.MustCLI("set", "pod", "--allow", "router,"+freeIP)
		l.Ping(l.Far, freeIP)
		p.AwaitNoProblem()
	})
}

func TestANewNICDoesNotTakeTheAddressThatATenantHasConfigured(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p := l.pod("pod", "")
		l.IP(p.at, "address add "+freeIP+"/24 dev net1")
		l.Ping(p.at, lab.FarIP)
		l.namespace("late")
		l.Expect(l.TryUp("--name", "late", "--netns", "late", "--addr", freeIP+"/24"), 1, freeIP+" is in use by")
		l.Ping(l.Far, freeIP)
	})
}
