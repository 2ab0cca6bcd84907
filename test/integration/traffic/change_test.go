package traffic

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// roomy is a ring that outlasts a worker's wait for a CPU on a busy machine.
const roomy = "--rx-queue-size=1024"

// replace hands a tenant's NIC to a new process of the kind that has it.
func (h *host) replace(n *tenant, flags ...string) {
	h.t.Helper()
	old := n.process
	if old != nil {
		n.process = h.Spawn(h.Command(slices.Concat([]string{"up"}, n.flags, []string{"--replace"}, flags)...))
		n.process.AwaitOutput("took over")
	} else {
		old = h.serve
		h.startServe("--replace")
	}
	if code := old.Wait(); code != 0 {
		h.t.Fatalf("the old process has exited with %d", code)
	}
}

func TestTwentyReplacementsLoseNoFrame(t *testing.T) {
	inBothKinds(t, func(h *host, start func(...string) *tenant) {
		n, sibling := start(roomy), start(roomy)
		h.losingNothing(n, []*tenant{sibling}, slices.Repeat([]func(){func() { h.replace(n) }}, 20)...)
	})
}

func TestSiblingsNeedNoLoopback(t *testing.T) {
	t.Parallel()
	for name, card := range map[string]simctl.Config{
		"no loopback":        {Loopback: simctl.LoopbackOff},
		"MACs past the list": {Limits: simctl.Limits{UnicastList: 4}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, card)
			var all []*tenant
			for range 12 {
				all = append(all, h.add(roomy))
			}
			n := all[5]
			replace := func() { h.replace(n) }
			h.losingNothing(n, all[11:], replace, func() { h.must("set", n.name, "--tx-queue-size", "2048") }, replace, replace)
		})
	}
}

func TestAReplacementWithOtherFlagsLosesNoFrame(t *testing.T) {
	h := newHost(t, simctl.Config{})
	n := h.up("--queues", "1", "--persist")
	var changes []func()
	for _, flags := range []string{"--queues 4", "--mode ibv", "--queues 2 --rss inner --no-striding", "--trust off --no-offload", "--persist=false", ""} {
		changes = append(changes, func() { h.replace(n, strings.Fields(flags)...) })
	}
	h.losingNothing(n, nil, changes...)
}

func TestSetLosesNoFrame(t *testing.T) {
	inBothKinds(t, func(h *host, start func(...string) *tenant) {
		n, sibling := start(roomy), start(roomy)
		var changes []func()
		for _, flags := range []string{
			"--queues 4", "--rx-queue-size 2048 --tx-queue-size 2048", "--mode ibv", "--mode dv --rss ipv4", "--queues 1", "--no-striding",
			"--no-offload", "--no-offload=false", "--mtu 1400", "--trust off", "--max-rate-in 10gbit --max-rate-out 10gbit", "--log-level warn",
		} {
			changes = append(changes, func() { h.must(append([]string{"set", n.name}, strings.Fields(flags)...)...) })
		}
		if n.process != nil {
			changes = append(changes, func() { h.must("set", n.name, "--cpus", "0") })
		}
		// These buffers are too short for the parent's new MTU.
		changes = append(changes, func() {
			rebuilds := h.stats(n).Recoveries.Rebuilds
			h.IP(h.Host, "link set "+simctl.HostLink+" mtu 9000")
			h.Eventually("new queues", func() bool { return h.stats(n).Recoveries.Rebuilds != rebuilds })
		})
		h.losingNothing(n, []*tenant{sibling}, changes...)
	})
}

func tagged(frame []byte, vlan byte) []byte {
	return slices.Insert(slices.Clone(frame), 12, 0x81, 0, 0, vlan)
}

func TestAfterANewVLANNoFrameOfTheOldCrosses(t *testing.T) {
	inBothKinds(t, func(h *host, start func(...string) *tenant) {
		n := start("--vlan", "10", "--queues", "1")
		h.must("set", n.name, "--vlan", "20")
		wire, tap := h.Wire(), h.Frames(n.Namespace, link)
		for i, to := range []string{n.mac, broadcast} {
			old, marker := rig.FarProbe(to, 2*i), rig.FarProbe(to, 2*i+1)
			h.Send(wire, tagged(old, 10), tagged(marker, 20))
			if got := h.ReceiveUntil(tap, marker); rig.Count(got, old)+rig.Count(got, tagged(old, 10)) != 0 {
				h.t.Errorf("a frame of the old VLAN for %s has arrived", to)
			}
		}
		out := rig.Probe(simctl.FarMAC, n.mac, 0, 60)
		h.Send(tap, out)
		if got := h.ReceiveUntil(wire, tagged(out, 20)); rig.Count(got, tagged(out, 10)) != 0 {
			h.t.Error("a frame has left on the old VLAN")
		}
	})
}

func TestNoRoomForBothSetsOfQueuesIsARefusal(t *testing.T) {
	h := newHost(t, simctl.Config{MemlockLimit: 5 << 20})
	n := h.up("--queues", "1")
	h.losingNothing(n, nil, func() {
		result := h.CLI("set", n.name, "--queues", "2")
		if result.Code != 1 || !strings.Contains(result.Stderr, "memlock") || h.status(n).Queues != 1 {
			t.Errorf("got %+v", result)
		}
	})
}

func TestManyNICsAreHandedOverAndComeBack(t *testing.T) {
	const count = 64 // `make bench` does the same with 250
	h := newHost(t, simctl.Config{})
	first := h.add(roomy, "--trust", "off")
	for i := range count - 2 {
		h.must("add", simctl.HostLink, "--name", fmt.Sprint("idle", i), "--trust", "off")
	}
	last := h.add(roomy, "--trust", "off")
	h.losingNothing(first, []*tenant{last}, func() { h.replace(first) })
	if threads := h.serve.Threads(); threads > 32 {
		t.Errorf("%d threads", threads)
	}

	stream := h.Stream(last.Namespace, h.Far, lab.FarIP)
	h.serve.Kill()
	h.startServe()
	stream.AwaitProgress()
	stream.Finish()
	if running := strings.Count(h.must("show", "--json"), `"carrier": true`); running != count {
		t.Errorf("%d NICs are back", running)
	}
}
