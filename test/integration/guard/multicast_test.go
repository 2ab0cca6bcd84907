package guard_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

const groupPort = 5000

func toGroup(group, text string) []byte {
	source := lab.FarIP
	if net.ParseIP(group).To4() == nil {
		source = lab.FarIPv6
	}
	return frames.Sender{From: farMAC, To: frames.GroupMAC(group)}.UDP(source, group, 1, groupPort, text)
}

func (l *lan) join(at *lab.Namespace, link, group string) (conn *net.UDPConn) {
	l.t.Helper()
	l.Must(at.Do(func() error {
		device, err := net.InterfaceByName(link)
		if err == nil {
			conn, err = net.ListenMulticastUDP("udp", device, &net.UDPAddr{IP: net.ParseIP(group), Port: groupPort})
		}
		return err
	}))
	l.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// reaches sends one datagram to a group, and waits for it.
func (l *lan) reaches(wire *lab.FrameSocket, member *net.UDPConn, group string) {
	l.t.Helper()
	text := fmt.Sprint(group, time.Now().UnixNano())
	l.Send(wire, toGroup(group, text))
	l.Must(member.SetReadDeadline(time.Now().Add(simtest.Patience)))
	for buffer := make([]byte, 128); string(buffer[:len(text)]) != text; {
		if _, err := member.Read(buffer); err != nil {
			l.t.Fatalf("the datagram to %s: %v", group, err)
		}
	}
}

// hears reports whether a frame from the wire comes to a TAP. A marker of the same kind
// takes the same queue, and is not IP, so that it comes to all.
func (l *lan) hears(wire, tap *lab.FrameSocket, frame []byte) bool {
	l.t.Helper()
	frame = append(slices.Clone(frame[:12]), l.Marker(rig.Broadcast, simctl.FarMAC)[12:]...)
	marker := l.Marker(rig.Broadcast, simctl.FarMAC)
	l.Send(wire, frame, marker)
	return rig.Count(l.ReceiveUntil(tap, marker), frame) != 0
}

func TestANICGetsTheGroupsThatItHasJoined(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p, other := l.pod("pod", "--trust off --persist"+withAddresses(podIP, podIPv6)), l.pod("other", withAddresses(peerIP, peerIPv6))
		wire, tap, othersTAP := l.Wire(), l.Frames(p.at, link), l.Frames(other.at, link)
		// mDNS, OSPF and VRRP are among these.
		groups, members := []string{"233.252.0.1", "ff05::db8:1:1", "224.0.0.251", "ff02::fb", "224.0.0.5", "ff02::5", "224.0.0.18"}, map[string]*net.UDPConn{}
		for i, group := range groups {
			if i < 2 && l.hears(wire, tap, toGroup(group, "")) {
				t.Errorf("%s has come before the join", group)
			}
			members[group] = l.join(p.at, link, group)
			l.reaches(wire, members[group], group)
			if i < 2 && l.hears(wire, othersTAP, toGroup(group, "")) {
				t.Errorf("%s has come to another NIC", group)
			}
		}

		p.Kill()
		l.UpNamed("pod", "--netns", "pod", "--ifname", link, "--persist", "--queues", "1")
		l.AwaitCarrier(p.at, link, true)
		for group, member := range members {
			l.reaches(wire, member, group)
			l.Must(member.Close())
		}
		l.Eventually("the group to be left", func() bool { return !l.hears(wire, tap, toGroup(groups[0], "")) })
	})
}

func TestWaysToAskForGroupsWithoutAReport(t *testing.T) {
	const group = "233.252.0.7"
	membership := func(kind uint16) func(*lan, *pod) {
		return func(l *lan, p *pod) {
			l.Must(p.at.Do(func() error {
				fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
				l.t.Cleanup(func() { _ = unix.Close(fd) })
				request, mac := unix.PacketMreq{Ifindex: int32(p.Status().Index), Type: kind, Alen: 6}, frames.GroupMAC(group)
				if copy(request.Address[:], mac[:]); err != nil {
					return err
				}
				return unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request)
			}))
		}
	}
	ip := func(commands ...string) func(*lan, *pod) {
		return func(l *lan, p *pod) { l.IPBatch(p.at, commands...) }
	}
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, ask := range map[string]func(*lan, *pod){
			"allmulticast": ip("link set net1 allmulticast on"), "promiscuous": ip("link set net1 promisc on"),
			"a bridge":        ip("link add br0 up type bridge", "link set net1 master br0"),
			"a packet socket": membership(unix.PACKET_MR_MULTICAST), "a packet socket for all": membership(unix.PACKET_MR_ALLMULTI),
		} {
			t.Run(name, func(t *testing.T) {
				l := newLAN(t)
				p := l.pod("pod", "--trust off")
				wire, tap := l.Wire(), l.Frames(p.at, link)
				if l.hears(wire, tap, toGroup(group, "")) {
					t.Error("the group has come unasked")
				}
				ask(l, p)
				l.Eventually("the group", func() bool { return l.hears(wire, tap, toGroup(group, "")) })
			})
		}
	})
}

func TestAMacvlanOnTheTAPGetsItsGroups(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const group = "233.252.0.1"
		l := newLAN(t)
		p, wire := l.pod("pod", ""), l.Wire()
		l.IPBatch(p.at, "link add mv0 link net1 up type macvlan", "address add "+podIP+"/24 dev mv0", "address add "+podIPv6+"/64 dev mv0 nodad")
		member, mac := l.join(p.at, "mv0", group), frames.GroupMAC(group)
		// Linux 7.3 defers macvlan_set_mac_lists. Until that has run, a macvlan on any NIC drops the group's frames.
		l.Eventually("the kernel to pass the group down", func() bool {
			return strings.Contains(l.Run(p.at, "ip", "maddress", "show", link), net.HardwareAddr(mac[:]).String())
		})
		l.reaches(wire, member, group)
		l.Ping(l.Far, podIPv6)
		l.Ping(l.Far, podIP)
	})
}

func TestARequestComesOnlyToThoseWhoMayHaveTheAddress(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		far, wire := frames.Sender{From: farMAC, To: frames.Broadcast}, l.Wire()
		request, announcement := far.Request(lab.FarIP, podIP), far.Announce(lab.FarIP)
		solicitation := frames.Sender{From: farMAC, To: frames.GroupMAC(frames.SolicitedNode(podIPv6))}.Solicitation(lab.FarIPv6, podIPv6, farMAC)
		wanted, taps := map[string][2]int{"--trust off" + withAddresses(podIP, podIPv6): {1, 1}, "--trust off" + withAddresses(peerIP, peerIPv6): {}, "--trust off": {1, 0}}, map[string]*lab.FrameSocket{}
		for flags := range wanted {
			taps[flags] = l.Frames(l.pod(fmt.Sprint("pod", len(taps)), flags).at, link)
		}
		l.Send(wire, request, solicitation, announcement)
		for flags, tap := range taps {
			got := l.ReceiveUntil(tap, announcement)
			// IPv6 may take another ring than ARP.
			if wanted[flags][1] == 1 && rig.Count(got, solicitation) == 0 {
				got = append(l.ReceiveUntil(tap, solicitation), append(got, solicitation)...)
			}
			if copies := [2]int{rig.Count(got, request), rig.Count(got, solicitation)}; copies != wanted[flags] {
				t.Errorf("with %s the request and the solicitation came %v times", flags, copies)
			}
		}
	})
}

// With so many NICs a broadcast waits in the workers' queues.
func TestManyNICsGetEachBroadcastOnceAndAnswerDuringAFlood(t *testing.T) {
	t.Parallel()
	t.Run(rig.InServe, func(t *testing.T) {
		// The simulated cable holds a burst, however long the card waits for a ring. It would lose the rest of a flood.
		const count, burst, flood = 12, 15_000, 30_000
		l := newLAN(t)
		var pods []*pod
		var taps []*lab.FrameSocket
		address := func(i int) string { return fmt.Sprint("192.0.2.", 20+i) }
		for i := range count {
			pods = append(pods, l.pod(fmt.Sprint("pod", i), "--trust off --addr "+address(i)+"/24"))
			taps = append(taps, l.Frames(pods[i].at, link))
		}
		wire := l.Wire()
		for from, socket := range map[string]*lab.FrameSocket{simctl.FarMAC: wire, pods[0].Status().MAC: taps[0]} {
			var sent [][]byte
			for range 50 {
				sent = append(sent, l.Marker(rig.Broadcast, from))
			}
			l.Send(socket, sent...)
			for _, tap := range taps[1:] {
				got := slices.DeleteFunc(l.ReceiveUntil(tap, sent[len(sent)-1]), func(frame []byte) bool { return rig.Count(sent, frame) == 0 })
				if !slices.EqualFunc(got, sent[:len(sent)-1], slices.Equal) {
					t.Fatalf("%d of %d broadcasts from %s have come, or not in order", len(got)+1, len(sent), from)
				}
			}
		}

		for _, tap := range taps {
			l.Must(tap.Close())
		}
		before := pods[1].Stats().Rx()
		taken := l.Counters().Port.FromWire
		for range flood / burst {
			l.Await("the card to take the last burst", func(c simctl.Counters) bool { return c.Port.FromWire >= taken })
			l.Send(wire, slices.Repeat([][]byte{l.Marker(rig.Broadcast, simctl.FarMAC)}, burst)...)
			taken += burst
		}
		for i := range count {
			l.Run(l.Far, "ping", "-n", "-c", "1", "-W", "10", address(i))
		}
		if lost := l.Counters().Port.Lost; lost != 0 {
			t.Fatalf("the simulator itself has lost %d frames", lost)
		}
		l.Eventually("each frame to be delivered or counted", func() bool {
			now := pods[1].Stats()
			return now.Rx().Frames-before.Frames+now.Rx().Drops["shed"]+now.Port.OutOfBuffer >= flood
		})
	})
}
