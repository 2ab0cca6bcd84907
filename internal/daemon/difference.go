package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// difference is how one NIC differs from a file. Its Action is empty if it does not.
type difference struct {
	control.Change
	// table is nil for a NIC that the file no longer has, and stored is zero for a new one.
	table  *declared.NIC
	stored store.Record
	// absent says which of its port and namespace is not there.
	absent error
	// failure says why the change has not been made.
	failure error
}

// occasion is why a file is compared.
type occasion uint8

const (
	// forecast comes before the namespaces are made.
	forecast occasion = iota
	onRequest
	// atStart the port may not be set up yet. What stands in a new NIC's way is then waited out, and not refused.
	atStart
)

// comparison sets a file against what is stored. It changes nothing.
type comparison struct {
	*launcher
	occasion occasion
	finder   Finder
	ports    *portFinder
}

// compare returns a difference for each declared NIC. The error has those that it refuses, which are left out.
func (l *launcher) compare(file *declared.File, why occasion) (all []*difference, refusals error) {
	c := comparison{l, why, l.taps(), newPortFinder(l.engine.Find)}
	records, refusals := store.List(l.dir)
	for _, record := range records {
		if record.Declared && file.Named(record.Name) == nil {
			all = append(all, &difference{Change: control.Change{Action: control.ActionRemove, Name: record.Name}, stored: record})
		}
	}
	for _, table := range file.NICs {
		if d, err := c.differenceOf(table); err != nil {
			refusals = errors.Join(refusals, file.Blame(table, err))
		} else {
			all = append(all, d)
		}
	}
	return all, refusals
}

func (c comparison) differenceOf(table *declared.NIC) (*difference, error) {
	wanted := table.Spec
	stored, err := c.storedAs(wanted.Name)
	if err != nil {
		return nil, err
	}
	port := c.ports.lookUp(wanted.Parent)
	d := &difference{Change: control.Change{Name: wanted.Name}, table: table, stored: stored, absent: c.whatIsAbsent(wanted, port)}
	former, hasTAP := stored.Wanted(), c.hasTAP(stored)
	if hasTAP {
		former = inWordsOf(wanted, stored, port)
	}
	d.Reasons = describeDifferences(former, wanted)
	switch {
	case !stored.Declared, !hasTAP && d.absent == nil:
		d.Action, d.Reasons = control.ActionAdd, nil
	case hasTAP && former.Namespace == wanted.Namespace && c.isAnotherNamespace(wanted, stored):
		d.Action, d.Reasons = control.ActionReplace, append(d.Reasons, "its namespace is a new one")
	case hasTAP && nic.CheckLive(former.Differences(wanted)) != nil:
		d.Action = control.ActionReplace
	case len(d.Reasons) != 0:
		d.Action = control.ActionChange
	}
	return d, c.foresee(d, former, port)
}

// storedAs returns the record of a declared NIC, or a zero one if the name is free.
func (c comparison) storedAs(name string) (store.Record, error) {
	record, err := store.Read(c.dir, name)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return record, fmt.Errorf("%w: remove it with `rdmatap down`", err)
	case record.Declared:
		return record, nil
	case err == nil && !record.Transient, store.IsClaimed(c.dir, name):
		return record, fmt.Errorf("a NIC of that name exists, and no file has declared it: remove it with `rdmatap down %s`, or rename this one", quote.ForShell(name))
	}
	return store.Record{}, nil
}

// hasTAP is true if in doubt.
func (c comparison) hasTAP(stored store.Record) bool {
	if stored.Name == "" || stored.IsUnmade() {
		return false
	} else if n := c.nics.named(stored.Name); n != nil && !n.hasEnded(0) {
		return true
	}
	left, err := c.finder.Locate(stored)
	return left != nil || err != nil
}

var errNoNamespace = errors.New("its network namespace is missing")

func findNamespace(s nic.Spec) error {
	if _, err := namespace.Given(s.Namespace).ID(); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: make %q, which `rdmatap apply` does for a name", errNoNamespace, s.Namespace)
	}
	return nil
}

func (c comparison) willMakeNamespace(s nic.Spec) bool {
	return c.occasion == forecast && namespace.Given(s.Namespace).IsUnmade()
}

func (c comparison) whatIsAbsent(s nic.Spec, port foundPort) error {
	if port.err != nil {
		return fmt.Errorf("%w: %w", errNoPort, port.err)
	} else if c.willMakeNamespace(s) {
		return nil
	}
	return findNamespace(s)
}

// isAnotherNamespace reports whether a name no longer leads to where the TAP was put. Its user may have moved it since.
func (c comparison) isAnotherNamespace(s nic.Spec, stored store.Record) bool {
	id, err := namespace.Given(s.Namespace).ID()
	return err == nil && id != stored.PutIn || c.willMakeNamespace(s)
}

// inWordsOf returns a NIC's stored settings, with a file's words wherever those mean the same.
func inWordsOf(wanted nic.Spec, stored store.Record, port foundPort) nic.Spec {
	s := stored.Wanted()
	if port.err == nil && portKey(port.Location) == stored.Reservation.Port {
		s.Parent = wanted.Parent
	}
	if id, err := namespace.Given(wanted.Namespace).ID(); err == nil && id == stored.PutIn {
		s.Namespace = wanted.Namespace
	}
	if wanted.Link() == s.Link() {
		s.IfName = wanted.IfName
	}
	if wanted.MAC != "" && wanted.MAC == stored.Reservation.MAC {
		s.MAC = wanted.MAC
	}
	return s
}

func describeDifferences(from, to nic.Spec) (words []string) {
	from.Persist = to.Persist // That follows from the NIC's kind.
	for _, key := range from.Differences(to) {
		format := func(s nic.Spec) string { return s.Parent }
		if setting, known := nic.Lookup(key); known {
			format = func(s nic.Spec) string { return cmp.Or(setting.Format(s), "(default)") }
		}
		words = append(words, fmt.Sprintf("%s %s -> %s", key, format(from), format(to)))
	}
	return words
}
