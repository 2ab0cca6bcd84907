package vhostuser

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestDownLeavesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g := s.boot(s.socket(s.start, "vm"), linux)
		s.MustCLI("down", "vm")
		s.Must(g.Conn.AwaitClose())
		if exists(g.nic.socket) {
			t.Error("the socket is left")
		}
		if code := s.process(g.nic).Stop(); code != 0 {
			t.Errorf("exit %d", code)
		}
		s.assertNothingLeft()
	})
}

func TestDownRemovesTheSocketOfAKilledDaemon(t *testing.T) {
	s := quietSite(t)
	g := s.boot(s.socket(s.add, "vm"), linux)
	s.serve.Kill()
	if all := s.MustCLI("show"); !rig.HasAll(all, "stopped", g.nic.socket) || !exists(g.nic.socket) {
		t.Fatalf("want a stopped NIC and its stale socket:\n%s", all)
	}
	s.MustCLI("down", "vm")
	if exists(g.nic.socket) {
		t.Error("the socket is left")
	}
	s.startServe()
	s.serve.Stop()
	s.assertNothingLeft()
}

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

func TestSettingsOfTheOtherKindAreRefusedByName(t *testing.T) {
	s := quietSite(t)
	n := s.socket(s.add, "vm")
	socket := []string{"--vhost-user", s.socketOf("other")}
	for key, flags := range map[string][]string{
		"ifname": {"--ifname", "eth0"}, "addr": {"--addr", "192.0.2.9/24"}, "gateway": {"--gateway", "fe80::1"}, "netns": {"--netns", "1"},
		"no_policy_routing": {"--no-policy-routing"}, "vhost_user_owner": {"--vhost-user-client", "--vhost-user-owner", "0"},
	} {
		for _, command := range []string{"up", "add"} {
			s.Expect(s.CLI(slices.Concat([]string{command, parent}, socket, flags)...), 2, key)
		}
	}
	s.Expect(s.CLI(append([]string{"up", parent, "--persist"}, socket...)...), 2, "persist")
	s.Expect(s.CLI("add", parent, "--vhost-user-client"), 2, "vhost_user_client")
	s.Expect(s.CLI("up", parent, "--vhost-user-owner", "0"), 2, "vhost_user_owner")
	s.Expect(s.CLI(append([]string{"set", "vm"}, socket...)...), 2, "vhost-user")
	s.Expect(s.CLI("set", "vm", "--addr", "192.0.2.9/24"), 1, "addr needs a TAP")

	for key, value := range map[string]string{"ifname": `"eth0"`, "addr": `"192.0.2.9/24"`, "gateway": `"fe80::1"`, "netns": `"web"`, "no_policy_routing": "true"} {
		file := s.WriteFile("nics.toml", declaration("other", s.socketOf("other"), key+" = "+value), 0o600)
		s.Expect(s.CLI("apply", file), 2, key+" needs a TAP", "nics.toml:4")
	}
	twice := declaration("one", s.socketOf("other")) + declaration("two", s.socketOf("other"))
	s.Expect(s.CLI("apply", s.WriteFile("nics.toml", twice, 0o600)), 2, `"one" has`)
	s.Expect(s.CLI("apply", s.WriteFile("nics.toml", declaration("one", "vm.sock"), 0o600)), 2, "absolute")
	if all := s.NICs(); len(all) != 1 || all[0].Settings.VhostUser != n.socket {
		t.Errorf("the NICs are %+v", all)
	}
}

func TestAPathThatIsTakenIsLeftAlone(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		g, wire := s.boot(s.socket(s.start, "vm"), linux), s.wire()
		command := map[bool]string{false: "up", true: "add"}[s.Served()]
		file := s.WriteFile("file", "text", 0o600)
		for path, cause := range map[string]string{g.nic.socket: "listens there", file: "no socket", file + "s/vm.sock": "make the directory"} {
			s.Expect(s.CLI(command, parent, "--name", "other", "--vhost-user", path), 1, cause)
		}
		if len(s.NICs()) != 1 || rig.ReadFile(t, file) != "text" {
			t.Errorf("the NICs are %+v", s.NICs())
		}
		g.talksWith(wire)
		g.quit()
		g.connect()
		g.awaitUp()
	})
}

func TestAReplacementKeepsTheSocket(t *testing.T) {
	s := quietSite(t)
	g := s.boot(s.socket(s.up, "vm"), linux)
	for _, flags := range [][]string{nil, {"--vhost-user", s.socketOf("other")}, {"--vhost-user", g.nic.socket, "--vhost-user-client"}} {
		s.Expect(s.CLI(append([]string{"up", parent, "--name", "vm", "--replace"}, flags...)...), 1, "a replacement does not change that")
		s.Must(g.Conn.Sync())
	}
	if exists(s.socketOf("other")) || !exists(g.nic.socket) {
		t.Error("the sockets have changed")
	}
}

func declaration(name, socket string, lines ...string) string {
	return fmt.Sprintf("[nic.%s]\nparent = %q\nvhost_user = %q\n%s\n", name, parent, socket, strings.Join(lines, "\n"))
}

func TestADeclaredSocket(t *testing.T) {
	s := quietSite(t)
	file, wire := s.WriteFile("nics.toml", "", 0o600), s.wire()
	s.startServe("--config", file)
	n := &testNIC{Daemon: s.Named("vm"), mac: s.newMAC(), socket: s.socketOf("vm")}
	applies := func(want string, lines ...string) {
		t.Helper()
		s.Must(os.WriteFile(file, []byte(declaration("vm", n.socket, append(lines, fmt.Sprintf("mac = %q", n.mac))...)), 0o600))
		s.Expect(s.CLI("apply"), 0, want)
	}
	applies("add vm")
	g := s.boot(n, linux)
	comesBack := func() {
		t.Helper()
		s.Must(g.Conn.AwaitClose())
		g.connect()
		g.awaitUp()
		g.talksWith(wire)
	}
	traffic := s.startTraffic(bothDirections(g.station, wire)...)
	applies("nothing to do")
	applies("change vm", "queues = 2", `trust = "off"`)
	s.replace(n)
	applies("change vm")
	traffic.finish()

	s.serve.Stop()
	s.startServe("--config", file)
	comesBack()
	s.serve.Kill()
	s.startServe("--config", file)
	comesBack()
	applies("nothing to do")

	former := n.socket
	n.socket = s.socketOf("moved")
	applies("replace vm")
	comesBack()
	applies("replace vm", `vhost_user_owner = "1:1"`)
	comesBack()
	if exists(former) {
		t.Error("the former socket is left")
	}

	// The NIC leaves the file while no daemon runs, and then while one does.
	s.serve.Kill()
	s.Must(os.WriteFile(file, nil, 0o600))
	s.startServe("--config", file)
	if exists(n.socket) || len(s.NICs()) != 0 {
		t.Errorf("the socket or the NIC is left: %+v", s.NICs())
	}
	applies("add vm")
	comesBack()
	s.Must(os.WriteFile(file, nil, 0o600))
	s.Expect(s.CLI("apply"), 0, "remove vm")
	s.Must(g.Conn.AwaitClose())
	s.serve.Stop()
	s.assertNothingLeft()
}
