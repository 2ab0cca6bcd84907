package sim_test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// The actions of the probe's "rule-with".
const dropAction, countAction = 1, 2

const otherMAC = "02:00:00:00:07:07"

// arrive sends a frame of 64 bytes to each address, and waits until the card has dealt with them.
func arrive(sim *simtest.Sim, addresses ...string) simctl.Counters {
	wire, want := sim.Wire(), sim.Counters().Port.FromWire+uint64(len(addresses))
	for _, address := range addresses {
		sim.Must(wire.Send(tcpFrame(address, 10)))
	}
	return sim.Await("the frames", func(c simctl.Counters) bool { return c.Port.FromWire == want })
}

func (p *probe) expectCount(counters, frames int) {
	p.t.Helper()
	const withFCS = 64 + 4
	if got, want := p.ask("read", counters, 2), []int{0, frames, frames * withFCS}; !slices.Equal(got, want) {
		p.t.Fatalf("the error, packets and bytes are %v, want %v", got, want)
	}
}

func expectViolations(t *testing.T, sim *simtest.Sim, want ...simctl.ViolationKind) {
	t.Helper()
	if got := sim.TakeViolations(); !slices.EqualFunc(got, want, func(v simctl.Violation, kind simctl.ViolationKind) bool { return v.Kind == kind }) {
		t.Errorf("the violations are %v, want %v", got, want)
	}
}

func TestCountersCountWhatHitsTheirRules(t *testing.T) {
	sim := quietLab(t, simctl.Config{NoFlowControl: true})
	p := startProbe(t, sim, 0)
	p.expect(0, "post", 1, 1024)
	p.expect(0, "counters", 0, 0)
	p.expect(int(unix.EINVAL), "read", 0, 2)
	p.expect(0, "rule-with", countAction, 0, match(clientMAC, broadcast)...)
	p.expect(0, "rule-with", countAction|dropAction, 0, match(otherMAC, broadcast)...)
	c := arrive(sim, clientMAC, clientMAC, otherMAC, simctl.HostMAC)
	if c.Receive.Frames != 1 || c.Receive.OutOfBuffer != 1 || c.Port.DroppedByRule != 1 || c.Objects.FlowCounters != 1 {
		t.Errorf("the card has %+v", c)
	}
	p.expectCount(0, 3)
	if r := sim.Rules(); r[0].DropAction || !r[1].DropAction || !r[0].Counts || !r[1].Counts {
		t.Errorf("the rules are %v", r)
	}
	p.expect(int(unix.EINVAL), "read", 0, 1)

	p.expect(0, "destroy-rule", 0, 0)
	p.expect(int(unix.EBUSY), "destroy-counters", 0, 0)
	p.expect(0, "destroy-rule", 1, 0)
	p.expect(int(unix.EINVAL), "read", 0, 2)
	p.expect(0, "rule-with", countAction, 0, match(clientMAC, broadcast)...)
	p.expectCount(0, 3)
	p.expect(0, "destroy-rule", 2, 0)
	p.expect(0, "destroy-counters", 0, 0)
	expectViolations(t, sim, simctl.BadState, simctl.BadCommand, simctl.DestroyOrder)
}

func TestIdenticalRulesHaveOneActionAndOneCounter(t *testing.T) {
	sim := quietLab(t, simctl.Config{NoFlowControl: true})
	first, second, rule := startProbe(t, sim, 0), startProbe(t, sim, 0), match(clientMAC, broadcast)
	first.expect(0, "counters", 0, 0)
	second.expect(0, "counters", 0, 0)
	first.expect(0, "rule-with", countAction, 0, rule...)
	first.expect(int(unix.EINVAL), "rule-with", countAction, 0, rule...)
	second.expect(int(unix.EINVAL), "rule-with", countAction, 0, rule...)
	second.expect(int(unix.EEXIST), "rule-with", dropAction, 0, rule...)
	second.expect(0, "rule", 0, 0, rule...)
	arrive(sim, clientMAC)
	first.expectCount(0, 1)

	first.kill()
	sim.Await("the first client to go", func(c simctl.Counters) bool { return c.Objects.Contexts == 1 })
	second.expect(0, "rule-with", countAction, 0, rule...)
	arrive(sim, clientMAC)
	second.expectCount(0, 1)
	expectViolations(t, sim, simctl.BadRule)
}

func TestDropEndsTheSearchEvenWithDontTrap(t *testing.T) {
	sim := quietLab(t, simctl.Config{})
	startProbe(t, sim, 0).expect(0, "rule-with", dropAction, dontTrap, match(clientMAC, broadcast)...)
	if c := arrive(sim, clientMAC).Port; c.DroppedByRule != 1 || c.ToHost != 0 {
		t.Errorf("the port has %+v", c)
	}
}

func TestCardsWithoutAnActionRefuseTheRule(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		card       simctl.Config
		lacks, has int
	}{
		"old":            {simctl.Config{Profile: simctl.Old}, countAction, dropAction},
		"NoFlowCounters": {simctl.Config{NoFlowCounters: true}, countAction, dropAction},
		"NoDropAction":   {simctl.Config{NoDropAction: true}, dropAction, countAction},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProbe(t, quietLab(t, test.card), 0)
			p.expect(0, "counters", 0, 0)
			p.expect(int(unix.EINVAL), "rule-with", test.lacks, 0, match(clientMAC, broadcast)...)
			p.expect(0, "rule-with", test.has, 0, match(clientMAC, broadcast)...)
		})
	}
}
