package daemon_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/fake"
	"github.com/rdmatap/rdmatap/test/frames"
)

// outsideAPause runs a subtest for each step of a hand-over of one NIC in which both loops are free.
func (h *host) outsideAPause(test func(h *host, begin func() (*relay, line))) {
	all := steps(1)
	for _, step := range []string{"nic", "joined", "ready", "retired"} {
		h.run(step, func(h *host) {
			test(h, func() (*relay, line) {
				r := h.beginHandOver("name=web0")
				r.pass(all[:slices.Index(all, step)]...)
				return r, r.take(step)
			})
		})
	}
}

func TestAMacvlanThatIsMadeDuringAHandOverStays(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.outsideAPause(func(h *host, begin func() (*relay, line)) {
			h.tenant("web0", "")
			r, held := begin()
			h.SetLists("web0", []mlx5.MAC{chosenMAC}, nil)
			first := frames.Sender{From: chosenMAC, To: frames.Broadcast}.Request(podIP, routerIP)
			h.Send("web0", first)
			h.eventually("its first frame", func() bool { return has(h.Sent(), first) })
			h.AddHostNeighbour(netip.MustParseAddr(podIP), chosenMAC)
			r.letGo(held)
			for started := false; !started; {
				started = isClosed(r.new.ready) || !r.new.running()
				frame := fake.Frame(chosenMAC, fake.PeerMAC, 46)
				if copies := h.Deliver(frame); copies != 1 {
					h.t.Fatalf("%d rules take its frames", copies)
				}
				h.eventually("its frame", func() bool { return has(h.Received("web0"), frame) })
			}
			h.equal("a frame from it", h.passes("web0", fake.Frame(fake.PeerMAC, chosenMAC, 46)), true)
		})
	})
}

func TestAMacvlansFirstFrameJustBeforeTheMoveIsSent(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("web0", "")
		r := h.beginHandOver("name=web0")
		r.pass(stepsBefore("move", 1)...)
		held := r.take("move")
		h.SetLists("web0", []mlx5.MAC{chosenMAC}, nil)
		first, marker := fake.InFlow(fake.PeerMAC, chosenMAC, 1), fake.InFlow(fake.PeerMAC, h.TAPs()["web0"].MAC, 1)
		h.Send("web0", first)
		h.Send("web0", marker)
		h.eventually("the marker", func() bool { return has(h.Sent(), marker) })
		r.letGo(held)
		h.must(r.new.started())
		h.eventually("the first frame", func() bool { return has(h.Sent(), first) })
	})
}

func TestAHandOverGivesATenantNoNeighboursMAC(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for _, when := range []string{"before", "at the move"} {
			h.run(when, func(h *host) {
				resolve := func() { h.AddHostNeighbour(netip.MustParseAddr(freeIP), chosenMAC) }
				isRefused := func() bool { return h.hasProblem("web0", "neighbour") && !h.steers("web0", chosenMAC) }
				h.tenant("web0", "")
				h.EditTAP("web0", func(tap *fake.TAP) { tap.MAC = chosenMAC })
				h.eventually("its rule", func() bool { return h.steers("web0", chosenMAC) })
				if when == "before" {
					resolve()
					h.eventually("the refusal", isRefused)
				}
				r := h.beginHandOver("name=web0")
				r.pass(stepsBefore("move", 1)...)
				held := r.take("move")
				resolve()
				r.letGo(held)
				h.must(r.new.started())
				h.eventually("the refusal", isRefused)
			})
		}
	})
}

func TestAPrivateTenantsNewMACWaitsForTheNewRecord(t *testing.T) {
	t.Parallel()
	(&host{t: t}).run("up", func(h *host) {
		h.tenant("other", "private=on")
		h.tenant("web0", "private=on")
		r := h.beginHandOver("name=web0")
		r.pass(stepsBefore("ready", 1)...)
		held := r.take("ready")
		h.SetLists("web0", []mlx5.MAC{chosenMAC}, nil)
		first := fake.Frame(fake.PeerMAC, chosenMAC, 46)
		h.Send("web0", first)
		if simtest.Poll(3*netlinkwatch.PollInterval+time.Second, func() bool { return has(h.Sent(), first) }) {
			h.t.Error("it has left while no record has its MAC")
		}
		r.letGo(held)
		h.must(r.new.started())
		h.eventually("a later frame", func() bool { return h.passes("web0", fake.Frame(fake.PeerMAC, chosenMAC, 46)) })
	})
}

func TestANICComesBackFromAResetBeforeItHasPassed(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=web0")
		r := h.beginHandOver("name=web0")
		r.pass(stepsBefore("joined", 1)...)
		held := r.take("joined")
		h.Unplug()
		h.eventually("the loss", func() bool { return !h.show("web0").Attached && r.new.hasLogged("lost the device") })
		h.ResetCalls()
		h.Before(fake.Call{Kind: "parent.Claim", N: 1}, func() error { // The new process gets there first.
			h.eventually("its new queues", func() bool { return r.new.hasLogged("running on new queues") })
			time.Sleep(overtakingTime)
			return nil
		})
		h.Plug()
		h.works("web0")
		r.letGo(held)
		h.runsAlone(r.new, []string{"web0"})
	})
}

func TestAGroupThatIsJoinedDuringAHandOverStays(t *testing.T) {
	inBothRoles(t, func(h *host) {
		group := frames.GroupMAC("239.1.2.3")
		h.start("name=web0")
		r := h.beginHandOver("name=web0")
		r.pass(stepsBefore("joined", 1)...)
		held := r.take("joined")
		h.SetLists("web0", nil, []mlx5.MAC{group})
		report := frames.Sender{From: h.TAPs()["web0"].MAC, To: frames.GroupMAC("224.0.0.1")}.IP(podIP, "224.0.0.1", unix.IPPROTO_IGMP)
		h.Send("web0", report)
		h.eventually("the report", func() bool { return has(h.Sent(), report) })
		r.give(held)
		r.pass("move", "standing-by", "yielded", "move", "standing-by", "yielded", "moved", "ready")
		held = r.take("retired")
		// The first frame to a group makes the loop read the list, so only a later marker tells.
		frame, marker := fake.InFlow(group, fake.PeerMAC, 1), fake.InFlow(fake.Broadcast, fake.PeerMAC, 1)
		h.Deliver(frame)
		h.Deliver(marker)
		h.eventually("the marker", func() bool { return has(h.Received("web0"), marker) })
		h.equal("the group's frame has come", has(h.Received("web0"), frame), true)
		r.letGo(held)
		h.must(r.new.started())
	})
}

func TestTheWorldChangesAtEachStep(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for name, change := range map[string]func(*host){
			"a reset":   func(h *host) { h.Unplug(); h.Plug() },
			"a new MAC": func(h *host) { h.EditTAP("web0", func(tap *fake.TAP) { tap.MAC = chosenMAC }) },
		} {
			h.run(name, func(h *host) {
				h.atEachStep(func(h *host, all []string, at int) {
					traffic := h.startTraffic(plainWeb0)
					r := h.beginHandOver(plainWeb0)
					held := r.hold(all, at, traffic)
					change(h)
					r.letGo(held)
					survivor := r.new
					if r.new.started() != nil {
						survivor = r.old
					}
					h.eventually("rules for all", func() bool {
						return !slices.ContainsFunc(traffic.names, func(name string) bool {
							return h.set(name, "") != nil || h.Deliver(fake.Frame(h.TAPs()[name].MAC, fake.PeerMAC, 46)) != 1
						})
					})
					h.runsAlone(survivor, traffic.names)
				})
			})
		}
	})
}

func TestARuleThatIsRefusedInTakingBackIsTriedAgain(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for n := 1; n <= 3; n++ {
			h.run(fake.Call{Kind: "queues.Steer", N: n}.String(), func(h *host) {
				names := h.startTraffic(plainWeb0).names
				r := h.beginHandOver(plainWeb0)
				r.pass(stepsBefore("ready", len(names))...)
				r.take("ready")
				r.kill(r.new)
				h.ResetCalls()
				h.Fail(fake.Call{Kind: "queues.Steer", N: n})
				r.hangUp()
				h.eventually("its verdict", func() bool { return r.old.hasLogged("going on") })
				h.eventually("all rules", func() bool {
					return h.Deliver(fake.Frame(fake.Broadcast, fake.PeerMAC, 46)) == 1 &&
						!slices.ContainsFunc(names, func(name string) bool { return h.Deliver(fake.Frame(h.TAPs()[name].MAC, fake.PeerMAC, 46)) != 1 })
				})
				h.runsAlone(r.old, names)
			})
		}
	})
}

func TestAnInterruptedSuccessorStaysIfTheOldProcessCannotGoOn(t *testing.T) {
	t.Parallel()
	(&host{t: t}).run("up", func(h *host) {
		traffic, all := h.startTraffic(plainWeb0), steps(1)
		r := h.beginHandOver(plainWeb0)
		held := r.hold(all, slices.Index(all, "retired"), traffic)
		close(r.new.unwanted)
		h.ResetCalls()
		h.Fail(fake.Call{Kind: "queues.Branch", N: 1})
		r.letGo(held)
		h.runsAlone(r.new, traffic.names)
		traffic.check()
	})
}
