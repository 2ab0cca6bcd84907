package vhostuser

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const parent = simctl.HostLink

// site is a rig with NICs of both kinds.
type site struct {
	*rig.Rig
	t *testing.T
	// sockets is the directory of the vhost-user sockets.
	sockets string
	serve   *rig.Process
	// nics and flows count those that have been made.
	nics, flows int
}

func newSite(t *testing.T, options rig.Options) *site {
	s := &site{Rig: rig.New(t, options), t: t}
	s.sockets = filepath.Join(string(s.Dir), "vhost")
	s.Must(os.Mkdir(s.sockets, 0o755))
	return s
}

// quietSite has no traffic but the test's own.
func quietSite(t *testing.T) *site {
	t.Parallel()
	return newSite(t, rig.Options{Quiet: true})
}

// bothWays runs a test with `up`, and with `serve`.
func bothWays(t *testing.T, test func(*testing.T, *site)) {
	rig.BothWays(t, func(t *testing.T) { test(t, quietSite(t)) })
}

// testNIC is a NIC of either kind. Its Process is set only if it is one of `up`.
type testNIC struct {
	*rig.Daemon
	mac, socket string
	// arguments are those of its `up`, or nil.
	arguments []string
}

// maker is [site.up], [site.add] or [site.start].
type maker func(name string, flags ...string) *testNIC

func (s *site) up(name string, flags ...string) *testNIC {
	s.t.Helper()
	return &testNIC{Daemon: s.UpAlone(name, flags...), arguments: slices.Concat([]string{"up", parent, "--name", name}, flags)}
}

func (s *site) add(name string, flags ...string) *testNIC {
	s.t.Helper()
	if s.serve == nil {
		s.startServe()
	}
	s.MustCLI(slices.Concat([]string{"add", parent, "--name", name}, flags)...)
	return &testNIC{Daemon: s.Named(name)}
}

// start is up or add, as the test's name says.
func (s *site) start(name string, flags ...string) *testNIC {
	s.t.Helper()
	if s.Served() {
		return s.add(name, flags...)
	}
	return s.up(name, flags...)
}

func (s *site) startServe(flags ...string) {
	s.t.Helper()
	s.serve = s.Serve(flags...)
	s.stopAtEnd(s.serve)
}

func (s *site) stopAtEnd(p *rig.Process) {
	s.t.Cleanup(func() {
		if p.Running() && p.Stop() != 0 {
			s.t.Errorf("a daemon has exited with %d at SIGTERM", p.Wait())
		}
	})
}

func (s *site) newMAC() string {
	s.nics++
	return fmt.Sprintf("52:54:00:00:00:%02x", s.nics)
}

func (s *site) socketOf(name string) string { return filepath.Join(s.sockets, name+".sock") }

// socket makes a vhost-user NIC with a MAC of its own.
func (s *site) socket(by maker, name string, flags ...string) *testNIC {
	s.t.Helper()
	return s.socketWithMAC(by, name, s.newMAC(), flags...)
}

func (s *site) socketWithMAC(by maker, name, mac string, flags ...string) *testNIC {
	s.t.Helper()
	n := by(name, append([]string{"--mac", mac, "--vhost-user", s.socketOf(name)}, flags...)...)
	n.mac, n.socket = mac, s.socketOf(name)
	return n
}

func (s *site) set(n *testNIC, flags string) {
	s.t.Helper()
	s.MustCLI(append([]string{"set", n.Name}, strings.Fields(flags)...)...)
}

// process returns the one that has a NIC.
func (s *site) process(n *testNIC) *rig.Process {
	if n.arguments == nil {
		return s.serve
	}
	return n.Process
}

// spawnDaemon starts another process like the one that has a NIC.
func (s *site) spawnDaemon(n *testNIC, flags ...string) *rig.Process {
	arguments := n.arguments
	if arguments == nil {
		arguments = []string{"serve"}
	}
	p := s.Spawn(s.Command(slices.Concat(arguments, flags)...))
	s.stopAtEnd(p)
	return p
}

// awaitDaemon waits until a process has a NIC.
func (s *site) awaitDaemon(n *testNIC, p *rig.Process) {
	s.t.Helper()
	s.Eventually("another process to have "+n.Name, func() bool {
		if !p.Running() {
			s.t.Fatalf("it has exited with %d", p.Wait())
		}
		status, err := s.ControlDir().Show(s.t.Context(), n.Name)
		return err == nil && status.PID == p.PID()
	})
	if n.arguments == nil {
		s.serve = p
		p.AwaitOutput("serving") // it answers before it has read its file
	} else {
		n.Process = p
	}
}

// restart follows the end of a NIC's process.
func (s *site) restart(n *testNIC) {
	s.t.Helper()
	s.awaitDaemon(n, s.spawnDaemon(n))
}

// replace hands a NIC to a new process.
func (s *site) replace(n *testNIC, flags ...string) {
	s.t.Helper()
	old := s.process(n)
	s.awaitDaemon(n, s.spawnDaemon(n, append(flags, "--replace")...))
	if code := old.Wait(); code != 0 {
		s.t.Fatalf("the old process has exited with %d", code)
	}
}

func (s *site) awaitState(n *testNIC, want string) {
	s.t.Helper()
	s.Eventually(n.Name+" to be "+want, func() bool { return n.Status().State() == want })
}

// drops are counts by reason.
type drops = map[string]uint64

// awaitDrops waits until a NIC has dropped exactly these, in both directions together.
func (s *site) awaitDrops(n *testNIC, want drops) {
	s.t.Helper()
	var got drops
	defer func() {
		if !maps.Equal(got, want) {
			s.t.Logf("%s has dropped %v", n.Name, got)
		}
	}()
	s.Eventually(fmt.Sprintf("%s to have dropped %v", n.Name, want), func() bool {
		stats := n.Stats()
		got = stats.Rx().Drops
		for reason, count := range stats.Tx().Drops {
			got[reason] += count
		}
		return maps.Equal(got, want)
	})
}

// inOneBurst has frames from the wire wait in the card's ring before a NIC's process sees the first.
func (s *site) inOneBurst(n *testNIC, wire *station, frames ...[]byte) {
	s.t.Helper()
	s.process(n).WhileStopped(func() {
		goal := s.Counters().Receive.Frames + uint64(len(frames))
		wire.send(frames...)
		s.Await("the card to have the frames", func(c simctl.Counters) bool { return c.Receive.Frames >= goal })
	})
}

func (s *site) assertNothingLeft() {
	s.t.Helper()
	s.AssertAllGone()
	if files, _ := os.ReadDir(s.sockets); len(files) != 0 {
		s.t.Errorf("sockets are left: %v", files)
	}
}
