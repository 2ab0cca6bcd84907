//go:build kernel

package kernel

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// These checks look at what the kernel's commands tell the firmware.

// mlx5eTestsTheCard runs the driver's own tests of link, speed, health and
// loopback. Then it has mlx5e use what plain TCP leaves out: tags that the card
// inserts and strips, and frames that take several pages.
func mlx5eTestsTheCard(h *host) {
	rig.AssertContains(h.t, h.sh("ethtool --test mlx0 offline"), "result is PASS", "Loopback Test")
	h.run("tags", func(h *host) {
		before := h.driverCounters()
		h.farVLANs("1500", "802.1Q")
		h.stackVLANs("", simctl.HostLink, nearVLANIP, "1500", "802.1Q")
		h.undo("ip link delete mlx0.10")
		h.transferBothWays(h.Host, nearVLANIP, farVLANIP)
		now := h.driverCounters()
		for _, name := range []string{"tx_added_vlan_packets", "rx_removed_vlan_packets"} {
			if now[name] == before[name] {
				h.t.Errorf("%s stays at %d", name, now[name])
			}
		}
	})
	h.run("jumbo frames", func(h *host) {
		const setMTU = "ip link set mlx0 mtu %[1]d; mlx5sim far ip link set wire0 mtu %[1]d"
		h.sh(setMTU, 9000)
		h.undo(setMTU, 1500)
		h.Ping(h.Far, lab.HostIP, "-s", "8972", "-M", "do")
		h.transferBothWays(h.Host, lab.HostIP, lab.FarIPForHost)
	})
	h.assertNoChecksumErrors()
}

// addressTables follows the TAP's MAC into the vport's list and the port's L2
// table, which decide whether a frame reaches the function at all.
func addressTables(h *host) {
	listings := func(c simctl.Counters) (count int) {
		for _, list := range [][]string{c.Firmware.UnicastList, c.Firmware.L2Table} {
			if slices.Contains(list, rig.TAPMAC) {
				count++
			}
		}
		return count
	}
	d := h.Up()
	if c := h.Await("the MAC in both tables", func(c simctl.Counters) bool { return listings(c) == 2 }); c.Firmware.Promiscuous {
		h.t.Error("the vport is promiscuous")
	}
	d.Kill()
	h.Await("the MAC to leave both tables", func(c simctl.Counters) bool { return listings(c) == 0 })
}

// longerUnicastList has the kernel cut the vport's list, until devlink makes room.
func longerUnicastList(h *host) {
	const addresses = 200
	var commands strings.Builder
	for i := range addresses {
		fmt.Fprintf(&commands, "fdb append 02:00:00:00:aa:%02x dev mlx0\n", i)
	}
	batch := h.WriteFile("fdb", commands.String(), 0o644)
	fill := func(listed int) {
		h.sh("bridge -batch %s", batch)
		h.Await(fmt.Sprint(listed, " listed addresses"), func(c simctl.Counters) bool {
			return len(c.Firmware.UnicastList) == listed && len(c.Firmware.L2Table) > addresses
		})
	}
	resize := func(places int) {
		h.sh("devlink dev param set pci/%[1]s name max_macs value %[2]d cmode driverinit; devlink dev reload pci/%[1]s", h.pciAddress(), places)
		h.AwaitCarrier(h.Host, simctl.HostLink, true)
	}
	fill(128)
	d := h.upOn(simctl.HostLink, "--queues", "1")
	h.Exchange(h.Far, "", h.Host, rig.TAPIP, 1)
	if h.linuxIsBefore(5, 17) { // which brought the parameter
		noMaxMACs(h)
		d.AwaitProblem("no place", "all 128 places are taken", "does not offer devlink's max_macs")
		h.sh("sed s/append/del/ %s | bridge -batch -", batch)
		d.AwaitNoProblem()
		return
	}
	d.AwaitProblem("no place", "all 128 places are taken", "devlink dev param set pci/"+h.pciAddress())
	h.t.Cleanup(func() { resize(128) })
	h.sh("devlink dev param set pci/%s name max_macs value 256 cmode driverinit", h.pciAddress())
	rig.AssertContains(h.t, h.CLI("doctor", simctl.HostLink).Stdout, "all 128 places are taken")
	d.StopCleanly()

	resize(256)
	fill(1 + addresses)
	rig.AssertContains(h.t, h.CLI("doctor", simctl.HostLink).Stdout, "55 of the 256 places", "frames pass both ways")
}

func downTAP(h *host) {
	d, wire := h.upOn(simctl.HostLink, "--queues", "1"), h.Wire()
	h.IP(h.Host, "link set tap0 down")
	h.Eventually("the card to drop a frame by its action, and to count that", func() bool {
		h.Send(wire, rig.FarProbe(rig.TAPMAC, 0))
		dropped := h.Counters().Port.DroppedByRule
		return dropped != 0 && d.Stats().Rx().Drops["tap_down"] >= dropped
	})
	h.IP(h.Host, "link set tap0 up")
	h.Exchange(h.Far, "", h.Host, rig.TAPIP, 1)
}

func uncountedNIC(h *host) {
	d := h.upOn(simctl.HostLink, "--queues", "1")
	h.Exchange(h.Far, "", h.Host, rig.TAPIP, 1)
	if !d.Stats().OutOfBufferUnknown {
		h.t.Error("the NIC claims to know its drops")
	}
	d.StopCleanly()
}

func outOfCounters(h *host) {
	h.Must(h.Control.FailNamedCommand("ALLOC_FLOW_COUNTER", 1, syscall.ENOMEM))
	uncountedNIC(h)
}

func noMaxMACs(h *host) {
	if parameters := h.sh("devlink dev param show"); strings.Contains(parameters, "max_macs") {
		h.t.Errorf("the card has max_macs:\n%s", parameters)
	}
}

// keysAndVectors needs two CPUs.
func keysAndVectors(h *host) {
	for cpu := range 2 {
		d := h.Up("--queues", "1", "--cpus", strconv.Itoa(cpu))
		firmware := h.Counters().Firmware
		buffers := slices.DeleteFunc(firmware.Keys, func(k simctl.Key) bool { return k.PID == simctl.KernelPID || k.Bytes <= 1<<20 })
		if len(buffers) == 0 || slices.ContainsFunc(buffers, func(k simctl.Key) bool { return !k.RelaxedWrites }) {
			h.t.Errorf("want relaxed ordering on the buffers, got %+v", buffers)
		}
		vector := h.completionVector(cpu)
		// The least CQs belong to queues that never run.
		queues := slices.DeleteFunc(firmware.CompletionQueues, func(q simctl.CompletionQueue) bool { return q.PID == simctl.KernelPID || q.Entries <= 2 })
		if len(queues) == 0 || slices.ContainsFunc(queues, func(q simctl.CompletionQueue) bool { return q.Vector != vector }) {
			h.t.Errorf("a worker on CPU %d has the queues %+v, want vector %d", cpu, queues, vector)
		}
		d.Stop()
	}
}

// completionVector is the MSI-X vector of the card's nth completion interrupt. Some kernels
// keep the first vector for their own events, and some the last.
func (h *host) completionVector(n int) int {
	h.t.Helper()
	const vectorBits = 11 // Older kernels put the PCI address above them: pci_msi_domain_calc_hwirq.
	hwirq, err := strconv.Atoi(h.sh(`cat "$(dirname "$(grep -l '^mlx5_comp%d@' /sys/kernel/irq/*/actions)")/hwirq"`, n))
	h.Must(err)
	return hwirq % (1 << vectorBits)
}

// pausedByThePeer sends into a port that stands still for a second.
func pausedByThePeer(h *host) {
	const frames = 8
	d := h.Up("--queues", "1")
	wire, tap := h.Wire(), h.Frames(h.Host, rig.TAP)
	h.Must(h.Control.Pause(time.Second))
	var probes [][]byte
	for number := range frames {
		probes = append(probes, rig.Probe(simctl.FarMAC, rig.TAPMAC, number, 60))
	}
	h.Send(tap, probes...)
	arrived := h.ReceiveUntil(wire, probes[frames-1])
	for _, probe := range probes[:frames-1] {
		if copies := rig.Count(arrived, probe); copies != 1 {
			h.t.Errorf("a frame arrived %d times", copies)
		}
	}
	if recoveries := d.Stats().Recoveries; recoveries != (rig.Stats{}).Recoveries {
		h.t.Errorf("the daemon took the pause for a fault: %+v", recoveries)
	}
}
