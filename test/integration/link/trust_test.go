package link_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestTrustOffPinsTheMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		n := r.upInContainer("--trust", "off")
		rules := r.RulesMade()
		try := func(mac string) {
			n.set("address " + mac)
			r.Eventually("the MAC to be set back", func() bool { return n.attribute("address") == rig.TAPMAC })
		}
		try(newMAC)
		n.LoggedOnce("pinned", "--trust off")
		try(newMAC)
		try(simctl.HostMAC)
		n.catchUp()
		if made := r.RulesMade() - rules; made != 0 {
			t.Errorf("%d rules were made meanwhile", made)
		}
		n.expect(newMAC, toHost)
		n.pingFar()
	})
}

func TestTrustOffPinsTheMACBetweenRuns(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.upNamed(rig.TAP, "--trust", "off", "--persist")
		mac := n.attribute("address")
		n.StopCleanly()
		n.set("address " + newMAC)
		n = r.upNamed(rig.TAP, "--trust", "off", "--persist")
		n.steersExactly(mac)
		n.expect(newMAC, toHost)
	})
}

func TestTrustOffIgnoresPromiscuityAndExtraMACs(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, up := range map[string]func(*linkRig, ...string) *nic{"at home": (*linkRig).up, "in a container": (*linkRig).upInContainer} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, quiet)
				n := up(r, "--trust", "off")
				r.IP(n.at, "link add mv0 link tap0 address "+extraMAC+" up type macvlan")
				n.awaitProblem("extra MACs", "--trust off")
				n.set("promisc on")
				n.awaitProblem("promiscuous", "--trust off")
				n.expect(extraMAC, toHost)
				n.expect(simctl.HostMAC, toHost)
				n.expect(rig.TAPMAC, toTAP)
				r.IPBatch(n.at, "link delete mv0", "link set tap0 promisc off")
				n.AwaitNoProblem()
			})
		}
	})
}

const (
	customerTag = 0x8100
	serviceTag  = 0x88a8
)

func tagged(frame []byte, kind, vlan uint16) []byte {
	return slices.Insert(slices.Clone(frame), 12, binary.BigEndian.AppendUint32(nil, uint32(kind)<<16|uint32(vlan))...)
}

func TestTrustDecidesWhatMayBeSent(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		own := rig.Probe(simctl.FarMAC, rig.TAPMAC, 0, 64)
		spoofed := [][]byte{rig.Probe(simctl.FarMAC, stranger, 1, 64), rig.Probe(rig.Broadcast, simctl.HostMAC, 2, 64)}
		withTags := [][]byte{tagged(own, customerTag, 7), tagged(own, customerTag, 0), tagged(own, serviceTag, 9)}
		for name, c := range map[string]struct {
			flags           []string
			vlan            uint16
			spoofed, tagged int
		}{
			"on":              {flags: []string{"--trust", "on"}},
			"auto":            {spoofed: len(spoofed)},
			"off":             {flags: []string{"--trust", "off"}, spoofed: len(spoofed), tagged: len(withTags)},
			"off with a VLAN": {flags: []string{"--trust", "off", "--vlan", "7"}, vlan: 7, spoofed: len(spoofed), tagged: len(withTags)},
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, quiet)
				guest := r.container()
				r.Sysctl(guest, "ipv6/conf/default/disable_ipv6", "1")
				// With one queue, frames leave in order.
				n := r.upIn(guest, rig.PID(guest), append(c.flags, "--queues", "1")...)
				frames, marker := slices.Concat(spoofed, withTags), own
				r.Send(r.Frames(guest, rig.TAP), append(slices.Clone(frames), marker)...)
				if c.vlan != 0 {
					marker = tagged(marker, customerTag, c.vlan)
				}
				got, want := r.ReceiveUntil(r.wire, marker), frames[c.spoofed+c.tagged:]
				if !slices.EqualFunc(got, want, slices.Equal) {
					t.Errorf("the wire got\n%x\nwant\n%x", got, want)
				}
				r.Eventually("the drops to be counted", func() bool {
					drops := n.Stats().Tx().Drops
					return drops["spoofed_source"] == uint64(c.spoofed) && drops["tagged"] == uint64(c.tagged)
				})
			})
		}
	})
}
