package vhostuser

import (
	"os"
	"testing"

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
