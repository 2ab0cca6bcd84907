package vhostuser

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestFramesWaitForASlowGuest(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		s := newSite(t, rig.Options{Quiet: true, MTU: 9000})
		n, wire := s.socket(s.start, "vm", "--rx-queue-size", "1024"), s.wire()
		for _, test := range []struct {
			features frontend.Features
			size     int
		}{{frontend.Basic, 60}, {frontend.Linux, 1514}, {frontend.Linux, 9014}} {
			// Frames wait only so long, and a busy machine may keep the guest for longer. Then they must be counted.
			s.Eventually("a burst of which nothing is lost", func() bool {
				g := s.boot(n, frontend.Config{Features: test.features, RingSize: 32})
				defer g.quit()
				burst, before := wire.probes(g.mac, 100, test.size), n.Stats().Rx()
				s.inOneBurst(n, wire, burst...)
				var got, lost int
				s.Eventually("each frame to be counted", func() bool {
					now := n.Stats().Rx()
					got, lost = int(now.Frames-before.Frames), int(now.Drops["no_buffer"]-before.Drops["no_buffer"])
					return got+lost == len(burst)
				})
				for range got {
					frame := g.next("what was counted").Frame
					at := slices.IndexFunc(burst, func(sent []byte) bool { return bytes.Equal(sent, frame) })
					if at < 0 {
						t.Fatalf("%.20x is damaged, or out of order", frame)
					}
					burst = burst[at+1:]
				}
				return lost == 0
			})
		}
	})
}

func TestFramesWaitForASlowGuestThroughAChange(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, wire := s.newGuest(s.socket(s.start, "vm"), frontend.Config{Features: frontend.Linux, RingSize: 8}), s.wire()
		g.slowness = time.Millisecond
		g.connect()
		g.awaitUp()
		queues := 2
		for _, change := range []func(){
			func() { s.replace(g.nic) },
			func() { queues = queues%3 + 1; s.set(g.nic, fmt.Sprint("--queues ", queues)) },
		} {
			s.Eventually("a change in which the guest is not kept from running", func() bool {
				before, f := g.nic.Stats().Rx(), unicast(wire, g.station)
				traffic := s.launchTraffic(f)
				s.Eventually("frames to wait", func() bool { return f.sent.Load() >= window })
				change()
				traffic.stop()
				var lost uint64
				s.Eventually("each frame to come, or to be counted", func() bool {
					lost = g.nic.Stats().Rx().Drops["no_buffer"] - before.Drops["no_buffer"]
					return uint64(len(g.arrivalsOf(f).numbers))+lost == uint64(f.sent.Load())
				})
				if !slices.IsSorted(g.arrivalsOf(f).numbers) {
					t.Errorf("the frames came as %v", g.arrivalsOf(f).numbers)
				}
				return lost == 0
			})
		}
	})
}

func TestAGuestWithoutBuffersHoldsNobodyUp(t *testing.T) {
	s := quietSite(t)
	s.startServe("--workers", "1")
	starved := linux
	starved.Buffers.Manual = true
	g := s.boot(s.socket(s.add, "vm"), starved)
	sibling, tap, wire := s.boot(s.socket(s.add, "sibling"), linux), s.tap(s.add, "tap"), s.wire()

	const count = 20
	wire.send(wire.probes(g.mac, count, 60)...)
	sibling.send(sibling.probes(g.mac, count, 60)...)
	tap.send(tap.probes(g.mac, count, 60)...)
	s.awaitDrops(g.nic, drops{"no_buffer": 3 * count})
	s.serve.AwaitOutput("the guest has no buffers")

	// Were each to wait for the guest, so many broadcasts would outlast the test's patience.
	broadcasts := wire.probes(rig.Broadcast, 200, 60)
	for _, frame := range broadcasts {
		wire.send(frame)
		sibling.expect(frame)
		tap.expect(frame)
	}
	s.awaitDrops(g.nic, drops{"no_buffer": 3*count + uint64(len(broadcasts))})

	traffic := s.startTraffic(append(bothDirections(sibling.station, wire, tap), unicast(g.station, wire))...)
	wire.send(wire.probes(g.mac, count, 60)...)
	s.replace(g.nic)
	traffic.finish()
	s.awaitDrops(g.nic, drops{"no_buffer": 4*count + uint64(len(broadcasts))})

	g.stopListening()
	s.Must(g.Pairs[0].In.Post(count))
	g.listen()
	if stale := wire.reaches(g.station); len(stale) != 0 {
		t.Errorf("the guest has got %x", stale)
	}
}
