package daemon

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/rdmatap/rdmatap/internal/daemon/metrics"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

// readings describes the NICs for a scrape. `serve` also speaks for the stored ones that no daemon
// runs. It finds those in the run directory, since its list of them is empty until it has tried each.
func (d *daemon) readings() (running []metrics.NIC, stopped []metrics.StoppedNIC) {
	runs := map[string]bool{}
	for _, n := range d.nics.all() {
		runs[n.name] = true
		running = append(running, metrics.NIC{Status: n.Status(), Stats: n.Stats(), Owner: n.entry.get().Owner})
	}
	if !d.Role.bringsBack {
		return running, nil
	}
	names, _ := store.Names(d.Dir) // The restorer logs a failure.
	for _, name := range names {
		if runs[name] {
			continue
		}
		record, err := store.Read(d.Dir, name)
		if cause := d.whyStopped(name, record, err); cause != "" {
			stopped = append(stopped, metrics.StoppedNIC{
				Name: name, Parent: cmp.Or(record.Parent, record.Settings.Parent), Owner: record.Owner, Cause: cause, IsSocket: record.Settings.IsSocket(),
			})
		}
	}
	return running, stopped
}

// whyStopped is empty if the name has no stopped NIC, as when an `up` has claimed it.
func (d *daemon) whyStopped(name string, record store.Record, readErr error) metrics.Cause {
	failure := d.nics.failureOf(name)
	switch {
	case errors.Is(readErr, fs.ErrNotExist), record.Transient && failure.cause == nil, !record.Served && store.IsClaimed(d.Dir, name):
		return ""
	case readErr != nil:
		return metrics.Damaged
	case !record.Served:
		return metrics.NoDaemon
	case errors.Is(failure.cause, errNoPort):
		return metrics.NoPort
	case errors.Is(failure.cause, errNoNamespace):
		return metrics.NoNamespace
	case failure.cause != nil:
		return metrics.Failed
	}
	return metrics.Starting
}
