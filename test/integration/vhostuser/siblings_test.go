package vhostuser

import (
	"errors"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/bench/relay"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestAGuestReachesEveryKindOfNeighbour(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g := s.boot(s.socket(s.start, "vm"), linux)
		others := []*station{
			s.wire(), s.host(), s.tap(s.add, "tap1"), s.tap(s.up, "tap2"),
			s.boot(s.socket(s.add, "vm1"), linux).station, s.boot(s.socket(s.up, "vm2"), linux).station,
		}
		for _, other := range others {
			for _, size := range []int{60, 1514} {
				out, in := g.probes(other.mac, 3, size), other.probes(g.mac, 3, size)
				g.send(out...)
				other.expect(out...)
				other.send(in...)
				g.expect(in...)
			}
		}

		for _, group := range []string{rig.Broadcast, "01:00:5e:01:02:03", "33:33:00:00:12:34"} {
			for _, other := range others[:2] {
				frame := s.Marker(group, other.mac)
				other.send(frame)
				g.expect(frame)
			}
		}
		everyone := append(others, g.station)
		for _, sender := range everyone[2:] {
			first, second := s.Marker(rig.Broadcast, sender.mac), s.Marker(rig.Broadcast, sender.mac)
			sender.send(first, second)
			for _, other := range everyone {
				if other == sender {
					continue
				}
				if count := rig.Count(other.until(second), first); count != 1 {
					t.Errorf("%s has got a broadcast of %s %d times", other.name, sender.name, count)
				}
			}
		}
		if echoes := others[0].reaches(g.station); len(echoes) != 0 {
			t.Errorf("the guest has got %x besides", echoes)
		}
	})
}

func TestLargeFramesBetweenGuests(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		sender, n := s.boot(s.socket(s.start, "sender"), linux), s.socket(s.start, "receiver")
		for _, r := range receivers {
			g := s.boot(n, r.config)
			for _, f := range families {
				for _, to := range []string{g.mac, rig.Broadcast} {
					short, long := newTCPData(sender.mac, to, f, 0), newTCPData(sender.mac, to, f, 40)
					sender.sendOffloaded(short)
					g.expectData(short)
					sender.sendOffloaded(long)
					got, takesLarge := g.expectData(long), slices.Contains(r.large, f)
					if staysWhole := takesLarge && s.Served() && to == g.mac; staysWhole && got != 1 || !takesLarge && got != len(long.segments()) {
						t.Errorf("with %s, a frame of the kind %d to %s came as %d", r.name, f, to, got)
					}
				}
			}
			g.quit()
		}
		s.awaitDrops(n, drops{})
	})
}

// Here the guest is a real kernel too, which judges the headers of what it gets.
func TestLargeFramesBetweenAGuestAndKernels(t *testing.T) {
	t.Parallel()
	const guestIP, hostIP, size = "192.0.2.10", "192.0.2.50", 4 << 20
	s := newSite(t, rig.Options{})
	s.IP(s.Host, "address add "+hostIP+"/24 dev "+parent)
	n, inside, sibling := s.socket(s.add, "vm"), s.Container(), s.Container()
	tap := s.add("tap", "--netns", rig.PID(sibling), "--addr", "192.0.2.11/24")
	guest, err := relay.Start(inside, relay.Options{Socket: n.socket, Link: "eth0", MAC: n.mac, Offloads: frontend.Offloads})
	s.Must(err)
	defer func() { s.Must(errors.Join(guest.Err(), guest.Stop())) }()
	s.IPBatch(inside, "link set eth0 up", "address add "+guestIP+"/24 dev eth0")
	s.awaitState(n, "up")

	for _, vlan := range []string{"10", "0"} {
		s.set(n, "--vlan "+vlan)
		s.set(tap, "--vlan "+vlan)
		before := tap.Stats()
		s.Exchange(sibling, "192.0.2.11", inside, guestIP, size)
		if now := tap.Stats(); now.Rx().LargeFrames == before.Rx().LargeFrames || now.Tx().LargeFrames == before.Tx().LargeFrames {
			t.Errorf("on VLAN %s no frame stayed whole: %+v", vlan, now.Queues)
		}
	}
	s.Exchange(s.Host, hostIP, inside, guestIP, size)
	if damaged := s.ChecksumErrors(inside) + s.ChecksumErrors(sibling) + s.ChecksumErrors(s.Host); damaged != 0 || tap.Stats().Rx().Drops["tap_error"] != 0 {
		t.Errorf("%d packets were damaged, and the TAP has dropped %v", damaged, tap.Stats().Rx().Drops)
	}
}
