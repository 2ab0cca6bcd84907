//go:build qemu

package qemu

import (
	"bytes"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// comesUp takes a guest from its boot to its first answer.
func (g guest) comesUp() {
	g.h.t.Helper()
	g.awaitBoot()
	g.bringUp()
	g.h.awaitState(g.nic, nic.Running)
	g.h.awaitAnswer()
	g.h.Named(g.nic).AwaitNoProblem()
}

func (g guest) reachesTheHost() {
	const address = "198.51.100.30"
	g.h.t.Helper()
	g.sh("ip addr add %s/24 dev eth0", address)
	g.h.KeepPinging(g.h.Host, address).Stop()
}

func (g guest) carriesLargeFrames() {
	h := g.h
	h.t.Helper()
	traffic := h.startEcho()
	h.Eventually("merged frames in, and TSO out", func() bool {
		traffic.awaitProgress()
		stats := h.Named(g.nic).Stats()
		return stats.Rx().LargeFrames > 0 && stats.Tx().LargeFrames > 0
	})
	traffic.finish()
}

// usesBothQueues opens connections until each queue has carried a burst in each direction.
func (g guest) usesBothQueues() {
	h := g.h
	h.t.Helper()
	if pairs := h.socket(g.nic).QueuePairs; pairs != 2 {
		h.t.Errorf("%d queue pairs run", pairs)
	}
	h.Eventually("traffic on both queues", func() bool {
		h.startEcho().finish()
		queues := h.Named(g.nic).Stats().Queues
		return len(queues) == 2 && !slices.ContainsFunc(queues, func(q nic.QueueStats) bool {
			return min(q.Rx.Bytes, q.Tx.Bytes) < echoBurst
		})
	})
	if interrupted := g.sh(`awk '/virtio0-input/ { print ($2 + $3 > 0) }' /proc/interrupts`); interrupted != "1\n1" {
		h.t.Errorf("a receive queue of the guest had no interrupt:\n%s", g.sh("cat /proc/interrupts"))
	}
}

func (m *machine) reboots() {
	m.h.t.Helper()
	m.send("reboot -f")
	m.comesUp()
	m.h.startEcho().finish()
}

// The DIMM is a file on tmpfs, where the test can read it.
const dimmFile, dimmSize = guestDir + "/dimm", 128 << 20

var dimmSlot = []string{"-m", "size=512M,slots=1,maxmem=1G"}

// usesAddedMemory plugs a DIMM in under traffic. It lies above 4 GiB, which Linux prefers for its buffers.
func (m *machine) usesAddedMemory() {
	h := m.h
	h.t.Helper()
	before, traffic := h.socket(m.nic).MemoryBytes, h.startEcho()
	m.execute("object-add", arguments{"qom-type": "memory-backend-file", "id": "dimm", "size": dimmSize, "share": true, "mem-path": dimmFile})
	m.execute("device_add", arguments{"driver": "pc-dimm", "memdev": "dimm"})
	h.Eventually("the NIC to have the new memory", func() bool { return h.socket(m.nic).MemoryBytes == before+dimmSize })
	guest, _ := net.ParseMAC(guestMAC)
	far, err := net.ParseMAC(h.LinkAttribute(h.Far, simctl.FarLink, "address"))
	h.Must(err)
	h.Eventually("frames for the guest in the new memory", func() bool {
		traffic.awaitProgress()
		memory, err := os.ReadFile(h.Host.File(dimmFile))
		h.Must(err)
		return bytes.Contains(memory, slices.Concat(guest, far))
	})
	traffic.finish()
}

// keepsAllThroughHandOvers replaces the daemon several times, with those arguments.
func (g guest) keepsAllThroughHandOvers(daemon []string) {
	h := g.h
	h.t.Helper()
	carrierChanges, traffic, pings := g.link("carrier_changes"), h.startEcho(), h.KeepPinging(h.Far, guestIP)
	for range 5 {
		old := h.Named(g.nic).Status().PID
		h.MustCLI(append(slices.Clone(daemon), "--replace")...)
		h.awaitEnd(old)
		traffic.awaitProgress()
		pings.AwaitAnswer()
	}
	pings.Finish()
	traffic.finish()
	if now := g.link("carrier_changes"); now != carrierChanges {
		h.t.Errorf("the guest's changes of carrier went from %s to %s", carrierChanges, now)
	}
}

// outlivesCrashes kills the daemon under traffic, and then beside a silent guest.
func (g guest) outlivesCrashes(daemon []string) {
	h := g.h
	h.t.Helper()
	// With this entry the guest has no reason to send, not even to check on its neighbour.
	g.sh("arp -s %s %s", lab.FarIP, h.LinkAttribute(h.Far, simctl.FarLink, "address"))
	traffic := h.startEcho()
	g.crashAndRestart(daemon)
	traffic.finish()

	h.Eventually("the guest to have no socket but its listener", func() bool { return g.sh("grep -c : /proc/net/tcp") == "1" })
	g.crashAndRestart(daemon)
	h.awaitAnswer()
}

func (g guest) crashAndRestart(daemon []string) {
	h := g.h
	h.t.Helper()
	old := h.Named(g.nic).Status().PID
	h.Must(syscall.Kill(old, syscall.SIGKILL))
	h.awaitEnd(old)
	h.Eventually("the guest to lose its carrier", func() bool { return g.link("carrier") == "0" })
	h.MustCLI(daemon...)
}

func (h *host) awaitEnd(pid int) {
	h.t.Helper()
	h.Eventually("the old daemon to end", func() bool { return syscall.Kill(pid, 0) != nil })
}
