package vhostuser

import (
	"encoding/binary"
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/rig"
)

// besideASibling has a tenant share its worker with a guest, whose traffic must not suffer.
func besideASibling(t *testing.T, test func(s *site, tenant *testNIC, sibling *guest, wire *station)) {
	s := quietSite(t)
	s.startServe("--workers", "1")
	tenant, sibling, wire := s.socket(s.add, "tenant"), s.boot(s.socket(s.add, "sibling"), linux), s.wire()
	traffic := s.startTraffic(bothDirections(sibling.station, wire)...)
	test(s, tenant, sibling, wire)
	traffic.finish()
	s.boot(tenant, linux).talksWith(wire)
}

func TestATruncatedFileEndsOnlyItsConnection(t *testing.T) {
	besideASibling(t, func(s *site, tenant *testNIC, sibling *guest, wire *station) {
		first := s.serve
		for _, touch := range []func(*guest){
			func(g *guest) { wire.send(s.Marker(g.mac, wire.mac)) },
			func(*guest) { wire.send(s.Marker(rig.Broadcast, wire.mac)) },
			func(g *guest) { sibling.send(s.Marker(g.mac, sibling.mac)) },
			func(g *guest) { s.Must(g.Pairs[0].Out.Kick.Signal()) },
			func(g *guest) { s.replace(g.nic) },
		} {
			g := s.boot(tenant, linux)
			g.talksWith(wire)
			g.stopListening()
			s.Must(g.Memory.Regions()[0].Truncate(0))
			touch(g)
			s.Must(g.Conn.AwaitClose())
			s.awaitState(tenant, "no-front-end")
		}
		rig.AssertContains(t, first.Output(), "its memory has vanished")
	})
}

func TestAFullCallDescriptorHoldsNobodyUp(t *testing.T) {
	besideASibling(t, func(s *site, tenant *testNIC, sibling *guest, wire *station) {
		// Without the event index each batch is signalled. A write to these eventfds would now block.
		g := s.newGuest(tenant, withFeatures(frontend.Basic))
		for _, q := range g.Queues() {
			_, err := unix.Write(int(q.Call), binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
			s.Must(err)
			s.Must(unix.SetNonblock(int(q.Call), false))
			defer unix.SetNonblock(int(q.Call), true) //nolint:errcheck // It spares the guest's own clean-up.
			q.Arm()
		}
		s.Must(g.Attach(g.dial()))
		g.awaitUp()
		const rounds = 300 // more than the signals that may be under way
		for range rounds {
			wire.send(s.Marker(g.mac, wire.mac))
			g.reaches(sibling.station)
			sibling.send(s.Marker(g.mac, sibling.mac))
		}
		s.replace(tenant)
		s.Eventually("the guest to have all frames", func() bool {
			pending, err := g.Pairs[0].In.Pending()
			return err == nil && pending == 2*rounds
		})
		g.Disconnect()
		s.awaitState(tenant, "no-front-end")
	})
}
