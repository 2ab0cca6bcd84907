package containers

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

// The distribution's podman may be too old for netavark plugins, so this test
// speaks the protocol itself. `make test-podman5` has the real one.
func TestSetupAndTeardown(t *testing.T) {
	const input = `{"container_id": "id-a", "container_name": "web",
		"network": {"name": "fast", "options": {"parent": "mlx0", "allow": "vlan:10, Router", "private": "true"}, "subnets": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.2"}]},
		"network_options": {"interface_name": "net1", "static_ips": ["192.0.2.10"], "static_mac": "02:00:00:00:00:0b"}}`
	n := servingNode(t)
	p := n.pod("a")
	call := func(verb, input string) rig.Result {
		cmd := n.Host.Command(filepath.Join(n.plugins, "rdmatap"), verb, p.NetNS)
		cmd.Env, cmd.Stdin = []string{}, strings.NewReader(input)
		return n.Finish(cmd)
	}
	rig.AssertContains(t, call("setup", strings.Replace(input, "192.0.2.2", "203.0.113.1", 1)).Stdout, `{"error":"add the route`)
	n.assertClean()

	rig.AssertContains(t, call("setup", input).Stdout, `"net1":{"mac_address":"02:00:00:00:00:0b","subnets":[{"ipnet":"192.0.2.10/24","gateway":"192.0.2.2"}]}`)
	n.pingOnce(p.Namespace, lab.FarIPForHost)
	s := n.NICs()[0].Settings
	if got := fmt.Sprint(s.Allow, s.Private, s.KnownAddresses, s.KnownGateways); got != "[vlan:10 router] true [192.0.2.10/24] [192.0.2.2]" {
		t.Errorf("the daemon was told %s", got)
	}
	for range 2 {
		if result := call("teardown", input); result != (rig.Result{}) {
			t.Errorf("teardown: %+v", result)
		}
	}
	n.assertClean()
}
