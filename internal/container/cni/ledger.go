package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rdmatap/rdmatap/internal/container"
)

// ledger is a directory with a file for each attachment that may hold a NIC or
// a lease. GC needs it: the daemon forgets a NIC whose namespace has died, and
// the usual IPAM plugins collect nothing themselves. DEL works without it.
type ledger string

// entry is what GC needs to act as DEL would.
type entry struct {
	container.Attachment
	// Args is ADD's CNI_ARGS, by which some IPAM plugins find a lease.
	Args string `json:"args"`
	// Unleased says that ADD has not come as far as the IPAM plugin, or was given nothing.
	Unleased bool `json:"unleased,omitempty"`
}

// lastingLedger outlasts a reboot, as leases do. It has only the attachments that hold
// one, and whose DEL will come without the result that shows it.
const lastingLedger ledger = "/var/lib/cni/rdmatap"

func ledgerOf(daemon container.Daemon) ledger { return ledger(filepath.Join(daemon.RunDir(), "cni")) }

func (l ledger) path(a container.Attachment) string { return filepath.Join(string(l), a.NIC()) }

// note records an attachment. It is called before the NIC is made and before the
// lease is asked for, so a file that a crash cut short stands for no lease.
func (l ledger) note(e entry) error {
	text, err := json.Marshal(e)
	if err == nil {
		err = os.MkdirAll(string(l), 0o700)
	}
	if err == nil {
		err = os.WriteFile(l.path(e.Attachment), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the attachment: %w", err)
	}
	return nil
}

func (l ledger) has(a container.Attachment) bool {
	_, err := os.Lstat(l.path(a))
	return err == nil
}

// mayHoldLease reports whether an ADD has asked the IPAM plugin, and was not refused.
func (l ledger) mayHoldLease(a container.Attachment) bool {
	var e entry
	text, err := os.ReadFile(l.path(a))
	return err == nil && json.Unmarshal(text, &e) == nil && !e.Unleased
}

func (l ledger) forget(a container.Attachment) error {
	if !l.has(a) {
		return nil
	}
	err := os.Remove(l.path(a))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("forget the attachment: %w", err)
	}
	return nil
}

// list returns a network's entries.
func (l ledger) list(network string) ([]entry, error) {
	entries, err := l.all()
	return slices.DeleteFunc(entries, func(e entry) bool { return e.Network != network }), err
}

func (l ledger) all() ([]entry, error) {
	files, err := os.ReadDir(string(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !container.IsNoDirectory(err) {
		return nil, fmt.Errorf("list the attachments: %w", err)
	}
	var entries []entry
	for _, file := range files {
		var e entry
		text, err := os.ReadFile(filepath.Join(string(l), file.Name()))
		if err == nil && json.Unmarshal(text, &e) == nil {
			entries = append(entries, e)
		}
	}
	return entries, nil
}
