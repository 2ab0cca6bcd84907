package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/log/quote"
)

func downCommand() *cobra.Command {
	return takesNIC(1, &cobra.Command{
		Use:   "down <name>",
		Short: "Stop a NIC and remove its TAP",
		Long: `Stop a NIC, and return once its rules, its TAP and any process of its
own are gone.

A TAP that --persist or 'add' made is removed too, whether or not its daemon is
running, and wherever it has been moved. A TAP that you made yourself is left in
place.`,
		Example: "  rdmatap down rdmatap0",
		RunE: func(command *cobra.Command, args []string) error {
			dir := control.DefaultDir()
			return noteIfDeclared(command, dir, args[0], "makes it again", func() error {
				return suggestNICs(command.Context(), dir, args[0], daemon.Down(command.Context(), dir, args[0]))
			})
		},
	})
}

// suggestNICs adds what would have worked to an error about a name that did not.
func suggestNICs(ctx context.Context, dir control.Dir, name string, err error) error {
	if !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	record, readErr := store.Read(dir, name)
	switch {
	case record.Declared && serveRuns(dir):
		return errors.Join(err, errors.New("it is declared, and the running `rdmatap serve` starts it as soon as it can"))
	case record.Served && serveRuns(dir):
		return errors.Join(err, fmt.Errorf("it is stored: the running `rdmatap serve` brings it back as soon as it can, or remove it with `rdmatap down %s`", quote.ForShell(name)))
	case record.IsUnmade():
		return errors.Join(err, errors.New("it is declared, and `rdmatap serve` makes it as soon as it can"))
	case readErr == nil && !record.Transient:
		return errors.Join(err, suggestRestart(dir, record))
	case readErr == nil || errors.Is(readErr, fs.ErrNotExist):
	case strings.Contains(err.Error(), readErr.Error()): // `serve` has said so.
		return err
	default:
		return errors.Join(err, damagedRecord(readErr))
	}
	all, _ := daemon.Survey(ctx, dir) // Those that answer will do.
	if len(all.Running) == 0 {
		verb := "up"
		if serveRuns(dir) {
			verb = "add"
		}
		return errors.Join(err, fmt.Errorf("no NIC is running in %q: start one with `rdmatap %s`", string(dir), verb))
	}
	const most = 20
	var names []string
	for _, status := range all.Running {
		running := fmt.Sprintf("%q", status.Name)
		if status.Link != status.Name && status.VhostUser == nil {
			running += fmt.Sprintf(" (whose link is now %q)", status.Link)
		}
		if status.Owner != (control.Owner{}) {
			running += fmt.Sprintf(" of %q", ownerInShort(status.Owner))
		}
		names = append(names, running)
	}
	if len(names) > most {
		names = append(names[:most], "and more that `rdmatap show` lists")
	}
	return errors.Join(err, fmt.Errorf("the running NICs are %s", strings.Join(names, ", ")))
}

func serveRuns(dir control.Dir) bool {
	conn, err := dir.Dial("")
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return err == nil
}

func damagedRecord(err error) error { return fmt.Errorf("%w: remove it with `rdmatap down`", err) }

func suggestRestart(dir control.Dir, record store.Record) error {
	cure := "`rdmatap serve` brings it back"
	if !record.Served {
		// The TAP may have been moved since its settings were given.
		if left, _ := store.NewFinder(dir).Locate(record); left != nil && !left.Is(record.Settings.Namespace) {
			record.Settings.Namespace, _ = left.Setting()
		}
		cure = "attach to that with `" + record.Command() + "`"
	}
	if record.SettingsLost {
		cure += " and the flags that it had, which were not stored then"
	}
	if record.Settings.IsSocket() {
		return fmt.Errorf("it is stored, with the socket %q: %s, or remove it with `rdmatap down %s`", record.Settings.VhostUser, cure, quote.ForShell(record.Name))
	}
	return fmt.Errorf("it has left the persistent TAP %q: %s, or remove it with `rdmatap down %s`", record.Link, cure, quote.ForShell(record.Name))
}
