package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// applier makes the declared NICs equal to a file. It removes and changes those that run, and
// leaves all starts to the restorer. It belongs to the goroutine of [Run].
type applier struct{ *restorer }

// apply returns the restorer's channel too.
func (a applier) apply(ctx context.Context, file *declared.File, all []*difference) (control.Outcome, <-chan time.Time) {
	each := func(work func(*difference) error) {
		_ = forEachUpTo(parallelWaits, all, func(d *difference) error {
			if d.failure == nil && ctx.Err() == nil {
				d.failure = work(d)
				a.progress()
			}
			return nil
		})
	}
	// One NIC may get what another gives up.
	each(a.removeIfAsked)
	moving := movingAddresses(all)
	each(func(d *difference) error { return a.release(d, moving) })
	each(a.declare)
	again := a.run(ctx)

	each(a.checkReplaced)
	if slices.ContainsFunc(all, func(d *difference) bool { return d.Action == control.ActionReplace && d.failure != nil }) {
		again = a.run(ctx)
	}
	return a.conclude(file, all), again
}

// withClaim keeps `down` and `add` away from the record of a NIC that does not run.
func (a applier) withClaim(name string, work func(store.Record) error) error {
	claim, err := claimPatiently(store.SeatOf(a.dir, name))
	if err != nil {
		return err
	}
	record, err := store.Read(a.dir, name)
	if err == nil && !record.Declared && !record.Transient {
		err = errors.New("another NIC has just taken the name")
	} else {
		err = work(record)
	}
	return errors.Join(err, claim.Release())
}

func (a applier) removeIfAsked(d *difference) error {
	if d.Action != control.ActionRemove && d.Action != control.ActionReplace {
		return nil
	}
	if n := a.nics.named(d.Name); n != nil && n.entry.get().Declared {
		if err := n.remove(); !errors.Is(err, control.ErrNotRunning) {
			return err
		}
	}
	return a.withClaim(d.Name, func(record store.Record) error {
		if !record.Declared {
			return nil
		}
		left, err := a.taps().Locate(record)
		if err != nil {
			return err
		}
		return store.RemoveDeclared(a.dir, record, left)
	})
}

// movingAddresses lists those that a live change is to give, and that their NIC does not have yet.
func movingAddresses(all []*difference) (ips []netip.Addr) {
	for _, d := range all {
		if d.Action == control.ActionChange {
			had := d.stored.Settings.GivenAddresses()
			ips = append(ips, slices.DeleteFunc(d.wanted.GivenAddresses(), func(ip netip.Addr) bool { return slices.Contains(had, ip) })...)
		}
	}
	return ips
}

// release takes from a NIC the addresses that move to another, which would find them in use.
func (a applier) release(d *difference, moving []netip.Addr) error {
	n, had := a.nics.named(d.Name), d.stored.Settings
	kept := had.Clone()
	kept.Addresses = slices.DeleteFunc(kept.Addresses, func(p netip.Prefix) bool {
		return slices.Contains(moving, p.Addr()) && !slices.Contains(d.wanted.GivenAddresses(), p.Addr())
	})
	if n == nil || d.Action != control.ActionChange || len(kept.Addresses) == len(had.Addresses) {
		return nil
	}
	kept.Gateways = slices.DeleteFunc(kept.Gateways, func(ip netip.Addr) bool { return nic.CheckReachable([]netip.Addr{ip}, kept.Addresses) != nil })
	return n.become(kept)
}

// declare changes a NIC that runs. For any other it stores what the restorer is to start.
func (a applier) declare(d *difference) error {
	if d.table == nil {
		return nil
	} else if n := a.nics.named(d.Name); n != nil && n.entry.get().Declared && !n.hasEnded(0) {
		return n.become(d.wanted)
	}
	if d.Action == control.ActionReplace {
		d.wanted = d.table.Spec
	}
	return a.store(d.wanted)
}

func (a applier) store(wanted nic.Spec) error {
	defer a.nics.retryNow(wanted.Name)
	return a.withClaim(wanted.Name, func(record store.Record) error {
		switch {
		case !record.Declared || record.IsUnmade():
			record = store.Unmade(wanted)
		case len(record.Settings.Differences(wanted)) == 0:
			record.Pending = nil
		default:
			record.Pending = &wanted
		}
		return store.Write(a.dir, record)
	})
}

// checkReplaced has the former NIC made again if the new one cannot be.
func (a applier) checkReplaced(d *difference) error {
	failure := a.nics.failureOf(d.Name)
	if d.Action != control.ActionReplace || failure.cause == nil || isAbsence(failure.cause) {
		return nil
	}
	if err := a.store(d.stored.Settings); err != nil {
		return errors.Join(failure.cause, err)
	}
	return fmt.Errorf("%w; it has a new TAP with its former settings", failure.cause)
}

func isAbsence(err error) bool { return errors.Is(err, errNoPort) || errors.Is(err, errNoNamespace) }

// conclude says what has become of each NIC, in the log too.
func (a applier) conclude(file *declared.File, all []*difference) (o control.Outcome) {
	for _, d := range all {
		n, stopped := a.nics.named(d.Name), a.nics.failureOf(d.Name).cause
		switch d.absent = nil; {
		case d.failure != nil && n != nil:
			n.unmet.Store(&d.failure)
		case d.failure != nil || d.table == nil:
		case n != nil:
			d.failure = n.whyUnmet()
		case isAbsence(stopped):
			d.absent = stopped
		case stopped != nil:
			d.failure = fmt.Errorf("%w; the daemon goes on trying", stopped)
		}
	}
	o = outcomeOf(file, all)
	for _, change := range o.Changes {
		a.log.Info("applied: " + change.String())
	}
	for _, failure := range o.Failures {
		a.log.Error(failure)
	}
	return o
}

func outcomeOf(file *declared.File, all []*difference) (o control.Outcome) {
	for _, d := range all {
		switch {
		case d.failure != nil && d.table == nil:
			o.Failures = append(o.Failures, fmt.Sprintf("remove the NIC %q: %v", d.Name, d.failure))
		case d.failure != nil:
			o.Failures = append(o.Failures, file.Blame(d.table, d.failure).Error())
		case d.Action != "":
			o.Changes = append(o.Changes, d.Change)
		}
		if d.absent != nil {
			o.Waiting = append(o.Waiting, fmt.Sprintf("the NIC %q waits, since %v", d.Name, d.absent))
		}
	}
	return o
}
