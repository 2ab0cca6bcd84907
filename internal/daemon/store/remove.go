package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
)

// Remove ends the NIC of a container, with or without a daemon, so that it does
// not come back. It succeeds if there is none, and spares any other owner's.
func Remove(ctx context.Context, dir control.Dir, owner control.Owner) error {
	if err := down(ctx, dir, owner.NICName(), owner); !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	return nil
}

// Down ends a NIC of either kind, running or stopped, and removes its TAP
// unless the user made that. It fails with control.ErrNotRunning if there is none.
func Down(ctx context.Context, dir control.Dir, name string) error {
	return down(ctx, dir, name, control.Owner{})
}

func down(ctx context.Context, dir control.Dir, name string, owner control.Owner) error {
	ctx, cancel := context.WithTimeout(ctx, control.ChangeTimeout)
	defer cancel()
	ended := false
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		err := dir.Down(ctx, name, owner)
		if err != nil && !errors.Is(err, control.ErrNotRunning) {
			return err
		}
		ended = ended || err == nil
		// A daemon that a signal was already ending has left its TAP, and a record.
		_, readErr := Read(dir, name)
		unrecorded := errors.Is(readErr, fs.ErrNotExist)
		if unrecorded && (ended || owner != control.Owner{}) {
			return err
		}
		// The claim keeps a daemon from starting on the TAP meanwhile.
		claim, claimErr := SeatOf(dir, name).Claim()
		switch {
		case errors.Is(claimErr, ErrRunning) && ended:
			return nil // A new NIC has the name already.
		case errors.Is(claimErr, ErrRunning):
			continue // It is starting, or on its way out.
		case claimErr != nil:
			return claimErr
		}
		err = downClaimed(ctx, dir, name, owner)
		err = errors.Join(err, claim.Release())
		switch {
		case ended && errors.Is(err, control.ErrNotRunning):
			return nil
		case !errors.Is(err, errStillOpen):
			return err
		}
	}
	return fmt.Errorf("a process has held the name or the TAP of %q without answering (%w): find it with `lslocks` or `fuser /dev/net/tun`, stop it, and %w", name, ctx.Err(), control.ErrTryAgain)
}

// errStillOpen means that `serve` was killed a moment ago, and the kernel has
// not closed all its files yet.
var errStillOpen = errors.New("the TAP is still open")

// downClaimed removes what a NIC without a process of its own has left.
func downClaimed(ctx context.Context, dir control.Dir, name string, owner control.Owner) error {
	record, err := Read(dir, name)
	if err != nil {
		return removeUnrecorded(dir, name, !errors.Is(err, fs.ErrNotExist))
	}
	if owner != (control.Owner{}) && !owner.Is(record.Owner) {
		return control.NotRunning(name)
	}
	if record.Transient {
		return errors.Join(Forget(dir, name), removeUnrecorded(dir, name, !record.EndsWithDaemon() || record.Settings.IsSocket()))
	}
	// `serve` may have brought the NIC back before the name was claimed.
	if record.Served {
		if err := dir.Down(ctx, name, owner); !errors.Is(err, control.ErrNotRunning) {
			return err
		}
	}
	left, err := NewFinder(dir).Locate(record)
	if err != nil {
		return err
	}
	// The TAP of a container or of a declared NIC goes with its namespace, if that is out of reach.
	if left != nil && owner == (control.Owner{}) && !record.Declared {
		if _, reachable := left.Setting(); !reachable {
			return fmt.Errorf("the persistent TAP of %q is %s: run this as root on the host, or delete it there with `ip link del`", name, left)
		}
	}
	return removeLeft(dir, record, left)
}

// removeLeft removes a record, and its TAP if that exists and can be reached.
func removeLeft(dir control.Dir, record Record, left *Whereabouts) (err error) {
	if left != nil && !record.Settings.IsSocket() {
		if given, reachable := left.Setting(); reachable {
			err = tap.Remove(left.Link, namespace.Given(given), record.Mark)
		}
	}
	switch {
	case errors.Is(err, endpoint.ErrBusy) && record.Served:
		return errStillOpen
	// A TAP that the user made stays, as it does when its daemon is running.
	case err == nil, errors.Is(err, tap.ErrNotFound), errors.Is(err, endpoint.ErrNameTaken):
		return Forget(dir, record.Name)
	}
	return err
}

// removeUnrecorded is for a record that tells of no TAP, is damaged, or has gone with the run
// directory. An idle TAP of ours may still have the NIC's name.
func removeUnrecorded(dir control.Dir, name string, hadRecord bool) error {
	var mark endpoint.Mark
	if found := LookUp(name, ""); found != nil {
		mark = found.Mark
		// It may be another NIC's, renamed.
		if _, taken := RecordOf(dir, *found); taken {
			return errors.Join(control.NotRunning(name), Forget(dir, name))
		}
	}
	err := tap.Remove(name, "", mark)
	switch {
	case !errors.Is(err, tap.ErrNotFound) && !errors.Is(err, endpoint.ErrNameTaken) && !errors.Is(err, endpoint.ErrBusy):
	case hadRecord:
		err = nil
	default:
		err = control.NotRunning(name)
	}
	return errors.Join(err, Forget(dir, name))
}
