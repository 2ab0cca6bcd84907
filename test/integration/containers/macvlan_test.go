package containers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

// call runs a plugin with a configuration that libcni has not read and rewritten.
func (n *node) call(verb, plugin, config string, p pod) ([]byte, error) {
	path, err := invoke.FindInPath(plugin, n.cni.Path)
	if err != nil {
		return nil, err
	}
	args := invoke.Args{Command: verb, ContainerID: p.ContainerID, NetNS: p.NetNS, IfName: p.IfName, PluginArgs: p.Args, Path: strings.Join(n.cni.Path, ":")}
	return (&inHost{host: n.Host}).ExecPlugin(n.t.Context(), path, []byte(config), args.AsEnv())
}

// outcome attaches pods and detaches them, and tells what a user would have seen.
func (n *node) outcome(plugin, fields string, pods []pod) string {
	var seen strings.Builder
	for i, p := range pods {
		config := fmt.Sprintf(`{"name": "fast", "type": %q, %s}`, plugin, strings.ReplaceAll(fields, "IP", fmt.Sprintf("192.0.2.1%d/24", i)))
		defer func() {
			if _, err := n.call("DEL", plugin, config, p); err != nil && plugin == "rdmatap" {
				n.t.Errorf("DEL of %s: %v", config, err)
			}
		}()
		output, err := n.call("ADD", plugin, config, p)
		if err != nil {
			n.t.Logf("%s: %v", plugin, err)
			return "refused"
		}
		result := rig.Decode[map[string]any](n.t, string(output))
		fmt.Fprintln(&seen, result["cniVersion"], result["ip4"], result["ips"], result["routes"])
		fmt.Fprint(&seen, "mtu ", n.LinkAttribute(p.Namespace, "net1", "mtu"), "\n", n.IP(p.Namespace, "-4 route"))
	}
	if strings.Contains(fields, "IP") {
		n.pingOnce(pods[0].Namespace, lab.FarIP)
	}
	if len(pods) == 1 {
		return seen.String()
	}
	patience := "10"
	if strings.Contains(fields, "private") {
		patience = "0.3"
	}
	_, err := pods[0].Run("ping", "-n", "-c", "1", "-W", patience, "192.0.2.11")
	return fmt.Sprint(&seen, "they meet: ", err == nil)
}

func TestWithOnlyTheTypeChangedAllIsAsWithMacvlan(t *testing.T) {
	n := servingNode(t)
	const static = `"ipam": {"type": "static", "addresses": [{"address": "IP", "gateway": "192.0.2.2"}], "routes": [{"dst": "0.0.0.0/0"}]}`
	pods := []pod{n.pod("a"), n.pod("b")}
	n.IP(n.Host, "route add default dev mlx0")
	for fields, want := range map[string]string{
		`"cniVersion": "0.3.1", "master": "mlx0", "mode": "bridge", "linkInContainer": false, ` + static: "meet: true",
		`"cniVersion": "1.0.0", "master": "mlx0", "mode": "private", ` + static:                          "meet: false",
		`"cniVersion": "0.4.0", "Master": "mlx0", "MTU": 1400, ` + static:                                "mtu 1400",
		`"cniVersion": "0.2.0", ` + static:                                                               "ip:192.0.2.10/24",
		`"master": "mlx0",` + "\r\n" + static:                                                            "0.1.0 map[",
		`"cniVersion": "0.3.0", "master": "mlx0", "ipam": {}`:                                            "mtu 1500",
		`"cniVersion": "0.4.0", "master": "mlx0", "ipam": {"type": ""}`:                                  "mtu 1500",
		`"cniVersion": "1.0.0", "master": "mlx0", "ipam": {"type": "static"}`:                            "refused",
		`"cniVersion": "0.3.1", "master": "mlx0", "mode": "brigde"`:                                      "refused",
		`"cniVersion": "0.3.1", "master": "mlx0", "mtu": 9000`:                                           "refused",
		`"cniVersion": "0.5.0", "master": "mlx0"`:                                                        "refused",
	} {
		needed := pods[:1]
		if strings.HasPrefix(want, "meet") {
			needed = pods
		}
		theirs, ours := n.outcome("macvlan", fields, needed), n.outcome("rdmatap", fields, needed)
		if ours != theirs || !strings.Contains(ours, want) {
			t.Errorf("%s should give %q. It gives\n%s\nand with macvlan\n%s", fields, want, ours, theirs)
		}
		n.assertClean()
	}
}

// Without a master, ipvlan takes the link that the plugin before it has named.
func TestTheMasterOfAnEarlierPluginIsNotLostInSilence(t *testing.T) {
	n := servingNode(t)
	p := n.pod("a")
	const start = `{"cniVersion": "1.0.0", "name": "fast", "type": "rdmatap", "prevResult": {"interfaces": [{"name": "eth7"}]}`
	_, err := n.call("ADD", "rdmatap", start+`}`, p)
	assertFails(t, err, types.ErrInvalidNetworkConfig, `field "master"`, "eth7")
	n.assertClean()
	_, err = n.call("ADD", "rdmatap", start+`, "master": "mlx0"}`, p)
	n.Must(err)
}

func TestSRIOVsFieldsAndOursReachTheNIC(t *testing.T) {
	n := servingNode(t)
	p := n.pod("a")
	config := "\uFEFF" + `{"name": "fast", "type": "rdmatap", "vlan": 100, "spoofchk": "on", "max_tx_rate": 10, "rx_queue_size": 512, "no_udp_lso": true,
		"runtimeConfig": {"bandwidth": {"egressRate": 50000000, "ingressRate": 20000000}}}`
	_, err := n.call("ADD", "rdmatap", config, p)
	n.Must(err)
	status, err := n.ControlDir().Show(t.Context(), nicName(p))
	n.Must(err)
	rig.AssertContains(t, status.Parent+" "+strings.Join(status.Settings.Flags(), " "),
		"mlx0 ", "--vlan 100", "--trust off", "--max-rate-in 20mbit", "--max-rate-out 10mbit", "--rx-queue-size 512", "--no-udp-lso")
	_, err = n.call("DEL", "rdmatap", config, p)
	n.Must(err)
	n.assertClean()
}
