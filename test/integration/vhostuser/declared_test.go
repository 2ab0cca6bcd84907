package vhostuser

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
)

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

func TestAMistakeAboutASocketCostsNoRunningGuest(t *testing.T) {
	s := quietSite(t)
	n, wire := &testNIC{Daemon: s.Named("vm"), mac: s.newMAC(), socket: s.socketOf("vm")}, s.wire()
	mac := fmt.Sprintf("mac = %q", n.mac)
	file := s.WriteFile("nics.toml", declaration("vm", n.socket, mac), 0o600)
	s.startServe("--config", file)
	g, other := s.boot(n, linux), s.socket(s.up, "other")
	foreign, err := frontend.Listen(s.socketOf("foreign"))
	s.Must(err)
	defer foreign.Close()

	for cause, mistake := range map[string]string{
		`no user "nobody-at-all"`: declaration("vm", n.socket, mac, `vhost_user_owner = "nobody-at-all"`),
		"make the directory":      declaration("vm", s.socketOf("missing/vm"), mac),
		"is no socket":            declaration("vm", s.sockets, mac),
		`the NIC "other" has`:     declaration("vm", other.socket, mac, "vhost_user_client = true"),
		"another program listens": declaration("vm", s.socketOf("foreign"), mac),
		"is the run directory":    declaration("vm", s.RunDir+"/vm", mac),
	} {
		s.Must(os.WriteFile(file, []byte(mistake), 0o600))
		s.Expect(s.CLI("apply"), 2, cause)
	}
	s.Expect(s.CLI("add", parent, "--vhost-user", n.socket, "--vhost-user-client"), 1, `the NIC "vm" has`)
	g.talksWith(wire)

	s.serve.Stop()
	s.Expect(s.CLI("up", parent, "--vhost-user", n.socket), 1, `the NIC "vm" has`)
	s.Expect(s.CLI("show", "vm"), 1, "it is stored, with the socket")
}
