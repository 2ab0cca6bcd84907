package daemon

import (
	"errors"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// entryState says how a record stands to its file.
type entryState uint8

const (
	// notOurs: the files of the name are not this NIC's to write. That is so before it
	// has taken over, and after it has ended or been handed over.
	notOurs entryState = iota
	// inDoubt: the file is another run's, or could not be written.
	inDoubt
	inSync
)

// entry owns what the run directory holds for one NIC: its record, and the reservation of
// its MAC. It is that NIC's [engine.Registry], and is safe for concurrent use.
type entry struct {
	dir  control.Dir
	name string
	// port is the parent's key in reservations.
	port        string
	sharesMAC   bool
	checkIntact func() error
	taps        func() Finder
	// replaced, if set, is the record that a failed start must leave: that of a declared NIC, or of a confined TAP
	// that has gone and whose name this NIC has taken.
	replaced *store.Record

	// foreign is set while the files are another process's, for those who cannot wait for a write.
	foreign atomic.Bool

	mu     sync.Mutex
	record store.Record
	state  entryState
	// reserved is the NIC's own MAC. That of an earlier run stays in the record until the NIC runs.
	reserved store.Reservation
}

func (e *entry) get() store.Record {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record
}

func (e *entry) isOurs() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state != notOurs
}

func (e *entry) become(state entryState) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.state = state
	e.foreign.Store(state == notOurs)
}

// Recorded implements [engine.Registry].
func (e *entry) Recorded() bool { return !e.foreign.Load() }

// update changes the record, and its file with it.
func (e *entry) update(change func(*store.Record)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.record
	change(&e.record)
	if e.state == notOurs || e.state == inSync && reflect.DeepEqual(before, e.record) {
		return nil
	}
	err := e.checkIntact()
	if err == nil {
		err = store.Write(e.dir, e.record)
	} else if e.record.Transient {
		err = nil // Nothing is lost that a restart would need in order to find the TAP.
	}
	if e.state = inSync; err != nil {
		e.state = inDoubt
	}
	return err
}

// Reserve implements [engine.Registry].
func (e *entry) Reserve(mac [6]byte) error {
	reservation := store.Reservation{MAC: nic.MACString(mac), Port: e.port, Shared: e.sharesMAC}
	if err := reservation.Take(e.dir, e.name, e.taps().Locate); err != nil {
		return nic.Cure(err, nic.KeyMAC, "")
	}
	return e.update(func(r *store.Record) {
		e.reserved = reservation
		// A TAP that cannot carry the mark is found by its MAC.
		if r.Reservation == (store.Reservation{}) && !r.SettingsLost {
			r.Reservation, r.MAC = reservation, reservation.MAC
		}
	})
}

// Owner implements [engine.Registry].
func (e *entry) Owner(mac [6]byte) string {
	if holder := (store.Reservation{MAC: nic.MACString(mac), Port: e.port}).Holder(e.dir); holder != e.name {
		return holder
	}
	return ""
}

// settleReservation gives the record the NIC's own MAC, and frees that of an earlier run.
func (e *entry) settleReservation() error {
	var former store.Reservation
	err := e.update(func(r *store.Record) { former, r.Reservation = r.Reservation, e.reserved })
	if err == nil && former != e.reserved {
		_ = former.Free(e.dir, e.name) // Without a record it counts no longer than the process.
	}
	return err
}

// freeUnrecorded frees a MAC that was reserved for a start which has failed.
func (e *entry) freeUnrecorded() {
	if e.reserved != e.get().Reservation {
		_ = e.reserved.Free(e.dir, e.name)
	}
}

// forget removes all that the run directory has of a NIC that has ended.
func (e *entry) forget() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.state == notOurs || e.checkIntact() != nil {
		return nil
	}
	e.state = notOurs
	return errors.Join(store.Forget(e.dir, e.name), e.record.Reservation.Free(e.dir, e.name), e.reserved.Free(e.dir, e.name))
}

// undo is forget for a start that has failed.
func (e *entry) undo() error {
	err := e.forget()
	if e.replaced != nil && err == nil {
		return store.Write(e.dir, *e.replaced)
	}
	return err
}

// keepOnlyConfinement is forget, but for what the next TAP of the same tenant needs.
func (e *entry) keepOnlyConfinement() error {
	return errors.Join(e.update(func(r *store.Record) { r.Transient = true }), e.reserved.Free(e.dir, e.name))
}
