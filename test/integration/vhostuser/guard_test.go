package vhostuser

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const strangeMAC = "02:00:00:00:09:09"

func TestAGuestIsATenant(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		const hostIP = "192.0.2.50"
		s.IP(s.Host, "address add "+hostIP+"/24 dev "+parent)
		g, wire := s.boot(s.socket(s.start, "vm"), linux), s.wire()
		own := between(g.mac, wire.mac)
		forbidden := [][]byte{
			s.Marker(wire.mac, strangeMAC), s.Marker(wire.mac, simctl.HostMAC), own.UDP(hostIP, "192.0.2.2", 1, 2, ""),
			own.RouterAdvertisement("fe80::1"), own.UDP("192.0.2.9", "192.0.2.2", 67, 68, ""), s.Marker("01:80:c2:00:00:00", g.mac),
		}
		tagged := onVLAN(5, s.Marker(wire.mac, g.mac))
		passes := func(want ...[]byte) {
			t.Helper()
			g.send(slices.Concat(forbidden, tagged)...)
			if got := g.reaches(wire); !slices.EqualFunc(got, want, slices.Equal) {
				t.Errorf("the wire has got\n%x, want\n%x", got, want)
			}
		}
		passes(tagged...)
		s.awaitDrops(g.nic, drops{"spoofed_source": 2, "spoofed_address": 1, "router": 1, "dhcp_server": 1, "link_local": 1})
		rig.AssertContains(t, s.MustCLI("show", "vm"), "--allow router")
		s.set(g.nic, "--trust off")
		passes()
		s.set(g.nic, "--trust on")
		passes(slices.Concat(forbidden, tagged)...)
	})
}

func TestAnUntrustedGuestIsHeldToWhatItIsAllowed(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, other, wire := s.boot(s.socket(s.start, "vm", "--trust", "off"), linux), s.boot(s.socket(s.start, "other"), linux), s.wire()
		from := func(mac, address string) []byte { return between(mac, wire.mac).UDP(address, "192.0.2.2", 1, 2, "") }
		for _, allowed := range []string{"192.0.2.28/30", "192.0.2.30"} {
			s.set(g.nic, "--allow "+allowed)
			g.send(from(g.mac, "192.0.2.99"), from(g.mac, "192.0.2.30"))
			if got := g.reaches(wire); len(got) != 1 || !slices.Equal(got[0], from(g.mac, "192.0.2.30")) {
				t.Errorf("with %s the wire has got %x", allowed, got)
			}
		}
		s.Eventually("the address to be kept from another tenant", func() bool {
			other.send(from(other.mac, "192.0.2.30"))
			return len(other.reaches(wire)) == 0
		})
	})
}

func TestAnAllowedMACIsTheGuestsWhileItRuns(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		n, wire := s.socket(s.start, "vm", "--trust", "off", "--allow", strangeMAC), s.wire()
		if s.Steered(strangeMAC) {
			t.Error("the MAC is steered without a guest")
		}
		g := s.boot(n, linux)
		out, in := s.Marker(wire.mac, strangeMAC), s.Marker(strangeMAC, wire.mac)
		g.send(out)
		wire.expect(out)
		s.AwaitSteered(strangeMAC, true)
		wire.send(in)
		g.expect(in)
		if problems := n.Status().Problems; len(problems) != 0 {
			t.Errorf("the problems are %q", problems)
		}

		g.quit()
		s.AwaitSteered(strangeMAC, false)
		g.connect()
		g.awaitUp()
		s.AwaitSteered(strangeMAC, true)
		s.set(n, "--allow none")
		s.AwaitSteered(strangeMAC, false)
		g.send(out)
		if got := g.reaches(wire); len(got) != 0 {
			t.Errorf("the wire has got %x", got)
		}
	})
}

func TestPrivateGuestsDoNotMeet(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		one, other := s.boot(s.socket(s.start, "one", "--private"), linux), s.boot(s.socket(s.start, "other", "--private", "--queues", "1"), linux)
		open := s.boot(s.socket(s.start, "open"), linux)
		private := func() (count uint64) {
			for _, stats := range []rig.Stats{one.nic.Stats(), other.nic.Stats()} {
				count += stats.Rx().Drops["private"] + stats.Tx().Drops["private"]
			}
			return count
		}
		one.send(s.Marker(other.mac, one.mac), s.Marker(rig.Broadcast, one.mac))
		s.Eventually("both frames to be dropped", func() bool { return private() == 2 })
		if got := open.reaches(other.station); len(got) != 0 {
			t.Errorf("the other has got %x", got)
		}
		one.talksWith(open.station)
	})
}
