package pump

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/frames"
)

const farIP, someGroup = "192.0.2.2", "239.1.2.3"

var far = frames.Sender{From: farMAC, To: broadcast}

func toGroup(group, text string) []byte {
	source := farIP
	if netip.MustParseAddr(group).Is6() {
		source = "fe80::2"
	}
	return frames.Sender{From: farMAC, To: frames.GroupMAC(group)}.UDP(source, group, 1, 2, text)
}

func joined(groups ...string) (all endpoint.Groups) {
	for _, group := range groups {
		all.Joined = append(all.Joined, frames.GroupMAC(group))
	}
	return all
}

// pod is a change that makes a NIC as the plugins do. Without an address it has none.
func pod(address string, groups endpoint.Groups, allow ...string) func(*Settings) {
	return func(s *Settings) {
		config := guard.Config{MACs: []mlx5.MAC{s.MAC}, VLAN: guard.VLAN(s.VLAN), Strict: true, Allowed: nic.Spec{Allow: allow}.Allowed()}
		if address != "" {
			config.Given = []netip.Addr{netip.MustParseAddr(address)}
		}
		s.Guard = guard.New(config)
		s.Interest = s.Interest.Follow(groups, s.Guard, 0)
	}
}

func podAddress(i int) string { return fmt.Sprintf("198.18.%d.%d", i/250, 1+i%250) }

func (p *fakePort) addPods(count int, groups endpoint.Groups) (pods []*fakeNIC) {
	for i := range count {
		pods = append(pods, p.add(pod(podAddress(i), groups)))
	}
	return pods
}

// follow gives a NIC other groups, which it may have had for some time.
func (p *fakePort) follow(n *fakeNIC, groups endpoint.Groups, age time.Duration) {
	s := *n.NIC.settings.Load()
	s.Interest = s.Interest.Follow(groups, s.Guard, age)
	n.NIC.Configure(s)
	i := slices.IndexFunc(p.members, func(m *Member) bool { return m.nic() == n.NIC })
	member := *p.members[i]
	member.Interest, p.members[i] = s.Interest, &member
	if p.updateSwitch(); n.ring != nil {
		n.ring.CatchUp()
	}
}

// arrive has frames come from the wire, and the ring emptied.
func (p *fakePort) arrive(ring *Ring, frames ...[]byte) {
	p.card.arrived = append(p.card.arrived, frames...)
	for ring.Step().Frames != 0 {
	}
}

func (p *fakePort) multicastRing() *Ring { return NewMulticastRing(p.hardware, p.scratch, &p.siblings) }

func (p *fakePort) spreadAll() {
	for p.scratch.Spreader.Step().Frames != 0 {
	}
}

// got returns the frames that were written since the last call.
func (n *fakeNIC) got() (all [][]byte) {
	for _, written := range n.tap.written {
		all = append(all, written[len(plain(nil)):])
	}
	n.tap.written = nil
	return all
}

func (n *fakeNIC) shed() uint64 { return n.Counters.Dropped(DropShed) }

// inAnyWay runs a test for frames that come by each of the three ways, to few NICs and to many.
// add makes a NIC that is tested, and deliver sends a frame.
func inAnyWay(t *testing.T, test func(t *testing.T, p *fakePort, add func(func(*Settings)) *fakeNIC, deliver func(...[]byte))) {
	for _, way := range []string{"the port's ring", "its own ring", "a sibling"} {
		for _, crowd := range []int{0, 3 * fewListeners} {
			t.Run(fmt.Sprint(way, " beside ", crowd), func(t *testing.T) {
				p := newFakePort(t)
				sibling, rings := p.add(nil), []*Ring{p.multicastRing()}
				for range crowd {
					p.add(nil)
				}
				add := func(change func(*Settings)) *fakeNIC {
					n := p.add(change)
					if way == "its own ring" {
						p.members[len(p.members)-1].OwnMulticast = true
						n.ring = NewRing(p.hardware, p.scratch, n.Queue)
						rings = append(rings, n.ring)
					}
					return n
				}
				test(t, p, add, func(frames ...[]byte) {
					for _, frame := range frames {
						if way == "a sibling" {
							sibling.send(plain(frame))
							continue
						}
						for _, ring := range rings {
							p.arrive(ring, frame)
						}
					}
					p.spreadAll()
				})
			})
		}
	}
}

func TestWhoGetsWhichMulticast(t *testing.T) {
	const address, solicited = "192.0.2.10", "ff02::1:ff00:10"
	inAnyWay(t, func(t *testing.T, _ *fakePort, add func(func(*Settings)) *fakeNIC, deliver func(...[]byte)) {
		nics := map[rune]*fakeNIC{
			'm': add(pod(address, joined(someGroup, solicited, "ff02::16"))),
			'o': add(pod("192.0.2.11", joined())),
			'u': add(pod("", joined())),
			'p': add(pod("192.0.2.12", joined(), "192.0.2.128/25", "192.0.2.99")),
			't': add(pod("192.0.2.13", joined(), "vlan:7")),
			'a': add(pod("192.0.2.14", endpoint.Groups{All: true})),
			'k': add(pod("192.0.2.15", endpoint.Groups{MaybeAll: true})),
		}
		const all = "akmoptu"
		for name, c := range map[string]struct {
			frame []byte
			want  string
		}{
			"a request for a NIC":          {far.Request(farIP, address), "amu"},
			"a probe":                      {far.Request("0.0.0.0", address), "amu"},
			"a request for nobody":         {far.Request(farIP, "192.0.2.77"), "au"},
			"a request for a prefix":       {far.Request(farIP, "192.0.2.200"), "apu"},
			"a request for an allowed one": {far.Request(farIP, "192.0.2.99"), "apu"},
			"a request with a priority":    {frames.Tag(far.Request(farIP, address), frames.CustomerTag, 0), "amu"},
			"a request on a trunk":         {frames.Tag(far.Request(farIP, "10.0.0.1"), frames.CustomerTag, 7), "t"},
			"a request on another VLAN":    {frames.Tag(far.Request(farIP, address), frames.CustomerTag, 8), ""},
			"an announcement":              {far.Announce(farIP), all},
			"an announcement as a reply":   {far.ARP(layers.ARPReply, farMAC, farIP, address), all},
			"a broadcast":                  {far.UDP(farIP, "255.255.255.255", 67, 68, ""), all},
			"a group":                      {toGroup(someGroup, ""), "akm"},
			"a group without members":      {toGroup("ff05::1:3", ""), "ak"},
			"a wide group with a low MAC":  {toGroup("239.0.0.251", ""), "ak"},
			"the same in IPv6":             {toGroup("ff05::fb", ""), "ak"},
			"a solicitation":               {toGroup(solicited, ""), "am"},
			"a report":                     {toGroup("ff02::16", ""), "akm"},
			"mDNS":                         {toGroup("224.0.0.251", ""), all},
			"all nodes":                    {toGroup("ff02::1", ""), all},
			"a group that is not IP's":     {frames.Sender{From: farMAC, To: mlx5.MAC{1, 0x1b, 0x19}}.Raw(0x88f7), all},
		} {
			deliver(c.frame)
			var got []rune
			for letter, n := range nics {
				for range copiesOf(n.got(), c.frame) {
					got = append(got, letter)
				}
			}
			if slices.Sort(got); string(got) != c.want {
				t.Errorf("%s came to %q, want %q", name, string(got), c.want)
			}
		}
	})
}

func copiesOf(all [][]byte, frame []byte) int {
	return len(slices.DeleteFunc(all, func(other []byte) bool { return !slices.Equal(other, frame) }))
}

// onFakeClock runs a test on a clock that moves only when it sleeps.
func onFakeClock(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		defer func(real time.Time) { epoch = real }(epoch)
		epoch = time.Now().Add(-time.Minute)
		test(t)
	})
}

func TestANICGetsAGroupFromTheMomentThatItJoins(t *testing.T) {
	inAnyWay(t, func(t *testing.T, p *fakePort, add func(func(*Settings)) *fakeNIC, deliver func(...[]byte)) {
		onFakeClock(t, func(t *testing.T) {
			n := add(pod("", joined("239.9.9.9")))
			early, first, second, later, known := toGroup(someGroup, "early"), toGroup(someGroup, "1"), toGroup(someGroup, "2"), toGroup(someGroup, "3"), toGroup("239.9.9.9", "")
			deliver(early)
			time.Sleep(time.Second)
			deliver(first, toGroup("239.8.8.8", ""), known, second)
			time.Sleep(20 * time.Millisecond)
			p.follow(n, joined("239.9.9.9", someGroup), 30*time.Millisecond)
			deliver(later)
			p.follow(n, joined("239.9.9.9", someGroup, "239.7.7.7"), time.Second/2)
			deliver()
			equalFrames(t, "the NIC", n.got(), known, first, second, later)

			p.follow(n, joined(), 0)
			deliver(toGroup(someGroup, "left"))
			equalFrames(t, "the NIC that has left", n.got())
			p.follow(n, joined(someGroup), time.Second/2)
			deliver()
			equalFrames(t, "the NIC that has joined again", n.got(), toGroup(someGroup, "left"))
		})
	})
}

func TestAFrameThatWaitsComesOnceToANICThatJoinsMeanwhile(t *testing.T) {
	p := newFakePort(t)
	members, late := p.addPods(3*fewListeners, joined(someGroup)), p.add(pod("", joined()))
	frame := toGroup(someGroup, "")
	p.arrive(p.multicastRing(), frame)
	p.scratch.Spreader.Step()
	p.follow(late, joined(someGroup), time.Minute)
	p.follow(late, joined(someGroup, "239.7.7.7"), time.Minute)
	// One that has had the frame goes, and one that has not.
	gone := members[len(members)-1]
	p.members = slices.Delete(p.members[1:], len(members)-2, len(members)-1)
	p.updateSwitch()
	p.spreadAll()
	for _, n := range append(members[:len(members)-1], late) {
		equalFrames(t, "a member", n.got(), frame)
	}
	equalFrames(t, "the NIC that has gone", gone.got())
}

func TestOldFramesAreOverwrittenAndNeverMixedUp(t *testing.T) {
	p := newFakePort(t)
	n, ring := p.add(pod("", joined())), p.multicastRing()
	var sent [][]byte
	for i := range 3 * recentFrames {
		sent = append(sent, toGroup(someGroup, fmt.Sprintf("%01400d", i)))
	}
	p.arrive(ring, sent...)
	p.follow(n, joined(someGroup), time.Minute)
	got := n.got()
	if len(got) < recentBytes/1500 {
		t.Fatalf("%d frames were kept", len(got))
	}
	equalFrames(t, "the NIC", got, sent[len(sent)-len(got):]...)
}

func TestABurstOfBroadcastsDelaysNobodyElseAndWhatIsShedIsCounted(t *testing.T) {
	const burst = 10_000
	for name, flood := range map[string]func(i int) []byte{
		"one sender":    func(int) []byte { return far.UDP(farIP, "255.255.255.255", 1, 2, "") },
		"announcements": func(i int) []byte { return far.Announce(fmt.Sprintf("10.0.%d.%d", i>>8, i&255)) },
		"many groups": func(i int) []byte {
			return frames.Sender{From: farMAC, To: mlx5.MAC{3, 1, 0, 0, byte(i >> 8), byte(i)}}.Raw(0x88b5)
		},
		"many senders": func(i int) []byte {
			return frames.Sender{From: mlx5.MAC{2, 8, 8, 8, byte(i >> 8), byte(i)}, To: broadcast}.Raw(0x88b5)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				p := newFakePort(t)
				pods, elsewhere, ring := p.addPods(40, joined()), p.add(onVLAN(7)), p.multicastRing()
				for i := range burst {
					p.card.arrived = append(p.card.arrived, flood(i))
				}
				request := far.Request(farIP, podAddress(5))
				p.arrive(ring, request)
				for i, n := range pods {
					equalFrames(t, "before any broadcast, a NIC", n.got(), slices.Repeat([][]byte{request}, map[int]int{5: 1}[i])...)
				}

				if pods[0].shed() != 0 {
					t.Error("the ring's steps have gone through all NICs, to count what they have shed")
				}

				// Another kind of frame is in another lane.
				other := frames.Sender{From: mlx5.MAC{2, 7}, To: broadcast}.Announce("192.0.2.7")
				if name == "announcements" {
					other = frames.Sender{From: mlx5.MAC{2, 7}, To: broadcast}.Raw(0x88b5)
				}
				p.arrive(ring, other)
				for steps := 0; copiesOf(slices.Clone(pods[39].tap.written), plain(other)) == 0; steps++ {
					if moved := p.scratch.Spreader.Step(); moved.Frames > writesPerStep || steps > lanes*40/writesPerStep {
						t.Fatalf("step %d has written %d frames, and the other sender's is not among them", steps, moved.Frames)
					}
				}
				time.Sleep(2 * maxWait)
				p.spreadAll()
				for _, n := range pods {
					if got := len(n.got()); uint64(got)+n.shed() != burst+1 || got > lanes+1 {
						t.Fatalf("a NIC got %d frames, and %d were shed", got, n.shed())
					}
				}
				if elsewhere.shed() != 0 || p.scratch.Spreader.Park() != worker.UntilSignal {
					t.Errorf("%d were counted on another VLAN, or the worker cannot sleep", elsewhere.shed())
				}
			})
		})
	}
}

func TestATenantsFloodHoldsOneLaneWhateverItSendsTo(t *testing.T) {
	p := newFakePort(t)
	pods := p.addPods(20, joined())
	for i := range 10_000 {
		pods[0].send(plain(frames.Sender{From: pods[0].mac, To: mlx5.MAC{3, 1, 0, 0, byte(i >> 8), byte(i)}}.Raw(0x88b5)))
	}
	if idle := slices.DeleteFunc(slices.Clone(p.scratch.Spreader.lanes[:]), func(l lane) bool { return l.length != 0 }); len(idle) != lanes-1 {
		t.Errorf("%d of %d lanes are idle", len(idle), lanes)
	}
}

func TestShedARPIsCountedForThoseWhoMissIt(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		for range 2 * fewListeners {
			p.add(pod("", joined()))
		}
		prefix, holder, other := p.add(pod("192.0.2.12", joined(), "192.0.2.128/25")), p.add(pod("", joined(), "192.0.2.200")), p.add(pod("192.0.2.13", joined()))
		p.arrive(p.multicastRing(), far.Request(farIP, "192.0.2.200"))
		time.Sleep(2 * maxWait)
		p.spreadAll()
		if got := []uint64{prefix.shed(), holder.shed(), uint64(len(holder.got())), other.shed()}; !slices.Equal(got, []uint64{1, 0, 1, 0}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestAStormGetsATenthOfAWorkerAndAJoinedStreamAllOfIt(t *testing.T) {
	for name, c := range map[string]struct {
		frame []byte
		share float64
	}{
		"broadcasts":     {far.UDP(farIP, "255.255.255.255", 1, 2, ""), 1.0 / stormShare},
		"a joined group": {toGroup(someGroup, ""), 1},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				const writeTime, gap = 10 * time.Microsecond, 20 * time.Microsecond
				p := newFakePort(t)
				pods, ring, spreader := p.addPods(100, joined(someGroup)), p.multicastRing(), p.scratch.Spreader
				for _, n := range pods {
					n.tap.writeTime = writeTime
				}
				// busyShare plays the worker while a frame comes after each gap.
				busyShare := func(length, gap time.Duration) float64 {
					start, arrived, rested := time.Now(), 0, time.Duration(0)
					for time.Since(start) < length {
						due := int(time.Since(start)/gap) - arrived
						p.arrive(ring, slices.Repeat([][]byte{c.frame}, due)...)
						if arrived += due; spreader.Step().Frames == 0 {
							if spreader.waiting != 0 && spreader.Park() <= 0 {
								t.Fatal("the worker would spin, or sleep for good")
							}
							time.Sleep(gap)
							rested += gap
						}
					}
					return 1 - rested.Seconds()/time.Since(start).Seconds()
				}
				busyShare(stormWindow/2, gap)
				if got := busyShare(2*stormWindow, gap); got < 0.9*c.share || got > 1.1*c.share {
					t.Errorf("the frames took %.2f of the worker, want %.2f", got, c.share)
				}

				// Afterwards a rate that takes half of the worker passes whole.
				calm := 2 * writeTime * time.Duration(len(pods))
				busyShare(maxWait+3*stormWindow, calm)
				before := pods[0].shed()
				if got := busyShare(maxWait+stormWindow, calm); got < 0.3 || pods[0].shed() != before {
					t.Errorf("after the storm, frames got %.2f of the worker, and %d were shed", got, pods[0].shed()-before)
				}
			})
		})
	}
}

func TestAFloodForOneNICDoesNotHoldUpTheRing(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		pods, ring := p.addPods(2, joined()), p.multicastRing()
		flood := slices.Repeat([][]byte{far.Request(farIP, podAddress(0))}, 20_000)
		p.card.arrived = flood
		ring.Step()
		time.Sleep(2 * floodOnset)
		for steps := 0; len(p.card.arrived) != 0; steps++ {
			if ring.Step(); steps > len(flood)/maxReceiveBatch+1 {
				t.Fatalf("%d frames are left after %d steps", len(p.card.arrived), steps)
			}
		}
		p.spreadAll()
		if got := len(pods[0].got()); uint64(got)+pods[0].shed() != uint64(len(flood)) || pods[0].shed() == 0 || pods[1].shed() != 0 {
			t.Errorf("the NIC got %d frames, and %d were shed", got, pods[0].shed())
		}
		// The flood is over.
		p.arrive(ring, flood[:floodAllowance+1]...)
		equalFrames(t, "the NIC", pods[0].got(), flood[:floodAllowance+1]...)
	})
}

func TestNoRequestIsTakenForPartOfAFlood(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const askers = 20_000
		p := newFakePort(t)
		pods, ring, flood := p.addPods(2*fewListeners, joined()), p.multicastRing(), far.Announce(farIP)
		p.card.arrived = slices.Repeat([][]byte{flood}, 4*shortFrameBatch)
		for i := range askers {
			request := frames.Sender{From: mlx5.MAC{2, 9, 0, 0, byte(i >> 8), byte(i)}, To: broadcast}.Request(farIP, podAddress(0))
			p.card.arrived = append(p.card.arrived, flood, request)
		}
		ring.Step()
		time.Sleep(2 * floodOnset)
		if p.arrive(ring); len(pods[0].got()) != askers {
			t.Error("some requests wait behind the flood")
		}
	})
}

func TestOnlyReportsOfGroupsAskForALook(t *testing.T) {
	p := newFakePort(t)
	n := p.add(nil)
	igmp := frames.Sender{From: n.mac, To: frames.GroupMAC("224.0.0.22")}.IP("192.0.2.10", "224.0.0.22", layers.IPProtocolIGMP, make([]byte, 8)...)
	mld := frames.WithOptions(frames.Sender{From: n.mac, To: frames.GroupMAC("ff02::16")}.ICMP("::", "ff02::16", 143), layers.IPProtocolIPv6HopByHop)
	for i, c := range []struct {
		frame []byte
		wakes int
	}{{toGroup(someGroup, ""), 0}, {igmp, 1}, {mld, 2}, {frames.Tag(igmp, frames.CustomerTag, 7), 3}} {
		n.send(plain(c.frame), plain(c.frame))
		if n.NIC.Looks.Start(); n.wakes != c.wakes {
			t.Errorf("after frame %d the loop was woken %d times", i, n.wakes)
		}
	}
}
