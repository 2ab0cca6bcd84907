//go:build kernel

package kernel

import (
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// moveParent puts mlx0 into a new namespace until the check ends.
func (h *host) moveParent(name string) *lab.Namespace {
	h.t.Helper()
	n := h.container(name)
	h.sh("ip link set mlx0 netns %[1]s; ip -n %[1]s link set mlx0 up", name)
	h.undo("ip -n %s link set mlx0 netns 1; ip address replace %s/24 dev mlx0; ip link set mlx0 up", name, lab.HostIP)
	h.AwaitCarrier(n, simctl.HostLink, true)
	return n
}

// upIn starts the usual daemon in a named namespace.
func (h *host) upIn(n *lab.Namespace, name string) *rig.Daemon {
	h.t.Helper()
	d := h.Launch(rig.TAP, h.CommandThrough([]string{"ip", "netns", "exec", name},
		"up", simctl.HostLink, "--name", rig.TAP, "--mac", rig.TAPMAC, "--addr", rig.TAPIP+"/24"))
	h.AwaitCarrier(n, rig.TAP, true)
	return d
}

// parentInAnotherNamespace finds no hw_counters in sysfs there.
func parentInAnotherNamespace(h *host) {
	n := h.moveParent("other")
	d := h.upIn(n, "other")
	h.assertCarried(d, n, rig.TAPIP, lab.FarIP)
	h.awaitOutOfBuffer(d)
}

// enteredNetworkOnly has a /sys that shows another namespace's links.
func enteredNetworkOnly(h *host) {
	h.moveParent("other")
	result := h.Finish(h.CommandThrough([]string{"nsenter", "--net=/run/netns/other"}, "doctor", simctl.HostLink))
	if output := result.Stdout + result.Stderr; result.Code != 0 && !strings.Contains(output, "ip netns exec") {
		h.t.Errorf("doctor neither finds the port nor names the cure:\n%s", output)
	}
}

func noVerbsDevice(h *host) {
	h.sh("rmmod mlx5_ib")
	h.undo("modprobe mlx5_ib; udevadm settle")
	for _, command := range []string{"up", "doctor"} {
		if output := h.assertRefused(h.Command(command, simctl.HostLink), "mlx5_ib"); strings.Contains(output, "make demo") {
			h.t.Errorf("%s takes the port for another vendor's:\n%s", command, output)
		}
	}
}

// exclusiveNamespace needs ib_core.netns_mode=0, under which a verbs device belongs to one namespace.
func exclusiveNamespace(h *host) {
	rig.AssertContains(h.t, h.sh("rdma system show"), "netns exclusive")
	device := h.verbsDevice()
	n := h.moveParent("other")
	h.assertRefused(h.CommandThrough([]string{"ip", "netns", "exec", "other"}, "up", simctl.HostLink), "rdma dev set")
	h.sh("rdma dev set %s netns other", device)
	h.assertCarried(h.upIn(n, "other"), n, rig.TAPIP, lab.FarIP)
}
