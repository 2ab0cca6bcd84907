package store

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Whereabouts is where a persistent TAP is now.
type Whereabouts struct {
	Link string
	Place
	// Mark is 0 if the TAP has none.
	Mark endpoint.Mark
	mac  string
}

func (w Whereabouts) String() string {
	switch {
	case w.Home:
		return fmt.Sprintf("%q in this network namespace", w.Link)
	case w.Name != "":
		return fmt.Sprintf("%q in the network namespace %q", w.Link, w.Name)
	case w.Path != "":
		return fmt.Sprintf("%q in the network namespace at %s", w.Link, w.Path)
	}
	return fmt.Sprintf("%q in a network namespace whose processes are not visible from here", w.Link)
}

// Finder looks for the TAPs of records. It searches the machine at most once, so
// it serves one batch of them.
type Finder struct {
	dir      control.Dir
	searched bool
	taps     []Whereabouts
	records  []Record
	// unsearched is why some namespace could not be looked into.
	unsearched map[namespace.ID]error
	err        error
}

// NewFinder makes a Finder for the records of a run directory.
func NewFinder(dir control.Dir) *Finder { return &Finder{dir: dir} }

// Locate returns nil if the TAP is gone. If the TAP is still where its record
// says, that takes one query, however many links and namespaces there are.
func (f *Finder) Locate(record Record) (*Whereabouts, error) {
	if record.IsUnmade() || record.Settings.IsSocket() && !record.Served {
		return nil, nil
	} else if record.IsStoredSocket() { // It has no TAP to lose.
		home, err := placeOf("")
		return &Whereabouts{Place: home}, err
	}
	if found := LookUp(record.Link, record.Settings.Namespace); found != nil && found.ID == record.Namespace && record.hasMarkOf(*found) {
		return found, nil
	}
	if !f.searched {
		f.searched = true
		f.records, f.err = List(f.dir)
		if f.err == nil {
			f.taps, f.unsearched, f.err = persistentTAPs(append(f.records, record))
		}
	}
	if found := record.pick(f.taps, f.records); found != nil {
		return found, nil
	}
	for _, err := range []error{f.err, f.unsearched[record.Namespace]} {
		if err != nil {
			return nil, fmt.Errorf("look for the persistent TAP of %q: %w", record.Name, err)
		}
	}
	return nil, nil
}

// LookUp is the function [LookUp].
func (f *Finder) LookUp(link, given string) *Whereabouts { return LookUp(link, given) }

// LookUp returns the persistent TAP of that name in a namespace, which is given
// as in the settings. It returns nil if there is none, or if it cannot tell.
func LookUp(link, given string) *Whereabouts {
	place, err := placeOf(given)
	if err != nil || nic.ValidateName(link) != nil {
		return nil
	}
	file, err := namespace.Given(given).Open()
	if err != nil {
		return nil
	} else if file != nil {
		defer file.Close()
	}
	found, _ := rtnl.LinkIn(file, link) // What it cannot read is no TAP.
	return asPersistentTAP(found, place)
}

// RecordOf returns the record whose mark the TAP has.
func RecordOf(dir control.Dir, w Whereabouts) (Record, bool) {
	if w.Mark == 0 {
		return Record{}, false
	}
	records, _ := List(dir) // Those that can be read will do.
	for _, record := range records {
		if record.hasMarkOf(w) {
			return record, true
		}
	}
	return Record{}, false
}

func (r Record) hasMarkOf(w Whereabouts) bool { return r.Mark != 0 && w.Mark == r.Mark }

// fit says what shows that a TAP is a record's, from the weakest sign to proof. A
// namespace's number or a link's name alone shows nothing: both get reused.
type fit uint8

const (
	noFit fit = iota
	byNameAndNamespace
	// A MAC outlasts moves and renames.
	byMAC
	byMACAndNameOrNamespace
	byMACNameAndNamespace
	byMark
)

func (r Record) fitOf(w Whereabouts) fit {
	name, place, mac := w.Link == r.Link, w.ID == r.Namespace, w.mac == r.MAC
	switch {
	case r.hasMarkOf(w):
		return byMark
	case w.Mark != 0: // It is another NIC's.
	case r.Marked && (!place || !mac): // Another tenant's may imitate all else.
	case mac && name && place:
		return byMACNameAndNamespace
	case mac && (name || place):
		return byMACAndNameOrNamespace
	case mac:
		return byMAC
	case name && place:
		return byNameAndNamespace
	}
	return noFit
}

// pick returns the TAP that fits the record best, among those that no other record fits better.
func (r Record) pick(taps []Whereabouts, others []Record) (best *Whereabouts) {
	bestFit := noFit
	for i, candidate := range taps {
		fit := r.fitOf(candidate)
		if fit > bestFit && !slices.ContainsFunc(others, func(other Record) bool { return other.fitOf(candidate) > fit }) {
			best, bestFit = &taps[i], fit
		}
	}
	return best
}
