package link_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// followsMAC changes the TAP's address, and checks that traffic follows.
func (n *nic) followsMAC(mac string) {
	n.s.t.Helper()
	old := n.attribute("address")
	n.set("address " + mac)
	n.s.awaitSteered(mac, true)
	n.s.awaitSteered(old, false)
	n.expect(mac, toTAP)
	n.expect(old, toHost)
	n.pingFar()
}

// canary ties a veth in the host to a namespace. The function that it returns
// waits for the veth to vanish, as it does when the kernel frees the namespace.
func (s *scene) canary(n *lab.Namespace) (awaitFreed func()) {
	s.t.Helper()
	name := "canary" + pid(n)
	s.IP(s.Host, "link add "+name+" type veth peer name canary netns "+pid(n))
	return func() {
		s.t.Helper()
		s.Eventually("the namespace to be freed", func() bool { return !s.HasLink(s.Host, name) })
	}
}

func TestNetnsFlagAndTheEndOfTheNamespace(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, denote := range map[string]func(*lab.Namespace) string{
			"pid":  pid,
			"path": (*lab.Namespace).Path,
			"name": func(*lab.Namespace) string { return "guest" },
		} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, usual)
				guest := s.container()
				awaitFreed := s.canary(guest)
				s.Must(s.NameNamespace(guest, "guest"))
				// The TAP's name needs to be free only where it goes.
				s.IP(s.Host, "link add tap0 type bridge")
				n := s.upIn(guest, denote(guest), "--persist")
				n.crossing(3, func() { s.Ping(s.Far, rig.TAPIPv6) })

				// A name is not what keeps this TAP's daemon running.
				s.IP(s.Host, "netns delete guest")
				n.followsMAC(newMAC)

				s.Must(guest.Kill())
				awaitFreed()
				n.awaitExit()
				if left, err := os.ReadDir(s.RunDir); err != nil || len(left) != 0 {
					t.Errorf("the run directory has %v: %v", left, err)
				}
			})
		}
	})
}

func TestMovedTwiceAndHomeAgain(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.up()
		pinger := s.PingHost()
		first, second := s.container(), s.container()
		// With its index taken there, the TAP gets another.
		s.IP(second, "link add other index "+n.attribute("ifindex")+" address "+stranger+" up type bridge")
		awaitFirstFreed, awaitSecondFreed := s.canary(first), s.canary(second)

		n.moveTo(first)
		n.followsMAC(newMAC)
		n.moveTo(second)
		s.Must(first.Kill())
		awaitFirstFreed()
		n.followsMAC(extraMAC)
		n.fdb("add", newMAC)
		n.steersExactly(newMAC)
		if status := n.Status(); !status.Foreign || status.MAC != extraMAC {
			t.Errorf("show has %+v", status)
		}

		n.moveTo(s.Host)
		s.Must(second.Kill())
		awaitSecondFreed()
		n.followsMAC(rig.TAPMAC)
		// The kernel has forgotten these on the way.
		settings := s.Run(s.Host, "cat", "/proc/sys/net/ipv4/conf/tap0/arp_ignore", "/proc/sys/net/ipv4/conf/tap0/arp_announce",
			"/proc/sys/net/ipv6/conf/tap0/accept_ra_defrtr")
		if settings != "1\n2\n0\n" {
			t.Errorf("back home, arp_ignore, arp_announce and accept_ra_defrtr are %q", settings)
		}
		pinger.Finish()
	})
}

func TestNamespaceDiesAfterTwoMovesUnderLoad(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.up()
		pinger := s.PingHost()
		first, second := s.container(), s.container()
		awaitFreed := s.canary(second)
		n.moveTo(first)
		n.moveTo(second)
		s.KeepPinging(s.Far, rig.TAPIP)
		s.Capture(second, rig.TAP)
		n.Stats()

		s.Must(second.Kill())
		awaitFreed()
		n.awaitExit()
		pinger.Finish()
	})
}

func TestContainerCannotCaptureTheHostsFrames(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.upInContainer()
		capture := s.Capture(n.at, rig.TAP)
		n.awaitProblem("promiscuous", "--trust on")
		n.expect(simctl.HostMAC, toHost)
		n.expect(stranger, toHost)
		n.expect(rig.TAPMAC, toTAP)
		capture.AwaitOutput("> " + rig.TAPMAC)
		if strings.Contains(capture.Output(), "> "+simctl.HostMAC) {
			t.Errorf("the container saw the host's frame:\n%s", capture.Output())
		}
		n.catchUp()
		capture.Stop()
		n.awaitNoProblem()
		n.loggedOnce("--trust on")

		// Nor by asking for the host's address.
		n.fdb("add", simctl.HostMAC)
		n.awaitProblem(simctl.HostMAC, "not steered")
		n.expect(simctl.HostMAC, toHost)
	})
}

func TestContainerCapturesWithTrustOn(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.upInContainer("--trust", "on")
		capture := s.Capture(n.at, rig.TAP)
		s.awaitPromiscuous(true)
		n.expect(simctl.HostMAC, toBoth)
		capture.AwaitOutput("> " + simctl.HostMAC)
		if problems := n.Status().Problems; len(problems) != 0 {
			t.Errorf("problems: %q", problems)
		}
		capture.Stop()
		s.awaitPromiscuous(false)
	})
}

func TestPromiscuityStaysAtHome(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		n.set("promisc on")
		s.awaitPromiscuous(true)

		// The flag moves with the link.
		n.moveTo(s.container())
		n.awaitProblem("promiscuous", "--trust on")
		n.expect(simctl.HostMAC, toHost)

		n.moveTo(s.Host)
		n.awaitNoProblem()
		n.expect(simctl.HostMAC, toBoth)
	})
}

func TestFollowedWithoutTheCapabilitiesToEnterOrListen(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		launcher := []string{"setpriv", "--bounding-set=-sys_admin,-net_broadcast", "--inh-caps=-sys_admin,-net_broadcast"}
		d := s.UpThrough(func(args ...string) *exec.Cmd { return s.CommandThrough(launcher, args...) }, rig.TAP)
		n := &nic{d, s, s.Host, rig.TAP}
		guest := s.container()
		awaitFreed := s.canary(guest)
		n.moveTo(guest)
		n.awaitProblem("CAP_NET_BROADCAST", "CAP_SYS_ADMIN")
		n.followsMAC(newMAC)

		s.Must(guest.Kill())
		awaitFreed()
		n.awaitExit()
	})
}
