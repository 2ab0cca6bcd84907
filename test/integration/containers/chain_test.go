package containers

import (
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestChainWithTuningAndSourceRouting(t *testing.T) {
	n := servingNode(t)
	network := n.network("1.0.0", n.hostLocal()+`, "mtu": 1400`,
		`{"type": "tuning", "capabilities": {"mac": true}, "mtu": 1300, "sysctl": {"net.ipv4.conf.net1.arp_filter": "1"}}`, `{"type": "sbr"}`)
	p := n.pod("a")
	p.CapabilityArgs = map[string]any{"mac": "02:00:00:00:00:0b"}
	n.add(network, p)
	rig.AssertContains(t, n.IP(p.Namespace, "rule"), "from 192.0.2.10 lookup 100")
	rig.AssertContains(t, n.IP(p.Namespace, "link show net1"), "mtu 1300", "02:00:00:00:00:0b")
	n.Ping(p.Namespace, lab.FarIPForHost, "-I", "192.0.2.10")
	n.Must(n.check(network, p))
	n.del(network, p)
	n.assertClean()
}

// The plugin cannot see a MAC in tuning's own configuration. The daemon takes
// that change for the container's, so it holds only if the container is trusted.
func TestAMACFromTuningNeedsTrust(t *testing.T) {
	const mac = "02:00:00:00:00:0b"
	n := servingNode(t)
	tuning, p := `{"type": "tuning", "mac": "`+mac+`"}`, n.pod("a")

	network := n.network("1.0.0", n.hostLocal(), tuning)
	n.add(network, p)
	assertFails(t, n.check(network, p), types.ErrInternal, mac, `"trust": "off"`, "mac capability")
	n.del(network, p)

	network = n.network("1.0.0", n.hostLocal()+`, "trust": "auto"`, tuning)
	n.add(network, p)
	n.Eventually("the NIC to follow", func() bool { return n.status(p).MAC == mac })
	n.Ping(p.Namespace, lab.FarIP)
	n.Must(n.check(network, p))
}

func TestAfterAnotherPlugin(t *testing.T) {
	n := servingNode(t)
	n.script("first", `[ $CNI_COMMAND != ADD ] ||
		echo '{"cniVersion": "1.1.0", "interfaces": [{"name": "eth0"}], "ips": [{"interface": 0, "address": "10.0.0.2/24"}]}'`)
	network, p := n.network("1.1.0", n.hostLocal(), `{"type": "first"}`), n.pod("a")
	network.Plugins[0], network.Plugins[1] = network.Plugins[1], network.Plugins[0]
	result := n.add(network, p)
	if len(result.Interfaces) != 2 || len(result.IPs) != 3 || *result.IPs[0].Interface != 0 || *result.IPs[1].Interface != 1 {
		t.Errorf("the result is %+v", result)
	}
	n.Must(n.check(network, p))
}

func TestASecondNetworkKeepsTheFirstOnesDefaultRoute(t *testing.T) {
	n := servingNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	n.add(network, p)
	p.IfName = "net2"
	n.add(network, p)
	rig.AssertContains(t, n.IP(p.Namespace, "route get "+lab.FarIPForHost), "dev net1")
	n.Must(n.check(network, p))
}

func TestRoutesAndDNSFromTheIPAMPlugin(t *testing.T) {
	n := servingNode(t)
	n.script("routed", `[ $CNI_COMMAND != ADD ] || echo '{"cniVersion": "1.1.0", "dns": {"domain": "example.org"},
		"ips": [{"address": "192.0.2.10/32", "gateway": "192.0.2.2"}],
		"routes": [{"dst": "192.0.2.2/32", "scope": 253}, {"dst": "203.0.113.0/24", "priority": 7, "mtu": 1200, "advmss": 1100, "table": 9}]}'`)
	network, p := n.network("1.1.0", `"ipam": {"type": "routed"}`), n.pod("a")
	if result := n.add(network, p); result.DNS.Domain != "example.org" {
		t.Errorf("the DNS settings are %+v", result.DNS)
	}
	rig.AssertContains(t, n.IP(p.Namespace, "route show table 9"), "203.0.113.0/24 via 192.0.2.2 dev net1 metric 7 mtu 1200 advmss 1100")
	n.pingOnce(p.Namespace, lab.FarIP)
	n.Must(n.check(network, p))
}

func TestWithoutAddressesOnAVLAN(t *testing.T) {
	n := servingNode(t)
	network, p := n.network("1.1.0", `"vlan": 10, "ipam": {}`), n.pod("a")
	result := n.add(network, p)
	if status := n.status(p); len(result.IPs) != 0 || status.VLAN != 10 || !status.Up || !status.Carrier {
		t.Errorf("the result is %+v, and the NIC %+v", result, status)
	}
	n.Must(n.check(network, p))
}

// The dhcp plugin speaks through the link, so frames must flow before it is called.
func TestDHCP(t *testing.T) {
	n := servingNode(t)
	leases := t.TempDir() + "/leases"
	n.Spawn(n.Far.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--interface=wire0",
		"--dhcp-range=192.0.2.50,192.0.2.50,1h", "--dhcp-leasefile="+leases)).AwaitOutput("IP range")
	dhcp, err := invoke.FindInPath("dhcp", stockPlugins)
	n.Must(err)
	n.Spawn(n.Host.Command(dhcp, "daemon"))
	n.Eventually("the dhcp plugin's socket", func() bool {
		_, err := os.Stat(n.Host.File("/run/cni/dhcp.sock"))
		return err == nil
	})
	network, p := n.network("1.1.0", `"ipam": {"type": "dhcp"}`), n.pod("a")
	if result := n.add(network, p); result.IPs[0].Address.String() != "192.0.2.50/24" {
		t.Errorf("the result is %+v", result)
	}
	n.pingOnce(n.Far, "192.0.2.50")
	n.del(network, p)
	n.Eventually("the lease to be returned", func() bool {
		text, err := os.ReadFile(leases)
		return err == nil && !strings.Contains(string(text), "192.0.2.50")
	})
}
