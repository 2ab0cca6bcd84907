package containers

import (
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

func TestCheckNamesWhatIsWrong(t *testing.T) {
	n := servingNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	for damage, want := range map[string]string{
		"-6 address flush dev net1": "lacks the address 2001:db8::1",
		"-4 route delete default":   "route to 0.0.0.0/0",
		"link set net1 down":        "is down",
		"link delete net1":          "net1",
	} {
		n.add(network, p)
		n.Must(n.check(network, p))
		n.IP(p.Namespace, damage)
		assertFails(t, n.check(network, p), types.ErrInternal, want)
		n.del(network, p)
	}

	n.add(network, p)
	n.Run(n.Host, "sh", "-c", `rm "$0"/fast/192.* "$0"/fast/2001*`, n.leases)
	assertFails(t, n.check(network, p), types.ErrInternal, "host-local")

	n.Must(n.Control.SetCable(false))
	n.Eventually("the NIC to lose its carrier", func() bool { return !n.status(p).Carrier })
	assertFails(t, n.check(network, p), types.ErrInternal, "no carrier")
	n.daemon.Stop()
	assertFails(t, n.check(network, p), types.ErrTryAgainLater, "rdmatap serve")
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

	n.add(network, n.pod("a"))
	n.daemon.Stop()
	assertFails(t, n.cni.GetStatusNetworkList(t.Context(), network), limitedConnectivity)
}
