package main

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func serveCommand() *cobra.Command {
	var workers int
	var config daemon.Config
	var onlyNamespaces bool
	var wish control.Wish
	var process processOptions
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run many virtual NICs in one process",
		Long: `Run the NICs that its file declares, and those that 'rdmatap add' and the container
plugins make. Each has its own receive rings and rules, and a few worker threads
serve them all. See 'rdmatap apply --help' for the file.

Their settings are stored. SIGINT, SIGTERM or SIGHUP ends the daemon and leaves
the TAPs without carrier. The next 'serve' brings them back, also after a crash.

With --replace it takes over from the running daemon, which exits with 0. Flags
that are left out stay as that one has them, except in a reload by systemd.`,
		Example: `  rdmatap serve --detach
  rdmatap serve --workers 4 --cpus 4-7 --metrics 127.0.0.1:9477
  rdmatap serve --replace --detach`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if onlyNamespaces {
				return makeNamespaces(config)
			}
			role := func(_ context.Context, dir control.Dir) (daemon.Role, error) {
				return daemon.Serve(dir, wish, workers, config), nil
			}
			return process.run(command, wish.Spec.LogFormat, role, nil)
		},
	}
	f := flagSet{command}
	f.number(&workers, "workers", nic.Limits{Least: 1, Most: nic.MaxQueues}, "threads that move frames, %s (default: one for each of --cpus, or else for each CPU up to 4)")
	f.text("config", "FILE", "the declared NICs, to apply at each start; 'off' applies none (default: "+declared.DefaultPath+", if that exists)", func(path string) (err error) {
		if path != string(daemon.NoConfig) {
			path, err = filepath.Abs(path) // A detached daemon leaves its working directory.
		}
		config = daemon.Config(path)
		return err
	})
	f.toggle(&onlyNamespaces, "make-namespaces", "")
	command.Flags().Lookup("make-namespaces").Hidden = true
	f.declareSettings(&wish, nic.OfDaemon, &daemonDefaults)
	process.declare(f)
	return command
}

// makeNamespaces is for the unit, whose daemon has mounts of its own. That daemon tells of a bad file.
func makeNamespaces(config daemon.Config) error {
	if file, _ := config.Read(); file != nil {
		return file.MakeNamespaces()
	}
	return nil
}
