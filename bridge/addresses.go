package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// addresses owns the TAP's IP addresses and routes. Probing and waiting take long, so
// plan, probe, give and await run beside the loop, one at a time.
type addresses struct {
	tap      endpoint.IP
	log      *eventlog.Log
	registry engine.Registry
	// checkHost fails if the host has an address. It hears a probe only where the port loops frames back.
	checkHost func(netip.Addr) error
	// changed is called when given has, so that the port's guards learn of it.
	changed func()

	// given is the Spec whose addresses the TAP was last given.
	given atomic.Pointer[nic.Spec]
	// found is the TAP as it was before the last change.
	found policy.AddressedTAP
	// giving has those that are being added, and that give itself will announce.
	giving   atomic.Pointer[[]netip.Addr]
	unusable atomic.Pointer[unusable]
}

// unusable says why one of a Spec's addresses cannot be bound.
type unusable struct {
	addresses []netip.Prefix
	err       error
}

// addressChange is a planned change of addresses and gateways.
type addressChange struct {
	policy.Addressing
	to    nic.Spec
	found policy.AddressedTAP
	// fresh are the addresses that are new to the TAP. Unless probed is set, they are probed for later.
	fresh  []netip.Addr
	probed bool
}

// plan returns a change even beside an error.
func (a *addresses) plan(to nic.Spec, named []nic.Key, up bool) (c *addressChange, err error) {
	c = &addressChange{to: to, found: policy.AddressedTAP{Up: up}}
	var readErr error
	given := *a.given.Load()
	if len(given.Addresses)+len(to.Addresses)+len(to.Gateways) != 0 {
		c.found.Addresses, readErr = a.tap.Addresses()
	}
	c.Addressing, err = policy.PlanAddresses(given, to, named, c.found)
	c.fresh = policy.LeftOut(policy.IPs(c.Add), policy.IPs(c.found.Addresses))
	return c, cmp.Or(readErr, err)
}

// probe fails if another machine has an address that is new to the TAP.
func (a *addresses) probe(c *addressChange) error {
	if len(c.fresh) == 0 {
		return nil
	}
	for _, ip := range c.fresh {
		if err := a.checkHost(ip); errors.Is(err, parent.ErrInUse) {
			return nic.Cure(fmt.Errorf("%w: choose another address", err), nic.KeyAddresses, "")
		} else if err != nil {
			return err
		}
	}
	taken, err := a.tap.Probe(c.fresh)
	if len(taken) != 0 {
		return nic.Cure(a.refusalOf(taken[0]), nic.KeyAddresses, "")
	} else if errors.Is(err, endpoint.ErrNoCarrier) {
		return nil
	}
	c.probed = true
	return err
}

func (a *addresses) refusalOf(taken endpoint.TakenError) error {
	if a.registry != nil && len(taken.MAC) == 6 {
		if owner := a.registry.Owner([6]byte(taken.MAC)); owner != "" {
			return fmt.Errorf("%w, the rdmatap NIC %q: choose another address", taken, owner)
		}
	}
	return fmt.Errorf("%w: choose another address or, if that is a proxy which answers for any, add it afterwards with `ip address add`", taken)
}

// give makes a change. It announces the new addresses once they are routed, and no other
// link answers for them.
func (a *addresses) give(c addressChange) error {
	a.giving.Store(&c.fresh)
	defer a.giving.Store(nil)
	// After a failure, too, the way back starts from here.
	a.given.Store(&c.to)
	a.changed()
	a.found = c.found
	err := errors.Join(each(c.RemoveFirst, a.tap.RemoveAddress), each(c.Add, a.tap.AddAddress), each(c.RemoveGateways, a.tap.RemoveGateway))
	if err == nil {
		err = errors.Join(each(c.Remove, a.tap.RemoveAddress), each(c.AddGateways, a.tap.AddGateway))
	}
	if err != nil {
		return err
	}
	a.tap.Settle()
	if c.probed {
		a.announce()
	} else {
		a.tap.Introduce(c.fresh, a.warnOfConflict)
	}
	return nil
}

// giveBack undoes the last change. The TAP has again what it had, whoever gave it that.
func (a *addresses) giveBack(before nic.Spec) error {
	c := addressChange{to: before}
	c.Addressing, _ = policy.PlanAddresses(*a.given.Load(), before, nil, a.found) // There is no alternative.
	c.Add = slices.DeleteFunc(c.Add, func(p netip.Prefix) bool { return !slices.Contains(a.found.Addresses, p) })
	c.Remove = policy.LeftOut(c.Remove, a.found.Addresses)
	c.probed = len(c.Add) != 0
	return a.give(c)
}

func ipv6Of(s nic.Spec) ([]netip.Prefix, []netip.Addr) {
	return slices.DeleteFunc(slices.Clone(s.Addresses), func(p netip.Prefix) bool { return p.Addr().Is4() }),
		slices.DeleteFunc(slices.Clone(s.Gateways), netip.Addr.Is4)
}

// restoreIPv6 gives back what a low MTU has taken.
func (a *addresses) restoreIPv6() {
	addresses, gateways := ipv6Of(*a.given.Load())
	if err := errors.Join(each(addresses, a.tap.AddAddress), each(gateways, a.tap.AddGateway)); err != nil {
		a.log.Failure("cannot give the TAP its IPv6 addresses again", err)
	}
}

func each[T any](items []T, step func(T) error) (err error) {
	for _, item := range items {
		err = errors.Join(err, step(item))
	}
	return err
}

// announce tells the neighbours where the TAP's addresses are. Without that they only learn it later.
func (a *addresses) announce() {
	if err := a.tap.Announce(); err != nil {
		a.log.Warn("cannot announce the TAP's addresses", zap.Error(err))
	}
}

// introduce tells the neighbours of addresses that the TAP's user has added.
func (a *addresses) introduce(added []netip.Addr) {
	if giving := a.giving.Load(); giving != nil {
		added = policy.LeftOut(added, *giving)
	}
	a.tap.Introduce(added, a.warnOfConflict)
}

func (a *addresses) warnOfConflict(taken endpoint.TakenError) {
	a.log.Failure("the TAP has an address of another machine, and does not announce it", fmt.Errorf("%w: remove it from one of them", taken))
}

// await notes a problem unless a service can bind the addresses. With patience it first
// waits for that. Without carrier there is nothing to wait for.
func (a *addresses) await(carrier, patience bool) {
	a.unusable.Store(nil)
	if !carrier {
		return
	}
	var limit time.Duration
	if patience { // Linux waits up to a second before it probes for a duplicate, and one after.
		limit = 5 * time.Second
	}
	given := a.given.Load().Addresses
	if err := a.tap.AwaitAddresses(given, limit); err != nil {
		a.unusable.Store(&unusable{given, err})
	}
}

// recheck looks at addresses that were unusable, and reports whether there were any.
func (a *addresses) recheck() bool {
	was := a.unusable.Load()
	if was == nil {
		return false
	}
	var now *unusable
	if err := a.tap.AwaitAddresses(was.addresses, 0); err != nil {
		now = &unusable{was.addresses, err}
	}
	a.unusable.CompareAndSwap(was, now)
	return true
}

// route says which links are to have their addresses routed: a TAP at home and those
// above it. hostLinks has the segment of each of the host's own.
func (a *addresses) route(l *link, s nic.Spec, hostLinks map[int]parent.Segment) {
	var links []routing.Link
	add := func(index int, segment parent.Segment) {
		beside := slices.DeleteFunc(slices.Sorted(maps.Keys(hostLinks)), func(link int) bool { return hostLinks[link] != segment })
		links = append(links, routing.Link{Index: index, TAP: l.Index, HostLinks: beside, Unmanaged: s.NoPolicyRouting})
	}
	if !l.Foreign && !s.AwaitsMove {
		add(l.Index, segmentOf(s))
		for _, upper := range l.uppers {
			if !upper.Hosts {
				add(upper.Index, upper.Segment)
			}
		}
	}
	a.tap.Want(links)
}

func (a *addresses) problems(s nic.Spec, mtu int) (problems []error) {
	if lost, _ := ipv6Of(s); len(lost) != 0 && mtu < nic.MinIPv6MTU {
		problems = append(problems, fmt.Errorf("the TAP has no IPv6 addresses while its MTU is below %d", nic.MinIPv6MTU))
	}
	if u := a.unusable.Load(); u != nil {
		problems = append(problems, u.err)
	}
	for _, err := range a.tap.Problems() {
		problems = append(problems, nic.Cure(fmt.Errorf("%w; or do the routing yourself", err), nic.KeyNoPolicyRouting, ""))
	}
	return problems
}
