package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// applier makes the declared NICs equal to a file. It removes NICs, and leaves all starts and
// changes to the restorer. It belongs to the goroutine of [Run].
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

// declare notes what a NIC is to be.
func (a applier) declare(d *difference) error {
	if d.table == nil {
		return nil
	}
	wanted, n := d.table.Spec, a.nics.named(d.Name)
	switch {
	case n == nil || !n.entry.get().Declared:
	case n.Status().Attached && !n.hasEnded(0), d.Action == "":
		n.await(n.entry.get().Settings.WithFixed(wanted), wanted)
		return n.rename(wanted)
	default:
		// Without its device it can get no other queues, and it must not come back on the old ones.
		if err := n.Close(); err != nil {
			n.log.Warn("not all was released", zap.Error(err))
		}
		n.changing.Lock()
		n.entry.become(notOurs)
		n.changing.Unlock()
		a.nics.drop(n)
	}
	return a.store(wanted)
}

func (a applier) store(wanted nic.Spec) error {
	defer a.nics.retryNow(wanted.Name)
	return a.withClaim(wanted.Name, func(record store.Record) error {
		if !record.Declared || record.IsUnmade() {
			return store.Write(a.dir, store.Unmade(wanted))
		}
		record.Settings, record.Pending = record.Settings.WithFixed(wanted), nil
		if len(record.Settings.Differences(wanted)) != 0 {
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
	return fmt.Errorf("%w; it has been made anew with its former settings", failure.cause)
}

func isAbsence(err error) bool { return errors.Is(err, errNoPort) || errors.Is(err, errNoNamespace) }

// conclude says what has become of each NIC, in the log too.
func (a applier) conclude(file *declared.File, all []*difference) (o control.Outcome) {
	for _, d := range all {
		n, stopped := a.nics.named(d.Name), a.nics.failureOf(d.Name).cause
		d.absent = nil // That was a forecast.
		switch {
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
