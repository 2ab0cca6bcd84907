//go:build kernel

package kernel

import (
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// mlx5eCarriesTCP has the kernel's own netdev, which works on real cards, vouch for the emulated one.
func mlx5eCarriesTCP(h *host) {
	for _, striding := range []string{"off", "on"} {
		h.run("striding "+striding, func(h *host) {
			h.sh("ethtool --set-priv-flags mlx0 rx_striding_rq %s rx_cqe_compress on", striding)
			h.undo("ethtool --set-priv-flags mlx0 rx_cqe_compress off")
			card, driver := h.Counters(), h.driverCounters()
			h.transferBothWays(h.Host, lab.HostIP, lab.FarIPForHost)
			// The card compresses only what comes in a burst.
			h.Must(h.Control.Inject(simctl.HoldWire))
			wire := h.Wire()
			for number := range 32 {
				h.Send(wire, rig.FarProbe(simctl.HostMAC, number))
			}
			h.Must(h.Control.Clear(simctl.HoldWire))
			h.Ping(h.Far, lab.HostIP)

			now := h.driverCounters()
			for _, name := range []string{"tx_tso_packets", "tx_csum_partial", "rx_cqe_compress_pkts"} {
				if now[name] == driver[name] {
					h.t.Errorf("%s stays at %d", name, now[name])
				}
			}
			for _, name := range []string{"rx_wqe_err", "tx_cqe_err"} {
				if count, known := now[name]; count != 0 || !known {
					h.t.Errorf("%s is %d, or unknown", name, count)
				}
			}
			if frames := h.Counters().Receive.StridingFrames - card.Receive.StridingFrames; (frames > 0) != (striding == "on") {
				h.t.Errorf("%d frames went into strides", frames)
			}
		})
	}
	// Without compression, the kernel checks each packet by the card's raw sum.
	before := h.driverCounters()["rx_csum_complete"]
	h.Transfer(h.Far, h.Host, lab.HostIP, transferBytes)
	if h.driverCounters()["rx_csum_complete"] == before {
		h.t.Error("the kernel took no sum from the card")
	}
	h.assertNoChecksumErrors()
}

func bothModes(h *host) {
	for _, mode := range []string{"dv", "ibv"} {
		h.run(mode, func(h *host) {
			before := h.Counters()
			d := h.Up("--mode", mode)
			h.assertCarried(d, h.Host, rig.TAPIP, lab.FarIP)
			h.assertCarried(d, h.Host, rig.TAPIPv6, lab.FarIPv6)
			h.assertNoChecksumErrors()
			status, stats := d.Status(), d.Stats()
			if status.Mode != mode || status.Device != h.verbsDevice() || status.PCIAddress != h.pciAddress() || len(status.Problems) != 0 {
				h.t.Errorf("the status is %+v", status)
			}
			if len(stats.Rx().Drops)+len(stats.Tx().Drops) != 0 || stats.Recoveries != (rig.Stats{}).Recoveries {
				h.t.Errorf("want no drops or recoveries, got %+v", stats)
			}
			if requests := h.Counters().Send.LSORequests - before.Send.LSORequests; (requests > 0) != (mode == "dv") {
				h.t.Errorf("the card got %d LSO requests", requests)
			}
		})
	}
}

// copies sends one frame to a MAC from the far end, and counts it on the TAP.
// The daemon must have one queue, which keeps frames in order.
func (h *host) copies(mac, tapMAC string) int {
	h.t.Helper()
	wire, tap := h.Wire(), h.Frames(h.Host, rig.TAP)
	defer wire.Close()
	defer tap.Close()
	probe, last := rig.FarProbe(mac, 1), rig.FarProbe(tapMAC, 2)
	h.Send(wire, probe, last)
	return rig.Count(h.ReceiveUntil(tap, last), probe)
}

// portAccepts reports whether the kernel has a MAC in the parent's unicast list.
func (h *host) portAccepts(mac string) bool {
	return strings.Contains(h.sh("bridge fdb show dev mlx0"), mac)
}

func macChange(h *host) {
	d := h.Up("--queues", "1")
	pings, traffic := h.PingHost(), h.streamBothWays()
	h.IP(h.Host, "link set tap0 address "+otherMAC)
	h.Eventually("the port to follow", func() bool { return h.portAccepts(otherMAC) && !h.portAccepts(rig.TAPMAC) })
	h.IP(h.Far, "neigh flush to "+rig.TAPIP)
	traffic.finish()
	pings.Finish()
	if copies := h.copies(rig.TAPMAC, otherMAC); copies != 0 || d.Status().MAC != otherMAC {
		h.t.Errorf("the TAP got %d frames for its old MAC; the status is %+v", copies, d.Status())
	}
}

func captureBesideHost(h *host) {
	d := h.Up("--queues", "1")
	pings := h.PingHost()
	tcpdump := h.Capture(h.Host, rig.TAP, "-c", "5", "icmp and dst "+lab.HostIP)
	if code := tcpdump.Wait(); code != 0 {
		h.t.Errorf("tcpdump exited with %d", code)
	}
	for _, c := range []struct {
		setting string
		copies  int
	}{{"on", 1}, {"off", 0}} {
		h.IP(h.Host, "link set tap0 promisc "+c.setting)
		h.Eventually("promiscuity "+c.setting, func() bool {
			return d.Status().Promiscuous == (c.copies == 1) && h.copies(otherMAC, rig.TAPMAC) == c.copies
		})
		pings.AwaitAnswer()
	}
	// Linux 6.1 itself drops frames whenever the parent turns promiscuous: mlx5e_create_promisc_table
	// puts its table in the way before that has a rule. Linux 5.10 has no such table, and 6.12 has the fix.
	if !h.linuxIsBefore(5, 11) && h.linuxIsBefore(6, 12) {
		pings.Stop()
		if sent, answered := pings.Counts(); answered > sent {
			h.t.Errorf("%d pings got %d answers", sent, answered)
		}
		return
	}
	pings.Finish()
}

// siblings reach each other and the host through the port's loopback, which the kernel must switch on.
func siblings(h *host) {
	addresses := []string{"198.51.100.10", "198.51.100.11"}
	var spaces []*lab.Namespace
	for i, name := range []string{"left", "right"} {
		spaces = append(spaces, h.container(name))
		h.UpNamed(name, "--netns", name, "--addr", addresses[i]+"/24", "--trust", "off")
		h.AwaitCarrier(spaces[i], name, true)
	}
	for _, address := range []string{addresses[1], lab.HostIP, lab.FarIPForHost} {
		h.Ping(spaces[0], address)
	}
	before := h.Counters().Port
	h.Transfer(spaces[0], spaces[1], addresses[1], transferBytes)
	h.Transfer(h.Host, spaces[0], addresses[0], transferBytes)
	const leastFrames = 2 * transferBytes / 1500
	if now := h.Counters().Port; now.LoopedBack-before.LoopedBack < leastFrames {
		h.t.Errorf("the port's counters went from %+v to %+v", before, now)
	}
}

func selftest(h *host) {
	pings, before := h.PingHost(), h.Counters().Send
	result := h.CLI("selftest", simctl.HostLink, "--peer", lab.FarIPForHost)
	pings.Finish()
	if result.Code != 0 || strings.Contains(result.Stdout, "FAILED") {
		h.t.Errorf("it exited with %d:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	for _, name := range []string{"ibv mode", "dv mode", "LSO", "UDP LSO", "RSS hash", "send recovery", "peer"} {
		passed := false
		for line := range strings.Lines(result.Stdout) {
			passed = passed || strings.Contains(line, name) && strings.Contains(line, "passed")
		}
		if !passed {
			h.t.Errorf("%q has not passed:\n%s", name, result.Stdout)
		}
	}
	const connectX4 = "0x1013"
	hasParser := h.sh("cat /sys/class/net/mlx0/device/device") != connectX4
	if requests := h.Counters().Send.TunnelLSORequests - before.TunnelLSORequests; (requests > 0) != hasParser {
		h.t.Errorf("the card got %d LSO requests for tunnels:\n%s", requests, result.Stdout)
	}
	h.allowSelftestViolations()
}

// allowSelftestViolations excuses the bad address that selftest sends from on purpose.
func (h *host) allowSelftestViolations() {
	for _, v := range h.TakeViolations() {
		if v.Kind != simctl.BadRange {
			h.t.Errorf("violation: %v", v)
		}
	}
}

func killedDaemon(h *host) {
	d := h.Up()
	h.IP(h.Host, "link set tap0 promisc on")
	h.Eventually("promiscuity", func() bool { return d.Status().Promiscuous })
	if !h.portAccepts(rig.TAPMAC) || !strings.Contains(h.sh("rdma resource show pd"), " pid ") {
		h.t.Fatal("the kernel holds nothing for the running daemon")
	}
	d.Kill()
	h.Eventually("the port to be as before", func() bool {
		return !h.portAccepts(rig.TAPMAC) && strings.Contains(h.sh("ip -d link show mlx0"), "promiscuity 0")
	})
	h.Ping(h.Far, lab.HostIP)
}

// largeRings are longer than the max_qp_wr of newer kernels, which does not bound a receive ring.
func largeRings(h *host) {
	for _, mode := range []string{"dv", "ibv"} {
		h.run(mode, func(h *host) {
			d := h.Up("--mode", mode, "--rx-queue-size", "16384")
			if size := d.Status().RxQueueSize; size != 16384 {
				h.t.Errorf("the rings hold %d frames", size)
			}
			h.assertCarried(d, h.Host, rig.TAPIP, lab.FarIP)
		})
	}
}
