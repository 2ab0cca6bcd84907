package vhostuser

import (
	"slices"
	"testing"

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
