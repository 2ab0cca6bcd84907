package traffic

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestNICsReachTheWireTheHostEachOtherAndUp(t *testing.T) {
	h := newHost(t, simctl.Config{})
	const hostIP = "192.0.2.50"
	h.IP(h.Host, "address add "+hostIP+"/24 dev "+simctl.HostLink)
	a := h.add("--trust", "off")
	for _, peer := range []*tenant{{Namespace: h.Far, ip: lab.FarIP}, {Namespace: h.Host, ip: hostIP}, h.add("--queues", "2"), h.add("--no-offload"), h.up()} {
		h.Transfer(a.Namespace, peer.Namespace, peer.ip, 2<<20)
		h.Transfer(peer.Namespace, a.Namespace, a.ip, 2<<20)
		if damaged := h.ChecksumErrors(a.Namespace) + h.ChecksumErrors(peer.Namespace); damaged != 0 {
			t.Errorf("%d packets between %s and %s were damaged", damaged, a.ip, peer.ip)
		}
	}
}

func TestEachHearsABroadcastOnceOnItsVLANAndNeverItsOwn(t *testing.T) {
	h := newHost(t, simctl.Config{})
	type listener struct {
		name, mac string
		vlan      byte
		socket    *lab.FrameSocket
	}
	listen := func(n *tenant, vlan byte) listener { return listener{n.name, n.mac, vlan, h.Frames(n.Namespace, link)} }
	all := []listener{
		{"the wire", simctl.FarMAC, 0, h.Wire()}, {"the host", simctl.HostMAC, 0, h.Frames(h.Host, simctl.HostLink)},
		listen(h.add(), 0), listen(h.add("--vlan", "10"), 10), listen(h.add("--vlan", "10", "--trust", "off"), 10), listen(h.add("--vlan", "20"), 20),
		listen(h.up("--queues", "1"), 0), listen(h.up("--queues", "1", "--vlan", "10"), 10),
	}
	// as is a frame of a VLAN as a listener sends or hears it, or nil if it cannot.
	as := func(l listener, frame []byte, vlan byte) []byte {
		switch l.vlan {
		case vlan:
			return frame
		case 0:
			return tagged(frame, vlan)
		}
		return nil
	}

	heard := make([][][]byte, len(all))
	type sent struct {
		from  int
		vlan  byte
		frame []byte
	}
	var frames []sent
	for from, sender := range all {
		for _, vlan := range []byte{0, 10, 20} {
			frame := rig.Probe(broadcast, sender.mac, len(frames), 60)
			if as(sender, frame, vlan) == nil {
				continue
			}
			// The second copy of the first frame would come before the second frame.
			marker := rig.Probe(broadcast, sender.mac, 1000+len(frames), 60)
			h.Send(sender.socket, as(sender, frame, vlan), as(sender, marker, vlan))
			frames = append(frames, sent{from, vlan, frame})
			for to, l := range all {
				if want := as(l, marker, vlan); to != from && want != nil {
					heard[to] = append(heard[to], h.ReceiveUntil(l.socket, want)...)
				}
			}
		}
	}
	for to, l := range all {
		for _, f := range frames {
			want := 0
			if to != f.from && as(l, f.frame, f.vlan) != nil {
				want = 1
			}
			if got := rig.Count(heard[to], f.frame) + rig.Count(heard[to], tagged(f.frame, f.vlan)); got != want {
				t.Errorf("%s heard the broadcast of %s on VLAN %d %d times", l.name, all[f.from].name, f.vlan, got)
			}
		}
	}
}

func TestASiblingOnAnotherVLANIsOutOfReach(t *testing.T) {
	h := newHost(t, simctl.Config{})
	a, same, other := h.add("--vlan", "10", "--trust", "off"), h.add("--vlan", "10"), h.add("--vlan", "20")
	h.Transfer(a.Namespace, same.Namespace, same.ip, 1<<20)
	from, wire := h.Frames(a.Namespace, link), h.Wire()
	direct, hopping := rig.Probe(other.mac, a.mac, 0, 60), tagged(rig.Probe(other.mac, a.mac, 1, 60), 20)
	last := rig.Probe(simctl.FarMAC, a.mac, 2, 60)
	h.Send(from, direct, hopping, last)
	h.ReceiveUntil(wire, tagged(last, 10))
	if got := h.stats(other).Rx(); got.Frames != 0 {
		t.Errorf("the other VLAN has got %+v", got)
	}
}

func TestASiblingReachesAGuestBehindAPromiscuousNIC(t *testing.T) {
	h := newHost(t, simctl.Config{})
	a, trusted, untrusted := h.add(), h.add("--trust", "on"), h.add("--trust", "off")
	for _, n := range []*tenant{trusted, untrusted} {
		h.IP(n.Namespace, "link set "+link+" promisc on")
	}
	h.Eventually("a promiscuous rule", h.Promiscuous)
	h.Eventually("the NIC to be promiscuous", func() bool { return h.status(trusted).Promiscuous })
	hears, deaf := h.Frames(trusted.Namespace, link), h.Frames(untrusted.Namespace, link)
	frame, marker := rig.Probe("02:00:00:00:09:09", a.mac, 0, 60), rig.Probe(broadcast, a.mac, 1, 60)
	h.Send(h.Frames(a.Namespace, link), frame, marker)
	if got, stolen := rig.Count(h.ReceiveUntil(hears, marker), frame), rig.Count(h.ReceiveUntil(deaf, marker), frame); got != 1 || stolen != 0 {
		t.Errorf("the trusted NIC got the frame %d times, and the untrusted one %d", got, stolen)
	}
}

// flood sends frames as fast as a socket takes them, until the result is called.
func (h *host) flood(socket *lab.FrameSocket, frame []byte) (stop func()) {
	done, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
			for range 100 {
				_ = socket.Send(frame) // a full queue refuses it
			}
			select {
			case <-done:
				return
			default:
			}
		}
	}()
	return func() {
		close(done)
		<-ended
	}
}

func TestOneNICsTroubleCostsItsSiblingNoFrame(t *testing.T) {
	h := newHost(t, simctl.Config{})
	n, troubled, dying := h.add(roomy), h.add(), h.add()
	whileSiblingGets := func(frames uint64) {
		before := h.stats(n).Rx().Frames
		h.Eventually("the sibling's traffic", func() bool { return h.stats(n).Rx().Frames > before+frames })
	}
	h.losingNothing(n, nil,
		func() { // it floods the send ring that they share
			defer h.flood(h.Frames(troubled.Namespace, link), rig.Probe(simctl.FarMAC, troubled.mac, 0, 60))()
			whileSiblingGets(200)
		},
		func() { // its trace is not read
			trace := h.Spawn(h.Command("trace", troubled.name, "--count", "60000"))
			h.Eventually("the trace to run", func() bool {
				h.Send(h.Wire(), rig.FarProbe(troubled.mac, 0))
				return trace.Output() != ""
			})
			trace.Signal(syscall.SIGSTOP)
			defer trace.Kill()
			defer h.flood(h.Frames(n.Namespace, link), rig.Probe(troubled.mac, n.mac, 0, 60))()
			h.Reach("the traced frames", 5000, func() int64 { return int64(h.stats(troubled).Rx().Frames) })
		},
		func() { // its TAP is stopped and started, again and again
			batch := strings.Repeat("link set net1 down\nlink set net1 mtu 9000 up\n", 100)
			cmd := troubled.Command("ip", "-batch", "-")
			cmd.Stdin = strings.NewReader(batch)
			h.Must(cmd.Run())
		},
		func() { // its receive ring fails
			h.Eventually("its rules", func() bool { return h.Steered(troubled.mac) })
			rule := h.Rules()[slices.IndexFunc(h.Rules(), func(r simctl.Rule) bool { return r.DstMAC == troubled.mac })]
			h.Must(h.Control.InjectOn(simctl.WQFatal, rule.Queues[0]))
			h.Eventually("its new queues", func() bool { return h.stats(troubled).Recoveries.Rebuilds == 1 })
		},
		func() { // its namespace dies
			h.Must(dying.Kill())
			h.Eventually("it to be forgotten", func() bool { return !strings.Contains(h.must("show", "--json"), dying.name) })
		})
	if r := h.stats(n).Recoveries; r.Rebuilds+r.ReceiveResets != 0 {
		t.Errorf("the sibling has had to recover: %+v", r)
	}
}

func TestAddPastTheCardsLimitHarmsNoOtherNIC(t *testing.T) {
	h := newHost(t, simctl.Config{Limits: simctl.Limits{WQs: 4}})
	n := h.add(roomy)
	h.losingNothing(n, nil, func() {
		var result rig.Result
		var last *tenant
		for tries := 0; result.Code == 0 && tries < 5; tries++ {
			last = h.newTenant()
			result = h.CLI(append([]string{"add"}, last.flags...)...)
		}
		if result.Code != 1 || !strings.Contains(result.Stderr, "receive queue") || !strings.Contains(result.Stderr, "limit") || h.HasLink(last.Namespace, link) {
			t.Errorf("want a refusal that names the limit, and no TAP: %+v", result)
		}
	})
}

func TestSharedQueuesReturnWithoutRoomForASecondSet(t *testing.T) {
	h := newHost(t, simctl.Config{MemlockLimit: 6 << 20})
	all := []*tenant{h.add(), h.add()}
	pinned := h.Counters().PinnedBytes
	if result := h.CLI("set", all[0].name, "--tx-queue-size", "2048"); result.Code != 1 || h.Counters().PinnedBytes != pinned {
		t.Fatalf("there is room for a second set, or a refusal has left one: %+v", result)
	}
	h.Ping(all[0].Namespace, lab.FarIP)
	h.Must(h.Control.Inject(simctl.SendCQError))
	for _, n := range all {
		h.Eventually(n.name+" to be back", func() bool { return h.stats(n).Recoveries.Rebuilds == 1 && len(h.status(n).Problems) == 0 })
		h.Ping(n.Namespace, lab.FarIP)
	}
}

func TestAllNICsReturnAfterADeviceReset(t *testing.T) {
	h := newHost(t, simctl.Config{})
	all := []*tenant{h.add(), h.add("--queues", "2"), h.add("--trust", "off", "--mode", "ibv")}
	for reopens, fault := range []func() error{h.Control.DeviceFatal, func() error {
		h.Must(h.Control.RemoveDevice())
		return h.Control.RestoreDevice(1)
	}} {
		h.Must(fault())
		for i, n := range all {
			h.Eventually(n.name+" to be back", func() bool {
				return h.stats(n).Recoveries.Reopens == uint64(reopens+1) && len(h.status(n).Problems) == 0
			})
			h.Ping(n.Namespace, lab.FarIP)
			h.Ping(n.Namespace, all[(i+1)%len(all)].ip)
		}
	}
}
