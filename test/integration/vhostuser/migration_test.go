package vhostuser

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// rarp is the request of RFC 903 by which a monitor announces a MAC.
func rarp(text string) []byte {
	mac, noAddress := rig.MAC(text), make([]byte, 4)
	body := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 3}, mac, noAddress, mac, noAddress, make([]byte, 18))
	return between(text, rig.Broadcast).Raw(0x8035, body...)
}

func TestAGuestMovesBetweenTwoSocketsWithItsMAC(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		first := s.socket(s.start, "first")
		second := s.socketWithMAC(s.start, "second", first.mac)
		g, wire, host, tap := s.boot(first, linux), s.wire(), s.host(), s.tap(s.start, "tap")
		talks := func() {
			t.Helper()
			for _, other := range []*station{wire, host, tap} {
				g.talksWith(other)
			}
			// That address follows from the MAC, so it is the other socket's too.
			fromLinkLocal := between(g.mac, wire.mac).UDP("fe80::5054:ff:fe00:1", "fe80::2", 1, 2, "")
			g.send(fromLinkLocal)
			wire.until(fromLinkLocal)
		}
		talks()

		// The destination asks for the announcement as it starts, when the source may still hold the MAC.
		for _, to := range []*testNIC{second, first, second} {
			g.stopListening()
			s.Must(g.Stop())
			source, from := g.Conn, g.nic
			g.nic, g.Conn = to, nil
			g.connect()
			s.Must(g.Announce(rig.MAC(g.mac)))
			wire.until(rarp(g.mac))
			g.awaitUp()
			talks()
			s.Must(source.Close())
			s.awaitState(from, "no-front-end")
		}

		traffic := s.startTraffic(bothDirections(g.station, wire, host, tap)...)
		s.replace(first)
		s.replace(second)
		traffic.finish()
		s.process(first).Kill()
		s.restart(first)
		if s.Served() {
			g.connect()
			g.awaitUp()
			s.AwaitCarrier(s.Host, "tap", true)
		}
		talks()

		s.MustCLI("down", "first")
		talks()
		g.quit()
		s.Expect(s.CLI("up", parent, "--name", "thief", "--mac", g.mac), 1, `"second"`)
		s.MustCLI("down", "second")
		s.awaitState(s.start("heir", "--mac", g.mac), "up")
		s.Expect(s.CLI("up", parent, "--name", "third", "--mac", g.mac, "--vhost-user", s.socketOf("third")), 1, `"heir"`)
	})
}

func TestASecondGuestWaitsForTheMAC(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		first, wire := s.boot(s.socket(s.start, "first"), linux), s.wire()
		second := s.newGuest(s.socketWithMAC(s.start, "second", first.mac), linux)
		second.connect()
		s.awaitState(second.nic, "no-carrier")
		second.nic.AwaitProblem(first.mac, "in use")
		first.talksWith(wire)

		first.quit()
		second.awaitUp()
		second.nic.AwaitNoProblem()
		if stolen := wire.reaches(second.station); len(stolen) != 0 {
			t.Errorf("the second guest has got %x", stolen)
		}
		second.reaches(wire)
	})
}

func TestAnAnnouncementIsOnTheVLANAndGuarded(t *testing.T) {
	s := quietSite(t)
	g, wire := s.boot(s.socket(s.up, "vm", "--vlan", "10"), linux), s.wire()
	s.Must(g.Announce(rig.MAC(strangeMAC)))
	s.Must(g.Announce(rig.MAC(g.mac)))
	wire.expect(onVLAN(10, rarp(g.mac))...)
	s.awaitDrops(g.nic, drops{"spoofed_source": 1})
}
