package vhostuser

import (
	"fmt"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// attachSilently is Reconnect without the kicks, which QEMU does not give either.
func (g *guest) attachSilently(conn *frontend.Conn) {
	s := g.site
	s.t.Helper()
	s.Must(g.Negotiate(conn))
	s.Must(g.SendMemory())
	for _, q := range g.Queues() {
		_, err := q.Kick.Take()
		s.Must(err)
		s.Must(conn.Set(frontend.SetVringNum, frontend.RingState(q.Index, uint32(q.Size))))
		s.Must(conn.Set(frontend.SetVringBase, frontend.RingState(q.Index, 0))) // as DPDK does
		s.Must(conn.Set(frontend.SetVringAddr, g.Addresses(q).Bytes()))
		s.Must(conn.Set(frontend.SetVringKick, frontend.Words(uint64(q.Index)), int(q.Kick)))
		s.Must(conn.Set(frontend.SetVringCall, frontend.Words(uint64(q.Index)), int(q.Call)))
		s.Must(g.Enable(q, true))
	}
}

func TestASilentGuestIsReachedAfterACrash(t *testing.T) {
	for _, role := range []string{"server", "client"} {
		t.Run(role, func(t *testing.T) {
			bothWays(t, func(t *testing.T, s *site) {
				n, wire := s.socket(s.start, "vm", fmt.Sprint("--vhost-user-client=", role == "client")), s.wire()
				g := s.newGuest(n, linux)
				connection := g.dial
				if role == "client" {
					n.AwaitProblem("no front end listens")
					connection = s.listenOn(n.socket)
				}
				for _, end := range []func(*rig.Process){(*rig.Process).Kill, func(p *rig.Process) { p.Stop() }, nil} {
					g.attachSilently(connection())
					g.listen()
					g.awaitUp()
					wire.reaches(g.station)
					g.reaches(wire)
					if g.stopListening(); end != nil {
						end(s.process(n))
						s.Must(g.Conn.AwaitClose())
						s.restart(n)
					}
				}
			})
		})
	}
}

// listenOn makes a front end's socket, and returns what accepts a connection there.
func (s *site) listenOn(path string) func() *frontend.Conn {
	listener, err := frontend.Listen(path)
	s.Must(err)
	s.t.Cleanup(func() { s.Must(listener.Close()) }) // that fails if another has removed it
	return func() *frontend.Conn {
		conn, err := listener.Accept(simtest.Patience)
		s.Must(err)
		return conn
	}
}

func TestWhatWasSentDuringACrashLeavesWithoutAKick(t *testing.T) {
	s := quietSite(t)
	g, wire := s.boot(s.socket(s.add, "vm"), linux), s.wire()
	g.talksWith(wire)
	s.serve.Kill()
	waiting := g.probes(wire.mac, 3, 60)
	g.send(waiting...)
	s.restart(g.nic)
	g.stopListening()
	g.attachSilently(g.dial())
	// They wait only so long for the carrier, which a busy machine may outlast.
	s.Eventually("the frames to be taken", func() bool {
		stats := g.nic.Stats()
		return stats.Tx().Frames+stats.TAPDropped == uint64(len(waiting))
	})
	wire.expect(waiting[g.nic.Stats().TAPDropped:]...)
}
