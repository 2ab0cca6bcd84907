package daemon_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
)

const ringSize = 256

func (h *host) startWithSmallRing(name string) mlx5.MAC {
	h.start("name=" + name + " queues=1 rx_queue_size=256")
	return h.TAPs()[name].MAC
}

// overflow has some frames for a MAC find their ring full, and waits until the others have gone up.
func (h *host) overflow(name string, to mlx5.MAC, excess int) {
	before := len(h.Received(name))
	catchUp := h.Lag(func(fake.QueueSet, int) bool { return true })
	for range ringSize + excess {
		h.Deliver(fake.Frame(to, fake.PeerMAC, 46))
	}
	catchUp()
	h.eventually("the ring to be emptied", func() bool { return len(h.Received(name)) == before+ringSize })
}

func TestDropsBelongToTheFloodedNIC(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.startWithSmallRing("b")
		h.carries("b", 0)
		flooded := h.startWithSmallRing("a")
		h.EditTAP("a", func(tap *fake.TAP) { tap.Promiscuous = true })
		h.eventually("the rule that copies", func() bool { return h.show("a").Promiscuous })
		stranger := fake.Frame(mlx5.MAC{2, 9, 9, 9, 9, 9}, fake.PeerMAC, 46)
		h.Deliver(stranger)
		h.eventually("a stranger's frame", func() bool { return h.frames("a")[0] == 1 })

		h.overflow("a", flooded, 40)
		h.equal("the flooded NIC's drops", h.stats("a").OutOfBuffer, uint64(40))
		h.equal("its neighbour's", h.stats("b").OutOfBuffer, uint64(0))
		h.equal("the port's", h.stats("b").Port.OutOfBuffer, uint64(40))

		h.overflow("a", flooded, 2)
		h.must(h.set("a", "rx_queue_size=512"))
		h.equal("the drops after new queues", h.stats("a").OutOfBuffer, uint64(42))
	})
}

func TestAFailoverIsAnnouncedAndRepeated(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=a")
		h.start("name=b")
		h.ResetCalls()
		repeated := make(chan struct{})
		h.After(fake.Call{Kind: "tap.Reannounce", N: 4}, func() { close(repeated) })
		h.FailOver()
		h.eventually("two announcements of each NIC", func() bool { return isClosed(repeated) })
	})
}

func TestOnABondANICsOwnFramesDoNotReturn(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.MakeBond()
		own := h.startWithSmallRing("a")
		h.EditTAP("a", func(tap *fake.TAP) { tap.Promiscuous = true })
		h.eventually("the rule that copies", func() bool { return h.show("a").Promiscuous })
		guest, stranger := mlx5.MAC{2, 7, 7, 7, 7, 7}, mlx5.MAC{2, 9, 9, 9, 9, 9}
		// VRRP routers on two machines differ only in their IP addresses.
		advertisement := func(router byte) []byte {
			frame := fake.Frame(fake.Broadcast, guest, 46)
			frame[12], frame[13], frame[26] = 0x08, 0, router
			return frame
		}
		arp := func(sender byte) []byte {
			frame := fake.Frame(fake.Broadcast, guest, 46)
			frame[12], frame[13], frame[28] = 0x08, 0x06, sender
			return frame
		}
		sent := [][]byte{fake.Frame(fake.Broadcast, own, 46), fake.Frame(stranger, guest, 46), advertisement(1), arp(1)}
		for _, frame := range sent {
			h.Send("a", frame)
			h.eventually("the frame to leave", func() bool { return has(h.Sent(), frame) })
			h.Deliver(frame)
		}
		others := [][]byte{advertisement(2), arp(2), fake.Tagged(arp(1), 20), fake.Frame(own, fake.PeerMAC, 46)}
		for _, frame := range others {
			h.Deliver(frame)
			h.eventually("another machine's frame", func() bool { return has(h.Received("a"), frame) })
		}
		h.equal("what the TAP has got", h.Received("a"), others)
		drops := h.stats("a").Queues[0].Rx.Drops
		if drops["own_frame"] != 0 || drops["returned"] < 2 {
			h.t.Errorf("the drops are %v", drops)
		}
	})
}

func TestAPortThatBeginsToLoopFramesBackLosesItsProblem(t *testing.T) {
	inBothRoles(t, func(h *host) {
		isCutOff := func(problem string) bool { return strings.Contains(problem, "the host cannot reach") }
		h.SetLoopback(false)
		if status := h.start("name=a"); !slices.ContainsFunc(status.Problems, isCutOff) {
			h.t.Fatalf("the problems are %q", status.Problems)
		}
		// The next probe falls due while there is nobody to send it to.
		h.EditTAP("a", func(tap *fake.TAP) { tap.Up = false })
		h.eventually("the TAP to be down", func() bool { return !h.show("a").Up })
		h.ResetCalls()
		due := make(chan struct{})
		h.After(fake.Call{Kind: "parent.Paths", N: 1}, func() { close(due) })
		h.eventually("a round of the port", func() bool { return isClosed(due) })
		h.SetLoopback(true)
		h.EditTAP("a", func(tap *fake.TAP) { tap.Up = true })
		h.works("a")
	})
}
