package vhostuser

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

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
		command := "up"
		if s.Served() {
			command = "add"
		}
		file := s.WriteFile("file", "text", 0o600)
		for path, cause := range map[string]string{g.nic.socket: `the NIC "vm" has`, file: "no socket", file + "s/vm.sock": "make the directory"} {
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
