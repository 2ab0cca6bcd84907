package vhostuser

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// crowd is a guest among neighbours of each kind.
type crowd struct {
	*guest
	wire, tap     *station
	sibling, wide *guest
}

func (s *site) newCrowd(flags ...string) crowd {
	s.t.Helper()
	return crowd{
		guest: s.boot(s.socket(s.start, "vm", flags...), linux), wire: s.wire(), tap: s.tap(s.add, "tap"),
		sibling: s.boot(s.socket(s.add, "sibling"), withFeatures(frontend.Basic)),
		wide:    s.boot(s.socket(s.add, "wide", "--queues", "2"), withPairs(3)),
	}
}

func (c crowd) flows() []*flow {
	all := bothDirections(c.station, c.wire, c.tap, c.sibling.station)
	for range 3 {
		all = append(all, unicast(c.wide.station, c.wire))
	}
	for range 2 {
		all = append(all, &flow{from: c.wire, to: []*station{c.wide.station}, anyOrder: true})
	}
	return append(all, unicast(c.wire, c.station), broadcast(c.wire, c.station, c.sibling.station, c.tap), broadcast(c.station, c.wire, c.sibling.station, c.tap))
}

// assertAnswered fails unless each guest still has its connection.
func (c crowd) assertAnswered() {
	c.site.t.Helper()
	for _, g := range []*guest{c.guest, c.sibling, c.wide} {
		c.site.Must(g.Conn.Sync())
	}
}

func TestAHandOverLosesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		c := s.newCrowd()
		traffic := s.startTraffic(c.flows()...)
		for range 5 {
			before := c.nic.Stats()
			s.replace(c.nic)
			traffic.awaitProgress()
			c.assertAnswered()
			if after := c.nic.Stats(); after.Rx().Frames <= before.Rx().Frames || !after.Since.Equal(before.Since) {
				t.Errorf("the counters have started again")
			}
			if log := s.process(c.nic).Output(); strings.Contains(log, "carrier off") || strings.Contains(log, "front end:") {
				t.Errorf("the guest's state has changed:\n%s", log)
			}
		}
		traffic.finish()

		// The listener has passed too.
		c.quit()
		c.connect()
		c.awaitUp()
		c.talksWith(c.wire)
	})
}

func TestSetLosesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		c := s.newCrowd("--queues", "1")
		traffic := s.startTraffic(c.flows()...)
		for _, flags := range []string{
			"--queues 4", "--queues 3", "--mode ibv", "--mode dv --rx-queue-size 2048", "--queues 1", "--mtu 1400", "--no-offload", "--trust off",
			"--max-rate-in 10gbit --max-rate-out 10gbit",
		} {
			s.set(c.nic, flags)
			s.set(c.wide.nic, flags)
			traffic.awaitProgress()
		}
		traffic.finish()
		c.assertAnswered()
	})
}

func TestTheDirtyLogPassesOn(t *testing.T) {
	s := quietSite(t)
	g, wire := s.newGuest(s.socket(s.add, "vm"), linux), s.wire()
	s.Must(g.Attach(g.dial()))
	s.Must(g.StartLogging())
	g.listen()
	g.awaitUp()
	for _, replacing := range []bool{true, false} { // the second check has only the new process's marks
		traffic := s.startTraffic(bothDirections(g.station, wire)...)
		if replacing {
			s.replace(g.nic)
		}
		traffic.finish()
		rig.AssertContains(t, s.MustCLI("show", "vm"), "migrating")
		g.stopListening()
		s.Must(g.Stop())
		s.awaitState(g.nic, "connected")
		if pages, err := g.CheckLog(); err != nil || len(pages) == 0 {
			t.Fatalf("%d pages are marked: %v", len(pages), err)
		}
		s.Must(g.Start())
		g.listen()
		g.awaitUp()
	}
}

func TestHalfAMessagePassesOn(t *testing.T) {
	s := quietSite(t)
	g, wire := s.boot(s.socket(s.up, "vm"), linux), s.wire()
	in := g.Pairs[0].In
	for _, cut := range []int{5, 15} { // in the header, and in the payload
		call, err := frontend.NewEvent()
		s.Must(err)
		m := frontend.Message{Request: frontend.SetVringCall, Flags: frontend.FlagVersion | frontend.FlagNeedReply, Payload: frontend.Words(uint64(in.Index))}
		s.Must(g.Conn.SendBytes(m.Bytes()[:cut], int(call)))
		s.Eventually("the half to be read", func() bool { return g.unreadBytes() == 0 })
		s.replace(g.nic)
		s.Must(g.Conn.SendBytes(m.Bytes()[cut:]))
		if verdict, err := g.Conn.Reply(m.Request); err != nil || slices.Max(verdict) != 0 {
			t.Fatalf("the reply is %x: %v", verdict, err)
		}
		g.stopListening()
		s.Must(in.Call.Close())
		in.Call = call
		g.listen()
		g.talksWith(wire)
		g.talksWith(wire)
	}
}

func TestAFrontEndThatHasNotStartedPassesOn(t *testing.T) {
	s := quietSite(t)
	early, late := s.newGuest(s.socket(s.add, "early"), linux), s.newGuest(s.socket(s.add, "late"), linux)
	s.Must(early.Negotiate(early.dial()))
	s.replace(early.nic)
	s.Must(early.SendMemory())
	s.Must(early.Start())
	early.listen()
	late.connect()
	early.awaitUp()
	late.awaitUp()
	early.talksWith(late.station)
}

// In a hand-over the card is asked for these, in this order: the successor's rings, its
// rules, and the end of the predecessor's rules.
var stages = []string{"CREATE_WQ", "CREATE_FLOW", "DESTROY_FLOW"}

// replaceUntil returns a successor, once the card holds the hand-over up at a stage.
func (s *site) replaceUntil(n *testNIC, stage string) *rig.Process {
	s.t.Helper()
	s.Must(s.Control.HangCommand(stage))
	successor := s.spawnDaemon(n, "--replace")
	s.Await("the hand-over to come to "+stage, func(c simctl.Counters) bool { return c.Hanging > 0 })
	return successor
}

func (s *site) awaitFailedHandOvers(n *testNIC, count int) {
	s.t.Helper()
	s.Eventually("the hand-over to fail", func() bool { return strings.Count(s.process(n).Output(), "going on as before") == count })
}

func TestASuccessorThatGivesUpLosesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		c := s.newCrowd()
		traffic := s.startTraffic(c.flows()...)
		s.Must(s.Control.FailNamedCommand("CREATE_WQ", 1, syscall.EIO))
		if code := s.spawnDaemon(c.nic, "--replace").Wait(); code != 1 {
			t.Fatalf("exit %d", code)
		}
		s.awaitFailedHandOvers(c.nic, 1)
		for i, stage := range stages {
			c.assertAnswered()
			successor := s.replaceUntil(c.nic, stage)
			successor.Signal(syscall.SIGTERM)
			successor.AwaitSignals()
			s.Must(s.Control.ReleaseCommands())
			if code := successor.Wait(); code != 1 {
				t.Fatalf("at %s: exit %d", stage, code)
			}
			s.awaitFailedHandOvers(c.nic, i+2)
			traffic.awaitProgress()
		}
		c.assertAnswered()
		s.replace(c.nic)
		traffic.finish()

		c.quit()
		c.connect()
		c.awaitUp()
	})
}

// killedAtEachStage has a request of the guest wait while kill ends one of the two processes. Frames may be lost then.
func killedAtEachStage(t *testing.T, kill func(s *site, n *testNIC, successor *rig.Process)) {
	bothWays(t, func(t *testing.T, s *site) {
		c := s.newCrowd()
		for _, stage := range stages {
			traffic := s.startTraffic(c.flows()...)
			successor := s.replaceUntil(c.nic, stage)
			s.Must(c.Conn.Send(frontend.Message{Request: frontend.GetFeatures, Flags: frontend.FlagVersion}))
			kill(s, c.nic, successor)
			traffic.stop()
			_, err := c.Conn.Reply(frontend.GetFeatures)
			s.Must(err)
			c.assertAnswered()
			c.awaitUp()
			s.startTraffic(c.flows()...).finish()
		}
		c.quit()
		c.connect()
		c.awaitUp()
	})
}

func TestTheOldProcessOutlivesAKilledSuccessor(t *testing.T) {
	killedAtEachStage(t, func(s *site, n *testNIC, successor *rig.Process) {
		failures := strings.Count(s.process(n).Output(), "going on as before")
		successor.Kill()
		s.Must(s.Control.ReleaseCommands())
		s.awaitFailedHandOvers(n, failures+1)
	})
}

func TestTheSuccessorOutlivesAKilledPredecessor(t *testing.T) {
	killedAtEachStage(t, func(s *site, n *testNIC, successor *rig.Process) {
		s.process(n).Kill()
		s.Must(s.Control.ReleaseCommands())
		s.awaitDaemon(n, successor)
	})
}

// A process that dies between filling a buffer and calling leaves a guest that has asked for only that call.
func TestAGuestIsCalledAfterADeathInAHandOver(t *testing.T) {
	s := quietSite(t)
	g := s.boot(s.socket(s.up, "vm"), linux)
	g.stopListening()
	successor := s.replaceUntil(g.nic, "DESTROY_FLOW")
	for _, q := range g.Queues() {
		_, err := q.Call.Take()
		s.Must(err)
	}
	g.nic.Kill()
	s.Must(s.Control.ReleaseCommands())
	s.awaitDaemon(g.nic, successor)
	for _, q := range g.Queues() {
		s.Eventually("a call", func() bool {
			calls, _ := q.Call.Take()
			return calls != 0
		})
	}
}
