package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
)

func applyCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:   "apply [file]",
		Short: "Make the declared NICs of the running 'serve' equal to a file",
		Long: `Add, change and remove the declared NICs of the running 'rdmatap serve' until they
are as the file says, and print each step. The NICs of 'add' and of the container
plugins are left alone. The default file is the one that 'serve' applies at each
start, ` + declared.DefaultPath + ` unless its --config names another:

  [nic.web0]
  parent = "eth0"
  netns = "web"
  addr = ["192.0.2.10/24"]
  vlan = 10

The keys are the flags of 'add', with _ for -. What 'set' can change is changed
live. Another parent, ifname, mac, netns or vhost_user key replaces the NIC.

If the file has a mistake, nothing changes and the exit status is 2.`,
		Example: `  rdmatap apply
  rdmatap apply next.toml --dry-run`,
		Args: arguments(0, 1, "the file's name"),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir := command.Context(), control.DefaultDir()
			ofServe, daemonErr := dir.Config(ctx)
			path := cmp.Or(append(args, ofServe, declared.DefaultPath)...)
			file, err := declared.Read(path)
			if err != nil {
				return refuseFile(command, errors.Join(err, control.ErrRefused))
			} else if daemonErr != nil {
				return fmt.Errorf("%s has no mistake, but %w", path, daemonErr)
			}
			outcome, err := apply(ctx, dir, file, dryRun)
			if errors.Is(err, control.ErrRefused) {
				return refuseFile(command, err)
			} else if err != nil {
				return err
			}
			if !dryRun && isAnotherFile(ofServe, path) {
				warn(command, fmt.Sprintf("at its next start or reload, `rdmatap serve` applies %s in place of this file", ofServe))
			}
			return printOutcome(command, outcome, dryRun)
		},
	}
	flagSet{command}.toggle(&dryRun, "dry-run", "print what would be done, and change nothing")
	return command
}

// apply makes the namespaces itself, since a daemon under systemd has mounts of its own. It first asks
// whether the file would be refused.
func apply(ctx context.Context, dir control.Dir, file *declared.File, dryRun bool) (control.Outcome, error) {
	sent := control.Declaration{Path: file.Path, Text: file.Text, DryRun: true}
	forecast, err := dir.Apply(ctx, sent)
	if err != nil || dryRun {
		return forecast, err
	}
	unmade := file.MakeNamespaces()
	sent.DryRun = false
	outcome, err := dir.Apply(ctx, sent)
	if err != nil {
		return outcome, errors.Join(unmade, err)
	} else if unmade != nil {
		outcome.Failures = append(outcome.Failures, unmade.Error())
	}
	return withForeseenAdds(outcome, forecast), nil
}

// withForeseenAdds also reports the NICs that waited for a namespace. The daemon may make
// them as soon as that is there, before it gets the file.
func withForeseenAdds(outcome, forecast control.Outcome) control.Outcome {
	for _, foreseen := range forecast.Changes {
		isTold := slices.ContainsFunc(outcome.Changes, func(c control.Change) bool { return c.Name == foreseen.Name })
		if foreseen.Action == control.ActionAdd && !isTold && len(outcome.Failures) == 0 {
			outcome.Changes = append(outcome.Changes, foreseen)
		}
	}
	return outcome
}

// refuseFile ends as bad usage does, without pointing to the help.
func refuseFile(command *cobra.Command, err error) error {
	printError(command.ErrOrStderr(), err)
	return exitStatus(exitUsage)
}

// isAnotherFile reports whether the first exists, and is not the second.
func isAnotherFile(path, other string) bool {
	info, err := os.Stat(path)
	otherInfo, _ := os.Stat(other)
	return err == nil && !os.SameFile(info, otherInfo)
}

func printOutcome(command *cobra.Command, outcome control.Outcome, dryRun bool) (err error) {
	var lines, mood string
	if dryRun {
		mood = "would "
	}
	for _, change := range outcome.Changes {
		lines += mood + printable(change.String()) + "\n"
	}
	if lines == "" && len(outcome.Failures) == 0 {
		lines = "nothing to do\n"
	}
	_, err = io.WriteString(command.OutOrStdout(), lines)
	for _, waiting := range outcome.Waiting {
		warn(command, waiting)
	}
	for _, failure := range outcome.Failures {
		err = errors.Join(err, errors.New(failure))
	}
	return err
}

// noteIfDeclared runs a command that changes a NIC, and says if that does not last.
func noteIfDeclared(command *cobra.Command, dir control.Dir, name, what string, change func() error) error {
	record, _ := store.Read(dir, name) // Without a record it is not declared.
	err := change()
	if err == nil && record.Declared {
		warn(command, fmt.Sprintf("the NIC %q is declared, so the next apply, reload or start %s: change the file too", name, what))
	}
	return err
}
