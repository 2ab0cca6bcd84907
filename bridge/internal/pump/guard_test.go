package pump

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/frames"
)

var newMAC = mlx5.MAC{2, 5, 5, 5, 5, 5}

func following(more ...mlx5.MAC) func(*Settings) {
	return func(s *Settings) { s.Guard, s.FollowsMACs = guard.New(guard.Config{MACs: append(more, s.MAC)}), true }
}

func (n *fakeNIC) change(change func(*Settings)) {
	s := *n.NIC.settings.Load()
	change(&s)
	n.NIC.Configure(s)
}

// look plays the control loop, which finds those MACs on the TAP.
func (n *fakeNIC) look(found ...mlx5.MAC) {
	n.NIC.Looks.Start()
	n.change(following(found...))
	n.NIC.Looks.Finish()
}

func numbered(from mlx5.MAC, count int) (all, reads [][]byte) {
	for i := range count {
		all = append(all, frames.Sender{From: from, To: farMAC}.UDP("192.0.2.10", farIP, 1, 2, fmt.Sprint(i)))
		reads = append(reads, plain(all[i]))
	}
	return all, reads
}

func (n *fakeNIC) refusals() (cures []string) {
	n.NIC.Refusals.Take(func(r guard.Refusal, sent bool) {
		_, key, value := r.Describe()
		cures = append(cures, fmt.Sprint(key, " ", value, map[bool]string{false: " received"}[sent]))
	})
	slices.Sort(cures)
	return cures
}

func TestNoFrameFromANewMACIsLostOrOvertaken(t *testing.T) {
	p := newFakePort(t)
	n := p.add(following())
	fresh, reads := numbered(newMAC, 3*lobbyFrames)
	own := tcpFrame(t, farMAC, n.mac, 0, 0, 10)
	n.send(slices.Insert(reads, 1, plain(own))...)
	n.send()
	equalFrames(t, "before the look, the card", p.card.sent, own)
	if n.wakes != 1 || n.reader.Park() == worker.UntilSignal || !n.reader.Signal().Muted {
		t.Fatalf("the loop was woken %d times, and the reader rests for %s", n.wakes, n.reader.Park())
	}
	// An event may have the loop steer the MAC before any look.
	n.change(following(newMAC))
	for range 4 {
		n.send()
	}
	equalFrames(t, "the card", p.card.sent[1:], fresh...)
	if got := n.refusals(); len(got) != 0 || n.reader.Park() == 0 {
		t.Errorf("refused: %q", got)
	}
}

func TestAForgedMACWaitsForOneWholeLookAndHoldsUpNothing(t *testing.T) {
	p := newFakePort(t)
	n := p.add(following())
	_, forged := numbered(newMAC, 3*lobbyFrames)
	n.NIC.Looks.Start() // this look may have read the TAP before the frame was sent
	n.send(forged[0])
	n.NIC.Looks.Finish()
	if n.send(); n.Counters.Dropped(DropSpoofed) != 0 {
		t.Fatal("an earlier look has decided")
	}
	n.look()
	own := tcpFrame(t, farMAC, n.mac, 0, 0, 10)
	n.send(append(forged[1:], plain(own))...)
	for range 3 {
		n.send()
	}
	equalFrames(t, "the card", p.card.sent, own)
	n.look()
	n.send()
	if got := n.refusals(); n.Counters.Dropped(DropSpoofed) != uint64(len(forged)) || !slices.Equal(got, []string{"allow 02:05:05:05:05:05"}) {
		t.Errorf("%d were dropped, as %q", n.Counters.Dropped(DropSpoofed), got)
	}
}

func TestFramesDoNotWaitForeverNorVanish(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		n := p.add(following())
		_, forged := numbered(newMAC, 2)
		n.send(forged[0])
		time.Sleep(lobbyTime + time.Second)
		n.send(forged[1])
		for !n.reader.Flush() {
		}
		n.reader.Abandon()
		if _, tx := n.totals(); tx.Drops["spoofed_source"] != 1 || tx.Drops["ring_reset"] != 1 {
			t.Errorf("the drops are %v", tx.Drops)
		}
	})
}

func TestTheGuardHoldsTowardsTheWireAndSiblingsWhateverTheOffload(t *testing.T) {
	p := newFakePort(t)
	n, sibling := p.add(untrusted), p.add(nil)
	taken := new(guard.Port)
	taken.Take(0, netip.MustParseAddr("192.0.2.1"), guard.Host) // the source of each tcpFrame
	p.siblings.Know(taken, nil)
	for _, to := range []mlx5.MAC{farMAC, sibling.mac, broadcast} {
		rewritten := plain(frames.Sender{From: n.mac, To: to}.Announce("192.0.2.10"))
		header := (*offload.VirtioHeader)(rewritten)
		header.SetFlags(offload.NeedsChecksum)
		header.SetChecksumStart(28)
		header.SetChecksumOffset(2)
		n.send(rewritten, large(t, to, n.mac, 3), plain(frames.Sender{From: n.mac, To: to}.RouterAdvertisement("fe80::1")))
	}
	equalFrames(t, "the sibling and the card", slices.Concat(sibling.got(), p.card.sent))
	_, tx := n.totals()
	if got := n.refusals(); tx.Drops["bad_offload"] != 3 || tx.Drops["router"] != 3 || tx.Drops["spoofed_address"] < 3 ||
		!slices.Equal(got, []string{"allow 192.0.2.1", "allow router", "trust on"}) {
		t.Errorf("the drops are %v, and the refusals %q", tx.Drops, got)
	}
}

func TestAFloodOfOneRefusalHidesNoOther(t *testing.T) {
	p := newFakePort(t)
	n := p.add(untrusted)
	for i := range 100 {
		n.send(plain(frames.Sender{From: mlx5.MAC{2, 1, byte(i)}}.Raw(0x88b5)), plain(frames.Tag(tcpFrame(t, farMAC, n.mac, 0, 0, 1), frames.CustomerTag, uint16(i))))
	}
	n.send(plain(frames.Sender{From: n.mac}.UDP("0.0.0.0", farIP, 1, 2, "")))
	if got := n.refusals(); !slices.Contains(got, "allow 0.0.0.0") {
		t.Errorf("the refusals are %q", got)
	}
}

func TestAStrictNICReceivesNoTagsFromTheWireOrASibling(t *testing.T) {
	p := newFakePort(t)
	n, access, trunk := p.add(untrusted), p.add(func(s *Settings) { s.VLAN = 7; untrusted(s) }), p.add(nil)
	toAccess := tcpFrame(t, access.mac, trunk.mac, 7, 0, 10)
	trunk.send(plain(tcpFrame(t, n.mac, trunk.mac, 7, 0, 10)), plain(toAccess), plain(frames.Tag(toAccess, frames.CustomerTag, 7)))
	p.arrive(NewRing(p.hardware, p.scratch, n.Queue), tcpFrame(t, n.mac, farMAC, 8, 0, 10), tcpFrame(t, broadcast, farMAC, 9, 0, 10))
	equalFrames(t, "the NIC without a VLAN", n.got())
	equalFrames(t, "the access port", access.got(), tcpFrame(t, access.mac, trunk.mac, 0, 0, 10))
	if got := n.refusals(); n.Counters.Dropped(DropTagged) != 3 || !slices.Equal(got, []string{"allow vlan:7 received", "allow vlan:8 received"}) {
		t.Errorf("%d were dropped, as %q", n.Counters.Dropped(DropTagged), got)
	}
}

func TestNothingPassesBetweenPrivateNICs(t *testing.T) {
	p := newFakePort(t)
	private := func(s *Settings) { s.Private = true }
	a, b, open := p.add(private), p.add(private), p.add(nil)
	p.members[1].Filter.Promiscuous = true
	p.updateSwitch()
	elsewhere, taken := mlx5.MAC{2, 6}, new(guard.Port)
	for _, mac := range []mlx5.MAC{a.mac, b.mac, elsewhere} {
		taken.AddPrivate(mac)
	}
	p.siblings.Know(taken, nil)

	// A trusted NIC may send from any MAC.
	toAll, toWire, toOpen := tcpFrame(t, broadcast, newMAC, 0, 0, 10), tcpFrame(t, farMAC, newMAC, 0, 0, 10), tcpFrame(t, open.mac, a.mac, 0, 0, 10)
	a.send(plain(tcpFrame(t, b.mac, newMAC, 0, 0, 10)), plain(tcpFrame(t, elsewhere, a.mac, 0, 0, 10)), plain(toAll), plain(toWire), plain(toOpen))
	fromOpen, fromElsewhere := tcpFrame(t, b.mac, open.mac, 0, 0, 10), tcpFrame(t, broadcast, elsewhere, 0, 0, 10)
	open.send(plain(fromOpen))
	p.arrive(NewRing(p.hardware, p.scratch, b.Queue), tcpFrame(t, b.mac, elsewhere, 0, 0, 10), tcpFrame(t, b.mac, a.mac, 0, 0, 10))
	p.arrive(p.multicastRing(), fromElsewhere)

	equalFrames(t, "the card", p.card.sent, toAll, toWire)
	equalFrames(t, "the other private NIC", b.got(), fromOpen)
	equalFrames(t, "the open NIC", open.got(), toAll, toOpen, fromElsewhere)
	if sent, received := a.Counters.tx.drops[DropPrivate].Load(), b.Counters.Dropped(DropPrivate); sent != 2 || received != 5 {
		t.Errorf("%d and %d drops", sent, received)
	}
}

func TestARoutersMACIsLearnedOnItsVLAN(t *testing.T) {
	p := newFakePort(t)
	n := p.add(onVLAN(7))
	routers := Routers{}
	for _, vlan := range []guard.VLAN{0, 7, 8} {
		routers[guard.OnVLAN{VLAN: vlan, Address: netip.MustParseAddr(farIP)}] = new(RouterMAC)
	}
	p.siblings.Know(nil, routers)
	p.arrive(NewRing(p.hardware, p.scratch, n.Queue), frames.Sender{From: farMAC, To: n.mac}.ARP(2, farMAC, farIP, "192.0.2.10"))
	p.arrive(p.multicastRing(), frames.Tag(frames.Sender{From: newMAC, To: broadcast}.Announce(farIP), frames.CustomerTag, 8))
	for hop, router := range routers {
		if want := map[guard.VLAN]mlx5.MAC{7: farMAC, 8: newMAC}[hop.VLAN]; router.Load() != want {
			t.Errorf("%v is at %x, want %x", hop, router.Load(), want)
		}
	}
}
