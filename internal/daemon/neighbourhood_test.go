package daemon_test

import (
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/test/fake"
	"github.com/rdmatap/rdmatap/test/frames"
)

// The host is not on the router's network, and the router speaks only once.
func TestARoutersMACIsKnownToLaterRunsAndOtherProcesses(t *testing.T) {
	const settings = "name=web0 persist=on addr=" + podIP + "/24 gateway=" + routerIP
	inBothRoles(t, func(h *host) {
		for name, next := range map[string]func(*host) (tenant string){
			"a hand-over": func(h *host) string {
				r := h.beginHandOver(settings)
				r.pass(steps(1)...)
				h.must(r.new.started())
				return "web0"
			},
			"a restart": func(h *host) string {
				h.daemon().kill()
				if h.serves {
					h.restart(settings)
				}
				h.tenant("pod", "")
				return "pod"
			},
			"a later NIC": func(h *host) string {
				h.tenant("pod", "")
				return "pod"
			},
		} {
			h.run(name, func(h *host) {
				h.tenant("web0", settings)
				h.Deliver(frames.Sender{From: chosenMAC, To: h.sender("web0").From}.ARP(2, chosenMAC, routerIP, podIP))
				h.eventually("the record to have the router", func() bool {
					record, _ := store.Read(h.Dir, "web0")
					return len(record.Standing.Routers) != 0
				})
				tenant := next(h)
				h.EditTAP(tenant, func(t *fake.TAP) { t.MAC = chosenMAC })
				h.equal("a frame from the router's MAC", h.passes(tenant, fake.Frame(fake.PeerMAC, chosenMAC, 46)), false)
				h.equal("the refusal", h.hasProblem(tenant, "the router "+routerIP), true)
			})
		}
	})
}

func TestWhatAnotherNICHasConfiguredIsTaken(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=home vlan=7")
		h.tenant("pod", "vlan=7")
		theirs, s := neighbour.LinkLocal(h.TAPs()["home"].MAC).String(), h.sender("pod")
		h.equal("its link-local address", h.passes("pod", s.Advertisement(theirs, theirs, s.From)), false)
		h.ConfigureAtHome(h.TAPs()["home"].Index, netip.MustParseAddr(siblingIP), netip.MustParseAddr(routerIP))
		h.eventually("its address and its router to be taken", func() bool { return !h.mayClaim("pod", siblingIP) && !h.mayClaim("pod", routerIP) })
	})
}

func TestATenantMayAnswerTheProbeForItsAddress(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "")
		h.ResetCalls()
		var answered atomic.Bool
		h.Before(fake.Call{Kind: "tap.Probe", N: 1}, func() error {
			// A change of its trust has it take a census.
			h.must(h.set("pod", "trust=off"))
			answered.Store(h.passes("pod", h.sender("pod").ARP(2, h.sender("pod").From, podIP, "0.0.0.0")))
			return nil
		})
		h.start("name=new addr=" + podIP + "/24")
		h.equal("its answer", answered.Load(), true)
	})
}

func TestNewAddressesReplaceThoseOfAnEarlierRun(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		h.start("name=pod persist=on trust=off addr=" + podIP + "/24")
		h.daemon().stop()
		h.restart("name=pod")
		h.must(h.set("pod", "addr="+freeIP+"/24"))
		h.equal("the old address and the new", []bool{h.mayClaim("pod", podIP), h.mayClaim("pod", freeIP)}, []bool{false, true})
		h.equal("the old one, which the TAP still has, is named", h.hasProblem("pod", "(--allow "+podIP+")"), true)
	})
}

func TestATenantGetsTheMACOfANeighbourThatHasGone(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.AddFormerNeighbour(netip.MustParseAddr(podIP), chosenMAC)
		h.tenant("pod", "")
		h.EditTAP("pod", func(t *fake.TAP) { t.MAC = chosenMAC })
		h.eventually("the MAC to be steered", func() bool { return h.steers("pod", chosenMAC) })
	})
}
