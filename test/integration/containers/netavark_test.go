package containers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

// netavark speaks the protocol itself, since the distribution's podman may be too old
// for plugins. `make test-podman5` has the real one.
func (n *node) netavark(verb string, p pod, input string) rig.Result {
	cmd := n.Host.Command(filepath.Join(n.plugins, "rdmatap"), verb, p.NetNS)
	// Only the way to the simulator's sysfs is left.
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return !strings.HasPrefix(v, "SYSFS_PATH=") })
	cmd.Stdin = strings.NewReader(input)
	return n.Finish(cmd)
}

func TestSetupAndTeardown(t *testing.T) {
	const input = `{"container_id": "id-a", "container_name": "web",
		"network": {"name": "fast", "options": {"parent": "mlx0", "allow": "vlan:10, Router", "private": "true"}, "subnets": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.2"}]},
		"network_options": {"interface_name": "net1", "static_ips": ["192.0.2.10"], "static_mac": "02:00:00:00:00:0b"}}`
	n := servingNode(t)
	p := n.pod("a")
	call := func(verb, input string) rig.Result { return n.netavark(verb, p, input) }
	rig.AssertContains(t, call("setup", strings.Replace(input, "192.0.2.2", "203.0.113.1", 1)).Stdout, `{"error":"add the route`, "gateway 203.0.113.1 is outside")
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

func TestRoutesThatBlock(t *testing.T) {
	const input = `{"container_id": "id-a", "network_options": {"interface_name": "eth0", "static_ips": ["192.0.2.10", "2001:db8::10"]},
		"network": {"name": "fast", "subnets": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.2"}, {"subnet": "2001:db8::/64"}], "routes": [
			{"destination": "198.51.100.0/24", "route_type": "blackhole"}, {"destination": "10.0.0.0/8", "route_type": "prohibit", "metric": 7},
			{"destination": "fd00::/8", "route_type": "unreachable"}]}}`
	n := servingNode(t)
	p := n.pod("a")
	rig.AssertContains(t, n.netavark("setup", p, input).Stdout, "mac_address")
	rig.AssertContains(t, n.routes(p.Namespace), "blackhole 198.51.100.0/24 metric 100", "prohibit 10.0.0.0/8 metric 7", "unreachable fd00::/8")
	n.pingOnce(p.Namespace, lab.FarIP)
	if output, err := p.Run("ip", "route", "get", lab.FarIPForHost); err == nil {
		t.Errorf("the blackhole lets through: %s", output)
	}
	if result := n.netavark("teardown", p, input); result != (rig.Result{}) || n.routes(p.Namespace) != "" {
		t.Errorf("teardown: %+v, and it left:\n%s", result, n.routes(p.Namespace))
	}
	n.assertClean()
}

func TestEveryOptionReachesTheNIC(t *testing.T) {
	values := map[nic.Key]string{
		"mtu": "1400", "vlan": "10", "trust": "auto", "allow": "router", "max_rate_in": "20mbit", "max_rate_out": "10mbit", "mode": "dv",
		"queues": "2", "rx_queue_size": "512", "tx_queue_size": "512", "rss": "ipv4", "max_pktlen": "1600", "log_level": "warn",
	}
	n := servingNode(t)
	p := n.pod("a")
	options := map[nic.Key]string{"parent": "nope,mlx*"}
	for _, key := range container.Options() {
		options[key] = values[key] // A switch needs no value.
	}
	text, err := json.Marshal(options)
	n.Must(err)
	result := n.netavark("setup", p, `{"container_id": "id-a", "network_options": {"interface_name": "net1"},
		"network": {"name": "fast", "ipam_options": {"driver": "none"}, "options": `+string(text)+`}}`)
	if result.Code != 0 {
		t.Fatalf("setup: %+v", result)
	}
	settings := n.status(p).Settings
	for _, key := range container.Options() {
		setting, _ := nic.Lookup(key)
		var want nic.Spec
		n.Must(setting.Parse(&want, cmp.Or(values[key], "true")))
		if got := setting.Format(settings); got != setting.Format(want) {
			t.Errorf("%s is %q, want %q", key, got, setting.Format(want))
		}
	}
}
