package link_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestThirtyTwoInstances(t *testing.T) {
	const count = 32
	s := newScene(t, usual)
	pinger := s.PingHost()
	address := func(i int) string { return fmt.Sprintf("198.51.100.%d", 100+i%count) }

	// They start at once, and have to agree on names and addresses by themselves.
	var daemons []*rig.Process
	var guests []*lab.Namespace
	for range count {
		guest := s.container()
		s.Sysctl(guest, "ipv6/conf/default/disable_ipv6", "1")
		guests = append(guests, guest)
	}
	for i, guest := range guests {
		daemons = append(daemons, s.Spawn(s.Command("up", simctl.HostLink, "--netns", pid(guest), "--addr", address(i)+"/24")))
	}
	sockets := []*lab.FrameSocket{s.Frames(s.Host, simctl.HostLink)}
	macs := []string{simctl.HostMAC}
	for i, guest := range guests {
		daemons[i].AwaitOutput("carrier on")
		link := strings.Fields(s.IP(guest, "-brief link show type tun"))[0]
		s.AwaitCarrier(guest, link, true)
		sockets = append(sockets, s.Frames(guest, link))
		macs = append(macs, s.LinkAttribute(guest, link, "address"))
	}

	var frames [][]byte
	for _, mac := range macs {
		frames = append(frames, s.probe(mac))
	}
	marker := s.probe(broadcast)
	s.Send(s.wire, append(slices.Clone(frames), marker)...)
	for i, socket := range sockets {
		got := s.ReceiveUntil(socket, marker)
		for j, frame := range frames {
			if copies := rig.Count(got, frame); copies > 1 || (copies == 1) != (i == j) {
				t.Errorf("%s got the frame for %s %d times", macs[i], macs[j], copies)
			}
		}
	}

	for i, guest := range guests {
		for _, to := range []string{address(i + 1), lab.HostIP, lab.FarIPForHost} {
			s.Run(guest, "ping", "-n", "-c", "1", "-w", "20", to)
		}
	}
	s.Transfer(guests[0], guests[count-1], address(count-1), 1<<20)
	s.Transfer(s.Host, guests[1], address(1), 1<<20)

	daemons[1].Kill()
	s.Ping(guests[0], address(2))
	for i, daemon := range daemons {
		if i != 1 && daemon.Stop() != 0 {
			t.Errorf("instance %d did not exit cleanly", i)
		}
	}
	s.AssertNothingLeft()
	pinger.Finish()
}

func TestMACInUseIsAnErrorAtTheStart(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const aboveParent, listed, inContainer = "02:00:00:00:04:01", "02:00:00:00:04:02", "02:00:00:00:04:03"
		s := newScene(t, quiet)
		n := s.up()
		n.fdb("add", extraMAC)
		s.awaitSteered(extraMAC, true)
		guest := s.container()
		s.ip(s.Host, "link add mv0 link mlx0 address "+aboveParent+" type macvlan",
			"link add mv1 link mlx0 address "+inContainer+" netns "+pid(guest)+" type macvlan")
		s.IP(guest, "link set mv1 up")
		s.Run(s.Host, "bridge", "fdb", "add", listed, "dev", simctl.HostLink, "self", "permanent")
		rules := s.rulesMade()

		for mac, cause := range map[string]string{
			simctl.HostMAC: "--mac parent",
			aboveParent:    "mv0",
			listed:         "unicast list",
			inContainer:    "unicast list",
			rig.TAPMAC:     `"tap0"`,
			extraMAC:       "another rdmatap",
		} {
			s.refused("--name tap1 --mac "+mac, mac, cause)
		}
		// A sibling keeps its address while it is down.
		n.set("down")
		s.awaitSteered(rig.TAPMAC, false)
		s.refused("--name tap1 --mac "+rig.TAPMAC, rig.TAPMAC, "in use")

		if made := s.rulesMade() - rules; made != 1 || s.HasLink(s.Host, "tap1") {
			t.Errorf("%d rules were made, want only the sibling's that drops; the links are\n%s", made, s.IP(s.Host, "-brief link"))
		}
	})
}

func TestSiblingsMACIsRetriedUntilFree(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		owner := s.up()
		other := s.upNamed("tap1", "--mac", newMAC)
		other.set("address " + rig.TAPMAC)
		other.awaitProblem(rig.TAPMAC, "not steered", "another rdmatap")
		owner.expect(rig.TAPMAC, toTAP)
		other.expect(rig.TAPMAC, toNobody)

		owner.stop()
		other.awaitNoProblem()
		other.expect(rig.TAPMAC, toTAP)
	})
}

func TestSiblingsSwapMACs(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		first, second := s.up(), s.upNamed("tap1", "--mac", newMAC)
		s.ip(s.Host, "link set tap0 address "+newMAC, "link set tap1 address "+rig.TAPMAC)
		for _, n := range []*nic{first, second} {
			n.catchUp()
			n.awaitNoProblem()
		}
		first.expect(newMAC, toTAP)
		first.expect(rig.TAPMAC, toNobody)
		second.expect(rig.TAPMAC, toTAP)
		second.expect(newMAC, toNobody)
	})
}

func TestHostsMACIsNeverTakenLater(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.upInContainer()
		pinger := s.PingHost()
		n.set("address " + simctl.HostMAC)
		n.awaitProblem(simctl.HostMAC, "not steered", "the parent")
		n.expect(simctl.HostMAC, toHost)

		// Nor dropped, as the TAP's frames are while it is down.
		n.set("down")
		n.catchUp()
		pinger.AwaitAnswer()

		n.set("address " + rig.TAPMAC + " up")
		n.awaitNoProblem()
		n.pingFar()
		pinger.Finish()
	})
}

func TestHostTakesTheTAPsMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, c := range map[string]struct{ take, release, user string }{
			"for the parent": {"link set mlx0 address " + rig.TAPMAC, "link set mlx0 address " + simctl.HostMAC, "the parent"},
			"for a macvlan":  {"link add mv0 link mlx0 address " + rig.TAPMAC + " up type macvlan", "link delete mv0", "mv0"},
		} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, quiet)
				n := s.up()
				s.IP(s.Host, c.take)
				n.awaitProblem(rig.TAPMAC, "not steered", c.user)
				n.expect(rig.TAPMAC, toHost)
				s.IP(s.Host, c.release)
				n.awaitNoProblem()
				n.expect(rig.TAPMAC, toTAP)
			})
		}
	})
}
