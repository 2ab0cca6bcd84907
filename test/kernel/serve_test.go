//go:build kernel

package kernel

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	servedNICs = 30
	// The nth of them has this address, with firstServed+n at its end.
	servedSubnet, firstServed = "192.0.2.", 100
)

// nics is empty while the daemon does not answer.
func (h *host) nics() (all []rig.Status) {
	h.t.Helper()
	if result := h.CLI("show", "--json"); result.Code == 0 {
		h.Must(json.Unmarshal([]byte(result.Stdout), &all))
	}
	return all
}

// awaitServed waits until all NICs have carrier, and each has answered the far end.
func (h *host) awaitServed() {
	h.t.Helper()
	h.Eventually("all NICs to be up", func() bool {
		all := h.nics()
		return len(all) == servedNICs+1 && !slices.ContainsFunc(all, func(s rig.Status) bool { return !s.Carrier || len(s.Problems) > 0 })
	})
	// The far end has to ask for each address, so broadcasts must reach the NICs too.
	h.IP(h.Far, "neigh flush all")
	for n := range servedNICs {
		h.KeepPinging(h.Far, fmt.Sprint(servedSubnet, firstServed+n)).Stop()
	}
}

// thirtyNICs run in the packaged rdmatap.service, each in a namespace, beside one on the host that carries TCP.
func thirtyNICs(h *host) {
	h.allowTheKernelsRaces()
	h.install()
	// On a busy machine, an emulated CPU may need more than systemd's 90 s to make the queues of all NICs.
	h.sh(`cd /run/systemd/system; mkdir rdmatap.service.d; printf '[Service]\nTimeoutStartSec=10min\n' >rdmatap.service.d/slow.conf`)
	// The unit's sandbox must not keep a declared namespace from the host, at a start or at a reload.
	declare := func(n int) {
		h.sh(`printf '[nic.nic%[1]d]\nparent="mlx0"\nnetns="nic%[1]d"\nifname="eth0"\ntrust="off"\naddr="%s%d/24"\n' >>/etc/rdmatap/nics.toml`, n, servedSubnet, firstServed+n)
	}
	declare(0)
	service := h.startUnit("rdmatap")
	h.sh("ip -n nic0 link show eth0")
	h.undo("ip -all netns delete; rdmatap down %s; rm -f /etc/rdmatap/serve.env /etc/rdmatap/nics.toml", rig.TAP)
	// Thirty links that announce themselves over IPv6 to each other would keep an emulated CPU busy.
	h.sh("cd /proc/sys/net; echo 1 | tee core/devconf_inherit_init_net ipv6/conf/default/disable_ipv6")
	h.undo("cd /proc/sys/net; echo 0 | tee core/devconf_inherit_init_net ipv6/conf/default/disable_ipv6")
	h.sh("rdmatap add mlx0 --name %s --addr %s/24", rig.TAP, rig.TAPIP)
	declare(1)
	h.sh("systemctl reload rdmatap; ip -n nic1 link show eth0")
	declare(2)
	h.sh("rdmatap apply; ip -n nic2 link show eth0")
	for n := 3; n < servedNICs; n++ {
		h.sh("ip netns add nic%[1]d; rdmatap add mlx0 --name nic%[1]d --netns nic%[1]d --ifname eth0 --trust off --addr %s%d/24", n, servedSubnet, firstServed+n)
	}
	h.awaitServed()
	h.sh("ip netns exec nic0 ping -c 1 -w 60 %s%d", servedSubnet, firstServed+servedNICs-1)
	traffic := h.streamBothWays()

	h.Must(syscall.Kill(service.pid(), syscall.SIGKILL))
	service.awaitRestarts(1)
	h.awaitServed()
	traffic.awaitProgress()

	h.sh("devlink dev reload pci/%s", h.pciAddress())
	h.AwaitCarrier(h.Host, "mlx0", true)
	h.awaitServed()
	traffic.awaitProgress()

	h.sh("echo 'OPTIONS=--workers 1' >/etc/rdmatap/serve.env")
	if arguments := service.reload(rig.TAP); !strings.Contains(arguments, "--workers 1") {
		h.t.Errorf("the new process runs as %s", arguments)
	}
	h.awaitServed()

	h.sh("echo 'vlna = 10' >>/etc/rdmatap/nics.toml; ! systemctl reload rdmatap")
	h.sh("systemctl is-active rdmatap; : >/etc/rdmatap/nics.toml; rdmatap apply; ip -all netns delete")
	h.Eventually("the NICs to end with their namespaces", func() bool { return len(h.nics()) == 1 })
	traffic.finish()
	h.Ping(h.Far, lab.HostIP)
	service.endCleanly("restart")
}
