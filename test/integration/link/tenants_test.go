package link_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// upTenant starts a second NIC, in a container, with newMAC.
func (s *scene) upTenant(flags ...string) *nic {
	s.t.Helper()
	guest := s.container()
	n := &nic{s.UpNamed("tap1", append(flags, "--netns", pid(guest), "--mac", newMAC)...), s, guest, "tap1"}
	n.awaitCarrier(true)
	return n
}

// waysToAsk are how a container can ask for the frames of a MAC.
var waysToAsk = map[string]func(n *nic, mac string){
	"in its list":  func(n *nic, mac string) { n.fdb("add", mac) },
	"as its own":   func(n *nic, mac string) { n.set("address " + mac) },
	"on a macvlan": func(n *nic, mac string) { n.s.IP(n.at, "link add mv0 link "+n.link+" address "+mac+" up type macvlan") },
}

func TestAStoppedInstanceKeepsItsMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for way, ask := range waysToAsk {
			t.Run(way, func(t *testing.T) {
				s := newScene(t, quiet)
				// The owner has a process to itself, so that it can stop alone.
				startOwner := func() *nic {
					n := &nic{s.UpAlone(rig.TAP, "--mac", rig.TAPMAC, "--persist"), s, s.Host, rig.TAP}
					n.awaitCarrier(true)
					return n
				}
				owner, tenant := startOwner(), s.upTenant()
				ask(tenant, rig.TAPMAC)
				tenant.awaitProblem(rig.TAPMAC, "not steered")

				for _, end := range []func(*nic){(*nic).stop, (*nic).Kill} {
					end(owner)
					s.awaitSteered(rig.TAPMAC, false)
					tenant.catchUp()
					tenant.expect(rig.TAPMAC, toHost)
					owner = startOwner()
					owner.expect(rig.TAPMAC, toTAP)
				}

				// Only the end of the instance frees its MAC.
				s.CLI("down", rig.TAP)
				tenant.awaitNoProblem()
				tenant.expect(rig.TAPMAC, toTAP)
			})
		}
	})
}

func TestAResetGivesNoMACToAnother(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		// The owner has a process to itself, so that the tenant can be back first.
		owner := &nic{s.UpAlone(rig.TAP, "--mac", rig.TAPMAC), s, s.Host, rig.TAP}
		tenant := s.upTenant()
		tenant.fdb("add", rig.TAPMAC)
		tenant.awaitProblem(rig.TAPMAC, "not steered")

		owner.whileFrozen(func() {
			s.Must(s.Control.RemoveDevice())
			tenant.awaitCarrier(false)
			s.Must(s.Control.RestoreDevice(0))
			tenant.awaitCarrier(true)
			tenant.catchUp()
			tenant.expect(rig.TAPMAC, toHost)
		})
		s.awaitSteered(rig.TAPMAC, true)
		owner.awaitNoProblem()
		owner.expect(rig.TAPMAC, toTAP)
		tenant.expect(rig.TAPMAC, toNobody)
	})
}

func TestAContainerGivesWayToANewInstance(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		tenant := s.upTenant()
		tenant.fdb("add", rig.TAPMAC)
		s.awaitSteered(rig.TAPMAC, true)
		s.up().expect(rig.TAPMAC, toTAP)
		tenant.awaitProblem(rig.TAPMAC, "not steered")
		tenant.expect(rig.TAPMAC, toNobody)
	})
}

// bridgedGuest puts the parent in a bridge, beside a guest with extraMAC.
func (s *scene) bridgedGuest() (guest *lab.Namespace, speak func()) {
	s.t.Helper()
	guest = s.container()
	s.Sysctl(guest, "ipv6/conf/default/disable_ipv6", "1")
	s.ip(s.Host, "link add br0 up type bridge mcast_snooping 0", "link set mlx0 master br0",
		"link add vnet0 up master br0 type veth peer name eth0 address "+extraMAC+" netns "+pid(guest))
	s.IP(guest, "link set eth0 up")
	socket := s.Frames(guest, "eth0")
	return guest, func() {
		s.t.Helper()
		s.Eventually("the bridge to learn the guest", func() bool {
			s.Send(socket, rig.Probe(simctl.FarMAC, extraMAC, 0, 60))
			return strings.Contains(s.Run(s.Host, "bridge", "fdb", "show", "brport", "vnet0"), extraMAC)
		})
	}
}

// reachesOnly fails the test unless a frame for extraMAC comes to the guest and not to the TAP.
func (n *nic) reachesOnly(guest *lab.Namespace) {
	n.s.t.Helper()
	if copies := n.s.fateOf(extraMAC, toHost, n.s.Frames(n.at, n.link), n.s.Frames(guest, "eth0")); copies != toHost {
		n.s.t.Errorf("the guest's frame came %d times to the TAP, and %d times to the guest", copies.tap, copies.host)
	}
}

func TestAGuestsMACIsTheHosts(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for way, ask := range waysToAsk {
			t.Run(way, func(t *testing.T) {
				s := newScene(t, quiet)
				guest, speak := s.bridgedGuest()
				speak()
				s.refused("--name tap0 --mac "+extraMAC, extraMAC, "vnet0", "br0")
				tenant := s.upTenant()
				ask(tenant, extraMAC)
				tenant.awaitProblem(extraMAC, "not steered", "vnet0")
				speak()
				tenant.reachesOnly(guest)

				s.IP(s.Host, "link delete vnet0")
				tenant.awaitNoProblem()
				tenant.expect(extraMAC, toTAP)
			})
		}
	})
}

func TestAGuestThatComesLaterGetsItsMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		guest, speak := s.bridgedGuest()
		tenant := s.upTenant()
		tenant.fdb("add", extraMAC)
		s.awaitSteered(extraMAC, true)
		speak()
		tenant.awaitProblem(extraMAC, "not steered", "vnet0")
		tenant.reachesOnly(guest)
	})
}

func TestWhatTheBridgeLearnsFromTheTAPIsNoConflict(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		s.bridgedGuest()
		n := s.upInContainer()
		socket := s.Frames(n.at, n.link)
		s.Eventually("the bridge to learn the TAP", func() bool {
			s.Send(socket, rig.Probe(broadcast, rig.TAPMAC, 0, 60))
			return strings.Contains(s.Run(s.Host, "bridge", "fdb", "show", "brport", simctl.HostLink), rig.TAPMAC+" master")
		})
		n.catchUp()
		n.awaitNoProblem()
		n.expect(rig.TAPMAC, toTAP)
	})
}

func TestMacvlansThatTheHostCannotReachAreReported(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		add := func(i int) string {
			return fmt.Sprintf("link add mv%d link tap0 address %s up type macvlan", i, numberedMAC(i))
		}
		s.ip(s.Host, numbered(bridge.MaxExtraMACs, add)...)
		s.awaitSteered(numberedMAC(bridge.MaxExtraMACs-1), true)
		n.awaitNoProblem()

		s.IP(s.Host, add(bridge.MaxExtraMACs))
		n.awaitProblem(fmt.Sprint(bridge.MaxExtraMACs, " extra MACs"), "host", "cannot reach")
		s.IP(s.Host, "link delete mv0")
		n.awaitNoProblem()
		s.awaitSteered(numberedMAC(bridge.MaxExtraMACs), true)
	})
}
