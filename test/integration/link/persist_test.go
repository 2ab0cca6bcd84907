package link_test

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

// configuration is what a user has set on the TAP, and its index.
func (n *nic) configuration() string {
	n.s.t.Helper()
	lines := []string{n.attribute("ifindex"), n.attribute("address"), n.attribute("mtu")}
	for _, query := range []string{"-brief address show scope global dev ", "-4 route show dev ", "-6 route show proto boot dev "} {
		lines = append(lines, n.s.IP(n.at, query+n.link))
	}
	return strings.Join(lines, "\n")
}

func TestPersistentTAPSurvives(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, c := range map[string]struct {
			end         func(*nic)
			inContainer bool
		}{
			"restart":                {end: (*nic).stop},
			"kill -9":                {end: (*nic).Kill},
			"kill -9 in a container": {end: (*nic).Kill, inContainer: true},
		} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, usual)
				at, flags := s.Host, []string{"--persist"}
				if c.inContainer {
					at, flags = s.container(), append(flags, "--netns", "guest")
					s.Must(s.NameNamespace(at, "guest"))
				}
				start := func() *nic {
					n := &nic{s.UpNamed(rig.TAP, flags...), s, at, rig.TAP}
					n.awaitCarrier(true)
					return n
				}
				n := start()
				s.ip(at, "link set tap0 address "+newMAC+" mtu 1400",
					"address add "+rig.TAPIP+"/24 dev tap0", "address add "+rig.TAPIPv6+"/64 dev tap0",
					"route add 198.18.0.0/15 via "+lab.FarIP, "route add 2001:db8:1::/64 via "+lab.FarIPv6)
				in, out := s.Stream(s.Far, at, rig.TAPIP), s.Stream(at, s.Far, lab.FarIPv6)
				before := n.configuration()

				c.end(n)
				n.awaitCarrier(false)
				s.AssertNothingLeft()

				n = start()
				n.crossing(100, func() {
					in.AwaitProgress()
					out.AwaitProgress()
				})
				in.Finish()
				out.Finish()
				if after := n.configuration(); after != before {
					t.Errorf("the TAP had\n%s\nand has\n%s", before, after)
				}

				if result := s.CLI("down", rig.TAP); result.Code != 0 {
					t.Errorf("down: %+v", result)
				}
				n.awaitExit()
				if s.HasLink(at, rig.TAP) {
					t.Error("down has left the TAP")
				}
			})
		}
	})
}

func TestTAPGoesWithAKilledDaemonWithoutPersist(t *testing.T) {
	s := newScene(t, quiet)
	for _, up := range []func(...string) *nic{s.up, s.upInContainer} {
		n := up()
		n.Kill()
		s.AssertNothingLeft()
		s.Eventually("the TAP to go", func() bool { return !s.HasLink(n.at, rig.TAP) })
	}
}

func TestUsersOwnTAPIsAdoptedAndLeft(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, option := range map[string]string{"one queue": "", "many queues": "multi_queue"} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, usual)
				s.ip(s.Host, "tuntap add tap0 mode tap "+option, "link set tap0 address "+newMAC+" mtu 1400",
					"address add "+rig.TAPIP+"/24 dev tap0")
				var before string
				for _, end := range []func(*nic){(*nic).stop, (*nic).Kill, func(n *nic) { s.CLI("down", rig.TAP); n.awaitExit() }} {
					n := s.upNamed(rig.TAP)
					n.awaitCarrier(true)
					n.crossing(100, func() { s.Transfer(s.Far, s.Host, rig.TAPIP, 4<<20); s.Transfer(s.Host, s.Far, lab.FarIP, 256<<10) })
					if before == "" {
						before = n.configuration()
					}
					if now := n.configuration(); now != before || !hasAll(now, []string{newMAC, "\n1400\n", rig.TAPIP}) {
						t.Errorf("the TAP had\n%s\nand has\n%s", before, now)
					}
					end(n)
				}
				// Not even a down with no daemon takes it.
				s.CLI("down", rig.TAP)
				if !s.HasLink(s.Host, rig.TAP) {
					t.Error("the user's TAP is gone")
				}
			})
		}
	})
}

func TestSecondDaemonOnOneTAPIsRefused(t *testing.T) {
	s := newScene(t, usual)
	n := s.up("--persist")
	pinger := s.KeepPinging(s.Far, rig.TAPIP)
	s.refused("--name tap0", "tap0", "running")

	// With another run directory, only the TAP itself can tell.
	own := s.RunDir
	s.RunDir = t.TempDir() + "/run"
	s.refused("--name tap0 --persist --mac "+newMAC, "tap0", "in use")
	s.RunDir = own
	pinger.Finish()

	s.ip(s.Host, "link set tap0 down", "link set tap0 name lan0", "link set lan0 up")
	n.link = "lan0"
	s.refused("--name lan0", "lan0", `"tap0"`)
	n.steersExactly(rig.TAPMAC)
	n.pingFar()
}

func TestReattachingInAnotherNamespace(t *testing.T) {
	s := newScene(t, usual)
	guest := s.container()
	awaitFreed := s.canary(guest)
	s.upIn(guest, pid(guest), "--persist").Kill()
	s.AssertNothingLeft()

	for _, unnamed := range []string{pid(guest), guest.Path()} {
		n := s.upIn(guest, unnamed, "--persist")
		n.pingFar()
		n.Kill()
		s.AssertNothingLeft()
	}
	s.Must(s.NameNamespace(guest, "guest"))
	n := s.upIn(guest, "guest", "--persist")
	n.pingFar()

	// While the container lives on, so does its TAP.
	s.IP(s.Host, "netns delete guest")
	n.awaitExit()
	n.loggedOnce("lost its name")
	if !s.HasLink(guest, rig.TAP) {
		t.Fatal("the persistent TAP is gone")
	}

	s.Must(s.NameNamespace(guest, "guest"))
	n = s.upIn(guest, "guest", "--persist")
	s.Must(guest.Kill())
	s.ip(s.Host, "netns delete guest", "netns add guest")
	awaitFreed()
	n.awaitExit()
}

func TestRestartMakesNoTwinOfAMovedTAP(t *testing.T) {
	s := newScene(t, usual)
	n := s.up("--persist")
	guest := s.container()
	n.moveTo(guest)
	n.stop()
	s.refused("--name tap0 --persist", "tap0", "--netns")
	if s.HasLink(s.Host, rig.TAP) {
		t.Error("there is a twin at home")
	}

	s.Must(s.NameNamespace(guest, "guest"))
	s.upIn(guest, "guest", "--persist").pingFar()
}
