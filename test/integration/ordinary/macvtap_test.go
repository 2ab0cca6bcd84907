package ordinary

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	guestMAC = "02:00:00:00:00:30"
	// The guest shares one subnet with the far end, and one with the host.
	guestIP        = "192.0.2.30"
	guestIPForHost = "198.51.100.30"
)

// TestVirtualMachineOnAMacvtap follows the recipe in docs/vm.md.
func TestVirtualMachineOnAMacvtap(t *testing.T) {
	s := newAddressed(t)
	s.daemon = s.UpNamed(rig.TAP)
	s.IP(s.Host, "link add link tap0 name vm0 address "+guestMAC+" up type macvtap mode bridge")
	s.Eventually("the guest's MAC to be steered", func() bool { return s.Steered(guestMAC) })
	guest := s.startGuest("vm0")

	s.Ping(guest, lab.HostIP)
	const size = 2 << 20
	s.Transfer(guest, s.Far, lab.FarIP, size)
	s.Transfer(s.Far, guest, guestIP, size)
	s.Eventually("the rings to have carried both transfers", func() bool {
		stats := s.daemon.Stats()
		return stats.Rx().Bytes > size && stats.Tx().Bytes > size
	})
	if card := s.Counters(); card.Send.LSORequests == 0 {
		t.Error("no large frame of the guest reached the card")
	}
	if status := s.daemon.Status(); status.Promiscuous || len(status.Problems) != 0 {
		t.Errorf("promiscuous: %v; problems: %q", status.Promiscuous, status.Problems)
	}

	s.IP(s.Host, "link delete vm0")
	s.Eventually("the guest's rules to go", func() bool { return !s.Steered(guestMAC) })
}

func TestVirtualMachinesSurviveACrash(t *testing.T) {
	s := newAddressed(t)
	s.daemon = s.UpNamed(rig.TAP)
	s.IP(s.Host, "link add link tap0 name vm0 address "+guestMAC+" up type macvtap mode bridge")
	s.AwaitSteered(guestMAC, true)
	guest := s.startGuest("vm0")
	s.Eventually("the record to say that the TAP persists", func() bool {
		record, err := store.Read(s.ControlDir(), rig.TAP)
		return err == nil && !record.Transient
	})

	s.daemon.Kill()
	s.expect(s.MustCLI("show"), "stopped")
	s.daemon = s.UpNamed(rig.TAP)
	s.Ping(guest, lab.FarIP)
	s.MustCLI("down", rig.TAP)
	s.AssertAllGone()

	// An orderly end removes the TAP as ever, and so does a crash once the guests have gone.
	for _, crash := range []bool{false, true} {
		s.daemon = s.UpNamed(rig.TAP)
		s.IP(s.Host, "link add link tap0 name vm0 up type macvtap")
		s.Eventually("the TAP to persist", func() bool { return s.daemon.Status().Persistent })
		if !crash {
			s.daemon.StopCleanly()
			s.AssertAllGone()
			continue
		}
		s.IP(s.Host, "link delete vm0")
		s.Eventually("the TAP to persist no longer", func() bool { return !s.daemon.Status().Persistent })
		s.daemon.Kill()
		s.Eventually("the TAP to go", func() bool { return !s.HasLink(s.Host, rig.TAP) })
	}
}

// startGuest stands in for QEMU and its guest. It copies frames, with their virtio
// headers, between a macvtap and the link eth0 of a new namespace.
func (s *subject) startGuest(macvtap string) *lab.Namespace {
	s.t.Helper()
	// The node in /dev is named by the link's index, which other namespaces use too.
	number := strings.Replace(s.Shell(s.Host, "cat /sys/class/net/%s/macvtap/*/dev", macvtap), ":", " ", 1)
	s.Shell(s.Host, "mkdir /run/nodes; mount -t tmpfs tmpfs /run/nodes; mknod /run/nodes/macvtap c %s", number)
	outside, err := unix.Open(s.Host.File("/run/nodes/macvtap"), unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	s.Must(err)

	guest := s.Container()
	var inside int
	s.Must(guest.Do(func() error {
		request, err := unix.NewIfreq("eth0")
		if err != nil {
			return err
		}
		inside, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		return unix.IoctlIfreq(inside, unix.TUNSETIFF, request)
	}))
	for _, fd := range []int{outside, inside} {
		s.Must(unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6))
	}

	hostSide, guestSide := os.NewFile(uintptr(outside), macvtap), os.NewFile(uintptr(inside), "eth0")
	var copying sync.WaitGroup
	copying.Go(func() { copyFrames(hostSide, guestSide) })
	copying.Go(func() { copyFrames(guestSide, hostSide) })
	s.t.Cleanup(func() {
		err := errors.Join(hostSide.Close(), guestSide.Close())
		copying.Wait()
		s.Must(err)
	})
	s.Shell(guest, "ip link set eth0 address %s up; ip address add %s/24 dev eth0; ip address add %s/24 dev eth0", guestMAC, guestIP, guestIPForHost)
	return guest
}

func copyFrames(to, from *os.File) {
	for frame := make([]byte, 1<<17); ; {
		n, err := from.Read(frame)
		if err != nil {
			return
		}
		_, _ = to.Write(frame[:n]) // a link that is still down refuses it
	}
}
