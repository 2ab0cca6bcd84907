//go:build kernel

package kernel

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// udevName starts the name that rdma-core's rule gives a verbs device in place of mlx5_0.
const udevName = "rocep"

// awaitReopened waits until udev has renamed the new devices, and the daemon runs on them.
func (h *host) awaitReopened(d *rig.Daemon, reopens uint64) {
	h.t.Helper()
	h.AwaitCarrier(h.Host, simctl.HostLink, true)
	h.Eventually("udev to rename the verbs device", func() bool { return strings.HasPrefix(h.verbsDevice(), udevName) })
	h.Eventually("the daemon to run on "+h.verbsDevice(), func() bool {
		s := d.Status()
		return s.Carrier && s.Parent == simctl.HostLink && len(s.Problems) == 0 && d.Stats().Recoveries.Reopens >= reopens
	})
}

// allowTheKernelsRaces is for a check that removes the device under traffic.
//
// The kernel destroys a process's queues before it unmaps the doorbells
// (uverbs_destroy_ufile_hw), so no process can avoid ringing one that is gone. And
// mlx5e_attach_netdev allows statistics again before it has made their counters, so
// anybody's look at the link then has the kernel ask for the former ones.
func (h *host) allowTheKernelsRaces() {
	h.t.Cleanup(func() {
		for _, v := range h.TakeViolations() {
			late := strings.HasSuffix(v.Detail, "names no send queue") || strings.HasSuffix(v.Detail, "was armed, and does not exist")
			early := v.PID == 0 && strings.HasPrefix(v.Detail, "QUERY_Q_COUNTER: there is no counter set")
			if !early && (v.Kind != simctl.WrongDoorbell || !late) {
				h.t.Errorf("violation: %v", v)
			}
		}
	})
}

// survive has the device go and come back, while TCP runs through the TAP.
func (h *host) survive(outage func(d *rig.Daemon)) {
	h.t.Helper()
	h.allowTheKernelsRaces()
	d := h.Up()
	traffic := h.streamBothWays()
	outage(d)
	h.awaitReopened(d, 1)
	traffic.finish()
	h.Ping(h.Far, lab.HostIP)
}

func (h *host) awaitDetached(d *rig.Daemon) {
	h.t.Helper()
	h.Eventually("the daemon to miss the device", func() bool { return !d.Status().Attached })
	h.AwaitCarrier(h.Host, rig.TAP, false)
}

func pulledCable(h *host) {
	h.Up()
	traffic := h.streamBothWays()
	for _, plugged := range []bool{false, true} {
		h.Must(h.Control.SetCable(plugged))
		h.AwaitCarrier(h.Host, rig.TAP, plugged)
	}
	traffic.finish()
}

func queueErrors(h *host) {
	d := h.Up("--queues", "1")
	traffic := h.streamBothWays()
	for _, fault := range []simctl.Fault{simctl.SendError, simctl.ReceiveProtectionError, simctl.SendCQError, simctl.ReceiveCQError, simctl.QPFatal} {
		before := d.Stats().Recoveries
		h.Must(h.Control.Inject(fault))
		h.Eventually(fmt.Sprint("a recovery from ", fault), func() bool { return d.Stats().Recoveries != before })
		traffic.awaitProgress()
	}
	traffic.finish()
}

// renamedDevice takes the race out of udev's rename: libibverbs has seen the
// device under one name, and must find it under another when only the netdev returns.
func renamedDevice(h *host) {
	name := h.verbsDevice()
	h.sh("rdma dev set %s name mlx5_0", name)
	d := h.Up()
	h.sh("rdma dev set mlx5_0 name %s", name)
	h.awaitOutOfBuffer(d)
	h.Eventually("show to have the new name", func() bool { return d.Status().Device == name })
	if h.linuxIsBefore(5, 11) {
		return // Without the auxiliary bus, the netdev cannot go by itself.
	}
	h.sh("cd /sys/bus/auxiliary/drivers/mlx5_core.eth; echo mlx5_core.eth.0 >unbind")
	h.AwaitCarrier(h.Host, rig.TAP, false)
	h.sh("cd /sys/bus/auxiliary/drivers/mlx5_core.eth; echo mlx5_core.eth.0 >bind")
	h.awaitReopened(d, 0)
	h.assertCarried(d, h.Host, rig.TAPIP, lab.FarIP)
}

// reloads race with udev, which renames both the netdev and the verbs device each time.
func reloads(h *host) {
	const count = 8
	h.allowTheKernelsRaces()
	d := h.Up()
	traffic := h.streamBothWays()
	for reload := range uint64(count) {
		h.sh("devlink dev reload pci/%s", h.pciAddress())
		h.awaitReopened(d, reload+1)
		// After each outage, TCP would wait longer to send again. So let it recover.
		traffic.awaitProgress()
	}
	traffic.finish()
	h.awaitOutOfBuffer(d)
}

func unboundDriver(h *host) {
	address := h.pciAddress()
	h.survive(func(d *rig.Daemon) {
		h.sh("echo %s >/sys/bus/pci/drivers/mlx5_core/unbind", address)
		h.awaitDetached(d)
		h.sh("echo %s >/sys/bus/pci/drivers/mlx5_core/bind", address)
	})
}

func removedFromPCI(h *host) {
	h.survive(func(d *rig.Daemon) {
		h.sh("echo 1 >/sys/bus/pci/devices/%s/remove", h.pciAddress())
		h.awaitDetached(d)
		h.sh("echo 1 >/sys/bus/pci/rescan")
	})
}

// firmwareReset is the kernel's own cure for a fatal error of the firmware.
func firmwareReset(h *host) {
	address := h.pciAddress()
	h.survive(func(*rig.Daemon) {
		h.Must(h.Control.DeviceFatal())
		h.Eventually("the kernel to reset the card", func() bool {
			return strings.Contains(h.sh("devlink health show pci/%s reporter fw_fatal", address), "recover 1")
		})
	})
}

// fatalReceiveQueue makes some kernels leak a reference, so that destroying the queue never returns.
// The process then never ends, so the test does not start it as a child.
func fatalReceiveQueue(h *host) {
	h.mayLeak = true
	h.sh("echo 0 >/proc/sys/kernel/hung_task_timeout_secs")
	if result := h.CLI("up", simctl.HostLink, "--name", rig.TAP, "--mac", rig.TAPMAC, "--addr", rig.TAPIP+"/24", "--detach"); result.Code != 0 {
		h.t.Fatalf("up: %+v", result)
	}
	traffic := h.streamBothWays()
	h.Must(h.Control.Inject(simctl.WQFatal))
	h.Eventually("new queues", func() bool {
		var stats rig.Stats
		h.Must(json.Unmarshal([]byte(h.CLI("stats", rig.TAP, "--json").Stdout), &stats))
		return stats.Recoveries.Rebuilds > 0
	})
	traffic.finish()
	if result := h.CLI("down", rig.TAP); result.Code != 0 {
		h.t.Errorf("down: %+v", result)
	}
	if link, mac := h.HasLink(h.Host, rig.TAP), h.portAccepts(rig.TAPMAC); link || mac {
		h.t.Errorf("down has left the TAP (%t) or its MAC (%t)", link, mac)
	}
}
