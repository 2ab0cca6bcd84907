package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// difference is how one NIC differs from a file. Its Action is empty if it does not.
type difference struct {
	control.Change
	// table is nil for a NIC that the file no longer has.
	table *declared.NIC
	// wanted is the table's Spec, but in the stored one's words where both mean the same.
	wanted nic.Spec
	// stored is zero for a new NIC.
	stored store.Record
	// absent says which of its port and namespace is not there.
	absent error
	// failure says why the change has not been made.
	failure error
}

// comparison sets a file against what is stored. It changes nothing.
type comparison struct {
	*launcher
	finder Finder
	ports  *portFinder
	// atBoot is set for a start without a predecessor. The port may not be set up
	// yet, so what it cannot do is then tried again, and not refused.
	atBoot bool
}

// compare returns a difference for each declared NIC. The error has those that it refuses, which are left out.
func (l *launcher) compare(file *declared.File, atBoot bool) (all []*difference, refusals error) {
	c := comparison{l, l.taps(), newPortFinder(l.engine.Find), atBoot}
	records, refusals := store.List(l.dir)
	for _, record := range records {
		if record.Declared && file.Named(record.Name) == nil {
			all = append(all, &difference{Change: control.Change{Action: control.ActionRemove, Name: record.Name}, stored: record})
		}
	}
	for _, table := range file.NICs {
		d := &difference{Change: control.Change{Name: table.Spec.Name}, table: table, wanted: table.Spec}
		if err := c.fillIn(d); err != nil {
			refusals = errors.Join(refusals, file.Blame(table, err))
		} else {
			all = append(all, d)
		}
	}
	return all, refusals
}

func (c comparison) fillIn(d *difference) (err error) {
	if d.stored, err = c.storedAs(d.Name); err != nil {
		return err
	}
	port := c.ports.lookUp(d.wanted.Parent)
	d.absent = whatIsAbsent(d.wanted, port.err)
	if c.hasTAP(d.stored) {
		err = d.compareWithTAP(port)
	} else {
		d.compareWithoutTAP()
	}
	former := d.stored.Wanted()
	switch isNewPort := d.wanted.Parent != former.Parent; {
	case !c.atBoot && port.err != nil && isNewPort && !mayAppear(port.err):
		return nic.Cure(port.err, nic.KeyParent, "")
	case c.atBoot || err != nil:
		return err
	case port.err == nil && (d.wanted.MTU != former.MTU || d.Action == control.ActionReplace):
		return nic.CheckMTU(d.wanted.MTU, port.Interface, port.MTU)
	}
	return nil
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
	if !stored.Declared || stored.IsUnmade() {
		return false
	} else if n := c.nics.named(stored.Name); n != nil && !n.hasEnded(0) {
		return true
	}
	left, err := c.finder.Locate(stored)
	return left != nil || err != nil
}

func mayAppear(portErr error) bool {
	return errors.Is(portErr, mlx5.ErrNotFound) || errors.Is(portErr, mlx5.ErrNotReady)
}

var errNoNamespace = errors.New("its network namespace is missing")

func findNamespace(s nic.Spec) error {
	if _, err := namespace.Given(s.Namespace).ID(); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: make %q, which `rdmatap apply` does for a name", errNoNamespace, s.Namespace)
	}
	return nil
}

// whatIsAbsent counts a namespace that is yet to be made as there.
func whatIsAbsent(s nic.Spec, portErr error) error {
	if portErr != nil {
		return fmt.Errorf("%w: %w", errNoPort, portErr)
	} else if namespace.Given(s.Namespace).IsUnmade() {
		return nil
	}
	return findNamespace(s)
}

func (d *difference) compareWithoutTAP() {
	if !d.stored.Declared || d.absent == nil {
		d.Action = control.ActionAdd
	} else if d.Reasons = inWords(d.stored.Wanted(), d.wanted); len(d.Reasons) != 0 {
		d.Action = control.ActionChange
	}
}

func (d *difference) compareWithTAP(port foundPort) error {
	stored, where := d.stored.Settings, namespace.Given(d.wanted.Namespace)
	id, _ := where.ID() // It is 0 for one that is not there.
	if port.err == nil && portKey(port.Location) == d.stored.Reservation.Port {
		d.wanted.Parent = stored.Parent
	}
	if id == d.stored.PutIn {
		d.wanted.Namespace = stored.Namespace
	}
	if d.wanted.Link() == stored.Link() {
		d.wanted.IfName = stored.IfName
	}
	if d.wanted.MAC != "" && d.wanted.MAC == d.stored.Reservation.MAC && stored.MAC == "" {
		d.wanted.MAC = ""
	}
	if d.Reasons = inWords(d.stored.Wanted(), d.wanted); len(d.Reasons) != 0 {
		d.Action = control.ActionChange
	}
	if d.wanted.Namespace == stored.Namespace && id != d.stored.PutIn && (id != 0 || where.IsUnmade()) {
		d.Action, d.Reasons = control.ActionReplace, append(d.Reasons, "its namespace is a new one")
	}
	if nic.CheckLive(stored.Differences(d.wanted)) != nil {
		d.Action = control.ActionReplace
	}
	// A mistyped name must not cost a NIC that works.
	for key, kind := range map[nic.Key]error{nic.KeyParent: errNoPort, nic.KeyNamespace: errNoNamespace} {
		if errors.Is(d.absent, kind) && slices.Contains(stored.Differences(d.wanted), key) {
			return nic.Cure(fmt.Errorf("%w; to have the NIC wait for that, first remove it with `rdmatap down`", d.absent), key, "")
		}
	}
	return nil
}

// inWords describes each setting that differs.
func inWords(from, to nic.Spec) (words []string) {
	for _, key := range from.Differences(to) {
		format := func(s nic.Spec) string { return s.Parent }
		if setting, known := nic.Lookup(key); known {
			format = func(s nic.Spec) string { return cmp.Or(setting.Format(s), "(default)") }
		}
		words = append(words, fmt.Sprintf("%s %s -> %s", key, format(from), format(to)))
	}
	return words
}
