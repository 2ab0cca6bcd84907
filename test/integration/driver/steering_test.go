package driver

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestTheCardDropsADownTAPsFrames(t *testing.T) {
	t.Parallel()
	for _, profile := range []simctl.Profile{simctl.Current, simctl.Old, simctl.Plain} {
		subtest(t, string(profile), func(t *testing.T) {
			p := quietPort(t, simctl.Config{Profile: profile})
			host := p.Frames(p.Host, simctl.HostLink)
			p.IP(p.Host, "link set "+rig.TAP+" down")
			p.Eventually("only a dropping rule", func() bool {
				rules := p.Rules()
				return len(rules) == 1 && rules[0].Drops
			})

			frames := probesIn(60, fullFrame)
			for _, f := range transports {
				frames = append(frames, f.lone(0))
			}
			p.Send(p.wire, frames...)
			p.carry(p.wire, host, rig.Probe(simctl.HostMAC, peerMAC, 0, 60))
			c := p.Counters()
			dropped, counted := c.Port.DroppedByRule, uint64(0)
			switch profile {
			case simctl.Plain: // it lacks the drop action
				dropped = c.Receive.DroppedNotReady
			case simctl.Current:
				counted = dropped
			}
			equal(t, "frames dropped in the card", dropped, uint64(len(frames)))
			equal(t, "frames counted for it", p.daemon.Stats().Rx().Drops["tap_down"], counted)
			equal(t, "frames in the rings", c.Receive.Frames, 0)

			p.IP(p.Host, "link set "+rig.TAP+" up")
			p.Eventually("no dropping rule", func() bool {
				return p.Steered(rig.TAPMAC) && !slices.ContainsFunc(p.Rules(), func(r simctl.Rule) bool { return r.Drops })
			})
			attach(t, p.Rig, p.daemon).exchange(fullFrame)
			equal(t, "frames counted afterwards", p.daemon.Stats().Rx().Drops["tap_down"], counted)
		})
	}
}

const siblingTAP, siblingMAC = "tap1", "02:00:00:00:01:01"

// checkReaches carries frames between the TAP and another user of its port.
func (p *port) checkReaches(link, mac string) {
	p.t.Helper()
	other := p.Frames(p.Host, link)
	before := p.Counters().Port
	p.carry(p.tap, other, probes(mac, peerMAC, []int{60, fullFrame})...)
	p.carry(other, p.tap, probesIn(60, fullFrame)...)
	after := p.Counters().Port
	equal(p.t, "frames looped back for "+link, after.LoopedBack-before.LoopedBack, 4)
	equal(p.t, "frames for "+link+" on the wire", after.ToWire-before.ToWire, 0)
}

func (p *port) startSibling(flags ...string) {
	p.t.Helper()
	p.UpNamed(siblingTAP, append(flags, "--mac", siblingMAC)...)
	p.AwaitCarrier(p.Host, siblingTAP, true)
}

// checkCutOffFromHost expects frames for the host to leave by the cable.
func (p *port) checkCutOffFromHost() {
	p.t.Helper()
	p.carry(p.tap, p.wire, rig.Probe(simctl.HostMAC, peerMAC, 0, 60))
	equal(p.t, "frames looped back", p.Counters().Port.LoopedBack, 0)
}

func TestLoopbackReachesHostAndSiblings(t *testing.T) {
	t.Parallel()
	rig.InModes(t, rig.DVAndIBV, func(t *testing.T, m rig.Mode) {
		p := loopingPort(t, simctl.Config{}, m.Flags...)
		objects := p.Counters().Objects
		equal(t, "contexts", objects.Contexts, 1) // a second would turn loopback on by itself
		equal(t, "loopback queue pairs", objects.SelfLoopbackQPs, 1)
		p.checkReaches(simctl.HostLink, simctl.HostMAC)
		p.startSibling(m.Flags...)
		p.checkReaches(siblingTAP, siblingMAC)
	})
}

func TestNoLoopbackIsNotIsolation(t *testing.T) {
	t.Parallel()
	subtest(t, "a second program turns it on", func(t *testing.T) {
		p := loopingPort(t, simctl.Config{}, "--no-loopback")
		equal(t, "loopback queue pairs", p.Counters().Objects.SelfLoopbackQPs, 0)
		p.checkCutOffFromHost()
		p.startSibling("--no-loopback")
		p.checkReaches(simctl.HostLink, simctl.HostMAC)
		p.checkReaches(siblingTAP, siblingMAC)
	})
	subtest(t, "the firmware cannot turn it off", func(t *testing.T) {
		loopingPort(t, simctl.Config{Loopback: simctl.LoopbackOn}, "--no-loopback").checkReaches(simctl.HostLink, simctl.HostMAC)
	})
}

func TestPortWithoutLoopbackStillReachesTheWire(t *testing.T) {
	t.Parallel()
	p := loopingPort(t, simctl.Config{Loopback: simctl.LoopbackOff})
	p.exchange(fullFrame)
	p.checkCutOffFromHost()
}

func TestOwnFramesAreNeverHeard(t *testing.T) {
	t.Parallel()
	for _, profile := range []simctl.Profile{simctl.Current, simctl.Old, simctl.Plain} {
		subtest(t, string(profile), func(t *testing.T) {
			p := loopingPort(t, simctl.Config{Profile: profile})
			probed := p.Await("the probes", func(c simctl.Counters) bool { return c.Receive.Frames == c.Port.FromHost }).Port.FromHost
			// Only the card can tell that a frame from another source address is
			// ours. The flows are many so as to use every send queue.
			var frames [][]byte
			for i := range uint16(64) {
				frame := flow{peerPort: i}.lone(0)
				frames = append(frames, slices.Concat(rig.MAC(broadcast), frame[6:]))
			}
			p.spread(p.tap, p.wire, frames...)
			p.Send(p.tap, probesIn(60)...)
			c := p.Await("the frames to loop back", func(c simctl.Counters) bool { return c.Port.LoopedBack == probed+uint64(len(frames))+1 })
			equal(t, "frames kept from their sender", c.Port.SelfLoopbackBlocked, c.Port.LoopedBack-probed)
			equal(t, "frames in the rings", c.Receive.Frames, probed)
			for _, q := range sendQueues(c) {
				used(t, "frames of a send queue", q.Frames, true)
			}

			// A switch may send a frame back where it came from.
			marker := rig.Probe(broadcast, peerMAC, 1, 60)
			p.Send(p.wire, rig.Probe(broadcast, rig.TAPMAC, 0, 60), marker)
			equal(t, "frames before the marker", len(p.ReceiveUntil(p.tap, marker)), 0)
			p.awaitDrops("own_frame", 1)
		})
	}
}
