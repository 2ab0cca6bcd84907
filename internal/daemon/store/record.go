package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
)

const (
	recordSuffix = ".json"
	draftSuffix  = ".draft"
	// recordVersion changes only if a field changes its meaning, in the record or
	// in its settings. New fields need no new version.
	recordVersion = 1
	maxRecord     = 1 << 20
)

// Record says where a NIC's TAP was last seen, and what was
// asked of it. It holds no descriptor and no mount, so it keeps no namespace
// alive. It is in the present format once it has been read: see migrate.go.
type Record struct {
	// Name is in the file's name.
	Name      string       `json:"-"`
	Version   int          `json:"version"`
	Parent    string       `json:"parent"`
	Link      string       `json:"link"`
	MAC       string       `json:"mac"`
	Namespace namespace.ID `json:"namespace"`
	// Home is the daemon's own namespace.
	Home namespace.ID `json:"home"`

	// Mark is what the TAP is to carry, and Marked says that it was seen to.
	Mark   endpoint.Mark `json:"mark,omitempty"`
	Marked bool          `json:"marked,omitempty"`
	// Reservation holds the NIC's own MAC, and says which port it is on.
	Reservation Reservation `json:"reservation,omitzero"`
	// Served is set for a NIC of `serve`, which brings it back from this record alone.
	Served   bool          `json:"served,omitempty"`
	Owner    control.Owner `json:"owner,omitzero"`
	Settings nic.Spec      `json:"settings,omitzero"`
	// Declared is set for a NIC of a file, whose record outlasts its TAP. PutIn is the namespace
	// in which that was made, and Pending what the file has asked for while the NIC did not run.
	Declared bool         `json:"declared,omitempty"`
	PutIn    namespace.ID `json:"put_in,omitempty"`
	Pending  *nic.Spec    `json:"pending,omitempty"`
	// SettingsLost says that the TAP was given more than Settings tell.
	SettingsLost bool `json:"settings_lost,omitempty"`
	// Applied is zero until Settings have been given to the TAP.
	Applied *nic.Applied `json:"applied,omitempty"`
	// Transient is set if the TAP ends with its daemon, or has ended. Such a record exists
	// only so that the next start finds the NIC's confinement, and a [Census] the NIC.
	Transient bool         `json:"transient,omitempty"`
	Standing  nic.Standing `json:"standing,omitzero"`
}

// Given returns the settings that the TAP has been given, and what was remembered of them.
func (r Record) Given() (nic.Spec, nic.Applied) {
	if r.Applied == nil || *r.Applied == (nic.Applied{}) {
		return nic.Spec{}, nic.Applied{}
	}
	return r.Settings, *r.Applied
}

// IsStoredSocket reports whether it is of a vhost-user NIC that `serve` brings back. The record is all that such a NIC leaves.
func (r Record) IsStoredSocket() bool { return r.Served && r.Settings.IsSocket() }

// RemoveStaleSocket removes the vhost-user socket that a crash has left, if any.
func (r Record) RemoveStaleSocket() {
	if s := r.Settings; s.IsSocket() && !s.VhostUserClient {
		_ = vhostuser.RemoveStale(s.VhostUser) // One that is in use is another's by now.
	}
}

// EndsWithDaemon reports whether the record tells a later run or command nothing.
func (r Record) EndsWithDaemon() bool { return r.Transient && !r.Settings.IsConfined() }

// LeavesConfinement reports whether the record's confinement is to outlast its TAP. It is
// not if only the host can have removed that.
func (r Record) LeavesConfinement() bool {
	return r.Settings.IsConfined() && !r.Served && (r.Transient || r.Namespace != r.Home)
}

// Command is the command line that starts the NIC as the record describes it.
func (r Record) Command() string {
	s, verb := r.Settings, "up"
	if r.Served {
		s.Persist, verb = false, "add"
	}
	s.Name = r.Name
	return strings.Join(append([]string{"rdmatap", verb, quote.ForShell(s.Parent)}, s.Flags()...), " ")
}

// ErrLaterRelease means that a record is whole, and not for this release to change.
var ErrLaterRelease = errors.New("of a later release")

// Read returns a NIC's record. If there is none, the error is
// fs.ErrNotExist. Any other means that it is damaged, or of a later release.
func Read(dir control.Dir, name string) (Record, error) {
	path, err := dir.Path(name, recordSuffix)
	if err != nil {
		return Record{}, err
	}
	record, err := readFile(path)
	record.Name = name
	if err == nil {
		err = record.checkNotCopied(dir)
	}
	if err != nil {
		return Record{}, fmt.Errorf("the record %q cannot be used: %w", path, err)
	}
	upgrade(&record)
	return record, nil
}

// checkNotCopied fails for a record that describes another NIC's TAP. Of two that have
// one mark, the original is the one that holds their MAC.
func (r Record) checkNotCopied(dir control.Dir) error {
	other := r.Settings.Name
	if other == "" || other == control.AfterJSON(r.Name) {
		other, _ = os.Readlink(r.Reservation.path(dir))
		path, err := dir.Path(other, recordSuffix)
		if err != nil || other == r.Name || r.Mark == 0 {
			return nil //nolint:nilerr // Nobody holds the MAC.
		}
		if original, _ := readFile(path); original.Mark != r.Mark {
			return nil
		}
	}
	return fmt.Errorf("it is damaged, since it describes the NIC %q", other)
}

func readFile(path string) (record Record, err error) {
	// Opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return record, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return record, cmp.Or(err, errors.New("it is not a regular file"))
	}
	text, err := io.ReadAll(io.LimitReader(file, maxRecord))
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	switch {
	case record.Version > recordVersion:
		return record, fmt.Errorf("it has version %d, %w", record.Version, ErrLaterRelease)
	case err != nil:
		return record, err
	case record.Version != recordVersion:
		return record, errors.New("it has no version")
	case record.Served && record.Settings.Parent == "":
		return record, errors.New("it has no settings")
	}
	// JSON spoils a name that is not UTF-8. The TAP is found without it.
	if nic.ValidateName(record.Link) != nil {
		record.Link = ""
	}
	return record, nil
}

// Write replaces a record in one step, so that kill -9 or a full disk leaves a
// whole one. It does not sync: no TAP outlives the kernel.
func Write(dir control.Dir, record Record) error {
	stem, err := dir.Path(record.Name, "")
	if err != nil {
		return err
	}
	record.Version = recordVersion
	text, err := json.Marshal(record)
	if err == nil {
		err = removeIfThere(stem + draftSuffix)
	}
	if err == nil {
		err = os.WriteFile(stem+draftSuffix, append(text, '\n'), 0o600)
	}
	if err == nil {
		err = os.Rename(stem+draftSuffix, stem+recordSuffix)
	}
	if err != nil {
		_ = os.Remove(stem + draftSuffix)
		return fmt.Errorf("store the settings of %q: %w", record.Name, dir.Explain(err))
	}
	return nil
}

func removeRecord(dir control.Dir, name string) error {
	stem, err := dir.Path(name, "")
	if err != nil {
		return err
	}
	return dir.Explain(errors.Join(removeIfThere(stem+recordSuffix), removeIfThere(stem+draftSuffix)))
}

// Forget removes a NIC's record, if it has one, and frees the MAC that this holds.
func Forget(dir control.Dir, name string) error {
	record, readErr := Read(dir, name)
	if err := removeRecord(dir, name); err != nil {
		return err
	}
	if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
		sweepReservations(dir, name)
	}
	record.RemoveStaleSocket()
	return record.Reservation.Free(dir, name)
}

// List returns the records that can be read, whether or not their daemons run.
func List(dir control.Dir) ([]Record, error) {
	names, err := Names(dir)
	var records []Record
	for _, name := range names {
		if record, err := Read(dir, name); err == nil {
			records = append(records, record)
		}
	}
	return records, err
}

// Names lists the NICs that are running or have left files behind, in the
// order of [CompareNames].
func Names(dir control.Dir) ([]string, error) {
	return namesWith(dir, control.SocketSuffix, recordSuffix)
}

// NamesWithSockets lists the NICs that have, or had, a process to themselves.
func NamesWithSockets(dir control.Dir) ([]string, error) { return namesWith(dir, control.SocketSuffix) }

func namesWith(dir control.Dir, suffixes ...string) ([]string, error) {
	entries, err := os.ReadDir(string(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, dir.Explain(err)
	}
	var names []string
	for _, entry := range entries {
		suffix := filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), suffix)
		if slices.Contains(suffixes, suffix) && nic.ValidateName(name) == nil {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, CompareNames)
	return slices.Compact(names), nil
}

// CompareNames puts rdmatap2 before rdmatap10.
func CompareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
