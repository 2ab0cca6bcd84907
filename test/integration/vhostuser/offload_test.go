package vhostuser

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/rig"
)

var modes = []rig.Mode{rig.DVStriding, rig.IBVScatter, rig.ServedMode}

func TestOffloadsOfWhatAGuestSends(t *testing.T) {
	t.Parallel()
	rig.InModes(t, modes, func(t *testing.T, mode rig.Mode) {
		s := newSite(t, rig.Options{Quiet: true})
		n, wire := s.socket(s.start, "vm", mode.Flags...), s.wire()
		// byCard sends each kind of frame, and returns how many of them the card has cut or summed.
		byCard := func(g *guest) (cut, summed uint64) {
			before := s.Counters().Send
			for _, f := range families {
				for _, segments := range []int{0, 1, 45} {
					data := newTCPData(g.mac, wire.mac, f, segments)
					g.sendOffloaded(data)
					wire.expect(data.segments()...)
				}
			}
			after := s.Counters().Send
			return after.LSORequests - before.LSORequests, after.ChecksumRequests - before.ChecksumRequests
		}

		legacy := s.boot(n, frontend.Config{Features: frontend.HostChecksum | frontend.HostTSO4 | frontend.HostTSO6})
		byCard(legacy)
		legacy.quit()
		g := s.boot(n, linux)
		if cut, summed := byCard(g); (cut == 4) != mode.Direct || summed == 0 {
			t.Errorf("the card has cut %d frames, and summed %d", cut, summed)
		}
		s.set(n, "--no-offload")
		if cut, summed := byCard(g); cut != 0 || summed != 0 {
			t.Errorf("under --no-offload the card has cut %d frames, and summed %d", cut, summed)
		}
		s.awaitDrops(n, drops{})
	})
}

// receivers are the kinds of guest, each with the families of which it takes large frames.
var receivers = []struct {
	name   string
	config frontend.Config
	large  []family
}{
	{"mergeable buffers", linux, families},
	{"large buffers", frontend.Config{Features: frontend.Basic | frontend.Offloads}, families},
	{"a legacy header", frontend.Config{Features: frontend.Offloads}, families},
	{"buffers too short for its features", frontend.Config{Features: frontend.Basic | frontend.Offloads, Buffers: frontend.Buffers{Bytes: 1536}}, nil},
	{"only TSO4", withFeatures(frontend.Linux &^ frontend.GuestTSO6), []family{ipv4}},
	{"only checksums", withFeatures(frontend.Basic | frontend.Mergeable | frontend.GuestChecksum), nil},
	{"no offloads", withFeatures(frontend.Basic), nil},
}

func TestAGuestGetsMergedFramesIfItTakesThem(t *testing.T) {
	t.Parallel()
	rig.InModes(t, modes, func(t *testing.T, mode rig.Mode) {
		s := newSite(t, rig.Options{Quiet: true})
		n, wire := s.socket(s.start, "vm", mode.Flags...), s.wire()
		check := func(kind string, config frontend.Config, large []family) {
			g := s.boot(n, config)
			defer g.quit()
			for _, f := range families {
				data := newTCPData(wire.mac, g.mac, f, 30)
				s.inOneBurst(n, wire, data.segments()...)
				if got := g.expectData(data); (got < len(data.segments())) != slices.Contains(large, f) {
					t.Errorf("with %s, %d segments of the kind %d came in %d frames", kind, len(data.segments()), f, got)
				}
			}
		}
		for _, r := range receivers {
			check(r.name, r.config, r.large)
		}
		s.set(n, "--no-offload")
		check("--no-offload", linux, nil)
		s.awaitDrops(n, drops{})
	})
}

func TestADamagedSegmentIsNotVouchedFor(t *testing.T) {
	t.Parallel()
	rig.InModes(t, rig.DVAndIBV, func(t *testing.T, mode rig.Mode) {
		s := newSite(t, rig.Options{Quiet: true})
		g, wire := s.boot(s.socket(s.up, "vm", mode.Flags...), linux), s.wire()
		segments := newTCPData(wire.mac, g.mac, ipv4, 2).segments()
		segments[1][100]++
		s.inOneBurst(g.nic, wire, segments...)
		g.expect(segments[0])
		if got := g.next("the damaged segment"); got.Header.Flags != 0 || !slices.Equal(got.Frame, segments[1]) {
			t.Errorf("got %+v before %d bytes", got.Header, len(got.Frame))
		}
	})
}
