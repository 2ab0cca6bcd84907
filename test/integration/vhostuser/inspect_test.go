package vhostuser

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestCountersTraceAndMetrics(t *testing.T) {
	const address = "127.0.0.1:9477"
	bothWays(t, func(t *testing.T, s *site) {
		flags := []string{"--queues", "1", "--metrics", address}
		if s.Served() {
			s.startServe(flags[2:]...)
			flags = flags[:2]
		}
		n, wire := s.socket(s.start, "vm", flags...), s.wire()
		hasMetrics := func(lines ...string) {
			t.Helper()
			text, err := rig.Scrape(s.Host, address)
			s.Must(err)
			rig.AssertContains(t, text, lines...)
		}
		hasMetrics(`rdmatap_state{name="vm",parent="mlx0",state="no-front-end"} 1`)

		g := s.boot(n, linux)
		out, in := newTCPData(g.mac, wire.mac, ipv4, 9), newTCPData(wire.mac, g.mac, ipv6, 4)
		g.sendOffloaded(out)
		wire.expect(out.segments()...)
		s.inOneBurst(n, wire, in.segments()...)
		g.expectData(in)
		s.Eventually("the frames to be counted", func() bool { return n.Stats().Rx().Frames == 5 && n.Stats().Tx().Frames == 10 })
		rx, tx := n.Stats().Rx(), n.Stats().Tx()
		if rx.Bytes != uint64(len(slices.Concat(in.segments()...))) || rx.LargeFrames != 1 || rx.LargeSegments != 5 ||
			tx.Bytes != uint64(len(slices.Concat(out.segments()...))) || tx.LargeFrames != 1 || tx.LargeSegments != 10 {
			t.Errorf("rx is %+v, and tx %+v", rx, tx)
		}
		hasMetrics(`rdmatap_state{name="vm",parent="mlx0",state="up"} 1`, `rdmatap_state{name="vm",parent="mlx0",state="no-front-end"} 0`,
			`rdmatap_receive_frames_total{name="vm",queue="0"} 5`, `rdmatap_transmit_frames_total{name="vm",queue="0"} 10`,
			`rdmatap_receive_dropped_frames_total{name="vm",queue="0",reason="no_buffer"} 0`)

		trace := s.Spawn(s.Command("trace", "vm", "--json", "--count", "9"))
		s.Eventually("the trace to end", func() bool {
			g.send(s.Marker(wire.mac, strangeMAC))
			g.sendOffloaded(out)
			wire.expect(out.segments()...)
			wire.reaches(g.station)
			return !trace.Running()
		})
		for _, words := range [][]string{{`"tx"`, `"spoofed_source"`, strangeMAC}, {`"tx"`, `"lso"`, `"segments":10`}, {`"rx"`, `"length":60`, g.mac}} {
			if len(rig.LinesWith(trace.Output(), words...)) == 0 {
				t.Errorf("no line of the trace has %q", words)
			}
		}
	})
}

func TestShowFollowsTheFrontEnd(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		n := s.socket(s.start, "vm")
		shows := func(state string, holdsMAC bool, words ...string) {
			t.Helper()
			s.awaitState(n, state)
			rig.AssertContains(t, strings.Join(strings.Fields(s.MustCLI("show")), " "), strings.Join([]string{"vm", n.socket, parent, n.mac, state}, " "))
			rig.AssertContains(t, s.MustCLI("show", "vm"), words...)
			listed := strings.Contains(s.Run(s.Host, "bridge", "fdb", "show", "dev", parent), n.mac)
			hasRule := slices.ContainsFunc(s.Rules(), func(r simctl.Rule) bool { return r.DstMAC == n.mac })
			if listed != holdsMAC || hasRule != holdsMAC {
				t.Errorf("while it is %s: the parent lists the MAC: %t; the card has a rule for it: %t", state, listed, hasRule)
			}
		}
		shows("no-front-end", false, "start a virtual machine")
		g := s.newGuest(n, linux)
		conn := g.dial()
		shows("connected", false, "has not started the device")
		s.Must(g.Attach(conn))
		shows("up", true, "running; queue pairs: 1; shared memory: 128 MiB", "mrg_rxbuf")
		if problems := n.Status().Problems; len(problems) != 0 {
			t.Errorf("the problems are %q", problems)
		}
		s.Must(g.Stop())
		shows("connected", false, "paused")
		s.replace(n)
		shows("connected", false, "paused")
		s.Must(g.Start())
		shows("up", true)
		g.Disconnect()
		shows("no-front-end", false)
	})
}

func TestShowNamesWhatIsWrongWithAGuest(t *testing.T) {
	s := quietSite(t)
	n, wire := s.socket(s.up, "vm"), s.wire()

	// QEMU sends no table if it shares nothing, and one without the rings if it shares only a part.
	g := s.newGuest(n, linux)
	s.Must(g.Negotiate(g.dial()))
	n.AwaitProblem("has not shared its guest's memory", "share=on")
	part, err := g.Memory.Add(frontend.Placement{Size: 1 << 20})
	s.Must(err)
	s.Must(g.Conn.Set(frontend.SetMemTable, frontend.MemoryTable(part.Placement), part.FD))
	s.Must(g.Start())
	n.AwaitProblem("in memory that is not shared", "share=on")
	s.Must(g.SendMemory())
	g.listen()
	n.AwaitNoProblem()

	g.send(s.Marker(wire.mac, strangeMAC))
	n.AwaitProblem("sends from the MAC "+strangeMAC, n.mac)
	g.talksWith(wire)
	n.AwaitNoProblem("sends from")

	second := g.dial()
	defer second.Close()
	s.Must(second.AwaitClose())
	n.AwaitOutput("a second front end was turned away")
	s.Must(os.Remove(n.socket))
	rig.AssertContains(t, s.MustCLI("show", "vm"), "deleted or replaced")
	g.talksWith(wire)
}
