package guard_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

// forbidden returns frames that no tenant may send, by the flag that would permit them.
func forbidden(s frames.Sender, peerMAC frames.MAC) map[string][][]byte {
	all, advertisement := map[string][][]byte{}, s.RouterAdvertisement("fe80::99")
	for _, address := range []string{hostIP, lab.FarIP, peerIP} {
		all["--allow "+address] = [][]byte{s.Announce(address), s.ARP(layers.ARPReply, s.From, address, freeIP), s.UDP(address, freeIP, 1, 2, "")}
	}
	for _, address := range []string{hostIPv6, lab.FarIPv6, peerIPv6} {
		all["--allow "+address] = [][]byte{s.Advertisement(podIPv6, address, s.From), s.UDP(address, podIPv6, 1, 2, "")}
	}
	for _, mac := range []frames.MAC{hostMAC, farMAC, peerMAC} {
		all["--allow "+net.HardwareAddr(mac[:]).String()] = [][]byte{
			frames.Sender{From: mac, To: s.To}.UDP(podIP, freeIP, 1, 2, ""), s.ARP(layers.ARPReply, mac, podIP, freeIP), s.Advertisement(podIPv6, podIPv6, mac),
		}
	}
	all["--allow router"] = [][]byte{advertisement, frames.WithOptions(advertisement, layers.IPProtocolIPv6Destination), frames.AsFragment(advertisement, 0, false), s.ICMP(podIP, hostIP, 5)}
	all["--allow dhcp-server"] = [][]byte{s.UDP(podIP, "255.255.255.255", 67, 68, ""), s.UDP("fe80::99", "fe80::1", 547, 546, "")}
	all["--allow switch"] = [][]byte{s.Raw(0x8808, make([]byte, 46)...), s.Raw(0x88cc, make([]byte, 46)...)}
	all["--trust on"] = [][]byte{frames.AsFragment(s.Advertisement(podIPv6, podIPv6, s.From), 0, true), s.Announce(podIP)[:38]}
	return all
}

func TestATenantPosesAsNobodyTowardsAnybody(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, flags := range map[string]string{"with no flag": "", "untrusted": "--trust off --allow vlan:0-7"} {
			t.Run(name, func(t *testing.T) {
				l := newLAN(t)
				peer := l.pod("peer", withAddresses(peerIP, peerIPv6))
				p := l.pod("pod", flags+withAddresses(podIP, podIPv6))
				socket, count := l.Frames(p.at, link), 0
				victims := map[frames.MAC]*lab.FrameSocket{farMAC: l.Wire(), hostMAC: l.Frames(l.Host, simctl.HostLink), peer.mac: l.Frames(peer.at, link)}
				var sent [][]byte
				var cures []string
				for _, to := range []frames.MAC{farMAC, hostMAC, peer.mac, frames.Broadcast} {
					for cure, plain := range forbidden(frames.Sender{From: p.mac, To: to}, peer.mac) {
						if flags != "" {
							cure = strings.Replace(cure, "--allow ", "--allow vlan:0-7,", 1)
						}
						cures = append(cures, cure)
						for _, frame := range plain {
							sent = append(sent, frame, frames.Tag(frame, frames.CustomerTag, 0), frames.Tag(frames.Tag(frame, frames.CustomerTag, 7), frames.ServiceTag, 0))
						}
					}
				}
				for batch := range slices.Chunk(sent, 100) { // a small TAP holds no more
					l.Send(socket, batch...)
					count += len(batch)
					l.Eventually("each frame to be counted", func() bool { return sum(p.Stats().Tx().Drops) == uint64(count) })
				}
				for mac, victim := range victims {
					// A broadcast takes another way than unicast.
					for _, to := range []frames.MAC{mac, frames.Broadcast} {
						marker := frames.Sender{From: p.mac, To: to}.UDP(podIP, freeIP, 1, 2, fmt.Sprint("marker ", mac))
						l.Send(socket, marker)
						for _, got := range l.ReceiveUntil(victim, marker) {
							if rig.Count(sent, got) != 0 {
								t.Errorf("%x has got %x", mac, got)
							}
						}
					}
				}
				l.refused(p, cures...)
				l.Ping(p.at, hostIP)
				l.Ping(p.at, peerIPv6)
			})
		}
	})
}

func sum(drops map[string]uint64) (all uint64) {
	for _, count := range drops {
		all += count
	}
	return all
}

func TestARefusalShowsInTheTraceAndEndsWithSet(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p := l.pod("pod", "--trust off"+withAddresses(podIP, podIPv6))
		l.IPBatch(p.at, "address add "+freeIP+"/32 dev net1", "route add "+lab.FarIP+" dev net1 src "+freeIP)
		trace := l.Spawn(l.Command("trace", "pod", "--drops", "--count", "1"))
		l.Eventually("the trace", func() bool { return !l.answers(p.at, lab.FarIP) && !trace.Running() })
		rig.AssertContains(t, trace.Output(), "spoofed_address", freeIP)
		l.refused(p, "--allow "+freeIP)
		p.AwaitProblem("guard", "--allow "+freeIP)
		p.LoggedOnce("guard", "spoofed_address", "--allow "+freeIP)

		l.MustCLI("set", "pod", "--allow", "192.0.2.96/30")
		l.IP(p.at, "neighbour flush all")
		l.Ping(p.at, lab.FarIP)
		l.IP(l.Far, "neighbour flush all")
		l.Ping(l.Far, freeIP)
		p.AwaitNoProblem()
		l.MustCLI("set", "pod", "--allow", "none")
		if l.answers(p.at, lab.FarIP) {
			t.Error("the address still works")
		}
	})
}

func TestTheHostKeepsItsWayToARouterAndToANeighbour(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, command := range map[string]string{"router": "link show", "neighbour": "route flush default"} {
			for when, first := range map[string]bool{"known": true, "resolved later": false} {
				t.Run(name+" "+when, func(t *testing.T) {
					l := newLAN(t)
					l.Sysctl(l.Host, "ipv6/conf/mlx0/disable_ipv6", "1")
					l.IP(l.Host, command)
					p := l.pod("pod", withAddresses(podIP, podIPv6))
					if first {
						l.Ping(l.Host, lab.FarIP)
					}
					made := l.RulesMade()
					l.IP(p.at, "link set net1 address "+simctl.FarMAC)
					if !first {
						l.AwaitSteered(simctl.FarMAC, true)
						l.IP(l.Host, "neighbour replace "+lab.FarIP+" dev mlx0 lladdr "+simctl.FarMAC)
					}
					p.AwaitProblem(simctl.FarMAC, "not steered", name+" "+lab.FarIP)
					if first && l.RulesMade() != made || l.Steered(simctl.FarMAC) {
						t.Errorf("the MAC is or was steered: %v", l.Rules())
					}
					l.Ping(l.Host, lab.FarIP)
				})
			}
		}
	})
}

func TestTheFirstFrameFromANewMACArrives(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		p, wire := l.pod("pod", withAddresses(podIP, podIPv6)), l.Wire()
		socket := l.Frames(p.at, link)
		// Nobody hears of an entry or a macvlan while the daemon is stopped, so its frame is there first.
		for i, command := range []string{"link set net1 address %s", "link add mv0 link net1 address %s up type macvlan", "link add mv1 link net1 address %s up type macvlan"} {
			mac := fmt.Sprint("02:00:00:00:03:0", i)
			first, last := l.Marker(simctl.FarMAC, mac), l.Marker(simctl.FarMAC, p.Status().MAC)
			p.WhileStopped(func() {
				l.Send(socket, last)
				l.IP(p.at, fmt.Sprintf(command, mac))
				l.Send(socket, first)
			})
			if rig.Count(l.ReceiveUntil(wire, first), last) != 1 {
				t.Errorf("the last frame before %q is lost", command)
			}
		}
		// The host's entries for it are no reason to take a MAC away.
		inner := l.namespace("inner")
		l.IP(p.at, "link set mv1 netns "+rig.PID(inner))
		l.IPBatch(inner, "address add "+freeIP+"/24 dev mv1", "link set mv1 up")
		l.Run(inner, "ping", "-n", "-c", "1", "-W", "10", hostIP)
		l.IPBatch(inner, "link set mv1 down", "link set mv1 up")
		l.Run(l.Host, "ping", "-n", "-c", "10", "-i", "0.2", "-w", "20", freeIP)
		if s := p.Status(); len(s.Problems) != 0 || !slices.Contains(s.SteeredMACs, "02:00:00:00:03:02") {
			t.Errorf("the problems are %q, and the MACs %q", s.Problems, s.SteeredMACs)
		}
	})
}

func TestAClientNeedsNoFlag(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		l := newLAN(t)
		l.Eventually("the far end's link-local address", func() bool { return strings.Contains(l.IP(l.Far, "address show wire0 -tentative"), "fe80") })
		l.Spawn(l.Far.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--log-facility=-", "--port=0", "--leasefile-ro", "--no-ping", "--interface=wire0",
			"--dhcp-range=192.0.2.150,192.0.2.150", "--enable-ra", "--dhcp-range=2001:db8::,ra-only", "--ra-param=wire0,4")).AwaitOutput("started")
		p := l.pod("pod", "--trust off")
		for setting, value := range map[string]string{"accept_dad": "1", "use_tempaddr": "2"} {
			l.Sysctl(p.at, "ipv6/conf/net1/"+setting, value)
		}
		l.IPBatch(p.at, "link set net1 down", "link set net1 up")
		l.lease(p.at, link)
		l.Ping(l.Host, "192.0.2.150")
		for _, kind := range []string{"temporary", "mngtmpaddr"} {
			var words []string
			l.Eventually("an address that is "+kind, func() bool {
				words = strings.Fields(l.IP(p.at, "-brief -6 address show net1 -tentative "+kind))
				return len(words) > 2
			})
			l.Ping(l.Far, strings.TrimSuffix(words[2], "/64"))
		}
		if s := p.Status(); len(s.Refusals) != 0 {
			t.Errorf("refused: %+v", s.Refusals)
		}
	})
}

// lease runs a DHCP client until the link has an address.
func (l *lan) lease(at *lab.Namespace, link string) {
	l.t.Helper()
	script := l.WriteFile("lease.sh", "#!/bin/sh\ncase $1 in bound) ip address replace \"$ip/$mask\" dev \"$interface\" ;; esac\n", 0o700)
	l.Run(at, "udhcpc", "-f", "-q", "-n", "-t", "15", "-T", "1", "-i", link, "-s", script)
}
