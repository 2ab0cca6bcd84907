package daemon_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
	"github.com/rdmatap/rdmatap/test/frames"
)

const hostIP, routerIP, podIP, siblingIP, freeIP = "192.0.2.1", "192.0.2.2", "192.0.2.10", "192.0.2.11", "192.0.2.99"

var chosenMAC = mlx5.MAC{2, 0xc0, 0, 0, 0, 1}

// tenant starts a NIC and moves its TAP to a container.
func (h *host) tenant(name, settings string) {
	h.t.Helper()
	h.start("name=" + name + " " + settings)
	h.EditTAP(name, func(t *fake.TAP) { t.Namespace = "pod-" + name })
	h.eventually("the move to be seen", func() bool { return h.show(name).Foreign })
}

func (h *host) sender(name string) frames.Sender {
	return frames.Sender{From: h.TAPs()[name].MAC, To: fake.PeerMAC}
}

// passes has a NIC send a frame, and waits until that has left or been dropped.
func (h *host) passes(name string, frame []byte) (passed bool) {
	h.t.Helper()
	fates := func() (sent, dropped uint64) {
		for _, queue := range h.stats(name).Queues {
			sent += queue.Tx.Frames
			for _, count := range queue.Tx.Drops {
				dropped += count
			}
		}
		return sent, dropped
	}
	sentBefore, droppedBefore := fates()
	h.Send(name, frame)
	h.eventually("the frame's fate", func() bool {
		sent, dropped := fates()
		passed = sent != sentBefore
		return passed || dropped != droppedBefore
	})
	return passed
}

func (h *host) mayClaim(name, address string) bool {
	h.t.Helper()
	return h.passes(name, h.sender(name).Announce(address))
}

func (h *host) steers(name string, mac mlx5.MAC) bool {
	return slices.Contains(h.show(name).SteeredMACs, nic.MACString(mac))
}

func (h *host) hasProblem(name, text string) bool {
	return strings.Contains(strings.Join(h.show(name).Problems, "\n"), text)
}

func TestTheGuardFollowsTheTAPAndItsTrust(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.AddHostAddress(netip.MustParseAddr(hostIP))
		h.start("name=pod")
		expect := func(level nic.Guard) {
			h.t.Helper()
			h.eventually("the guard to be "+string(level), func() bool { return h.show("pod").Guard == level })
			h.equal("posing as the host, with the guard "+string(level), h.mayClaim("pod", hostIP), level == nic.GuardOff)
		}
		expect(nic.GuardOff)
		h.EditTAP("pod", func(t *fake.TAP) { t.Namespace = "pod" })
		expect(nic.GuardOn)
		h.must(h.set("pod", "trust=on"))
		expect(nic.GuardOff)
		h.must(h.set("pod", "trust=off"))
		h.EditTAP("pod", func(t *fake.TAP) { t.Namespace = "" })
		expect(nic.GuardStrict)
	})
}

func TestARefusalIsShownWithWhatPermitsIt(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "trust=off addr="+podIP+"/24")
		h.equal("an address that was not given", h.mayClaim("pod", freeIP), false)
		refusals := h.show("pod").Refusals
		if len(refusals) != 1 || refusals[0].Reason != "spoofed_address" || refusals[0].Flag != "--allow "+freeIP || !h.hasProblem("pod", "--allow "+freeIP) {
			h.t.Errorf("got %+v, and the problems %q", refusals, h.show("pod").Problems)
		}
		h.must(h.set("pod", "allow="+freeIP))
		h.equal("the allowed address", h.mayClaim("pod", freeIP), true)
		h.equal("the refusals and problems", len(h.show("pod").Refusals)+len(h.show("pod").Problems), 0)
		h.equal("another address", h.mayClaim("pod", siblingIP), false)
		h.equal("the flag, which keeps what is allowed", h.show("pod").Refusals[0].Flag, "--allow "+freeIP+","+siblingIP)
		h.must(h.set("pod", "allow=none"))
		h.equal("the address that is no longer allowed", h.mayClaim("pod", freeIP), false)
	})
}

// Under `up` each NIC has a process to itself.
func TestATenantLearnsWhoseAddressesAre(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "")
		becomes := func(address string, free bool) {
			h.t.Helper()
			h.eventually(address+" to change hands", func() bool { return h.mayClaim("pod", address) == free })
		}
		for address, take := range map[string]func(netip.Addr){hostIP: h.AddHostAddress, routerIP: h.AddHostRoute} {
			becomes(address, true)
			take(netip.MustParseAddr(address))
			becomes(address, false)
		}
		h.start("name=far vlan=7 addr=" + freeIP + "/24")
		h.start("name=near addr=" + siblingIP + "/24 gateway=192.0.2.254")
		becomes(siblingIP, false)
		becomes("192.0.2.254", false)
		h.equal("an address on another VLAN", h.mayClaim("pod", freeIP), true)
		h.must(h.set("near", "addr=192.0.2.12/24"))
		becomes("192.0.2.12", false)
		becomes(siblingIP, true)
		h.must(h.Dir.Down(h.t.Context(), "near", h.show("near").Owner))
		becomes("192.0.2.12", true)
	})
}

func TestAStoppedNICKeepsItsAddressAndAKilledOneDoesNot(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		h.start("name=stopped persist=on addr=" + siblingIP + "/24")
		h.daemon().stop()
		h.start("name=killed addr=" + freeIP + "/24")
		killed := h.daemon()
		h.tenant("pod", "")
		h.equal("the others' addresses", []bool{h.mayClaim("pod", siblingIP), h.mayClaim("pod", freeIP)}, []bool{false, false})
		killed.kill()
		h.eventually("the killed NIC's address to be free", func() bool { return h.mayClaim("pod", freeIP) })
		h.equal("the stopped NIC's address", h.mayClaim("pod", siblingIP), false)
	})
}

func TestARestartThatLeavesOutTheAddressStillHoldsTheTenantToIt(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=pod persist=on trust=off private=on addr=" + podIP + "/24")
		for range 2 {
			h.daemon().stop()
			h.restart("name=pod")
			h.equal("its own address and another", []bool{h.mayClaim("pod", podIP), h.mayClaim("pod", freeIP)}, []bool{true, false})
			h.equal("private", h.show("pod").Settings.Private, true)
		}
	})
}

func TestTheFirstFrameFromANewMACIsNotLost(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "")
		h.SetLists("pod", []mlx5.MAC{chosenMAC}, nil)
		h.equal("the first frame", h.passes("pod", frames.Sender{From: chosenMAC, To: frames.Broadcast}.Request(podIP, routerIP)), true)
		h.equal("the copies of its answer", h.Deliver(fake.Frame(chosenMAC, fake.PeerMAC, 46)), 1)
		h.equal("a frame from the host's MAC", h.passes("pod", fake.Frame(fake.PeerMAC, fake.ParentMAC, 46)), false)
	})
}

// announceRouter returns once a NIC has heard the router's MAC.
func (h *host) announceRouter(name string, mac mlx5.MAC) {
	h.t.Helper()
	marker := fake.Frame(fake.Broadcast, fake.PeerMAC, 46)
	h.Deliver(frames.Sender{From: mac, To: frames.Broadcast}.Announce(routerIP))
	h.Deliver(marker)
	h.eventually("a frame behind it", func() bool { return has(h.Received(name), marker) })
}

func TestATenantGetsNoNeighboursMAC(t *testing.T) {
	peer := netip.MustParseAddr(routerIP)
	inBothRoles(t, func(h *host) {
		for name, reveal := range map[string]func(*host){
			"the host's router":    func(h *host) { h.AddHostRoute(peer); h.AddHostNeighbour(peer, chosenMAC) },
			"the host's neighbour": func(h *host) { h.AddHostNeighbour(peer, chosenMAC) },
			"a router that only the NICs have": func(h *host) {
				h.must(h.set("pod", "gateway="+routerIP))
				h.announceRouter("pod", chosenMAC)
			},
		} {
			for when, first := range map[string]bool{"before": true, "later": false} {
				h.run(name+" "+when, func(h *host) {
					h.tenant("pod", "queues=1 addr="+podIP+"/24")
					if first {
						reveal(h)
					}
					h.EditTAP("pod", func(t *fake.TAP) { t.MAC = chosenMAC })
					if !first {
						h.eventually("the MAC to be steered", func() bool { return h.steers("pod", chosenMAC) })
						reveal(h)
					}
					h.eventually("the refusal", func() bool { return h.hasProblem("pod", routerIP+" (--allow "+nic.MACString(chosenMAC)+")") })
					h.equal("a frame from it", h.mayClaim("pod", podIP), false)
					h.equal("the copies of a frame to it", h.Deliver(fake.Frame(chosenMAC, fake.PeerMAC, 46)), 0)

					h.must(h.set("pod", "allow="+nic.MACString(chosenMAC)))
					h.equal("when it is allowed", []bool{h.mayClaim("pod", podIP), h.steers("pod", chosenMAC)}, []bool{true, true})
				})
			}
		}
	})
}

func TestTheHostsEntriesForATenantsOwnMACsCostItNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=pod persist=on trust=on")
		h.SetLists("pod", []mlx5.MAC{chosenMAC}, nil)
		h.AddHostNeighbour(netip.MustParseAddr(podIP), chosenMAC)
		h.EditTAP("pod", func(t *fake.TAP) { t.Namespace = "pod" })
		h.eventually("the MAC to be steered", func() bool { return h.steers("pod", chosenMAC) && h.show("pod").Foreign })
		h.must(h.set("pod", "trust=auto"))

		from := frames.Sender{From: chosenMAC, To: frames.Broadcast}
		h.equal("an entry from before the guard", h.passes("pod", from.Announce(freeIP)), true)
		h.AddHostNeighbour(netip.MustParseAddr(freeIP), chosenMAC)
		h.SetLists("pod", nil, nil)
		h.eventually("the MAC to be let go", func() bool { return !h.steers("pod", chosenMAC) })
		h.SetLists("pod", []mlx5.MAC{chosenMAC}, nil)
		h.equal("an entry that it has caused", h.passes("pod", fake.Frame(fake.PeerMAC, chosenMAC, 46)), true)
	})
}

func TestAnUntrustedNICCannotStartWithTheRoutersMAC(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.AddHostRoute(netip.MustParseAddr(routerIP))
		h.AddHostNeighbour(netip.MustParseAddr(routerIP), chosenMAC)
		settings := "name=pod trust=off mac=" + nic.MACString(chosenMAC)
		if _, err := h.tryStart(settings); err == nil || !strings.Contains(err.Error(), "the router "+routerIP) {
			h.t.Errorf("got %v", err)
		}
		h.equal("what is left", len(h.TAPs())+len(h.Held())+len(h.files()), 0)
		h.start(settings + " allow=" + routerIP)
		h.works("pod")
	})
}

func TestPrivateNICsKnowEachOthersMACs(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("a", "private=on")
		h.tenant("b", "private=on")
		a, b := h.sender("a").From, h.sender("b").From
		h.equal("from the newer to the older", h.passes("b", fake.Frame(a, b, 46)), false)
		h.SetLists("b", []mlx5.MAC{chosenMAC}, nil)
		h.equal("to the wire", h.passes("b", fake.Frame(fake.PeerMAC, chosenMAC, 46)), true)
		for _, mac := range []mlx5.MAC{b, chosenMAC} {
			h.eventually("the older to know the MAC", func() bool { return !h.passes("a", fake.Frame(mac, a, 46)) })
		}
		h.must(h.set("b", "private=off"))
		h.eventually("the way to be open", func() bool { return h.passes("a", fake.Frame(b, a, 46)) && h.passes("b", fake.Frame(a, b, 46)) })
	})
}

func TestAGroupIsFollowedWithoutAReportAndAcrossARestart(t *testing.T) {
	inBothRoles(t, func(h *host) {
		const group = "239.1.2.3"
		h.start("name=pod persist=on queues=1")
		gets := func() bool {
			frame, marker := fake.Frame(frames.GroupMAC(group), fake.PeerMAC, 46), fake.Frame(fake.Broadcast, fake.PeerMAC, 46)
			h.Deliver(frame)
			h.Deliver(marker)
			h.eventually("a broadcast behind it", func() bool { return has(h.Received("pod"), marker) })
			return has(h.Received("pod"), frame)
		}
		h.equal("before the join", gets(), false)
		h.SetLists("pod", nil, []mlx5.MAC{frames.GroupMAC(group)})
		h.eventually("the group's frames", gets)
		h.daemon().stop()
		h.restart("name=pod queues=1")
		h.equal("the first frame after a restart", gets(), true)
		h.SetLists("pod", nil, nil)
		h.eventually("the end of the group's frames", func() bool { return !gets() })
	})
}

func TestAJoinIsFollowedWhoseReportComesBeforeItsGroup(t *testing.T) {
	inBothRoles(t, func(h *host) {
		// Frames to all hosts do not count as a group's traffic, so no tick reads the list.
		const allHosts = "224.0.0.1"
		h.start("name=pod queues=1")
		for _, group := range []mlx5.MAC{frames.GroupMAC("239.1.2.3"), frames.GroupMAC("239.1.2.4")} {
			h.JoinLate("pod", group)
			h.Send("pod", frames.Sender{From: h.TAPs()["pod"].MAC, To: frames.GroupMAC(allHosts)}.IP(podIP, allHosts, unix.IPPROTO_IGMP))
			h.eventually("the group", func() bool { return slices.Contains(h.show("pod").Groups, nic.MACString(group)) })
		}
	})
}

func TestAPrivateNICsNewMACsHideItFromNoOtherProcess(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		h.tenant("b", "private=on queues=1")
		h.tenant("a", "private=on allow="+nic.MACString(chosenMAC))
		h.equal("a frame from a MAC that is only allowed", h.passes("a", fake.Frame(fake.Broadcast, chosenMAC, 46)), false)
		for _, mac := range []mlx5.MAC{chosenMAC, {2, 0xc1}} {
			h.SetLists("a", []mlx5.MAC{mac}, nil)
			frame, marker := fake.Frame(fake.Broadcast, mac, 46), fake.Frame(fake.Broadcast, fake.PeerMAC, 46)
			h.equal("the first frame from a new MAC", h.passes("a", frame), true)
			h.Deliver(frame) // as the card loops it back
			h.Deliver(marker)
			h.eventually("a frame behind it", func() bool { return has(h.Received("b"), marker) })
			h.equal("the other has got it", has(h.Received("b"), frame), false)

			h.SetLists("a", nil, nil)
			h.eventually("the MAC to be let go", func() bool { return !h.steers("a", mac) })
			h.equal("a frame from a former MAC", h.passes("a", frame), false)
		}
		first := h.TAPs()["a"].MAC
		h.changeMAC("a", chosenMAC)
		h.equal("a frame from the MAC that it started with", h.passes("a", fake.Frame(fake.PeerMAC, first, 46)), true)
	})
}

func TestATenantsBridgeGetsTheFramesOfAllowedMACs(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for name, trust := range map[string]string{"a": "auto", "b": "off"} {
			mac := mlx5.MAC{2, name[0]}
			h.tenant(name, "trust="+trust+" allow="+nic.MACString(mac))
			h.equal("without a bridge", h.steers(name, mac), false)
			h.EditTAP(name, func(t *fake.TAP) { t.Master = 9 })
			h.eventually("the MAC to be steered", func() bool { return h.steers(name, mac) })
		}
	})
}

func TestATAPThatAwaitsItsMoveIsDownAndGuardedAtHome(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=pod awaits_move=true")
		tap := h.TAPs()["pod"]
		h.equal("the TAP is up", tap.Up, false)
		h.equal("the guard", h.show("pod").Guard, nic.GuardOn)
		h.equal("its MAC is steered", h.steers("pod", tap.MAC), true)
		h.EditTAP("pod", func(t *fake.TAP) { t.Namespace, t.Up = "pod", true })
		h.eventually("the NIC to be up", func() bool { return h.show("pod").Up })
		h.EditTAP("pod", func(t *fake.TAP) { t.Up = false })
		h.eventually("the rules to follow the TAP", func() bool { return !h.steers("pod", tap.MAC) })
	})
}
