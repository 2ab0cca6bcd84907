package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// upOptions is what the command line of `up` asks for.
type upOptions struct {
	control.Wish
	processOptions
	asJSON bool
}

func upCommand() *cobra.Command {
	var o upOptions
	command := &cobra.Command{
		Use:   "up <ifname>",
		Short: "Make a virtual NIC on a port, with a process to itself",
		Long: `Make a TAP device with its own MAC and hardware queues on the port behind
<ifname>, which is an interface, a verbs device such as mlx5_0, or a PCI address.
With --vhost-user, make a socket for a virtual machine in place of the TAP.

It runs in the foreground, with a worker thread for each queue, and logs to
standard error. SIGINT, SIGTERM, SIGHUP, 'rdmatap down' or deleting the TAP makes
it clean up and exit with 0.

With --detach it prints the NIC's name and returns. From then on the log is
kept only if standard error is a file or the journal.

With --replace it takes over from the running NIC of that name, whose daemon
exits with 0. Flags that are left out go back to their defaults. But the TAP
keeps its MAC and MTU, and --vlan, --trust off, --private and the rate limits
stay until another value is named.`,
		Example: `  rdmatap up enp1s0f0 --addr 192.0.2.10/24
  rdmatap up enp1s0f0 --name web0 --netns web --addr 2001:db8::10/64 --detach
  rdmatap up enp1s0f0 --mac 52:54:00:12:34:56 --vhost-user /run/rdmatap-vhost/vm0
  rdmatap up mlx5_0 --queues 4 --cpus 4-7 --busy-poll --metrics 127.0.0.1:9477`,
		Args:              portArgument(),
		ValidArgsFunction: completePort,
		RunE: func(command *cobra.Command, args []string) (err error) {
			o.Spec.Parent = args[0]
			if err := o.Spec.CheckKind(); err != nil {
				return usageError{err}
			}
			// A detached daemon leaves its working directory.
			if strings.Contains(o.Spec.Namespace, "/") {
				if o.Spec.Namespace, err = filepath.Abs(o.Spec.Namespace); err != nil {
					return err
				}
			}
			return o.run(command, o.Spec.LogFormat, o.role, o.report)
		},
	}
	o.declare(command)
	return command
}

func (o *upOptions) declare(command *cobra.Command) {
	f := flagSet{command}
	f.declareSettings(&o.Wish, nic.OfNIC|nic.OfDaemon, &daemonDefaults)
	o.processOptions.declare(f)
	f.toggle(&o.asJSON, "json", "once the TAP is ready, print what 'show --json' would")
}

func (o *upOptions) role(ctx context.Context, dir control.Dir) (role daemon.Role, err error) {
	if o.replace && o.Spec.Name == "" {
		o.Spec.Name, err = daemon.RunningDefault(ctx, dir, o.Spec.Parent)
	}
	return daemon.Up(dir, o.Wish), err
}

func (o *upOptions) report(out io.Writer, status control.Status) error {
	if !o.detach && !o.asJSON {
		return nil
	}
	return reportStart(out, status, o.asJSON)
}

func reportStart(out io.Writer, status control.Status, asJSON bool) error {
	if asJSON {
		return printJSON(out, runningJSON(status))
	}
	_, err := fmt.Fprintln(out, printable(status.Name))
	return err
}
