package policy

import (
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

func TestFirstMTU(t *testing.T) {
	for _, c := range []struct {
		created           bool
		now, parent, want int
	}{{true, 1500, 9000, 9000}, {true, 1500, 1 << 20, nic.MaxMTU}, {false, 1300, 9000, 1300}, {false, 9000, 1500, 1500}} {
		if got := FirstMTU(c.created, c.now, c.parent); got != c.want {
			t.Errorf("%+v: %d", c, got)
		}
	}
}

func TestPlanMTU(t *testing.T) {
	for _, c := range []struct {
		name                         string
		settings                     Settings
		wanted, imposed, now, parent int
		gone                         bool
		// These are of the plan.
		set, remembers int
		problem        bool
	}{
		{name: "at rest", wanted: 1400, now: 1400, parent: 1500, remembers: 1400},
		{name: "nothing is known", now: 1400, parent: 1500, remembers: 1400},
		{name: "the user chooses", wanted: 1400, imposed: 1400, now: 1300, parent: 1500, remembers: 1300},
		{name: "the user goes too high", wanted: 1400, now: 9000, parent: 1500, set: 1400, remembers: 1400},
		{name: "the parent drops", wanted: 9000, now: 9000, parent: 1500, set: 1500, remembers: 9000, problem: true},
		{name: "it stays low", wanted: 9000, imposed: 1500, now: 1500, parent: 1500, remembers: 9000, problem: true},
		{name: "it returns in part", wanted: 9000, imposed: 1500, now: 1500, parent: 4000, set: 4000, remembers: 9000, problem: true},
		{name: "it returns", wanted: 9000, imposed: 1500, now: 1500, parent: 9000, set: 9000, remembers: 9000},
		{name: "the user chooses meanwhile", wanted: 9000, imposed: 1500, now: 1300, parent: 1500, remembers: 1300},
		{name: "the user chooses without a parent", wanted: 1400, now: 9000, parent: 1500, gone: true, remembers: 1400},
		{name: "an order beats the user", settings: Settings{AskedMTU: 1400}, wanted: 1300, now: 1300, parent: 1500, set: 1400, remembers: 1400},
		{name: "an order waits for the commit", settings: Settings{AskedMTU: 1400, HandsOff: true}, wanted: 1300, now: 1300, parent: 1500, remembers: 1300},
		{name: "a drop is the predecessor's to follow", settings: Settings{HandsOff: true}, wanted: 9000, now: 9000, parent: 1500, remembers: 9000, problem: true},
		{name: "the predecessor has followed it", settings: Settings{HandsOff: true}, wanted: 9000, now: 1500, parent: 1500, remembers: 9000, problem: true},
		{name: "an earlier run has followed it", settings: Settings{Trial: true}, wanted: 9000, now: 1500, parent: 1500, remembers: 9000, problem: true},
	} {
		var plan Plan
		plan.planMTU(c.settings, Observation{
			TAP: netlinkwatch.State{MTU: c.now}, Parent: netlinkwatch.State{MTU: c.parent}, Attached: !c.gone,
			Given: Given{Applied: nic.Applied{MTU: nic.MTU{Wanted: c.wanted, Imposed: c.imposed}}},
		})
		if plan.SetMTU != c.set || plan.MTU.Wanted != c.remembers || (len(plan.Problems) != 0) != c.problem {
			t.Errorf("%s: sets %d, remembers %+v, has the problems %v", c.name, plan.SetMTU, plan.MTU, plan.Problems)
		}
	}
}
