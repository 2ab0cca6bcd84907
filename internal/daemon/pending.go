package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// liveChange takes a running NIC to what its file declares.
type liveChange struct {
	*runningNIC
	// from is what it returns to after a failure.
	from, to nic.Spec
	err      error
}

// await leaves a change for the restorer's pass.
func (n *runningNIC) await(from, to nic.Spec) {
	n.pending.Store(&liveChange{runningNIC: n, from: from, to: to})
}

// changePending makes the changes that wait at running NICs.
func (r *restorer) changePending(ctx context.Context) {
	var changes []*liveChange
	moving := map[netip.Addr]bool{}
	for _, n := range r.nics.all() {
		if c := n.pending.Swap(nil); c != nil {
			for _, ip := range c.to.GivenAddresses() {
				moving[ip] = moving[ip] || !slices.Contains(c.from.GivenAddresses(), ip)
			}
			changes = append(changes, c)
		}
	}
	// Each step is over for all NICs before the next begins.
	for _, step := range []func(*liveChange){func(c *liveChange) { c.release(moving) }, (*liveChange).make, (*liveChange).conclude} {
		if ctx.Err() != nil {
			return // The next start applies its own file.
		}
		_ = forEachUpTo(parallelWaits, changes, func(c *liveChange) error {
			if ctx.Err() == nil {
				step(c)
				r.progress()
			}
			return nil
		})
	}
}

// release gives up the addresses that move to another NIC, which would find them in use.
func (c *liveChange) release(moving map[netip.Addr]bool) {
	kept := c.entry.get().Settings.Clone()
	kept.Addresses = slices.DeleteFunc(kept.Addresses, func(p netip.Prefix) bool {
		return moving[p.Addr()] && !slices.Contains(c.to.GivenAddresses(), p.Addr())
	})
	kept.Gateways = slices.DeleteFunc(kept.Gateways, func(ip netip.Addr) bool { return nic.CheckReachable([]netip.Addr{ip}, kept.Addresses) != nil })
	if len(kept.Addresses) != len(c.from.Addresses) {
		_ = c.become(kept) // After a failure the other NIC tells of it.
	}
}

func (c *liveChange) make() { c.err = c.become(c.to) }

// conclude undoes all of a change that has failed, unless another NIC has the addresses by now.
func (c *liveChange) conclude() {
	if c.err != nil && c.become(c.from) != nil {
		left := c.entry.get().Settings
		c.err = fmt.Errorf("%w; of its former addresses it has only %v, since the file gives the others to another NIC", c.err, left.Addresses)
		c.err = errors.Join(c.err, c.become(c.from.With(left, []nic.Key{nic.KeyAddresses, nic.KeyGateways})))
	}
	if c.unmet.Store(&c.err); c.err != nil {
		c.log.Warn("the NIC is not as its file declares it", zap.Error(c.err))
	}
}

// become is set, with the default for each setting that wanted leaves out.
func (n *runningNIC) become(wanted nic.Spec) error {
	if keys := n.entry.get().Settings.Differences(wanted); len(keys) != 0 {
		return n.set(control.Wish{Spec: wanted, Named: keys})
	}
	return nil
}

// rename gives the record a file's words for the same port, namespace, link and MAC.
func (n *runningNIC) rename(as nic.Spec) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	return n.entry.update(func(r *store.Record) { r.Settings = r.Settings.WithFixed(as) })
}
