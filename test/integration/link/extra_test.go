package link_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// steersExactly checks that the TAP gets the frames for mac and no stranger's.
func (n *nic) steersExactly(mac string) {
	n.r.t.Helper()
	n.r.AwaitSteered(mac, true)
	n.catchUp()
	n.expect(mac, toTAP)
	n.expect(stranger, toHost)
}

func TestMacvlanIsSteeredExactly(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		n := r.upNamed(rig.TAP, "--mac", rig.TAPMAC)
		atStart := r.RulesMade()
		rulesPerMAC := atStart - 1 // less that for multicast
		guest := r.container()
		r.IP(r.Host, "link add eth0 link tap0 address "+extraMAC+" netns "+rig.PID(guest)+" type macvlan mode bridge")
		r.IPBatch(guest, "address add 192.0.2.30/24 dev eth0", "link set eth0 up")
		n.steersExactly(extraMAC)
		n.crossing(500, func() {
			r.Transfer(r.Far, guest, "192.0.2.30", 1<<20)
			r.Transfer(guest, r.Far, lab.FarIP, 1<<20)
		})

		r.IP(guest, "link set eth0 address "+newMAC)
		n.steersExactly(newMAC)
		n.expect(extraMAC, toHost)

		r.IP(guest, "link delete eth0")
		r.AwaitSteered(newMAC, false)
		n.expect(rig.TAPMAC, toTAP)
		// One more would be a moment of promiscuity.
		if made, want := r.RulesMade()-atStart, 2*rulesPerMAC; made != want {
			t.Errorf("%d rules were made for two addresses, want %d", made, want)
		}
	})
}

func TestExtraMACAndCaptureAreIndependent(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.up()
		n.fdb("add", extraMAC)
		n.steersExactly(extraMAC)

		capture := r.Capture(r.Host, rig.TAP)
		r.AwaitPromiscuous(true)
		n.expect(extraMAC, toTAP)
		capture.Stop()
		r.AwaitPromiscuous(false)
		n.expect(extraMAC, toTAP)

		r.Capture(r.Host, rig.TAP)
		n.fdb("del", extraMAC)
		r.AwaitSteered(extraMAC, false)
		n.catchUp()
		n.expect(extraMAC, toBoth)
	})
}

func TestExtraMACsFollowDownAndUp(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.up()
		n.fdb("add", extraMAC)
		r.AwaitSteered(extraMAC, true)
		n.set("down")
		r.AwaitSteered(extraMAC, false)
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
		r := newRig(t, quiet)
		n := r.up()
		r.IP(r.Host, "link add mv0 link tap0 address "+extraMAC+" up type macvlan mode bridge")
		n.steersExactly(extraMAC)
		capture := r.Capture(r.Host, "mv0")
		r.AwaitPromiscuous(true)
		capture.Stop()
		r.AwaitPromiscuous(false)
		n.expect(extraMAC, toTAP)
	})
}

func numberedMAC(i int) string { return fmt.Sprintf("02:00:00:00:10:%02x", i) }

// fillUnicastList gives the TAP as many extra addresses as are steered one by one.
func (n *nic) fillUnicastList() {
	n.r.t.Helper()
	var batch strings.Builder
	for i := range maxExtraMACs {
		fmt.Fprintf(&batch, "fdb add %s dev %s self permanent\n", numberedMAC(i), n.link)
	}
	n.r.Run(n.at, "bridge", "-batch", n.r.WriteFile("fdb", batch.String(), 0o600))
	n.catchUp()
	tap, host := n.r.Frames(n.at, n.link), n.r.Frames(n.r.Host, simctl.HostLink)
	for i := range maxExtraMACs {
		if copies := n.r.fateOf(numberedMAC(i), toTAP, tap, host); copies != toTAP {
			n.r.t.Errorf("a frame for %s came %v times to the TAP and the host", numberedMAC(i), copies)
		}
	}
	n.expect(stranger, toHost)
}

func TestPastTheLimitOfExtraMACs(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		oneMore := numberedMAC(maxExtraMACs)
		t.Run("promiscuous at home", func(t *testing.T) {
			r := newRig(t, quiet)
			n := r.up()
			n.fillUnicastList()
			n.fdb("add", oneMore)
			r.AwaitPromiscuous(true)
			n.expect(oneMore, toBoth)

			n.fdb("del", numberedMAC(0))
			r.AwaitPromiscuous(false)
			n.steersExactly(oneMore)
		})
		t.Run("reported in a container", func(t *testing.T) {
			r := newRig(t, quiet)
			n := r.upInContainer()
			n.fillUnicastList()
			n.fdb("add", oneMore)
			n.awaitProblem(fmt.Sprint(maxExtraMACs, " extra MACs"), "--trust on")
			n.expect(simctl.HostMAC, toHost)
			n.expect(oneMore, toHost)
		})
		t.Run("those that work keep working", func(t *testing.T) {
			r := newRig(t, quiet)
			n := r.upInContainer()
			n.fillUnicastList()
			n.fdb("add", extraMAC) // sorts before the others
			n.awaitProblem("extra MACs")
			n.expect(numberedMAC(maxExtraMACs-1), toTAP)
		})
	})
}

const (
	virtualMAC = "00:00:5e:00:01:33"
	virtualIP  = "192.0.2.100"
)

// keepalived starts a VRRP router for virtualIP, with virtualMAC on a macvlan.
func (r *linkRig) keepalived(n *lab.Namespace, link string, priority int) *rig.Process {
	r.t.Helper()
	// Or its own ARP requests would pair virtualIP with the link's MAC.
	r.Sysctl(n, "ipv4/conf/"+link+"/arp_announce", "2")
	config := r.WriteFile("keepalived.conf", fmt.Sprintf(`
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
	return r.Spawn(n.Command("keepalived", "--dont-fork", "--vrrp", "--log-console", "--no-syslog", "--use-file", config,
		"--pid", config+".pid", "--vrrp_pid", config+".vrrp.pid"))
}

func TestKeepalivedFailsOver(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		n := r.upInContainer()
		// The far end is a switch, with a client and the other router.
		client := r.container()
		r.IPBatch(r.Far, "link add br0 up type bridge", "link set wire0 master br0",
			"link add toclient up master br0 type veth peer name eth0 netns "+rig.PID(client))
		router := r.container()
		r.IP(r.Far, "link add torouter up master br0 type veth peer name eth0 netns "+rig.PID(router))
		r.IPBatch(client, "address add 192.0.2.50/24 dev eth0", "link set eth0 up")
		r.IPBatch(router, "address add 192.0.2.60/24 dev eth0", "link set eth0 up")

		// The TTL of an answer tells who gave it.
		ttl := map[*lab.Namespace]string{n.at: "70", router: "80"}
		for at, value := range ttl {
			r.Sysctl(at, "ipv4/ip_default_ttl", value)
		}
		servedBy := func(master, backup *lab.Namespace) {
			t.Helper()
			r.Eventually("one master, which answers", func() bool {
				if !strings.Contains(r.IP(master, "address"), virtualIP) || strings.Contains(r.IP(backup, "address"), virtualIP) {
					return false
				}
				answers, _ := client.Run("ping", "-n", "-c", "2", "-i", "0.01", "-w", "1", virtualIP)
				return strings.Count(answers, "ttl="+ttl[master]) >= 2
			})
			if neighbour := r.IP(client, "neighbour show "+virtualIP); !strings.Contains(neighbour, virtualMAC) {
				t.Errorf("the client does not use the virtual MAC: %s", neighbour)
			}
		}
		r.keepalived(router, "eth0", 100)
		ours := r.keepalived(n.at, rig.TAP, 200)
		n.crossing(2, func() { servedBy(n.at, router) })
		n.steersExactly(virtualMAC)

		r.Must(r.Control.SetCable(false))
		servedBy(router, n.at)
		r.Must(r.Control.SetCable(true))
		n.crossing(2, func() { servedBy(n.at, router) })

		ours.Stop()
		servedBy(router, n.at)
		r.AwaitSteered(virtualMAC, false)
		n.crossing(3, func() { r.Ping(n.at, virtualIP) })

		// As a backup it has to hear the master's advertisements, which come from the virtual MAC.
		r.keepalived(n.at, rig.TAP, 50).AwaitOutput("BACKUP")
		heard := r.Capture(n.at, rig.TAP, "-p", "-Q", "in", "-c", "8", "vrrp")
		heard.AwaitOutput("8 packets captured")
		servedBy(router, n.at)
	})
}

// maxExtraMACs is the limit that the manual states.
const maxExtraMACs = 32
