package vhostuser

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/frontend"
)

func TestFlowsAreSpreadOverThePairsThatAreEnabled(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, wire := s.boot(s.socket(s.start, "vm", "--queues", "4"), withPairs(3)), s.wire()
		usesPairs := func(want ...bool) {
			t.Helper()
			var before []uint16
			for _, pair := range g.Pairs {
				before = append(before, pair.In.UsedIndex())
			}
			const flows = 100
			for port := range uint16(flows) {
				wire.send(between(wire.mac, g.mac).UDP("10.0.0.1", "10.0.0.2", 1000+port, 9, ""))
			}
			for range flows {
				g.next("a frame of each flow")
			}
			var used []bool
			for i, pair := range g.Pairs {
				used = append(used, pair.In.UsedIndex() != before[i])
			}
			if !slices.Equal(used, want) {
				t.Errorf("the pairs in use are %v, want %v", used, want)
			}
		}
		usesPairs(true, true, true)
		s.Must(g.Enable(&g.Pairs[1].In.Queue, false))
		usesPairs(true, false, true)
		s.replace(g.nic)
		usesPairs(true, false, true)
		s.Must(g.Enable(&g.Pairs[1].In.Queue, true))
		usesPairs(true, true, true)
	})
}

func TestTheLargestGuestPassesOn(t *testing.T) {
	s := quietSite(t)
	config := withPairs(nic.MaxQueuePairs)
	config.RingSize, config.Regions = 64, slices.Repeat([]frontend.Placement{{Size: 8 << 20}}, 7)
	g, wire := s.boot(s.socket(s.add, "vm"), config), s.wire()
	var flows []*flow
	for range g.Pairs {
		flows = append(flows, unicast(g.station, wire))
	}
	traffic := s.startTraffic(flows...)
	_, err := g.Memory.Add(frontend.Placement{Size: 8 << 20})
	s.Must(err)
	s.Must(g.SendMemory())
	s.replace(g.nic)
	traffic.finish()
	wire.reaches(g.station)
	if front := g.nic.Status().VhostUser; front.QueuePairs != nic.MaxQueuePairs || front.MemoryBytes != 64<<20 {
		t.Errorf("the front end is %+v", front)
	}
}
