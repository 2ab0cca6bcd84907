package faults

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/integration/faults/fakekernel"
	"github.com/rdmatap/rdmatap/test/rig"
)

// withSlowWorker has one worker serve both directions, and slows its system calls down so
// that it never gets to the end of a flood.
func withSlowWorker(t testing.TB, m rig.Mode) *setup {
	t.Helper()
	s := newSetup(t, m, rig.Options{Card: simctl.Config{NoFlowControl: true}})
	s.kernel = &fakekernel.Kernel{Slow: true}
	s.up("--queues", "1")
	s.load()
	return s
}

func TestFloodStarvesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		s := withSlowWorker(t, m)
		base := s.footprint()
		for _, d := range []direction{inward, outward} {
			f := s.flood(d)
			s.awaitOverflow(d)
			for range 3 {
				s.cross(d.opposite())
				s.changeRules()
			}
			s.awaitOverflow(d)
			s.Reach("far more frames than memory may grow by", floodFrames, f.sent.Load)
			s.awaitFootprint(base)
			f.stop()
			s.awaitTraffic()
		}
		s.awaitLog("for want of receive buffers", "")
		s.finish()
	})
}

// floodFrames come to 29 MiB.
const floodFrames = 40_000

// awaitOverflow waits until more frames have been dropped for want of room.
func (s *setup) awaitOverflow(d direction) {
	s.t.Helper()
	before := d.overflow(s.daemon.Stats())
	s.Eventually("the "+d.name+" flood to overflow", func() bool { return d.overflow(s.daemon.Stats()) > before })
}

func (s *setup) changeRules() {
	s.t.Helper()
	s.setTAP("promisc on")
	s.Eventually("a promiscuous rule", func() bool { return s.daemon.Status().Promiscuous && s.Promiscuous() })
	s.setTAP("promisc off")
	s.AwaitPromiscuous(false)
}

// cross sends one frame. A busy machine may delay it, but a loss fails the test.
func (s *setup) cross(d direction) {
	s.t.Helper()
	from, to := d.ends(s)
	sender, err := from.OpenFrames(d.fromLink)
	s.Must(err)
	defer sender.Close()
	receiver, err := to.OpenFrames(d.toLink)
	s.Must(err)
	defer receiver.Close()
	frame := rig.Probe(d.targetMAC, d.fromMAC, 1, 100)
	s.Send(sender, frame)
	for start := time.Now(); !simtest.Overdue(time.Since(start), simtest.Patience); {
		got, err := receiver.Receive(time.Second)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			s.Must(err)
		}
		if bytes.Equal(got, frame) {
			return
		}
	}
	s.t.Fatalf("an %s frame was lost", d.name)
}

// Frames sent = delivered + counted drops. The kernel counts what is delivered,
// and no other frame crosses the port.
func TestFloodIsAccountedFor(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		for name, c := range map[string]struct {
			direction direction
			kernel    *fakekernel.Kernel
		}{"inward": {inward, nil}, "outward": {outward, nil}, "outward without back-pressure": {outward, linux61()}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s, d := newSetup(t, m, rig.Options{Quiet: true, Card: simctl.Config{NoFlowControl: true}}), c.direction
				s.kernel = c.kernel
				s.launch()
				s.AwaitCarrier(s.Host, rig.TAP, true)
				s.awaitHostLink()

				f := s.flood(d)
				more := func() {
					s.Reach("the flood", f.sent.Load()+12_000, f.sent.Load) // several times what the rings and queues hold
				}
				more()
				s.daemon.WhileStopped(more)
				more()
				f.stop()
				s.awaitBalance(d, uint64(f.sent.Load()))
				s.stop()
			})
		}
	})
}

func (s *setup) awaitBalance(d direction, sent uint64) {
	s.t.Helper()
	_, to := d.ends(s)
	var delivered, moved, dropped, overflow uint64
	defer func() {
		s.t.Logf("sent %d; delivered %d (the daemon says %d), overflowed %d, dropped %d", sent, delivered, moved, overflow, dropped)
	}()
	s.Eventually("every frame to be delivered or counted", func() bool {
		stats := s.daemon.Stats()
		own := stats.Tx()
		if d.inward {
			own = stats.Rx()
		}
		delivered, moved, overflow, dropped = s.linkCounter(to, d.toLink, "statistics/rx_packets"), own.Frames, d.overflow(stats), 0
		for _, count := range own.Drops {
			dropped += count
		}
		return sent == delivered+overflow+dropped && moved == delivered
	})
	if overflow == 0 || delivered == 0 {
		s.t.Error("want both drops and deliveries")
	}
}
