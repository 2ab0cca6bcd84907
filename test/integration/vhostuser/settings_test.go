package vhostuser

import (
	"errors"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

func onVLAN(vlan uint16, untagged ...[]byte) (tagged [][]byte) {
	for _, frame := range untagged {
		tagged = append(tagged, frames.Tag(frame, frames.CustomerTag, vlan))
	}
	return tagged
}

func TestAGuestIsOnItsVLAN(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, wire := s.boot(s.socket(s.start, "vm", "--vlan", "10", "--queues", "1"), linux), s.wire()
		sibling := s.boot(s.socket(s.start, "sibling", "--vlan", "20"), linux)
		isOn := func(vlan, other uint16) {
			t.Helper()
			for _, to := range []string{g.mac, rig.Broadcast} {
				stray, own := s.Marker(to, wire.mac), s.Marker(to, wire.mac)
				wire.send(stray, onVLAN(other, stray)[0], onVLAN(vlan, own)[0])
				g.expect(own)
			}
			for _, f := range families {
				out, in := newTCPData(g.mac, wire.mac, f, 5), newTCPData(wire.mac, g.mac, f, 5)
				g.sendOffloaded(out)
				wire.expect(onVLAN(vlan, out.segments()...)...)
				s.inOneBurst(g.nic, wire, onVLAN(vlan, in.segments()...)...)
				g.expectData(in)
			}
		}
		isOn(10, 20)
		stray := s.Marker(sibling.mac, g.mac)
		after := s.Marker(wire.mac, g.mac)
		g.send(stray, after)
		wire.until(onVLAN(10, after)[0])

		s.set(g.nic, "--vlan 20")
		isOn(20, 10)
		if rig.Count(g.reaches(sibling.station), stray) != 0 {
			t.Error("a frame has crossed to another VLAN")
		}
		data := newTCPData(g.mac, sibling.mac, ipv4, 5)
		g.sendOffloaded(data)
		sibling.expectData(data)
	})
}

func TestTheMTUOfAGuest(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		s := newSite(t, rig.Options{Quiet: true, MTU: 9000})
		g, wire := s.boot(s.socket(s.start, "vm"), withFeatures(frontend.Linux|frontend.MTU)), s.wire()
		hasMTU := func(mtu int) {
			t.Helper()
			s.Eventually("the MTU", func() bool { return g.nic.Status().MTU == mtu })
			if err := g.SetMTU(mtu + 1); !errors.Is(err, frontend.ErrRefused) {
				t.Errorf("NET_SET_MTU above %d gives %v", mtu, err)
			}
			g.nic.AwaitProblem("host_mtu")
			s.Must(g.SetMTU(mtu))
			s.Eventually("the guest's MTU", func() bool { return g.nic.Status().VhostUser.GuestMTU == mtu })
			g.nic.AwaitNoProblem("host_mtu")

			out, in := g.probes(wire.mac, 1, mtu+14), wire.probes(g.mac, 1, mtu+14)
			g.send(rig.Probe(wire.mac, g.mac, 0, mtu+15), out[0])
			wire.expect(out...)
			wire.send(in...)
			g.expect(in...)
		}
		hasMTU(9000)
		s.set(g.nic, "--mtu 4000")
		hasMTU(4000)
		s.IP(s.Host, "link set "+parent+" mtu 2000")
		hasMTU(2000)
		s.IP(s.Host, "link set "+parent+" mtu 9000")
		hasMTU(4000)
		s.awaitDrops(g.nic, drops{"too_long": 4})

		// A frame that outgrows the guest's buffer leaves that to the next.
		g.quit()
		g = s.boot(g.nic, withFeatures(frontend.Basic))
		short := s.Marker(g.mac, wire.mac)
		wire.send(rig.Probe(g.mac, wire.mac, 0, 2000), short)
		g.expect(short)
		s.awaitDrops(g.nic, drops{"too_long": 5})
	})
}

func TestRateLimitsHoldAGuestBack(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, wire := s.boot(s.socket(s.start, "vm", "--max-rate-out", "8mbit"), linux), s.wire()
		const count, size, bytesASecond, credit = 600, 1000, 1e6, 0.3
		out := g.probes(wire.mac, count, size)
		// A busy machine can only make this longer.
		took := s.Timed("the frames", func() bool {
			g.send(out...)
			wire.expect(out...)
			return true
		})
		if took.Seconds()+credit < count*size/bytesASecond || g.nic.Stats().HeldBack.OutSeconds == 0 {
			t.Errorf("the frames have left in %s, and were held back for %+v", took, g.nic.Stats().HeldBack)
		}
		data := newTCPData(g.mac, wire.mac, ipv4, 40)
		g.sendOffloaded(data)
		wire.expect(data.segments()...)

		s.set(g.nic, "--max-rate-out 0 --max-rate-in 100kbit")
		const flood = 200
		s.inOneBurst(g.nic, wire, wire.probes(g.mac, flood, size)...)
		var rx nic.DirectionStats
		s.Eventually("each frame to be counted", func() bool {
			rx = g.nic.Stats().Rx()
			return rx.Frames+rx.Drops["rate_limit"] == flood
		})
		if rx.Frames == 0 || rx.Frames > flood/2 {
			t.Errorf("of a flood of %d, the guest has got %+v", flood, rx)
		}
		for range rx.Frames {
			g.next("what was counted")
		}
	})
}
