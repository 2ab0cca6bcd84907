package store

import (
	"errors"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Unmade is the record of a declared NIC that has no TAP.
func Unmade(s nic.Spec) Record {
	return Record{Name: s.Name, Parent: s.Parent, Link: s.Link(), Served: true, Declared: true, Settings: s, Applied: new(nic.Applied)}
}

// IsUnmade reports whether the record is like those of [Unmade].
func (r Record) IsUnmade() bool { return r.Declared && r.Mark == 0 }

// Wanted returns the settings that the NIC is to have when it next runs.
func (r Record) Wanted() nic.Spec {
	if r.Pending != nil {
		return *r.Pending
	}
	return r.Settings
}

// ForgetTAP is [Forget] for a NIC whose TAP is gone. A declared one keeps its settings.
func ForgetTAP(dir control.Dir, record Record) error {
	if !record.Declared {
		return Forget(dir, record.Name)
	}
	return errors.Join(Write(dir, Unmade(record.Wanted())), record.Reservation.Free(dir, record.Name))
}

// RemoveDeclared removes a declared NIC that does not run, and any TAP that it has left. One that is
// out of reach goes with its namespace. The caller has claimed the name.
func RemoveDeclared(dir control.Dir, record Record, left *Whereabouts) error {
	const patience = 2 * time.Second
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := removeLeft(dir, record, left); !errors.Is(err, errStillOpen) || time.Since(start) > patience {
			return err
		}
	}
}
