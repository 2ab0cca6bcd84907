package containers

import (
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

func TestCheckNamesWhatIsWrong(t *testing.T) {
	n := servingNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	for damage, want := range map[string]string{
		"-6 address flush dev net1":           "lacks the address 2001:db8::1",
		"-4 route delete default":             "route to 0.0.0.0/0",
		"route replace default via 192.0.2.3": "gateway 192.0.2.3",
		"link set net1 mtu 1400":              "MTU 1400, not 1500",
		"link set net1 down":                  "is down",
		"link delete net1":                    "net1",
	} {
		n.add(network, p)
		n.Must(n.check(network, p))
		n.IP(p.Namespace, damage)
		assertFails(t, n.check(network, p), types.ErrInternal, want)
		n.del(network, p)
	}

	// The network names neither of these, and its defaults count.
	n.add(network, p)
	n.MustCLI("set", nicName(p), "--trust", "on")
	assertFails(t, n.check(network, p), types.ErrInternal, "trust on, not off")
	n.MustCLI("set", nicName(p), "--trust", "off", "--vlan", "5")
	assertFails(t, n.check(network, p), types.ErrInternal, "vlan 5, not unset")
	n.del(network, p)

	limited := n.network("1.0.0", `"max_tx_rate": 10, "mtu": 1400`)
	n.add(limited, p)
	n.Must(n.check(limited, p))
	n.MustCLI("set", nicName(p), "--max-rate-out", "0")
	assertFails(t, n.check(limited, p), types.ErrInternal, "max_rate_out unset, not 10mbit")
	n.IP(p.Namespace, "link set net1 mtu 1300")
	assertFails(t, n.check(limited, p), types.ErrInternal, "MTU 1300, not 1400")
	n.del(limited, p)

	n.add(network, p)
	n.Run(n.Host, "sh", "-c", `rm "$0"/fast/192.* "$0"/fast/2001*`, n.leases)
	assertFails(t, n.check(network, p), types.ErrInternal, "host-local")

	n.Must(n.Control.SetCable(false))
	n.Eventually("the NIC to lose its carrier", func() bool { return !n.status(p).Carrier })
	assertFails(t, n.check(network, p), types.ErrInternal, "no carrier")
	n.daemon.Stop()
	assertFails(t, n.check(network, p), types.ErrTryAgainLater, "rdmatap serve")
}

// The choice could come out otherwise by now, or fail, as when the node has gained a port.
func TestCheckChoosesNoPort(t *testing.T) {
	n := servingNode(t)
	network, p := n.network("1.1.0", `"master": "fast*"`), n.pod("a")
	n.IP(n.Host, "link property add dev mlx0 altname fast0")
	n.add(network, p)
	n.IP(n.Host, "link property del dev mlx0 altname fast0")
	n.Must(n.check(network, p))
}

func TestStatus(t *testing.T) {
	const notAvailable, limitedConnectivity = 50, 51
	n := newNode(t)
	network := n.usualNetwork()
	assertFails(t, n.cni.GetStatusNetworkList(t.Context(), network), notAvailable, "rdmatap serve")
	n.serve()
	n.Must(n.cni.GetStatusNetworkList(t.Context(), network))

	n.script("full", `case $CNI_COMMAND in
		VERSION) echo '{"cniVersion": "1.1.0", "supportedVersions": ["1.1.0"]}' ;;
		*) echo '{"code": 50, "msg": "the pool is empty"}'; exit 1 ;;
		esac`)
	assertFails(t, n.cni.GetStatusNetworkList(t.Context(), n.network("1.1.0", `"ipam": {"type": "full"}`)), notAvailable, "the pool is empty")

	statusOf := func(fields string) error { return n.cni.GetStatusNetworkList(t.Context(), n.network("1.1.0", fields)) }
	for fields, want := range map[string]string{
		`"master": "nope"`: "nope", `"master": "lo"`: "mlx0", `"master": ["a", "b*"]`: "mlx0", `"mtu": 9000`: "MTU of 1500",
		`"ipam": {"type": "nope"}`: "ipam.type", `"vlanProto": "802.1ad"`: "vlanProto", `"master": "mlx5_0", "mtu": 9000`: "MTU of 1500",
	} {
		assertFails(t, statusOf(fields), notAvailable, want)
	}
	for _, fields := range []string{`"master": ""`, `"master": ["nope", "mlx*"]`, `"master": "mlx5_0"`} {
		n.Must(statusOf(fields))
	}

	n.add(network, n.pod("a"))
	assertFails(t, statusOf(`"master": "nope"`), limitedConnectivity, "nope")
	n.daemon.Stop()
	assertFails(t, n.cni.GetStatusNetworkList(t.Context(), network), limitedConnectivity)
}
