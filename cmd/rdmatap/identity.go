package main

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/rdmatap/rdmatap/bridge"
	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
	"github.com/rdmatap/rdmatap/internal/quote"
	"github.com/rdmatap/rdmatap/internal/tap"
	"github.com/rdmatap/rdmatap/mlx5"
)

// identity is an instance's name, and what ties that name to a persistent TAP
// from one run to the next.
type identity struct {
	dir   control.Dir
	claim *control.Claim
	// resumed says that an earlier run left the TAP, and persist that this one is to.
	resumed, persist bool
	recorded         control.Record
}

// open claims a name and opens the bridge, on the TAP that an earlier run left
// if there is one.
func (i *identity) open(config bridge.Config) (b *bridge.Bridge, err error) {
	i.persist = config.Persist
	if config.Name != "" {
		i.claim, err = i.dir.Claim(config.Name)
	} else if config.Persist {
		err = i.claimStopped(config)
	}
	if err != nil {
		return nil, err
	}
	if i.claim != nil {
		config.Name = i.claim.Name()
		if err := i.resume(&config); err != nil {
			return nil, err
		}
		return bridge.Open(config)
	}

	config.ClaimName = i.claimUnused
	return bridge.Open(config)
}

// claimUnused takes a name unless it is running, or its TAP is waiting for it.
func (i *identity) claimUnused(name string) (free bool, err error) {
	if err := i.release(); err != nil {
		return false, err
	}
	if i.claim, err = i.dir.Claim(name); errors.Is(err, control.ErrRunning) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if left, err := i.dir.Locate(name); err != nil || left != nil {
		return false, err
	}
	return true, i.claim.Forget()
}

var defaultName = regexp.MustCompile(`^rdmatap\d+$`)

// claimStopped decides which instance `up --persist` without a name restarts:
// a stopped one of this port with a default name, and best one whose TAP is in
// the namespace asked for. It claims none if there is none.
func (i *identity) claimStopped(config bridge.Config) error {
	port, err := mlx5.Find(config.Parent)
	if err != nil {
		return err
	}
	names, err := i.dir.Names()
	if err != nil {
		return err
	}
	for _, anywhere := range []bool{false, config.Namespace == ""} {
		for _, name := range names {
			if record, ok := i.dir.Record(name); !ok || record.Parent != port.Interface || !defaultName.MatchString(name) {
				continue
			}
			if i.claim, err = i.dir.Claim(name); errors.Is(err, control.ErrRunning) {
				continue
			} else if err != nil {
				return err
			}
			left, err := i.dir.Locate(name)
			if err != nil || left != nil && (anywhere || isPlace(config.Namespace, left.Place)) {
				return err
			}
			if err := i.release(); err != nil {
				return err
			}
		}
	}
	return nil
}

// resume points config at the TAP that an earlier run left, and refuses to make
// a second one beside it.
func (i *identity) resume(config *bridge.Config) error {
	left, err := i.dir.Locate(config.Name)
	switch {
	case err != nil:
		return err
	case left == nil:
		return i.claim.Forget()
	case isPlace(config.Namespace, left.Place):
		config.Link, i.resumed = left.Link, true
		return nil
	}
	cure := "name that namespace with `ip netns attach NAME PID` and start with --netns NAME"
	if left.Home {
		cure = "start without --netns"
	} else if left.Name != "" {
		cure = "start with --netns " + quote.ForShell(left.Name)
	}
	return fmt.Errorf("the persistent TAP of %q still exists, as %s: %s to use it again, remove it with `rdmatap down %s`, or choose another --name",
		config.Name, inWords(left), cure, quote.ForShell(config.Name))
}

func inWords(w *control.Whereabouts) string {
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

// isPlace reports whether a value of --netns stands for a place.
func isPlace(given string, place control.Place) bool {
	if given == "" {
		return place.Home
	}
	where, err := tap.ParseNamespace(given)
	if err != nil {
		return false
	}
	id, err := where.ID()
	return err == nil && id == place.ID
}

// remember keeps the record of a persistent TAP up to date.
func (i *identity) remember(status bridge.Status) error {
	record := control.RecordOf(status)
	if !status.Persistent || record == i.recorded {
		return nil
	}
	err := i.claim.Remember(record)
	if err == nil {
		i.recorded = record
	}
	return err
}

// settle leaves a record after the bridge has ended only if a later run needs it.
// Only one that a signal ended is sure to have left its TAP.
func (i *identity) settle(status bridge.Status, signalled bool) error {
	// A TAP that the user made, and that is still as it was, is found by its name.
	plain := !i.persist && !i.resumed && !status.Foreign && status.Link == status.Name
	if plain {
		return i.claim.Forget()
	}
	if err := i.remember(status); err != nil || signalled {
		return err
	}
	// In doubt the record stays: a stale one does no harm.
	if left, err := i.dir.Locate(status.Name); err == nil && left == nil {
		return i.claim.Forget()
	}
	return nil
}

func (i *identity) release() error {
	claim := i.claim
	if i.claim = nil; claim == nil {
		return nil
	}
	return claim.Release()
}
