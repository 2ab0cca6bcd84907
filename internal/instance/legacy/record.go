package control

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/namespace"
	"github.com/rdmatap/rdmatap/internal/tap"
)

// recordVersion changes only if a field changes its meaning. New fields need no
// new version.
const recordVersion = 1

// Record says where an instance's persistent TAP was last seen. It holds no
// descriptor and no mount, so it keeps no namespace alive.
type Record struct {
	Version   int          `json:"version"`
	Parent    string       `json:"parent"`
	Link      string       `json:"link"`
	MAC       string       `json:"mac"`
	Namespace namespace.ID `json:"namespace"`
	// Home is the daemon's own namespace.
	Home namespace.ID `json:"home"`
}

// RecordOf describes the TAP of a running bridge.
func RecordOf(s bridge.Status) Record {
	home, _ := namespace.Home() // an unknown one only widens the search
	return Record{Version: recordVersion, Parent: s.Parent, Link: s.Link, MAC: s.MAC, Namespace: namespace.ID(s.Namespace), Home: home}
}

// Record reads an instance's record. One that is damaged, or of another
// version, counts as none: it must not keep an instance from starting.
func (d Dir) Record(name string) (record Record, ok bool) {
	path, err := d.path(name, recordSuffix)
	if err != nil {
		return Record{}, false
	}
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &record) != nil || record.Version != recordVersion || tap.ValidateName(record.Link) != nil {
		return Record{}, false
	}
	return record, true
}

// Remember replaces the record in one step, so that kill -9 leaves a whole one.
func (c *Claim) Remember(record Record) error {
	text, err := json.Marshal(record)
	if err == nil {
		err = removeIfThere(c.stem + draftSuffix)
	}
	if err == nil {
		err = os.WriteFile(c.stem+draftSuffix, append(text, '\n'), 0o600)
	}
	if err == nil {
		err = os.Rename(c.stem+draftSuffix, c.stem+recordSuffix)
	}
	if err != nil {
		return fmt.Errorf("record where the TAP is: %w", err)
	}
	return nil
}

// Forget removes the record, if there is one.
func (c *Claim) Forget() error { return removeIfThere(c.stem + recordSuffix) }
