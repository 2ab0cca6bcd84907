package parent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/netlinkwatch"
	"github.com/rdmatap/rdmatap/test/nstest"
)

var (
	check  = nstest.Check
	shell  = nstest.Shell
	expect = nstest.Expect
)

const (
	portIndex = 40
	makePort  = "ip link add p0 index 40 address 02:00:00:00:00:01 up type veth peer name far address 02:00:00:00:00:99; ip link set far up; "
)

func mac(last byte) [6]byte { return [6]byte{2, 0, 0, 0, 0, last} }

func open(t *testing.T) *Parent {
	t.Helper()
	p, err := Open(monitor(t), portIndex, nil)
	check(t, err)
	return p
}

func monitor(t *testing.T) *netlinkwatch.Monitor {
	t.Helper()
	m, err := netlinkwatch.New()
	check(t, err)
	return m
}

// describedStack makes the stack above a link out of links that do not exist.
func describedStack(t *testing.T, links []rtnl.Summary, index int) *stack {
	t.Helper()
	all := newTopology(links)
	s, err := newStack(all.above(index), all.ports.of, func(index int) (rtnl.Summary, error) {
		return links[slices.IndexFunc(links, func(link rtnl.Summary) bool { return link.Index == index })], nil
	})
	check(t, err)
	return s
}

func wantError(t *testing.T, err, want error, mention string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), mention) {
		t.Errorf("got error %v, want %q mentioning %s", err, want, mention)
	}
}

func TestMembershipsAreIdempotentAndVanish(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		const state = "ip -d link show p0; bridge fdb show dev p0"
		p := open(t)
		for range 2 {
			check(t, errors.Join(p.Claim(mac(2)), p.Claim(mac(3)), p.SetPromiscuous(true), p.SetAllMulticast(true)))
		}
		expect(t, state, "02:00:00:00:00:02", "02:00:00:00:00:03", "promiscuity 2", "!\n73:")
		check(t, errors.Join(p.Release(mac(2)), p.Release(mac(2)), p.SetPromiscuous(false)))
		expect(t, state, "!02:00:00:00:00:02", "02:00:00:00:00:03", "promiscuity 1")
		if flags := shell(t, "mount -t sysfs sysfs /sys; cat /sys/class/net/p0/flags"); flags != "0x1303" {
			t.Errorf("flags %s lack IFF_ALLMULTI", flags)
		}
		check(t, errors.Join(p.Close(), p.Close()))
		expect(t, state+"; cat /sys/class/net/p0/flags", "!02:00:00:00:00:03", "promiscuity 0", "0x1003")
		wantError(t, p.Claim(mac(2)), os.ErrClosed, "")

		p = open(t)
		check(t, p.Claim(mac(2)))
		wantError(t, p.Claim([6]byte{1}), unix.EINVAL, "unicast")
		shell(t, "ip link del p0")
		wantError(t, p.Claim(mac(3)), unix.ENODEV, "")
		check(t, p.Release(mac(2)))
		_, err := Open(monitor(t), portIndex, nil)
		wantError(t, err, unix.ENODEV, "")
	})
}

func TestTheHostsMACsAreRefused(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort+`ip netns add a
			ip link add down0 link p0 address 02:00:00:00:00:02 type macvlan
			ip link add away0 link p0 address 02:00:00:00:00:03 netns a type macvlan; ip -n a link set away0 up
			ip link add br1 address 02:00:00:00:00:04 type bridge; ip link set down0 master br1
			ip link add top0 link br1 address 02:00:00:00:00:05 type macvlan
			ip link add top1 link br1 address 02:00:00:00:00:06 netns a type macvlan; ip link set br1 up; ip -n a link set top1 up
			ip link add unrelated address 02:00:00:00:00:08 type bridge`)
		p, sibling := open(t), open(t)
		check(t, sibling.Claim(mac(7)))
		for last, user := range map[byte]string{1: "itself", 2: `"down0", a macvlan`, 3: `list of "p0"`, 4: `"br1", a bridge`, 5: `"top0"`, 6: `list of "br1"`, 7: "another rdmatap"} {
			wantError(t, p.Claim(mac(last)), ErrInUse, user)
			wantError(t, p.CheckFree(mac(last)), ErrInUse, user)
		}
		check(t, errors.Join(sibling.CheckFree(mac(8)), p.Claim(mac(8)), p.Claim(mac(0x99)), sibling.Close(), p.Claim(mac(7))))
	})
}

// Not every kernel has VRFs or Open vSwitch, so these links are described, not made.
func TestOnlyASharedBridgeIsALoop(t *testing.T) {
	all := []rtnl.Summary{
		{Index: 2, Master: 3},
		{Index: 3, Kind: "bridge", Master: 4},
		{Index: 4, Kind: "vrf"},
		{Index: 5, Kind: "vlan", Lower: 2, Master: 6},
		{Index: 6, Kind: "openvswitch"},
		{Index: 10, Kind: "tun"},
		{Index: 11, Kind: "tun", Master: 3},
		{Index: 12, Kind: "tun", Master: 4},
		{Index: 13, Kind: "tun", Master: 6},
		{Index: 14, Kind: "tun"},
		{Index: 15, Kind: "macvlan", Lower: 14, Master: 3},
	}
	for tap, want := range map[int]bool{10: false, 11: true, 12: false, 13: false, 14: true} {
		if got := describedStack(t, all, 2).bridgesAnyOf(newTopology(all).above(tap)); got != want {
			t.Errorf("TAP %d makes a loop: %t", tap, got)
		}
	}
}

// Not every kernel has bonds and VLANs, so these links are described, not made.
func TestBondsAndVLANs(t *testing.T) {
	links := []rtnl.Summary{
		{Name: "port0", Index: 2, MAC: mac(2), Master: 4},
		{Name: "port1", Index: 3, MAC: mac(3), Master: 4},
		{Name: "bond0", Index: 4, MAC: mac(4), Kind: "bond"},
		{Name: "bond0.5", Index: 5, MAC: mac(5), Kind: "vlan", VLAN: 5, Lower: 4, Master: 6},
		{Name: "br0", Index: 6, MAC: mac(6), Kind: "bridge"},
		{Name: "visitor", Index: 7, MAC: mac(7), Kind: "macvlan", Lower: 4, LowerElsewhere: true},
		{Name: "macsec0", Index: 8, Kind: "macsec", Lower: 4},
	}
	for _, parent := range []int{2, 4} {
		s := describedStack(t, links, parent)
		for last := byte(2); last <= 7; last++ {
			if user := s.users[mac(last)]; (user == "") != (last == 7) {
				t.Errorf("parent %d: the user of MAC %d is %q", parent, last, user)
			}
		}
		want := map[int]Segment{parent: "", 4: "", 5: Segment("").Within(5), 6: Segment("").Within(5)}
		if got := s.segments(""); !maps.Equal(got, want) {
			t.Errorf("parent %d: the segments are %v", parent, got)
		}
	}
}

func TestOneOfManyClaimsWins(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		var parents []*Parent
		for range 8 {
			parents = append(parents, open(t))
		}
		for round := range 100 {
			var racers sync.WaitGroup
			var winners atomic.Int32
			for _, p := range parents {
				racers.Go(func() {
					if err := p.Claim([6]byte{2, 1, 0, 0, 0, byte(round)}); err == nil {
						winners.Add(1)
					} else {
						wantError(t, err, ErrInUse, "")
					}
				})
			}
			racers.Wait()
			if winners.Load() != 1 {
				t.Fatalf("round %d had %d winners", round, winners.Load())
			}
		}
	})
}

func TestAStuckClaimBlocksOnlyItsMACAndOnlyWhileItLives(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		p, stuck := open(t), open(t)
		_, err := stuck.lock(stuck.host.stack, mac(2))
		check(t, err)
		wantError(t, p.Claim(mac(2)), ErrInUse, "right now")
		check(t, errors.Join(p.Claim(mac(3)), stuck.Close(), p.Claim(mac(2))))
	})
}

func TestConflictsFollowTheHost(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		p := open(t)
		check(t, errors.Join(p.Claim(mac(2)), p.Claim(mac(3))))
		for _, step := range []struct{ script, user string }{
			{"ip link add br0 address 02:00:00:00:00:02 type bridge", ""},
			{"ip link set p0 master br0", "br0"},
			{"ip link set p0 nomaster", ""},
			{"ip link add m0 link p0 address 02:00:00:00:00:02 type macvlan", "m0"},
			{"ip link set m0 address 02:00:00:00:00:09", ""},
			{"ip link set m0 address 02:00:00:00:00:02", "m0"},
			{"ip netns add a; ip link set m0 netns a", ""},
			{fmt.Sprintf("ip -n a link set m0 netns %d", os.Getpid()), "m0"},
			{"ip link del m0", ""},
			{"ip link set p0 address 02:00:00:00:00:02", "itself"},
		} {
			shell(t, step.script)
			conflicts, err := p.Conflicts()
			check(t, err)
			if step.user != "" {
				wantError(t, conflicts[mac(2)], ErrInUse, step.user)
				delete(conflicts, mac(2))
			}
			if len(conflicts) != 0 {
				t.Errorf("%s: %v", step.script, conflicts)
			}
		}
	})
}

func TestTakeOver(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort+"ip link add br0 type bridge; ip addr add fe80::1/64 dev p0")
		p := open(t)
		for _, obstacle := range []struct{ make, mention, remove string }{
			{"ip addr add 192.0.2.1/24 dev p0", "192.0.2.1/24", "ip -4 addr flush dev p0"},
			{"ip addr add 2001:db8::1/64 dev p0", "2001:db8::1/64", "ip addr flush dev p0 scope global"},
			{"ip link set p0 master br0", "br0", "ip link set p0 nomaster"},
			{"ip link add m0 link p0 type macvlan mode passthru; ip addr add 192.0.2.1/24 dev m0", "m0", "ip link del m0"},
		} {
			shell(t, obstacle.make)
			_, err := p.TakeOver()
			wantError(t, err, ErrHostDepends, obstacle.mention)
			shell(t, obstacle.remove)
		}
		if got, err := p.TakeOver(); got != mac(1) || err != nil {
			t.Errorf("TakeOver = %x, %v", got, err)
		}
		check(t, p.Claim(mac(1)))
		if conflicts, err := p.Conflicts(); len(conflicts) != 0 || err != nil {
			t.Errorf("Conflicts = %v, %v", conflicts, err)
		}
		_, err := open(t).TakeOver()
		wantError(t, err, ErrInUse, "another rdmatap")
	})
}

func TestWithoutNetRaw(t *testing.T) {
	setUp := func() {
		shell(t, "ip tuntap add p0 mode tap; ip link set p0 address 02:00:00:00:00:01; ethtool -s p0 speed 200000")
	}
	nstest.RunWithout(t, "-net_raw", setUp, func() {
		link, err := netlink.LinkByName("p0")
		check(t, err)
		p, err := Open(monitor(t), link.Attrs().Index, nil)
		check(t, err)
		if speed, err := Speed(link.Attrs().Index); speed != 200000 {
			t.Errorf("Speed = %d, %v", speed, err)
		}
		if address, err := p.PermanentMAC(); address != mac(1) {
			t.Errorf("PermanentMAC = %x, %v", address, err)
		}
		wantError(t, p.Claim(mac(2)), unix.EPERM, "CAP_NET_RAW")
	})
}
