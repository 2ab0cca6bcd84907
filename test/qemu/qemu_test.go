//go:build qemu

package qemu

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestQEMUByTheManual(t *testing.T) {
	h := newHost(t, rig.Options{})
	up, qemu := h.recipes("QEMU")
	h.MustCLI(up.arguments()...)
	h.awaitState(nicName, nic.NoFrontEnd)
	first := h.startQEMU(nicName, qemu, dimmSlot...)

	h.step("the boot", first.comesUp)
	h.step("TCP", first.carriesLargeFrames)
	h.step("the host", first.reachesTheHost)
	h.step("two queues", first.usesBothQueues)

	up = up.with(nicName, secondNIC)
	h.MustCLI(up.arguments()...)
	second := h.startQEMU(secondNIC, qemu.with(nicName, secondNIC), slices.Concat(dimmSlot, incoming)...)
	h.step("a migration", func() { first.migratesTo(second) })
	h.MustCLI("down", nicName)

	h.step("a reboot", second.reboots)
	h.step("added memory", second.usesAddedMemory)
	h.step("hand-overs", func() { second.keepsAllThroughHandOvers(up.arguments()) })
	h.step("crashes", func() { second.outlivesCrashes(up.arguments()) })
}

// Here QEMU listens, the NICs are those of one `serve`, and frames are jumbo.
func TestListeningQEMU(t *testing.T) {
	h := newHost(t, rig.Options{MTU: 9000})
	up, qemu := h.recipes("QEMU")
	add := up.with("rdmatap up", "rdmatap add").with("--detach", "").with("--vhost-user-owner alice", "--vhost-user-client").with(socketDir, guestDir)
	qemu = qemu.with("reconnect-ms=1000", "server=on").with(socketDir, guestDir).with("mq=on", "mq=on,host_mtu=9000").with("-smp 2", "")
	serve := []string{"serve", "--detach"}
	h.MustCLI(serve...)
	h.MustCLI(add.arguments()...)
	m := h.startQEMU(nicName, qemu)

	h.step("the boot", m.comesUp)
	h.step("jumbo frames", func() {
		if mtu := m.link("mtu"); mtu != "9000" {
			t.Errorf("the guest's MTU is %s", mtu)
		}
		h.Ping(h.Far, guestIP, "-M", "do", "-s", "8972", "-i", "0.1")
		m.carriesLargeFrames()
	})
	h.step("hand-overs", func() { m.keepsAllThroughHandOvers(serve) })
	h.step("crashes", func() { m.outlivesCrashes(serve) })
	h.step("a migration", func() {
		h.MustCLI(add.with(nicName, secondNIC).arguments()...)
		m.migratesTo(h.startQEMU(secondNIC, qemu.with(nicName, secondNIC), incoming...))
	})
}

func TestShowNamesUnsharedMemory(t *testing.T) {
	for name, unshare := range map[string]func(recipe) recipe{
		"share=off": func(r recipe) recipe { return r.with("share=on", "share=off") },
		"plain": func(r recipe) recipe {
			return r.with(",memory-backend=ram", "").with("-object memory-backend-memfd,id=ram,size=512M,share=on", "-m 512M")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, rig.Options{})
			up, qemu := h.recipes("QEMU")
			h.MustCLI(up.arguments()...)
			m := h.startQEMU(nicName, unshare(qemu).with("-smp 2", ""))
			m.awaitBoot()
			m.bringUp()
			h.Named(nicName).AwaitProblem("share")
			rig.AssertContains(t, h.MustCLI("show", nicName), "share")
			h.awaitState(nicName, nic.Connected)
		})
	}
}

// The guest's first device has another MAC than its NIC, and the second a host_mtu above its NIC's.
func TestShowNamesWrongOptions(t *testing.T) {
	const wrongMAC, secondMAC = "02:00:00:00:00:99", "02:00:00:00:00:31"
	h := newHost(t, rig.Options{})
	up, qemu := h.recipes("QEMU")
	h.MustCLI(up.arguments()...)
	h.MustCLI(up.with(nicName, "jumbo").with(guestMAC, secondMAC).arguments()...)
	second := fmt.Sprintf("-chardev socket,id=jumbo,path=%s/jumbo -netdev vhost-user,id=net1,chardev=jumbo -device virtio-net-pci,netdev=net1,mac=%s,host_mtu=9000", socketDir, secondMAC)
	m := h.startQEMU(nicName, qemu.with(guestMAC, wrongMAC).with("-smp 2", ""), strings.Fields(second)...)
	m.awaitBoot()
	m.bringUp()
	m.sh("ip link set eth1 up; ping %s >/dev/null &", lab.FarIP)

	h.Named("jumbo").AwaitProblem("9000", "1500")
	h.Named(nicName).AwaitProblem(wrongMAC)
	m.sh("ip link set eth0 address %s", guestMAC)
	h.awaitAnswer()
}
