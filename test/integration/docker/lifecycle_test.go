package docker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestAContainersLife(t *testing.T) {
	e := newEngine(t)
	e.Serve()
	e.equal("what the plugin is", e.post("Plugin.Activate", nil).Implements, "[NetworkDriver]")
	e.accepted(e.createNetwork("fast", onPort, subnet4+","+subnet6))
	routing := e.Routing()
	mac := e.accepted(e.createEndpoint("fast", "one", address4+","+address6, `"owner": "web"`)).Interface.MacAddress
	joined := e.onEndpoint("Join", "fast", "one")
	e.equal("the answer to Join", []any{joined.InterfaceName.DstPrefix, joined.Gateway, joined.GatewayIPv6, joined.DisableGatewayService}, "[eth 192.0.2.2 2001:db8::2 true]")

	tap := joined.InterfaceName.SrcName
	e.equal("the link at home", strings.Fields(e.IP(e.Host, "-brief address show "+tap)), "["+tap+" DOWN]")
	e.equal("the host's routing", strings.Join(e.Routing(), "\n"), strings.Join(routing, "\n"))
	s := e.Named(tap).Status()
	e.equal("the NIC", []any{s.MAC, s.Guard, s.Settings.KnownAddresses, s.Settings.KnownGateways},
		"["+mac+" strict [192.0.2.10/24 2001:db8::10/64] [192.0.2.2 2001:db8::2]]")
	rig.AssertContains(t, e.MustCLI("show", tap), "one, on Docker's network fast", "web")

	box := e.moveIn(joined)
	e.Ping(box, lab.FarIP)
	e.Ping(box, lab.FarIPv6)
	e.remove("fast", "one", joined, box)
	e.assertNoNIC()
	e.equal("the address's next MAC", e.accepted(e.createEndpoint("fast", "two", address4)).Interface.MacAddress, mac)
	e.onEndpoint("DeleteEndpoint", "fast", "two")

	// The far end remembers the first MAC, and sends nothing that could correct it.
	const fixed = "02:00:00:00:00:0b"
	if r := e.accepted(e.createEndpoint("fast", "three", address4+","+address6+`, "MacAddress": "`+fixed+`"`)); r.Interface != nil {
		t.Errorf("Docker refuses an answer that repeats its MAC: %+v", r.Interface)
	}
	joined = e.onEndpoint("Join", "fast", "three")
	box = e.moveIn(joined)
	for _, address := range []string{webIP, webIPv6} {
		e.Eventually(address+" to be announced", func() bool { return strings.Contains(e.IP(e.Far, "neigh show "+address), fixed) })
	}
	e.remove("fast", "three", joined, box)
	for range 2 {
		e.onEndpoint("DeleteEndpoint", "fast", "three")
		e.accepted(e.call("DeleteNetwork", `"NetworkID": "fast"`))
	}
	e.assertNoNIC()
	e.assertNoNetwork()
}

func TestRestartsOfTheDriverAndTheDaemon(t *testing.T) {
	e := newEngine(t)
	e.accepted(e.createNetwork("fast", onPort+`, "max_rate_out": "1gbit"`, subnet4))
	e.driver.Kill()
	e.Must(os.WriteFile(filepath.Join(e.stateDir, ".draft1"), nil, 0o600))
	e.startDriver()

	// As at boot, the container starts before the daemon does.
	created := make(chan reply, 1)
	go func() { created <- e.createEndpoint("fast", "one", address4) }()
	daemon := e.Serve()
	e.accepted(<-created)
	daemon.Kill()
	joined := e.onEndpoint("Join", "fast", "one")
	daemon = e.Serve()
	s := e.Named(joined.InterfaceName.SrcName).Status()
	e.equal("up at home, and the rate", []any{s.Up, s.Settings.MaxRateOut}, "[false 1000000000]")

	box := e.moveIn(joined)
	e.Ping(box, lab.FarIP)
	daemon.Kill()
	daemon = e.Serve()
	e.Ping(box, lab.FarIP)

	daemon.Stop()
	e.equal("the driver's exit code", e.driver.Stop(), "0")
	e.startDriver()
	e.remove("fast", "one", joined, box)
	e.accepted(e.call("DeleteNetwork", `"NetworkID": "fast"`))
	e.assertNoNIC()
	e.assertNoNetwork()
}

func TestAContainerWaitsForItsPort(t *testing.T) {
	e := newEngine(t)
	e.Serve()
	e.accepted(e.createNetwork("fast", onPort, subnet4))
	e.IPBatch(e.Host, "link set "+simctl.HostLink+" down", "link set "+simctl.HostLink+" name later")
	created := make(chan reply, 1)
	go func() { created <- e.createEndpoint("fast", "one", address4) }()
	e.driver.AwaitOutput("a container waits")
	e.IPBatch(e.Host, "link set later name "+simctl.HostLink, "link set "+simctl.HostLink+" up")
	e.accepted(<-created)
}

func TestWhatADeadDockerdLeavesIsRemoved(t *testing.T) {
	e := newEngine(t)
	e.Serve()
	e.MustCLI("add", simctl.HostLink, "--name", "users")
	owners := func() (ids []string) {
		for _, s := range e.NICs() {
			ids = append(ids, s.Owner.ContainerID)
		}
		return ids
	}
	e.accepted(e.createNetwork("fast", onPort, subnet4))
	e.accepted(e.createEndpoint("fast", "running", address4))
	e.moveIn(e.onEndpoint("Join", "fast", "running"))
	e.accepted(e.createEndpoint("fast", "halfway", `"Address": "192.0.2.11/24"`))
	e.post("Plugin.Activate", nil)
	e.equal("the owners after dockerd's restart", owners(), "[running ]")

	e.accepted(e.createEndpoint("fast", "halfway", `"Address": "192.0.2.11/24"`))
	e.driver.Stop()
	e.startDriver("--abandon-after", "100ms")
	e.driver.AwaitOutput("outside any container")
	e.Eventually("the abandoned NIC to go", func() bool { return len(owners()) == 2 })
	e.driver.Stop()
	e.equal("the owners after a wait", owners(), "[running ]")

	e.startDriver()
	for range 2 {
		e.accepted(e.createEndpoint("fast", "next", address4))
	}
	e.equal("the owners after the address was given again", owners(), "[next ]")
	e.accepted(e.call("DeleteNetwork", `"NetworkID": "fast"`))
	e.MustCLI("down", "users")
	e.assertNoNIC()
}
