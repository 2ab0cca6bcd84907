package vhostuser

import (
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

func TestAGuestOutlastsItsPort(t *testing.T) {
	for name, outage := range map[string]struct {
		state      string
		begin, end func(simctl.Client) error
	}{
		"cable":  {"no-carrier", func(c simctl.Client) error { return c.SetCable(false) }, func(c simctl.Client) error { return c.SetCable(true) }},
		"device": {"no-device", simctl.Client.RemoveDevice, func(c simctl.Client) error { return c.RestoreDevice(1) }},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, s *site) {
				g, wire, late := s.boot(s.socket(s.start, "vm"), linux), s.wire(), s.newGuest(s.socket(s.start, "late"), linux)
				g.talksWith(wire)
				s.Must(outage.begin(s.Control))
				s.awaitState(g.nic, outage.state)
				late.connect()

				// A guest would take a ring that stands still for a fault.
				const count = 10
				g.send(g.probes(wire.mac, count, 60)...)
				s.Must(g.Pairs[0].Out.Flush(simtest.Patience))
				s.Eventually("the frames to be counted", func() bool { return g.nic.Stats().TAPDropped == count })
				if outage.state == "no-carrier" { // a hand-over needs the device
					s.replace(g.nic)
				}

				s.Must(outage.end(s.Control))
				g.awaitUp()
				late.awaitUp()
				s.AwaitCarrier(s.Far, simctl.FarLink, true)
				if stale := g.reaches(wire); len(stale) != 0 {
					t.Errorf("the wire has got %x", stale)
				}
				wire.reaches(g.station)
				g.talksWith(late.station)
				s.Must(g.Conn.Sync())
			})
		})
	}
}
