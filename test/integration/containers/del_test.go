package containers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/sim/lab"
)

// Each mishap has made another plugin's DEL fail, loop, or leak.
func TestDelCleansUpAfter(t *testing.T) {
	t.Parallel()
	rename := func(n *node, p pod) {
		n.IP(p.Namespace, "link set net1 down")
		n.IP(p.Namespace, "link set net1 name other alias mine")
	}
	for name, mishap := range map[string]func(*node, pod){
		"a lost cache":       func(n *node, _ pod) { n.forgetResults() },
		"no CNI_NETNS":       func(_ *node, p pod) { p.NetNS = "" },
		"a dead namespace":   (*node).destroy,
		"a deleted link":     func(n *node, p pod) { n.IP(p.Namespace, "link delete net1") },
		"a renamed link":     rename,
		"a stopped daemon":   func(n *node, _ pod) { n.daemon.Stop() },
		"a killed daemon":    func(n *node, _ pod) { n.daemon.Kill() },
		"a rename, unserved": func(n *node, p pod) { n.daemon.Kill(); rename(n, p) },
		"a path that is a plain file": func(n *node, p pod) {
			n.Must(p.Kill())
			n.Run(n.Host, "umount", p.NetNS)
		},
		"a reboot": func(n *node, p pod) {
			n.daemon.Kill()
			n.destroy(p)
			n.Run(n.Host, "rm", "-r", n.RunDir)
			p.NetNS = ""
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := servingNode(t)
			network, p := n.usualNetwork(), n.pod("a")
			n.add(network, p)
			mishap(n, p)
			for range 3 {
				n.del(network, p)
			}
			if n.HasLink(p.Namespace, "net1") || n.HasLink(p.Namespace, "other") {
				t.Error("DEL left the link")
			}
			if !n.daemon.Running() {
				n.serve()
			}
			n.assertClean()
		})
	}
}

func TestARepeatedDelLeavesTheNextPodAlone(t *testing.T) {
	n := servingNode(t)
	network, old := n.usualNetwork(), n.pod("a")
	old.CapabilityArgs = map[string]any{"mac": "02:00:00:00:00:0b", "ips": []string{"192.0.2.10/24"}}
	n.add(network, old)
	n.del(network, old)

	// The next has the same namespace, link name, MAC and address.
	config := *old.RuntimeConf
	next := pod{old.Namespace, &config}
	next.ContainerID = "id-b"
	n.add(network, next)
	n.del(network, old)
	n.daemon.Stop()
	n.del(network, old)
	n.serve()
	n.Must(n.check(network, next))
	n.pingOnce(next.Namespace, lab.FarIP)
}

// containerd takes these phrases for success, and would never try again.
func TestAFailedDelIsTriedAgain(t *testing.T) {
	n := servingNode(t)
	n.script("flaky", `case $CNI_COMMAND in
		ADD) echo '{"ips": [{"address": "192.0.2.10/24"}]}' ;;
		DEL) [ -e /run/cured ] || { echo '{"code": 999, "msg": "pool Not Found", "details": "no such file or directory"}'; exit 1; } ;;
		esac`)
	network, p := n.network("1.0.0", `"ipam": {"type": "flaky"}`), n.pod("a")
	n.add(network, p)
	n.forgetResults()
	err := n.tryDel(network, p)
	assertFails(t, err, types.ErrInternal, "flaky", "pool")
	if text := strings.ToLower(err.Error()); strings.Contains(text, "not found") || strings.Contains(text, "no such file") {
		t.Errorf("this reads as success: %v", err)
	}
	if nics := n.nics(); len(nics) > 0 {
		t.Errorf("the NIC waits for the address: %v", nics)
	}
	n.Run(n.Host, "touch", "/run/cured")
	n.del(network, p)
	n.assertClean()
}

// Before 0.4.0 DEL gets no result, which would tell a pod that never started from one that has a lease.
func TestDelWithoutAResult(t *testing.T) {
	n := servingNode(t)
	n.script("away", `[ -e /run/cured ] || { echo '{"code": 999, "msg": "no connection"}'; exit 1; }
		[ $CNI_COMMAND != ADD ] || echo '{"cniVersion": "0.3.1", "ips": [{"version": "4", "address": "192.0.2.10/24"}]}'`)
	p := n.pod("a")
	for _, version := range []string{"", "0.2.0", "0.3.1"} {
		for _, ipam := range []string{`{"type": "host-local", "subnte": "192.0.2.0/24"}`, `{"type": "host-local", "subnet": "192.0.2.0/33"}`, `{"type": "away"}`} {
			network := n.network(version, `"ipam": `+ipam)
			assertFails(t, n.tryAdd(network, p), types.ErrInternal, "ipam plugin")
			n.del(network, p)
			n.del(network, p)
			n.assertClean()
		}
	}

	network := n.network("0.3.1", `"ipam": {"type": "away"}`)
	n.Run(n.Host, "touch", "/run/cured")
	n.add(network, p)
	n.daemon.Kill()
	n.destroy(p)
	n.Run(n.Host, "rm", "-r", n.RunDir, "/run/cured")
	assertFails(t, n.tryDel(network, p), types.ErrInternal, "no connection")
	n.Run(n.Host, "touch", "/run/cured")
	n.del(network, p)
	n.serve()
	n.assertClean()
}

func TestDelAfterAnAddThatGotNoLeaseAndCouldNotCleanUp(t *testing.T) {
	n := servingNode(t)
	n.script("busy", `[ $CNI_COMMAND = DEL -a ! -e /run/cured ] && echo '{"code": 11, "msg": "locked"}' || echo '{"code": 7, "msg": "a typo"}'; exit 1`)
	network, p := n.network("1.0.0", `"ipam": {"type": "busy"}`), n.pod("a")
	assertFails(t, n.tryAdd(network, p), types.ErrInvalidNetworkConfig, "a typo", "cleaning up failed")
	n.Run(n.Host, "touch", "/run/cured")
	n.del(network, p)
	n.assertClean()
}

// A runtime kills a plugin that takes too long, as one does that waits for the daemon.
func TestDelAfterAnAddThatWasKilledBeforeItsLease(t *testing.T) {
	n := newNode(t)
	p := n.pod("a")
	const config = `{"cniVersion": "0.3.1", "name": "fast", "type": "rdmatap", "master": "mlx0", "ipam": {"type": "host-local", "subnte": "192.0.2.0/24"}}`
	add := n.Spawn(n.Host.Command("sh", "-c", `printf %s "$0" >/run/config; exec env "$@" </run/config`, config,
		"RDMATAP_RUN_DIR=", "CNI_COMMAND=ADD", "CNI_CONTAINERID="+p.ContainerID, "CNI_NETNS="+p.NetNS, "CNI_IFNAME="+p.IfName,
		"CNI_PATH="+strings.Join(stockPlugins, ":"), n.plugins+"/rdmatap"))
	n.Eventually("ADD to note the attachment", func() bool {
		note, _ := os.ReadFile(filepath.Join(string(n.ControlDir()), "cni", nicName(p)))
		return len(note) > 0
	})
	add.Kill()
	_, err := n.call("DEL", "rdmatap", config, p)
	n.Must(err)
	n.serve()
	n.assertClean()
}

func TestDelAfterTheConfigurationHasBeenSpoilt(t *testing.T) {
	n := servingNode(t)
	p := n.pod("a")
	n.add(n.usualNetwork(), p)
	_, err := n.call("DEL", "rdmatap", `{"name": "fast"`, p)
	assertFails(t, err, types.ErrDecodingFailure, `network "fast"`)
	_, err = n.call("DEL", "rdmatap", `{"cniVersion": "9.9", "name": "fast", "type": "rdmatap", "mode": "vepa", `+n.hostLocal()+`}`, p)
	n.Must(err)
	n.assertClean()
}

func TestGC(t *testing.T) {
	n := servingNode(t)
	network, other := n.usualNetwork(), n.network("1.1.0", "")
	other.Name = "other"
	kept, stale, dead, stranger := n.pod("kept"), n.pod("stale"), n.pod("dead"), n.pod("stranger")
	for _, p := range []pod{kept, stale, dead} {
		n.add(network, p)
	}
	n.add(other, stranger)
	n.destroy(dead)
	n.Eventually("the daemon to forget the dead pod", func() bool { return !slices.Contains(n.nics(), nicName(dead)) })

	// With its cache, libcni would call DEL itself.
	n.forgetResults()
	n.Must(n.cni.GCNetworkList(t.Context(), network, &libcni.GCArgs{
		ValidAttachments: []types.GCAttachment{{ContainerID: kept.ContainerID, IfName: "net1"}, {ContainerID: stale.ContainerID, IfName: "net2"}},
	}))
	if leases := n.leased(); !slices.Equal(leases, []string{"192.0.2.10", "2001:db8::10"}) {
		t.Errorf("the leases are %v", leases)
	}
	if nics := n.nics(); len(nics) != 2 || n.HasLink(stale.Namespace, "net1") || !n.HasLink(stranger.Namespace, "net1") {
		t.Errorf("the NICs are %v", nics)
	}
	n.pingOnce(kept.Namespace, lab.FarIP)
}
