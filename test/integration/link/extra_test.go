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

// steersExactly checks that the TAP gets the frames for mac and no stranger's.
func (n *nic) steersExactly(mac string) {
	n.s.t.Helper()
	n.s.awaitSteered(mac, true)
	n.catchUp()
	n.expect(mac, toTAP)
	n.expect(stranger, toHost)
}

func TestMacvlanIsSteeredExactly(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.upNamed(rig.TAP, "--mac", rig.TAPMAC)
		atStart := s.rulesMade()
		rulesPerMAC := atStart - 1 // less that for multicast
		guest := s.container()
		s.IP(s.Host, "link add eth0 link tap0 address "+extraMAC+" netns "+pid(guest)+" type macvlan mode bridge")
		s.ip(guest, "address add 192.0.2.30/24 dev eth0", "link set eth0 up")
		n.steersExactly(extraMAC)
		n.crossing(500, func() {
			s.Transfer(s.Far, guest, "192.0.2.30", 1<<20)
			s.Transfer(guest, s.Far, lab.FarIP, 1<<20)
		})

		s.IP(guest, "link set eth0 address "+newMAC)
		n.steersExactly(newMAC)
		n.expect(extraMAC, toHost)

		s.IP(guest, "link delete eth0")
		s.awaitSteered(newMAC, false)
		n.expect(rig.TAPMAC, toTAP)
		// One more would be a moment of promiscuity.
		if made, want := s.rulesMade()-atStart, 2*rulesPerMAC; made != want {
			t.Errorf("%d rules were made for two addresses, want %d", made, want)
		}
	})
}

func TestExtraMACAndCaptureAreIndependent(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		n.fdb("add", extraMAC)
		n.steersExactly(extraMAC)

		capture := s.Capture(s.Host, rig.TAP)
		s.awaitPromiscuous(true)
		n.expect(extraMAC, toTAP)
		capture.Stop()
		s.awaitPromiscuous(false)
		n.expect(extraMAC, toTAP)

		s.Capture(s.Host, rig.TAP)
		n.fdb("del", extraMAC)
		s.awaitSteered(extraMAC, false)
		n.catchUp()
		n.expect(extraMAC, toBoth)
	})
}

func TestExtraMACsFollowDownAndUp(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		n.fdb("add", extraMAC)
		s.awaitSteered(extraMAC, true)
		n.set("down")
		s.awaitSteered(extraMAC, false)
		// While a link is down the kernel leaves its count of promiscuous users as it was.
		n.fdb("del", extraMAC)
		n.fdb("add", newMAC)
		n.set("up")
		n.steersExactly(newMAC)
		n.expect(extraMAC, toHost)
	})
}

func TestPromiscuousMacvlanMakesTheTAPPromiscuous(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		s.IP(s.Host, "link add mv0 link tap0 address "+extraMAC+" up type macvlan mode bridge")
		n.steersExactly(extraMAC)
		capture := s.Capture(s.Host, "mv0")
		s.awaitPromiscuous(true)
		capture.Stop()
		s.awaitPromiscuous(false)
		n.expect(extraMAC, toTAP)
	})
}

func numberedMAC(i int) string { return fmt.Sprintf("02:00:00:00:10:%02x", i) }

// fillUnicastList gives the TAP as many extra addresses as are steered one by one.
func (n *nic) fillUnicastList() {
	n.s.t.Helper()
	var batch strings.Builder
	for i := range bridge.MaxExtraMACs {
		fmt.Fprintf(&batch, "fdb add %s dev %s self permanent\n", numberedMAC(i), n.link)
	}
	n.s.Run(n.at, "bridge", "-batch", n.s.file("fdb", batch.String(), 0o600))
	n.catchUp()
	tap, host := n.s.Frames(n.at, n.link), n.s.Frames(n.s.Host, simctl.HostLink)
	for i := range bridge.MaxExtraMACs {
		if copies := n.s.fateOf(numberedMAC(i), toTAP, tap, host); copies != toTAP {
			n.s.t.Errorf("a frame for %s came %v times to the TAP and the host", numberedMAC(i), copies)
		}
	}
	n.expect(stranger, toHost)
}

func TestPastTheLimitOfExtraMACs(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		oneMore := numberedMAC(bridge.MaxExtraMACs)
		t.Run("promiscuous at home", func(t *testing.T) {
			s := newScene(t, quiet)
			n := s.up()
			n.fillUnicastList()
			n.fdb("add", oneMore)
			s.awaitPromiscuous(true)
			n.expect(oneMore, toBoth)

			n.fdb("del", numberedMAC(0))
			s.awaitPromiscuous(false)
			n.steersExactly(oneMore)
		})
		t.Run("reported in a container", func(t *testing.T) {
			s := newScene(t, quiet)
			n := s.upInContainer()
			n.fillUnicastList()
			n.fdb("add", oneMore)
			n.awaitProblem(fmt.Sprint(bridge.MaxExtraMACs, " extra MACs"), "--trust on")
			n.expect(simctl.HostMAC, toHost)
			n.expect(oneMore, toHost)
		})
		t.Run("those that work keep working", func(t *testing.T) {
			s := newScene(t, quiet)
			n := s.upInContainer()
			n.fillUnicastList()
			n.fdb("add", extraMAC) // sorts before the others
			n.awaitProblem("extra MACs")
			n.expect(numberedMAC(bridge.MaxExtraMACs-1), toTAP)
		})
	})
}

const (
	virtualMAC = "00:00:5e:00:01:33"
	virtualIP  = "192.0.2.100"
)

// keepalived starts a VRRP router for virtualIP, with virtualMAC on a macvlan.
func (s *scene) keepalived(n *lab.Namespace, link string, priority int) *rig.Process {
	s.t.Helper()
	// Or its own ARP requests would pair virtualIP with the link's MAC.
	s.Sysctl(n, "ipv4/conf/"+link+"/arp_announce", "2")
	config := s.file("keepalived.conf", fmt.Sprintf(`
vrrp_instance test {
	version 3
	interface %s
	use_vmac vrrp0
	virtual_router_id 51
	priority %d
	advert_int 0.1
	virtual_ipaddress {
		%s/32
	}
}
`, link, priority, virtualIP), 0o600)
	return s.Spawn(n.Command("keepalived", "--dont-fork", "--vrrp", "--log-console", "--no-syslog", "--use-file", config,
		"--pid", config+".pid", "--vrrp_pid", config+".vrrp.pid"))
}

func TestKeepalivedFailsOver(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.upInContainer()
		// The far end is a switch, with a client and the other router.
		client := s.container()
		s.ip(s.Far, "link add br0 up type bridge", "link set wire0 master br0",
			"link add toclient up master br0 type veth peer name eth0 netns "+pid(client))
		router := s.container()
		s.IP(s.Far, "link add torouter up master br0 type veth peer name eth0 netns "+pid(router))
		s.ip(client, "address add 192.0.2.50/24 dev eth0", "link set eth0 up")
		s.ip(router, "address add 192.0.2.60/24 dev eth0", "link set eth0 up")

		// The TTL of an answer tells who gave it.
		ttl := map[*lab.Namespace]string{n.at: "70", router: "80"}
		for at, value := range ttl {
			s.Sysctl(at, "ipv4/ip_default_ttl", value)
		}
		servedBy := func(master, backup *lab.Namespace) {
			t.Helper()
			s.Eventually("one master, which answers", func() bool {
				if !strings.Contains(s.IP(master, "address"), virtualIP) || strings.Contains(s.IP(backup, "address"), virtualIP) {
					return false
				}
				answers, _ := client.Run("ping", "-n", "-c", "2", "-i", "0.01", "-w", "1", virtualIP)
				return strings.Count(answers, "ttl="+ttl[master]) >= 2
			})
			if neighbour := s.IP(client, "neighbour show "+virtualIP); !strings.Contains(neighbour, virtualMAC) {
				t.Errorf("the client does not use the virtual MAC: %s", neighbour)
			}
		}
		s.keepalived(router, "eth0", 100)
		ours := s.keepalived(n.at, rig.TAP, 200)
		n.crossing(2, func() { servedBy(n.at, router) })
		n.steersExactly(virtualMAC)

		s.Must(s.Control.SetCable(false))
		servedBy(router, n.at)
		s.Must(s.Control.SetCable(true))
		n.crossing(2, func() { servedBy(n.at, router) })

		ours.Stop()
		servedBy(router, n.at)
		s.awaitSteered(virtualMAC, false)
		n.crossing(3, func() { s.Ping(n.at, virtualIP) })

		// As a backup it has to hear the master's advertisements, which come from the virtual MAC.
		s.keepalived(n.at, rig.TAP, 50).AwaitOutput("BACKUP")
		heard := s.Capture(n.at, rig.TAP, "-p", "-Q", "in", "-c", "8", "vrrp")
		heard.AwaitOutput("8 packets captured")
		servedBy(router, n.at)
	})
}
