package parent

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/test/nstest"
)

// makeBridge puts the parent in a bridge, with a guest's link behind vnet0.
const makeBridge = `echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; ` + makePort + `
	ip link add br0 address 02:00:00:00:00:04 up type bridge; ip link set p0 master br0
	ip link add vnet0 up master br0 type veth peer name guest; ip link set guest up`

// teach sends a frame from a MAC into a link, and waits until the bridge has
// learned it on a port.
func teach(t *testing.T, link string, source [6]byte, port string) {
	t.Helper()
	sender, err := netlink.LinkByName(link)
	check(t, err)
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(fd)
	frame := slices.Concat([]byte{2, 9, 9, 9, 9, 9}, source[:], []byte{0x88, 0xb5}, make([]byte, 46))
	nstest.Eventually(t, "the bridge has learned the MAC", func() bool {
		check(t, unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: sender.Attrs().Index}))
		return shell(t, fmt.Sprintf("bridge fdb show brport %s | grep -c '^02:00:00:00:00:%02x master' || true", port, source[5])) == "1"
	})
}

func wantConflicts(t *testing.T, p *Parent, want ...[6]byte) {
	t.Helper()
	conflicts, err := p.Conflicts()
	check(t, err)
	if len(conflicts) != len(want) || slices.ContainsFunc(want, func(mac [6]byte) bool { return conflicts[mac] == nil }) {
		t.Errorf("the conflicts are %v, want %x", conflicts, want)
	}
}

func TestAGuestsMACIsTheHosts(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makeBridge)
		teach(t, "guest", mac(0x10), "vnet0")
		p := open(t)
		teach(t, "guest", mac(0x11), "vnet0")
		shell(t, "bridge fdb add 02:00:00:00:00:12 dev vnet0 master static")
		for last := byte(0x10); last <= 0x12; last++ {
			wantError(t, p.Claim(mac(last)), ErrInUse, `a guest behind "vnet0"`)
		}
		// A NIC that sends from the guest's MAC moves the entry, but gains nothing.
		teach(t, "far", mac(0x10), "p0")
		wantError(t, p.Claim(mac(0x10)), ErrInUse, "a guest")

		shell(t, "ip link del vnet0")
		check(t, errors.Join(p.Claim(mac(0x10)), p.Claim(mac(0x11)), p.Claim(mac(0x12))))
	})
}

func TestWhatIsLearnedThroughTheParentIsNoConflict(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makeBridge)
		var notices atomic.Int64
		p, err := Open(monitor(t), portIndex, func() { notices.Add(1) })
		check(t, err)
		teach(t, "far", mac(0x20), "p0")
		check(t, errors.Join(p.Claim(mac(0x20)), p.Claim(mac(0x21))))
		teach(t, "far", mac(0x21), "p0")
		wantConflicts(t, p)

		before := notices.Load()
		teach(t, "guest", mac(0x21), "vnet0")
		nstest.Eventually(t, "the owner is told", func() bool { return notices.Load() > before })
		wantConflicts(t, p, mac(0x21))
		// A guest that came second keeps the MAC only until our NIC speaks again.
		teach(t, "far", mac(0x21), "p0")
		wantConflicts(t, p)

		teach(t, "guest", mac(0x20), "vnet0")
		wantConflicts(t, p, mac(0x20))
		shell(t, "ip link set p0 nomaster")
		wantConflicts(t, p)
		shell(t, "ip link set p0 master br0")
		wantConflicts(t, p, mac(0x20))
	})
}

func TestOtherLinksCauseNoWork(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makeBridge)
		p := open(t)
		check(t, p.Claim(mac(2)))
		// The bridge's own late events must be over before the count starts.
		nstest.Eventually(t, "the stack survives other links and addresses", func() bool {
			before, err := p.currentStack()
			check(t, err)
			shell(t, "ip link add other type veth peer name another; ip addr add 192.0.2.1/24 dev other; ip link set other up; ip link del other")
			after, err := p.currentStack()
			check(t, err)
			return before == after
		})
	})
}

func TestTheStackIsRightAfterEventsWereLost(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort+"ip link add noisy up type bridge")
		m := monitor(t)
		p, err := Open(m, portIndex, nil)
		check(t, errors.Join(err, p.Claim(mac(2))))
		var lost atomic.Bool
		m.Listen(func(event *rtnl.Event) { lost.CompareAndSwap(false, event.Kind == rtnl.EventsLost) })

		p.host.mu.Lock()
		nstest.Batch(t, "ip", "link set noisy alias %d", 5000)
		shell(t, "ip link add m0 link p0 address 02:00:00:00:00:02 type macvlan")
		p.host.mu.Unlock()
		nstest.Eventually(t, "the macvlan is found", func() bool {
			conflicts, err := p.Conflicts()
			return err == nil && len(conflicts) == 1
		})
		if !lost.Load() {
			t.Error("no event was lost")
		}
	})
}

func TestAFailedReadKeepsTheLastGoodAnswer(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		p := open(t)
		_, err := p.TakeOver()
		check(t, errors.Join(err, p.Claim(mac(2))))
		shell(t, "ip link add m0 link p0 address 02:00:00:00:00:02 type macvlan")
		wantConflicts(t, p, mac(2))

		p.conn.Close()
		shell(t, "ip link del m0")
		if got, err := p.TakeOver(); got != mac(1) || err != nil {
			t.Errorf("TakeOver = %x, %v", got, err)
		}
		if conflicts, err := p.Conflicts(); len(conflicts) != 1 || err == nil {
			t.Errorf("Conflicts = %v, %v", conflicts, err)
		}
		p.conn, err = rtnl.Dial()
		check(t, err)
		wantConflicts(t, p)
	})
}

func TestASuccessorInheritsWhatItsPredecessorLists(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort+"ip link add m0 link p0 address 02:00:00:00:00:03 type macvlan")
		old, successor := open(t), open(t)
		_, err := old.TakeOver()
		check(t, errors.Join(err, old.Claim(mac(2))))
		_, err = successor.InheritTakeOver()
		check(t, errors.Join(err, successor.Inherit(mac(2)), old.Close()))
		wantError(t, successor.Inherit(mac(3)), ErrInUse, "m0")
		expect(t, "bridge fdb show dev p0", "02:00:00:00:00:01", "02:00:00:00:00:02")
	})
}

func TestALoopIsAnnounced(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makeBridge+"; ip link add t0 index 50 type veth peer name t1")
		p := open(t)
		for _, step := range []struct {
			script string
			want   bool
		}{{"true", false}, {"ip link add m0 link t0 master br0 type macvlan", true}, {"ip link set m0 nomaster", false}} {
			version := p.host.currentVersion()
			shell(t, step.script)
			if loops, err := p.LoopsWith(50); loops != step.want || err != nil || step.want && p.host.currentVersion() == version {
				t.Errorf("%s: LoopsWith = %t, %v; version %d was %d", step.script, loops, err, p.host.currentVersion(), version)
			}
		}
	})
}

func TestOneSocketHoldsManyClaims(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		p := open(t)
		p.AgreeOnPlaces(2048, 0)
		const claims = 1100
		for i := range claims {
			check(t, p.Claim([6]byte{2, 7, 0, 0, byte(i >> 8), byte(i)}))
		}
		expect(t, "bridge fdb show dev p0 | grep -c ^02:07", fmt.Sprint(claims))
		wantError(t, open(t).Claim([6]byte{2, 7, 0, 0, 4, 0}), ErrInUse, "another rdmatap")
	})
}
