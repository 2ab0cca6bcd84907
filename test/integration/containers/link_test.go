package containers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/rdmatap/rdmatap/sim/lab"
)

func (n *node) routes(in *lab.Namespace) string {
	n.t.Helper()
	return strings.TrimSpace(n.IP(in, "route") + n.IP(in, "-6 route"))
}

// staticNetwork has one plugin of that type on mlx0, and gives the addresses that end in host.
func (n *node) staticNetwork(plugin string, host int, routes string) *libcni.NetworkConfigList {
	n.t.Helper()
	list, err := libcni.ConfListFromBytes(fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "fast", "plugins": [{"type": %q, "master": "mlx0",
		"ipam": {"type": "static", "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}%s], "addresses": [
			{"address": "192.0.2.%d/24", "gateway": "192.0.2.2"}, {"address": "2001:db8::%[3]d/64", "gateway": "2001:db8::2"}]}}]}`, plugin, routes, host))
	n.Must(err)
	return list
}

// assertSameLines compares ours with a control, whatever the order and the spacing.
func assertSameLines(t *testing.T, ours, control string) {
	t.Helper()
	lines := func(text string) (all []string) {
		for line := range strings.Lines(text) {
			all = append(all, strings.Join(strings.Fields(line), " "))
		}
		return all
	}
	without := func(a, b string) []string {
		others := lines(b)
		return slices.DeleteFunc(lines(a), func(line string) bool { return slices.Contains(others, line) })
	}
	if more, fewer := without(ours, control), without(control, ours); len(more)+len(fewer) > 0 || control == "" {
		t.Errorf("only ours has %q, and only the control %q", more, fewer)
	}
}

func TestTheLinkIsSetUpAsByTheMacvlanPlugin(t *testing.T) {
	n := servingNode(t)
	var states []string
	for _, plugin := range []string{"macvlan", "rdmatap"} {
		p := n.pod(plugin)
		n.Sysctl(p.Namespace, "ipv6/conf/all/disable_ipv6", "1")
		// The control would spend two seconds on duplicate address detection.
		n.Sysctl(p.Namespace, "ipv6/conf/default/accept_dad", "0")
		network := n.staticNetwork(plugin, 10, `, {"dst": "10.1.0.0/16", "gw": "192.0.2.3"}, {"dst": "192.0.2.0/24"}, {"dst": "fd00::/8", "gw": "fe80::1"}`)
		n.add(network, p)
		// Debian 12's plugins are older than the last two of these sysctls.
		states = append(states, n.routes(p.Namespace)+"\n"+n.Run(p.Namespace, "sh", "-c", `ip -brief address show scope global | sed 's/^net1[^ ]* *[A-Z]*//'
			grep -rs . /proc/sys/net/ipv[46]/conf/net1 /proc/sys/net/ipv6/conf/lo | grep -v -e ndisc_notify -e keep_addr_on_down`))
		if plugin == "rdmatap" {
			n.Run(p.Namespace, "sh", "-c", "ip link set net1 down; ip link set net1 up")
			n.Ping(p.Namespace, lab.FarIPv6)
		}
		n.del(network, p)
	}
	assertSameLines(t, states[1], states[0])
}

func TestTheFirstNetworkWinsUntilItIsDetached(t *testing.T) {
	n := servingNode(t)
	for _, plugin := range []string{"macvlan", "rdmatap"} {
		p := n.pod(plugin)
		n.Sysctl(p.Namespace, "ipv6/conf/default/accept_dad", "0")
		expectAllFlowsOn := func(link string) {
			t.Helper()
			routes := n.Run(p.Namespace, "sh", "-c", `for i in $(seq 21 28); do
				printf "route get %s$i\n" 203.0.113. fd00:: 192.0.2. 2001:db8::; done | ip -batch -`)
			if strings.Count(routes, "dev "+link) != 32 {
				t.Errorf("beside %s, not all flows take %s:\n%s", plugin, link, n.routes(p.Namespace))
			}
		}
		first, second := n.staticNetwork(plugin, 10, ""), n.staticNetwork("rdmatap", 11, "")
		n.add(first, p)
		p.IfName = "net2"
		n.add(second, p)
		expectAllFlowsOn("net1")
		p.IfName = "net1"
		n.del(first, p)
		expectAllFlowsOn("net2")
		p.IfName = "net2"
		n.pingOnce(p.Namespace, lab.FarIPForHost)
		n.Must(n.check(second, p))
		n.del(second, p)
	}
}
