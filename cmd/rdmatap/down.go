package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
	"github.com/rdmatap/rdmatap/internal/quote"
	"github.com/rdmatap/rdmatap/internal/tap"
)

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down <name>",
		Short: "Stop an instance and remove its TAP",
		Long: `Stop an instance, and return once its rules, its TAP and its process are gone.

A TAP that --persist made is removed too, whether or not its daemon is running,
and wherever it has been moved. A TAP that you made yourself is left in place.`,
		Example:           "  rdmatap down rdmatap0",
		Args:              instanceArgument(1),
		ValidArgsFunction: completeInstance,
		RunE: func(command *cobra.Command, args []string) error {
			dir := control.DefaultDir()
			return suggestInstances(command.Context(), dir, args[0], down(command.Context(), dir, args[0]))
		},
	}
}

func down(ctx context.Context, dir control.Dir, name string) error {
	const patience = 30 * time.Second
	for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
		notRunning := dir.Down(ctx, name)
		if notRunning != nil && !errors.Is(notRunning, control.ErrNotRunning) {
			return notRunning
		}
		// A daemon that a signal was already ending has left its TAP, and a record.
		if _, recorded := dir.Record(name); notRunning == nil && !recorded {
			return nil
		}
		// The claim keeps a daemon from starting on the TAP meanwhile.
		claim, err := dir.Claim(name)
		switch {
		case errors.Is(err, control.ErrRunning) && notRunning == nil:
			return nil // a new instance has the name already
		case errors.Is(err, control.ErrRunning):
			continue // it is starting, or on its way out
		case err != nil:
			return errors.Join(notRunning, err)
		}
		found, err := removeLeftovers(dir, claim)
		if !found && err == nil {
			err = notRunning
		}
		return errors.Join(err, claim.Release())
	}
	return fmt.Errorf("a process has held the name %q for %v without answering: find it with `lslocks` and stop it", name, patience)
}

// removeLeftovers removes the persistent TAP of an instance that is not running.
func removeLeftovers(dir control.Dir, claim *control.Claim) (found bool, err error) {
	_, recorded := dir.Record(claim.Name())
	left, err := dir.Locate(claim.Name())
	switch {
	case err != nil:
		return false, err
	case left == nil && recorded:
		return true, claim.Forget()
	case left == nil: // the run directory may have been emptied
		left = &control.Whereabouts{Link: claim.Name(), Place: control.Place{Home: true}}
	case !left.Home && left.Path == "":
		return true, fmt.Errorf("the persistent TAP of %q is %s: run this as root on the host, or delete it there with `ip link del`", claim.Name(), inWords(left))
	}
	where, err := tap.ParseNamespace(left.Path)
	if err == nil {
		err = tap.Remove(left.Link, where, 0)
	}
	// A TAP that the user made stays, as it does when its daemon is running.
	if errors.Is(err, tap.ErrNotFound) || errors.Is(err, tap.ErrNameTaken) || errors.Is(err, tap.ErrBusy) && !recorded {
		return recorded, claim.Forget()
	} else if err != nil {
		return true, err
	}
	return true, claim.Forget()
}

// suggestInstances adds the names that would have worked to an error about one
// that did not.
func suggestInstances(ctx context.Context, dir control.Dir, name string, err error) error {
	if !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	if record, ok := dir.Record(name); ok {
		return errors.Join(err, fmt.Errorf("it has left the persistent TAP %q: attach to that with `rdmatap up %s --name %s`, or remove it with `rdmatap down %[3]s`",
			record.Link, quote.ForShell(record.Parent), quote.ForShell(name)))
	}
	all, _ := survey(ctx, dir) // those that answer will do
	if len(all.running) == 0 {
		return errors.Join(err, fmt.Errorf("no instance is running in %q: start one with `rdmatap up`", string(dir)))
	}
	var names []string
	for _, status := range all.running {
		running := fmt.Sprintf("%q", status.Name)
		if status.Link != status.Name {
			running += fmt.Sprintf(" (whose link is now %q)", status.Link)
		}
		names = append(names, running)
	}
	return errors.Join(err, fmt.Errorf("the running instances are %s", strings.Join(names, ", ")))
}
