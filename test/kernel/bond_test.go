//go:build kernel

package kernel

import (
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// These checks need a card with two ports, which Linux's drivers bond in hardware.

const portMbps = 100_000

func lacpBond(h *host) {
	h.hardwareBond(lacp)
	h.run("found", func(h *host) { foundByEachName(h, lacp, 2*portMbps) })
	h.run("failover", func(h *host) { failsOver(h, lacp) })
	h.run("the host's LACP", keepsLACP)
	h.run("selftest", selftestOfEachMember)
}

func activeBackupBond(h *host) {
	h.hardwareBond(activeBackup)
	h.run("found", func(h *host) { foundByEachName(h, activeBackup, portMbps) })
	h.run("failover", func(h *host) { failsOver(h, activeBackup) })
	h.run("one port for containers", bondIsOnePort)
	h.run("announcement", announcesAFailover)
	h.run("returning broadcasts", dropsReturningBroadcasts)
}

func foundByEachName(h *host, mode bondMode, mbps int) {
	for _, name := range []string{hostBond, members[0].link, members[1].link} {
		h.awaitBothMembers(mode, members[0])
		d := h.upOn(name, "--queues", "1")
		s := d.Status()
		if s.SpeedMbps != mbps {
			h.t.Errorf("by the name %s, the speed is %d Mb/s, want %d", name, s.SpeedMbps, mbps)
		}
		if s.Parent != hostBond || s.Device != h.verbsDevice() || s.PCIAddress != h.pciAddress() {
			h.t.Errorf("by the name %s, the status is %+v", name, s)
		}
		h.Exchange(h.Far, "", h.Host, rig.TAPIP, 1)
		d.StopCleanly()
	}
}

// failsOver pulls each cable in turn. The two send queues have one affinity each.
func failsOver(h *host, mode bondMode) {
	h.awaitBothMembers(mode, members[0])
	d := h.upOn(hostBond, "--queues", "2")
	traffic := h.streamBothWays()
	for _, m := range members {
		h.setCable(m, false)
		h.t.Cleanup(func() { h.setCable(m, true) })
		h.awaitSendsBy(m.other(), m.other())
		traffic.hurry()
		traffic.awaitProgress()
		h.setCable(m, true)
		h.awaitBothMembers(mode, m.other())
	}
	traffic.hurry()
	traffic.finish()
	if recoveries := d.Stats().Recoveries; recoveries != (rig.Stats{}).Recoveries {
		h.t.Errorf("the daemon took a failover for a fault: %+v", recoveries)
	}
}

// keepsLACP listens for longer than LACP waits, which is for three frames. The
// card gives whatever a rule has copied to the first member.
func keepsLACP(h *host) {
	const framesEach = 4
	h.awaitBothMembers(lacp, members[0])
	d := h.upOn(hostBond, "--queues", "1")
	d.AwaitProblem(`the host cannot reach a NIC through "` + members[1].link + `"`)
	h.IP(h.Host, "link set tap0 allmulticast on promisc on")
	h.Eventually("the TAP to get all frames", func() bool { s := d.Status(); return s.AllMulticast && s.Promiscuous })
	sockets := [...]*lab.FrameSocket{h.Frames(h.Host, members[0].link), h.Frames(h.Host, members[1].link)}
	var heard [len(members)]int
	h.Eventually("LACP frames", func() bool {
		for i, socket := range sockets {
			heard[i] += h.waitingLACPFrames(socket)
		}
		return heard[0]+heard[1] >= len(members)*framesEach
	})
	for i, m := range members {
		if heard[i] == 0 || !h.aggregates(m) {
			h.t.Errorf("%s has heard %d LACP frames, and aggregates: %t", m.link, heard[i], h.aggregates(m))
		}
	}
	// Other multicast must still reach the TAP by either cable.
	tap := h.Frames(h.Host, rig.TAP)
	for _, m := range members {
		marker := h.Marker("01:00:5e:00:00:63", simctl.FarMAC)
		h.Send(h.Frames(h.Far, m.wire), marker)
		h.ReceiveUntil(tap, marker)
	}
}

func (h *host) waitingLACPFrames(socket *lab.FrameSocket) (count int) {
	for {
		frame, err := socket.Receive(10 * time.Millisecond)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return count
		}
		h.Must(err)
		if binary.BigEndian.Uint16(frame[12:]) == unix.ETH_P_SLOW {
			count++
		}
	}
}

func selftestOfEachMember(h *host) {
	h.awaitBothMembers(lacp, members[0])
	result := h.CLI("selftest", hostBond)
	// The kernel turns loopback on for the first function alone.
	for i, outcome := range []string{"passed", "FAILED"} {
		if len(rig.LinesWith(result.Stdout, "host by "+members[i].link, outcome)) == 0 {
			h.t.Errorf("the line of %s has not %s:\n%s%s", members[i].link, outcome, result.Stdout, result.Stderr)
		}
	}
	h.allowSelftestViolations()
}

// announcesAFailover leaves both cables up, so that the bridge forgets nothing by itself.
func announcesAFailover(h *host) {
	h.awaitBothMembers(activeBackup, members[0])
	h.Sysctl(h.Host, "ipv6/conf/default/disable_ipv6", "1")
	defer h.Sysctl(h.Host, "ipv6/conf/default/disable_ipv6", "0")
	h.upOn(hostBond, "--queues", "1")
	h.Send(h.Frames(h.Host, rig.TAP), h.Marker(simctl.FarMAC, rig.TAPMAC))
	h.undo("ip link set %s type bond active_slave %s", hostBond, members[0].link)
	// The announcement of the NIC's start may be repeated, and pass for one failover's.
	for _, m := range []member{members[0], members[1], members[0], members[1]} {
		h.IP(h.Host, "link set "+hostBond+" type bond active_slave "+m.link)
		h.Eventually("the far bridge to have the NIC on "+m.wire, func() bool { return h.farPortOf(rig.TAPMAC) == m.wire })
	}
}

func dropsReturningBroadcasts(h *host) {
	h.awaitBothMembers(activeBackup, members[0])
	d := h.upOn(hostBond, "--queues", "1")
	tap, bridge, backup := h.Frames(h.Host, rig.TAP), h.Frames(h.Far, farSwitch), h.Frames(h.Far, members[1].wire)
	assertStaysOut := func(from *lab.FrameSocket, mac string) {
		h.t.Helper()
		probe, last := h.Marker(rig.Broadcast, mac), h.Marker(rig.Broadcast, simctl.FarMAC)
		h.Send(from, probe)
		// A bridge has flooded a frame before it takes its own copy.
		h.ReceiveUntil(bridge, probe)
		h.Send(backup, last)
		if copies := rig.Count(h.ReceiveUntil(tap, last), probe); copies != 0 {
			h.t.Errorf("the TAP got %d copies of a broadcast of %s", copies, mac)
		}
	}
	// This starts with an ARP request.
	h.Exchange(h.Host, "", h.Far, lab.FarIP, 1)
	assertStaysOut(tap, rig.TAPMAC)

	h.IPBatch(h.Host, "link add name guests up type bridge", "link add name guest up type veth peer name guestport",
		"link set guestport master guests up", "link set tap0 master guests")
	h.undo("ip link delete guest; ip link delete guests")
	h.Eventually("the bridge to forward", func() bool {
		const forwarding = "3"
		return h.LinkAttribute(h.Host, "guestport", "brport/state") == forwarding && h.LinkAttribute(h.Host, rig.TAP, "brport/state") == forwarding &&
			d.Status().Promiscuous
	})
	guest := h.Frames(h.Host, "guest")
	// Neither the frame by which the NIC learns of the guest may return, nor a later one.
	assertStaysOut(guest, otherMAC)
	assertStaysOut(guest, otherMAC)

	d.StopCleanly()
	if warnings := rig.LinesWith(d.Output(), "WARN"); len(warnings) != 0 {
		h.t.Errorf("the log warns:\n%s", strings.Join(warnings, "\n"))
	}
}

// bondFormsAndBreaks makes the kernel replace the verbs devices under a running NIC.
func bondFormsAndBreaks(h *host) {
	h.run("802.3ad around the parent", func(h *host) {
		h.allowTheKernelsRaces()
		d := h.upOn(simctl.HostLink, "--queues", "1")
		h.hardwareBond(lacp)
		h.assertReopensOn(d, hostBond, 1)
		h.deleteBond()
		h.splitFarEnds()
		h.assertReopensOn(d, simctl.HostLink, 2)
	})
	h.run("siblings that name different interfaces", func(h *host) {
		h.allowTheKernelsRaces()
		h.hardwareBond(activeBackup)
		h.Serve()
		h.MustCLI("add", hostBond, "--name", "first", "--rx-queue-size", "256")
		h.MustCLI("add", members[1].link, "--name", "second", "--rx-queue-size", "256")
		h.deleteBond()
		h.splitFarEnds()
		h.Named("second").AwaitProblem("the card's other port")
		h.AwaitCarrier(h.Host, "first", true)
		h.MustCLI("down", "first")
		h.MustCLI("down", "second")
	})
	// The bond's device is on the first function, so this NIC has to move there and back.
	h.run("active-backup of the second port", func(h *host) {
		h.allowTheKernelsRaces()
		h.joinFarEnds(activeBackup)
		h.addBond(activeBackup)
		h.enslave(members[1].link)
		h.AwaitCarrier(h.Host, hostBond, true)
		d := h.upOn(hostBond, "--queues", "1")
		h.enslave(members[0].link)
		h.awaitVerbsDevices(1)
		h.assertReopensOn(d, hostBond, 1)
		h.IP(h.Host, "link set "+members[0].link+" nomaster")
		h.awaitVerbsDevices(2)
		h.assertReopensOn(d, hostBond, 2)
	})
}

func (h *host) assertReopensOn(d *rig.Daemon, parent string, reopens uint64) {
	h.t.Helper()
	h.Eventually("the NIC to run on "+parent, func() bool {
		s := d.Status()
		return s.Attached && s.Carrier && s.Parent == parent && d.Stats().Recoveries.Reopens >= reopens
	})
	h.assertCarried(d, h.Host, rig.TAPIP, lab.FarIP)
}

// hiddenSecondDevice is a bond that the card does not run, seen from a container that has one device node.
func hiddenSecondDevice(h *host) {
	h.addBond(bondMode{near: "bond mode balance-rr"})
	for _, m := range members {
		h.enslave(m.link)
	}
	node := h.sh("ls /sys/class/net/%s/device/infiniband_verbs", members[1].link)
	h.sh("mv /dev/infiniband/%s /dev/hidden", node)
	h.undo("mv /dev/hidden /dev/infiniband/%s", node)
	for _, name := range []string{hostBond, members[0].link} {
		// With --detach, a start that is not refused ends too.
		h.assertRefused(h.Command("up", name, "--name", rig.TAP, "--detach"), hostBond)
		if h.HasLink(h.Host, rig.TAP) {
			h.MustCLI("down", rig.TAP)
		}
	}
}
