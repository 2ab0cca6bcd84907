package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/verbs"
)

// Steer makes the card's rules match a filter. It creates the new rules before
// it destroys the old, so a frame that both filters pass is never missed. If a
// rule cannot be created, the old rules stay. After any error, call it again.
// The frames must also be let into the card: see [Location.Register].
func (p *Port) Steer(f Filter) error {
	for _, mac := range slices.Concat(f.Unicast, f.Drop) {
		if mac[0]&groupBit[0] != 0 {
			return fmt.Errorf("%s is a multicast address, which the host would lose; use Filter.Multicast", net.HardwareAddr(mac[:]))
		}
	}
	if p.closed.Load() {
		return errPortClosed
	}
	if p.plan.config.SendOnly {
		return errors.New("a port that only sends takes no filter: steer one of its branches")
	}
	// The kernel changes rules under one lock, so a new call would hang behind a
	// stuck one (flow_db->lock in Linux's mlx5_ib).
	if p.removal != nil && !p.removal.finished() {
		return fmt.Errorf("destroy a flow rule: %w", ErrStuck)
	}
	p.forgetRemoved()

	rules := p.plan.steering().rules(f)
	if err := p.createMissing(rules); err != nil {
		return explain(err, 0)
	}
	unwanted := maps.Clone(p.flows)
	for _, r := range rules {
		delete(unwanted, r)
	}
	return explain(p.remove(unwanted), 0)
}

// createMissing creates all the rules that are not installed, or none.
func (p *Port) createMissing(rules []rule) error {
	created := map[rule]*verbs.Flow{}
	for _, r := range rules {
		inner := r.Inner != verbs.Match{}
		if p.flows[r] != nil || inner && p.noInnerMatch {
			continue
		}
		flow, err := p.newFlow(r)
		if err == nil {
			p.flows[r], created[r] = flow, flow
			continue
		}
		if inner && isRefusal(err) {
			p.noInnerMatch = true // the rule for all VXLAN serves
			p.plan.fallBack("inside VXLAN only IPv4 is spread, and only TCP by its ports: the card cannot match inner headers")
			continue
		}
		_ = p.remove(created) // if one stays, the next call finds it
		if r.Copy && errors.Is(err, syscall.EOPNOTSUPP) {
			// A rule that takes instead would cut the host off.
			return fmt.Errorf("rules that copy a frame and leave it to the host are %w: %w; newer firmware may have them", ErrUnsupported, err)
		}
		return fmt.Errorf("%s: %w", r, err)
	}
	return nil
}

// removal is the destruction of some rules.
type removal struct {
	*teardown
	destroyed []rule // to be read once it has finished
}

// remove destroys rules. Those that it cannot destroy stay among the port's.
func (p *Port) remove(flows map[rule]*verbs.Flow) error {
	if len(flows) == 0 {
		return nil
	}
	p.countBeforeRemoving(flows)
	work := &removal{}
	work.teardown = startTeardown(func(t *teardown) {
		p.device.destroyRules(flows, func(r rule, flow *verbs.Flow) {
			err := flow.Close()
			if err == nil {
				work.destroyed = append(work.destroyed, r)
			} else {
				err = fmt.Errorf("%s: %w", r, err)
			}
			t.note(err)
		})
	})
	p.removal = work
	err := work.wait("a flow rule")
	p.forgetRemoved()
	return err
}

func (p *Port) forgetRemoved() {
	if p.removal == nil || !p.removal.finished() {
		return
	}
	for _, r := range p.removal.destroyed {
		delete(p.flows, r)
	}
	p.removal = nil
}

// destroyRules calls destroy for the rules that take frames from the host, and
// then for those that copy. The former go from last to first, so that no flow falls
// to another of them and changes queues.
//
// A copying rule points at the Ethernet driver's first table. While that driver is
// bound or unbound, the kernel walks all such rules without the lock that their
// destruction takes (connect_fwd_rules in Linux), and crashes if one goes meanwhile.
// So they wait until the driver is done.
func (d *device) destroyRules(flows map[rule]*verbs.Flow, destroy func(rule, *verbs.Flow)) {
	const pause, patience = 10 * time.Millisecond, 20 * time.Second
	for _, r := range slices.SortedFunc(maps.Keys(flows), func(a, b rule) int { return cmp.Compare(b.Priority, a.Priority) }) {
		if !r.Copy {
			destroy(r, flows[r])
		}
	}
	deadline := time.Now().Add(patience)
	for r, flow := range flows {
		if !r.Copy {
			continue
		}
		for !d.events.deviceIsGone() && d.location.device.function.ethernetIsChanging() && time.Now().Before(deadline) {
			time.Sleep(pause)
		}
		destroy(r, flow)
	}
}

// Rules describes the installed rules in words, by priority.
func (p *Port) Rules() []string {
	p.forgetRemoved()
	words := make([]string, 0, len(p.flows))
	for r := range p.flows {
		words = append(words, r.String())
	}
	slices.Sort(words)
	return words
}
