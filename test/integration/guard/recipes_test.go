package guard_test

import (
	"net"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

func recipe(t *testing.T, heading string) []string {
	return rig.Recipe(t, "../../../docs/tenants.md", heading)
}

// follow runs the lines of a recipe. A server goes on running.
func (l *lan) follow(lines string) {
	l.t.Helper()
	l.Serve()
	for line := range strings.Lines(lines) {
		switch words := strings.Fields(line); {
		case words[0] == "rdmatap":
			l.MustCLI(words[1:]...)
		case words[1] == "netns":
			l.Spawn(l.Host.Command(words[0], append(words[1:], "--conf-file=/dev/null", "--log-facility=-", "--no-ping")...)).AwaitOutput("started")
		default:
			l.Run(l.Host, words[0], words[1:]...)
		}
	}
}

func TestKeepalived(t *testing.T) {
	const floating, virtualMAC = "192.0.2.100", "00:00:5e:00:01:33"
	l, blocks := newLAN(t), recipe(t, "keepalived")
	first, second := l.namespace("lb1"), l.namespace("lb2")
	l.follow(blocks[0])
	// The pair is also the host's router.
	l.IP(l.Host, "route add 203.0.113.0/24 via "+floating)
	start := func(at *lab.Namespace, priority string) *rig.Process {
		l.Sysctl(at, "ipv4/ip_default_ttl", priority)
		config := l.WriteFile("keepalived.conf", strings.Replace(blocks[1], "priority 100", "priority "+priority+"\nversion 3\nadvert_int 0.1", 1), 0o600)
		return l.Spawn(at.Command("keepalived", "--dont-fork", "--vrrp", "--log-console", "--no-syslog", "--use-file", config,
			"--pid", config+".pid", "--vrrp_pid", config+".vrrp.pid"))
	}
	awaitMaster := func(priority string) {
		t.Helper()
		for _, client := range []*lab.Namespace{l.Far, l.Host} {
			l.Eventually("the router with priority "+priority+" to answer", func() bool {
				answers, _ := client.Run("ping", "-n", "-c", "5", "-i", "0.01", "-w", "1", floating)
				return strings.Count(answers, "ttl="+priority) >= 5 && strings.Contains(l.IP(client, "neighbour show "+floating), virtualMAC)
			})
		}
	}
	start(first, "100")
	awaitMaster("100")
	master := start(second, "200")
	awaitMaster("200")
	master.Stop()
	awaitMaster("100")
	for _, name := range []string{"lb1", "lb2"} {
		if s := l.Named(name).Status(); len(s.Refusals) != 0 {
			t.Errorf("%s: %+v", name, s.Refusals)
		}
	}
}

// Not every kernel has VLAN devices, so the whole recipe runs in test/kernel.
func TestATrunk(t *testing.T) {
	l := newLAN(t)
	p := &pod{Daemon: l.Named("fw"), at: l.namespace("fw")}
	add, _, _ := strings.Cut(recipe(t, "A VLAN trunk")[0], "\n")
	l.follow(add)
	socket, wire := l.Frames(p.at, link), l.Wire()
	for _, to := range []frames.MAC{frames.Broadcast, macOf(p.Status().MAC)} {
		frame := l.Marker(net.HardwareAddr(to[:]).String(), simctl.FarMAC)
		allowed, other := frames.Tag(frame, frames.CustomerTag, 25), frames.Tag(frame, frames.CustomerTag, 30)
		l.Send(wire, other, allowed)
		if rig.Count(l.ReceiveUntil(socket, allowed), other) != 0 {
			t.Errorf("it has heard %x", other)
		}
	}
	frame := l.Marker(simctl.FarMAC, p.Status().MAC)
	allowed, other := frames.Tag(frame, frames.CustomerTag, 10), frames.Tag(frame, frames.CustomerTag, 31)
	if l.Send(socket, other, allowed); rig.Count(l.ReceiveUntil(wire, allowed), other) != 0 {
		t.Errorf("it has sent %x", other)
	}
	l.refused(p, "--allow vlan:10,vlan:20-29,vlan:30", "--allow vlan:10,vlan:20-29,vlan:31")
}

func TestADHCPServer(t *testing.T) {
	l := newLAN(t)
	server := &pod{Daemon: l.Named("dhcp"), at: l.namespace("dhcp")}
	l.follow(recipe(t, "A DHCP server")[0])
	sibling := l.namespace("client")
	l.MustCLI("add", simctl.HostLink, "--netns", "client", "--ifname", link, "--trust", "off")
	for at, link := range map[*lab.Namespace]string{l.Far: simctl.FarLink, l.Host: simctl.HostLink, sibling: link} {
		l.lease(at, link)
		rig.AssertContains(t, l.IP(at, "address show "+link), "192.0.2.1")
	}

	l.MustCLI("set", "dhcp", "--allow", "none")
	if _, err := l.Far.Run("udhcpc", "-f", "-q", "-n", "-t", "1", "-T", "1", "-i", simctl.FarLink, "-s", "/bin/true"); err == nil {
		t.Error("the server still answers")
	}
	l.refused(server, "--allow dhcp-server")
}

func TestPrivateNICs(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l, pods := newLAN(t), map[string]*pod{}
		for line := range strings.Lines(recipe(t, "Tenants that must not meet")[0]) {
			words := strings.Fields(line)
			pods[words[4]] = l.pod(words[4], strings.Join(words[7:], " "))
		}
		a, b := pods["a"], pods["b"]
		open := l.pod("open", "--addr "+peerIP+"/24")
		for _, p := range pods {
			for _, address := range []string{lab.FarIP, hostIP, peerIP} {
				l.Ping(p.at, address)
			}
		}
		for from, to := range map[*pod]*pod{a: b, b: a} {
			socket, receiver, sender := l.Frames(from.at, link), l.Frames(to.at, link), l.Frames(open.at, link)
			for _, mac := range []string{to.Status().MAC, rig.Broadcast} {
				before, frame := sum(from.Stats().Tx().Drops)+to.Stats().Rx().Drops["private"], l.Marker(mac, from.Status().MAC)
				l.Send(socket, frame)
				l.Eventually("a drop", func() bool { return sum(from.Stats().Tx().Drops)+to.Stats().Rx().Drops["private"] > before })
				marker := l.Marker(mac, open.Status().MAC)
				if l.Send(sender, marker); rig.Count(l.ReceiveUntil(receiver, marker), frame) != 0 {
					t.Errorf("%s has got a frame of %s for %s", to.Name, from.Name, mac)
				}
			}
		}
		l.refused(b, "--private=no")
		l.MustCLI("set", "b", "--private=no")
		l.Eventually("the other to answer", func() bool { return l.answers(a.at, "192.0.2.22") })
	})
}
