package policy

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
	"github.com/rdmatap/rdmatap/test/proptest"
)

func TestMain(m *testing.M) {
	if err := proptest.SetDefaults(3000); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	pinnedMAC = mlx5.MAC{2, 0, 0, 0, 0, 1}
	someMACs  = []mlx5.MAC{pinnedMAC, {2, 0, 0, 0, 0, 2}, {2, 0, 0, 0, 0, 3}, {2, 0, 0, 0, 0, 4}}
	errStep   = errors.New("the step failed")
	errHosts  = errors.New("the host has it")
)

// model is a NIC, its port and its host, written from what each of them does.
type model struct {
	t        *rapid.T
	settings Settings
	o        Observation
	// hosts are the addresses that the host uses.
	hosts map[mlx5.MAC]bool
	// rules is what the card passes. It differs from o.Installed after a failed destroy.
	rules mlx5.Filter
	// flaky lets steps fail, and steps counts those that were taken.
	flaky bool
	steps int
	// chosenMTU is the latest that the user set, the parent could carry, and a round saw.
	chosenMTU int
}

func newModel(t *rapid.T) *model {
	return &model{
		t:        t,
		settings: Settings{Trust: rapid.SampledFrom([]nic.Trust{nic.TrustAuto, nic.TrustOn, nic.TrustOff}).Draw(t, "trust"), PinnedMAC: pinnedMAC},
		o: Observation{
			TAP: netlinkwatch.State{MAC: pinnedMAC, MTU: 1500, Up: true}, Parent: netlinkwatch.State{MTU: 1500},
			Given: Given{Applied: nic.Applied{MAC: pinnedMAC, MTU: nic.MTU{Wanted: 1500}}, SetUp: true}, Attached: true, Linked: true,
		},
		hosts: map[mlx5.MAC]bool{}, chosenMTU: 1500,
	}
}

func (m *model) fails() bool {
	m.steps++
	if m.steps > 1000 {
		m.t.Fatal("the round does not end")
	}
	return m.flaky && rapid.IntRange(0, 3).Draw(m.t, "failure") == 0
}

func (m *model) Observe() Observation { return m.o }

func (m *model) Decided(plan *Plan) { m.o.Given.MTU = plan.MTU }

func (m *model) SetMAC(mac mlx5.MAC) error {
	if m.fails() {
		return errStep
	}
	m.o.TAP.MAC, m.o.Given.MAC = mac, mac
	return nil
}

func (m *model) SetMTU(mtu int) error {
	if m.fails() {
		return errStep
	}
	m.o.TAP.MTU, m.o.Given.Imposed = mtu, mtu
	return nil
}

func (m *model) SetUp() error {
	if m.fails() {
		return errStep
	}
	m.o.TAP.Up, m.o.Given.SetUp = true, true
	return nil
}

func (m *model) SetOffload(on bool) error {
	if m.fails() {
		return errStep
	}
	m.o.Given.Offload = on
	return nil
}

func (m *model) SetQueueLength() error {
	if m.fails() {
		return errStep
	}
	m.o.TAP.NoQueue = false
	return nil
}

// check fails for a filter that would take or show what is not the TAP's.
func (m *model) check(filter mlx5.Filter) {
	for _, mac := range MACsOf(filter) {
		if m.hosts[mac] || !slices.Contains(m.o.Claimed, mac) {
			m.t.Fatalf("%x is steered; the host has it: %t; claimed: %x", mac, m.hosts[mac], m.o.Claimed)
		}
		if m.settings.Trust == nic.TrustOff && mac != pinnedMAC {
			m.t.Fatalf("%x is steered to an untrusted TAP", mac)
		}
	}
	if filter.Promiscuous && (m.settings.Trust == nic.TrustOff || m.settings.Trust == nic.TrustAuto && m.o.TAP.Foreign) {
		m.t.Fatal("a container gets the host's frames")
	}
}

func (m *model) NewQueues(maxFrame int, filter mlx5.Filter) error {
	m.check(filter)
	if m.fails() {
		return errStep
	}
	m.o.Queues = Queues{State: QueuesServing, MaxFrame: maxFrame}
	m.o.Installed, m.rules, m.o.RulesInDoubt = filter, filter, false
	return nil
}

func (m *model) Claim(mac mlx5.MAC) {
	switch {
	case m.fails():
		m.o.Refused[mac] = errStep
	case m.hosts[mac]:
		m.o.Refused[mac] = errHosts
	default:
		m.o.Claimed = append(m.o.Claimed, mac)
	}
}

func (m *model) Steer(filter mlx5.Filter) error {
	m.check(filter)
	if m.fails() {
		if rapid.Bool().Draw(m.t, "the new rules were made, and an old one stays") {
			m.rules.Unicast = slices.Concat(m.rules.Unicast, filter.Unicast)
		}
		m.o.RulesInDoubt = true
		return errStep
	}
	m.o.Installed, m.rules, m.o.RulesInDoubt = filter, filter, false
	return nil
}

func (m *model) Release(mac mlx5.MAC) error {
	if slices.Contains(MACsOf(m.o.Installed), mac) {
		m.t.Fatalf("%x is released while it is steered", mac)
	}
	if m.fails() {
		return errStep
	}
	m.o.Claimed = slices.DeleteFunc(m.o.Claimed, func(other mlx5.MAC) bool { return other == mac })
	return nil
}

func (m *model) SetCarrier(on bool) error {
	if m.fails() {
		return errStep
	}
	m.o.Given.Carrier, m.o.TAP.Carrier = on, on
	return nil
}

func (m *model) round(flaky bool) (Plan, error) {
	m.flaky, m.steps, m.o.Refused = flaky, 0, map[mlx5.MAC]error{}
	for _, mac := range m.o.Claimed {
		if m.hosts[mac] {
			m.o.Refused[mac] = errHosts
		}
	}
	return Round(m.settings, m)
}

// disturb changes one thing, as the TAP's user, the host or the card would.
func (m *model) disturb() {
	t, tap := m.t, &m.o.TAP
	mac := func() mlx5.MAC { return rapid.SampledFrom(someMACs).Draw(t, "MAC") }
	mtu := func() int { return rapid.SampledFrom([]int{1200, 1500, 4000, 9000}).Draw(t, "MTU") }
	changes := []func(){
		func() { tap.MAC = mac() },
		func() { tap.Up = !tap.Up },
		func() { tap.Carrier = !tap.Carrier },
		func() { tap.Promiscuous = !tap.Promiscuous },
		func() { tap.Foreign = !tap.Foreign },
		func() { tap.NoQueue = true },
		func() { m.settings.Offload = !m.settings.Offload },
		func() { m.o.Given.SetUp = false },
		func() { m.o.Guests = []Guest{{MAC: mac()}} },
		func() { m.o.Elsewhere = []mlx5.MAC{mac()} },
		func() {
			tap.Unicast = slices.DeleteFunc(slices.Clone(someMACs), func(mlx5.MAC) bool { return rapid.Bool().Draw(t, "unlisted") })
		},
		func() {
			// A choice that equals what the loop has set cannot be told from that.
			if chosen := mtu(); chosen != m.o.Given.Imposed && chosen != tap.MTU && m.o.Attached {
				tap.MTU = chosen
				if chosen <= m.o.Parent.MTU {
					m.chosenMTU = chosen
				}
				_, _ = m.round(false)
			}
		},
		func() { m.o.Parent.MTU = mtu() },
		func() { taken := mac(); m.hosts[taken] = !m.hosts[taken] },
		func() { m.o.Linked = !m.o.Linked },
		func() { m.o.Looped = !m.o.Looped },
		func() {
			if m.o.Queues.State != QueuesMissing {
				m.o.Queues.State = rapid.SampledFrom([]QueueState{QueuesFailed, QueuesOutdated}).Draw(t, "queues")
			}
		},
		func() {
			m.o.Attached = !m.o.Attached
			m.o.Queues, m.o.Installed, m.rules, m.o.Claimed, m.o.RulesInDoubt = Queues{}, mlx5.Filter{}, mlx5.Filter{}, nil, false
		},
	}
	changes[rapid.IntRange(0, len(changes)-1).Draw(t, "change")]()
}

// wanted is the addresses that the card is to take, by the table of the security page.
func (m *model) wanted() (macs []mlx5.MAC) {
	tap := m.o.TAP
	for _, mac := range someMACs {
		asked := slices.Contains(tap.Unicast, mac) || slices.Contains(m.o.Guests, Guest{MAC: mac})
		listed := asked && !slices.Contains(m.o.Elsewhere, mac) && tap.Up && !m.o.Looped && m.settings.Trust != nic.TrustOff
		if !m.hosts[mac] && (mac == tap.MAC || listed) {
			macs = append(macs, mac)
		}
	}
	return macs
}

func sorted(macs []mlx5.MAC) []mlx5.MAC {
	return slices.SortedFunc(slices.Values(macs), func(a, b mlx5.MAC) int { return slices.Compare(a[:], b[:]) })
}

func TestAQuietWorldEndsInTheWantedState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		for range rapid.IntRange(0, 60).Draw(t, "disturbances") {
			m.disturb()
			if rapid.Bool().Draw(t, "a round") {
				_, _ = m.round(true)
			}
		}

		m.o.Attached = true
		plan, err := m.round(false)
		if err != nil {
			t.Fatal(err)
		}
		o := m.o
		passes := o.TAP.Up && !o.Looped
		switch want := m.wanted(); {
		case !slices.Equal(sorted(MACsOf(m.rules)), want) || !slices.Equal(sorted(o.Claimed), want):
			t.Fatalf("the rules are %+v and the claims %x, want %x", m.rules, o.Claimed, want)
		case m.rules.Multicast != passes || passes && len(m.rules.Drop) != 0 || !passes && len(m.rules.Unicast) != 0:
			t.Fatalf("the rules are %+v for %+v", m.rules, o)
		case m.settings.Trust == nic.TrustOff && o.TAP.MAC != pinnedMAC:
			t.Fatalf("an untrusted TAP has kept %x", o.TAP.MAC)
		case o.TAP.MTU != min(m.chosenMTU, o.Parent.MTU):
			t.Fatalf("the MTU is %d, after a choice of %d on a parent of %d", o.TAP.MTU, m.chosenMTU, o.Parent.MTU)
		case plan.Unmet || o.Given.Offload != m.settings.Offload || !o.Given.SetUp:
			t.Fatalf("the TAP has been given %+v for %+v", o.Given, m.settings)
		case o.TAP.NoQueue:
			t.Fatal("the TAP has kept a txqueuelen of 0")
		case o.Queues.State != QueuesServing || o.Queues.MaxFrame < o.Parent.MTU:
			t.Fatalf("the queues are %+v", o.Queues)
		case o.TAP.Up && o.TAP.Carrier != (o.Linked && !o.Looped):
			t.Fatalf("the carrier is wrong in %+v", o)
		case len(plan.Problems)+len(plan.Stops) == 0 && (!passes || !o.Linked || m.hosts[o.TAP.MAC]):
			t.Fatalf("nothing can flow in %+v, and there is no problem", o)
		}
		m.check(m.rules)

		// Only the refused claims are tried again.
		_, _ = m.round(false)
		if m.steps != len(m.o.Refused) {
			t.Fatalf("another round took %d steps", m.steps)
		}
	})
}

func TestAJoiningNICLeavesTheTAPAlone(t *testing.T) {
	next := someMACs[2]
	plan := Decide(Settings{Trust: nic.TrustOff, PinnedMAC: pinnedMAC, HandsOff: true, KeepClaimed: []mlx5.MAC{next}}, Observation{
		TAP: netlinkwatch.State{MAC: someMACs[1], MTU: 9000, Up: true, Carrier: true, NoQueue: true}, Parent: netlinkwatch.State{MTU: 1500},
		Attached: true, Claimed: []mlx5.MAC{next},
	})
	if plan.SetMAC || plan.SetMTU != 0 || plan.SetQueueLength || plan.SetCarrier || len(plan.Release) != 0 {
		t.Errorf("got %+v", plan)
	}
}

func TestASocketHoldsItsMACOnlyWhileItsGuestRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.settings.Socket = true
		for range 6 {
			runs, taken := rapid.Bool().Draw(t, "runs"), len(m.o.Claimed) == 0 && rapid.Bool().Draw(t, "taken")
			m.o.TAP.Up, m.hosts[pinnedMAC] = runs, taken
			plan, err := m.round(false)
			holds := runs && !taken
			if err != nil || (len(m.o.Claimed) != 0) != holds || (len(MACsOf(m.rules)) != 0) != holds || plan.Carrier != holds {
				t.Fatalf("%v; the rules are %+v and the claims %x, with carrier %v", err, m.rules, m.o.Claimed, plan.Carrier)
			}
		}
	})
}

func TestTheLargestFrameIsWhatTheBuffersHold(t *testing.T) {
	plan := Decide(Settings{}, Observation{
		TAP: netlinkwatch.State{MTU: 9000}, Parent: netlinkwatch.State{MTU: 9000}, Attached: true,
		Queues: Queues{State: QueuesServing, MaxFrame: 4096, TooLarge: 9022, TooLargeErr: errStep},
	})
	if plan.NewQueues != 0 || plan.MaxFrame != 4096 || !errors.Is(errors.Join(plan.Problems...), errStep) {
		t.Errorf("got %+v", plan)
	}
}
