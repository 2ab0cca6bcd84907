package daemon_test

import (
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
)

func (h *host) changeMAC(name string, mac mlx5.MAC) {
	h.t.Helper()
	h.EditTAP(name, func(t *fake.TAP) { t.MAC = mac })
	h.eventually("the MAC to be steered", func() bool { return h.steers(name, mac) })
}

// The tenant's rate keeps them in the TAP until its MAC has changed.
func TestTheLastFramesFromAFormerMACAreNotLost(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "queues=1 max_rate_out=1mbit")
		for _, next := range []mlx5.MAC{chosenMAC, h.TAPs()["pod"].MAC} {
			former := h.TAPs()["pod"].MAC
			var last []byte
			for range 10 {
				last = fake.Frame(fake.PeerMAC, former, 1400)
				h.Send("pod", last)
			}
			h.changeMAC("pod", next)
			h.eventually("the last frame", func() bool { return has(h.Sent(), last) })
		}
		h.equal("the refusals", len(h.show("pod").Refusals), 0)
		h.eventually("the former MAC to be refused", func() bool { return !h.passes("pod", fake.Frame(fake.PeerMAC, chosenMAC, 46)) })
	})
}

func TestAMACThatIsTakenFromATenantEndsAtOnce(t *testing.T) {
	inBothRoles(t, func(h *host) {
		sends := func() bool { return h.passes("pod", fake.Frame(fake.PeerMAC, chosenMAC, 46)) }
		h.tenant("pod", "queues=1 allow="+nic.MACString(chosenMAC))
		h.EditTAP("pod", func(t *fake.TAP) { t.Master = 9 })
		h.eventually("the MAC to be steered", func() bool { return h.steers("pod", chosenMAC) })
		h.must(h.set("pod", "allow="+freeIP))
		h.equal("a frame once it is no longer allowed", sends(), false)

		h.SetLists("pod", []mlx5.MAC{chosenMAC}, nil)
		h.equal("a frame once it is a macvlan's", sends(), true)
		h.must(h.set("pod", "trust=off"))
		h.equal("a frame under trust off", sends(), false)
	})
}

func TestAFormerMACEndsWhenASiblingTakesIt(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "queues=1")
		h.tenant("sibling", "queues=1")
		h.changeMAC("pod", chosenMAC)
		h.changeMAC("pod", mlx5.MAC{2, 0xc1})
		h.changeMAC("sibling", chosenMAC)
		// The next round of the process settles it. Only in the same process does the claim cause one.
		if h.serves {
			h.changeMAC("sibling", mlx5.MAC{2, 0xc2})
		} else {
			h.changeMAC("pod", mlx5.MAC{2, 0xc2})
		}
		h.equal("a frame from it", h.passes("pod", fake.Frame(fake.PeerMAC, chosenMAC, 46)), false)
	})
}

func TestAFormerMACEndsWhenItTurnsOutToBeTheRouters(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.tenant("pod", "queues=1 addr="+podIP+"/24 gateway="+routerIP)
		h.changeMAC("pod", chosenMAC)
		h.changeMAC("pod", mlx5.MAC{2, 0xc1})
		h.announceRouter("pod", chosenMAC)
		h.changeMAC("pod", mlx5.MAC{2, 0xc2}) // for a round before the next tick
		h.equal("a frame from it", h.passes("pod", fake.Frame(fake.PeerMAC, chosenMAC, 46)), false)
	})
}
