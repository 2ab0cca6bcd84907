package link_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/internal/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// dnsmasq serves the far end of the cable, and reads and writes no file.
func (s *scene) dnsmasq(args ...string) *rig.Process {
	s.t.Helper()
	p := s.Spawn(s.Far.Command("dnsmasq", append([]string{"--no-daemon", "--conf-file=/dev/null", "--log-facility=-", "--port=0",
		"--no-resolv", "--no-hosts", "--leasefile-ro", "--no-ping", "--interface=" + simctl.FarLink}, args...)...))
	p.AwaitOutput("started")
	return p
}

// leaseScript stands in for udhcpc's own, which would rewrite /etc/resolv.conf.
const leaseScript = `#!/bin/sh
case $1 in bound) ip address replace "$ip/$mask" dev "$interface" ;; esac
`

// lease runs the DHCP client until a link has an address.
func (s *scene) lease(n *lab.Namespace, link, script string, flags ...string) {
	s.t.Helper()
	s.Run(n, "udhcpc", append([]string{"-f", "-q", "-n", "-t", "15", "-T", "1", "-i", link, "-s", script}, flags...)...)
}

func TestDHCP(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		script := s.file("lease.sh", leaseScript, 0o700)
		n := s.upNamed(rig.TAP, "--mac", rig.TAPMAC)
		n.awaitCarrier(true)
		s.dnsmasq("--dhcp-range=192.0.2.0,static", "--dhcp-host="+rig.TAPMAC+",192.0.2.41", "--dhcp-host="+newMAC+",192.0.2.42",
			"--dhcp-range=198.51.100.0,static", "--dhcp-host="+simctl.HostMAC+",198.51.100.43")

		n.crossing(2, func() { s.lease(s.Host, rig.TAP, script) })
		s.awaitAddress(s.Host, "dev tap0", "192.0.2.41/24")
		n.pingFar()

		// -B has the answers broadcast.
		s.lease(s.Host, simctl.HostLink, script, "-B")
		s.awaitAddress(s.Host, "dev mlx0", "198.51.100.43/24")

		// A container's runtime does this with no pause for the daemon.
		guest := s.container()
		n.set("netns " + pid(guest))
		n.at = guest
		n.set("address " + newMAC + " up")
		n.crossing(2, func() { s.lease(guest, rig.TAP, script, "-B") })
		s.awaitAddress(guest, "dev tap0", "192.0.2.42/24")
		n.pingFar()
	})
}

// awaitLinkLocal waits until a link can send IPv6.
func (s *scene) awaitLinkLocal(n *lab.Namespace, link string) {
	s.t.Helper()
	s.awaitAddress(n, "dev "+link+" -tentative", "fe80::")
}

func TestIPv6Autoconfiguration(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const tapAddress, hostAddress = "2001:db8::ff:fe00:100/64", "2001:db8::ff:fe00:1/64"
		s := newScene(t, usual)
		s.awaitLinkLocal(s.Far, simctl.FarLink)
		s.dnsmasq("--enable-ra", "--dhcp-range=2001:db8::,ra-only", "--ra-param="+simctl.FarLink+",4")
		n := s.upNamed(rig.TAP, "--mac", rig.TAPMAC)
		s.awaitAddress(s.Host, "dev tap0 -tentative", tapAddress)
		s.awaitAddress(s.Host, "dev mlx0", hostAddress)
		if routes := s.IP(s.Host, "-6 route show default"); !strings.Contains(routes, "dev mlx0") || strings.Contains(routes, "dev tap0") {
			t.Errorf("the host's default route must stay on the parent alone, got %q", routes)
		}

		n.moveTo(s.container())
		s.awaitAddress(n.at, "dev tap0 -tentative", tapAddress)
		if routes := s.IP(n.at, "-6 route show default"); !strings.Contains(routes, "dev tap0") {
			t.Errorf("the container took no default route: %q", routes)
		}
		n.crossing(3, func() { s.Ping(s.Far, strings.TrimSuffix(tapAddress, "/64")) })
	})
}

func TestDuplicateAddressDetection(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const hostIPv6, freeIPv6 = "2001:db8::10", "2001:db8::11"
		s := newScene(t, usual)
		s.IP(s.Host, "address add "+hostIPv6+"/64 dev mlx0 nodad")
		n := s.upInContainer()
		s.awaitLinkLocal(n.at, rig.TAP)
		detect := func(at *lab.Namespace, link, address, solicitations string) {
			// Without enhanced_dad, a solicitation that came back would count as a duplicate.
			for setting, value := range map[string]string{"accept_dad": "1", "enhanced_dad": "0", "router_solicitation_delay": "0", "dad_transmits": solicitations} {
				s.Sysctl(at, "ipv6/conf/"+link+"/"+setting, value)
			}
			s.IP(at, "address add "+address+"/64 dev "+link)
		}

		detect(n.at, rig.TAP, freeIPv6, "1")
		s.awaitAddress(n.at, "dev tap0 -tentative", freeIPv6+"/")
		for _, taken := range []string{lab.FarIPv6, hostIPv6} {
			detect(n.at, rig.TAP, taken, "30")
			s.awaitAddress(n.at, "dev tap0 dadfailed", taken+"/")
		}
		detect(s.Far, simctl.FarLink, freeIPv6, "30")
		s.awaitAddress(s.Far, "dev wire0 dadfailed", freeIPv6+"/")
	})
}

// member is a UDP socket that has joined a multicast group on one link.
type member struct {
	*net.UDPConn
	link string
}

func (s *scene) join(n *lab.Namespace, link, network string, group *net.UDPAddr) member {
	s.t.Helper()
	m := member{link: link}
	s.Must(n.Do(func() error {
		device, err := net.InterfaceByName(link)
		if err == nil {
			m.UDPConn, err = net.ListenMulticastUDP(network, device, group)
		}
		return err
	}))
	s.t.Cleanup(func() { _ = m.Close() })
	return m
}

// exchange has each member send two datagrams, which must come once to each of the others.
func (s *scene) exchange(to *net.UDPAddr, members []member) {
	s.t.Helper()
	for i, sender := range members {
		prefix := sender.link + " to " + to.String()
		want := []string{prefix + " first", prefix + " last"}
		for _, text := range want {
			_, err := sender.WriteToUDP([]byte(text), to)
			s.Must(err)
		}
		for _, receiver := range slices.Delete(slices.Clone(members), i, i+1) {
			s.Must(receiver.SetReadDeadline(time.Now().Add(simtest.Patience)))
			var got []string
			for buffer := make([]byte, 128); !slices.Contains(got, want[1]); {
				size, err := receiver.Read(buffer)
				if err != nil {
					s.t.Fatalf("%s got %q, want %q: %v", receiver.link, got, want, err)
				}
				if text := string(buffer[:size]); strings.HasPrefix(text, prefix) {
					got = append(got, text)
				}
			}
			if !slices.Equal(got, want) {
				s.t.Errorf("%s got %q, want %q", receiver.link, got, want)
			}
		}
	}
}

func TestMulticastAndBroadcastSockets(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const port = 5000
		s := newScene(t, usual)
		n := s.upInContainer("--addr", "198.51.100.10/24")
		// So that every datagram has a source that the host has a route to.
		s.IP(n.at, "address delete "+rig.TAPIP+"/24 dev tap0")
		s.IP(s.Far, "address delete "+lab.FarIP+"/24 dev wire0")
		ends := map[string]*lab.Namespace{rig.TAP: n.at, simctl.HostLink: s.Host, simctl.FarLink: s.Far}
		for network, destinations := range map[string][]string{"udp4": {"233.252.0.1", "198.51.100.255"}, "udp6": {"ff05::db8:0:1"}} {
			var members []member
			for link, at := range ends {
				s.awaitLinkLocal(at, link)
				members = append(members, s.join(at, link, network, &net.UDPAddr{IP: net.ParseIP(destinations[0]), Port: port}))
			}
			for _, destination := range destinations {
				n.crossing(2, func() { s.exchange(&net.UDPAddr{IP: net.ParseIP(destination), Port: port}, members) })
			}
		}
	})
}
