package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func addCommand() *cobra.Command {
	var wish control.Wish
	var asJSON bool
	command := &cobra.Command{
		Use:   "add <ifname>",
		Short: "Make a virtual NIC in the running 'serve'",
		Long: `Have the running 'rdmatap serve' make a TAP on the port behind <ifname>, print the
NIC's name once it is ready, and return.

The NIC outlasts restarts of the daemon. It ends with 'rdmatap down', or with its
TAP or namespace. With --vhost-user it is a socket for a virtual machine, and has no TAP.`,
		Example: `  rdmatap add enp1s0f0 --name web0 --netns web --ifname eth0 --addr 192.0.2.10/24 --gateway 192.0.2.1
  rdmatap add enp1s0f0 --netns 4321 --vlan 10 --trust off --max-rate-out 100mbit --json
  rdmatap add enp1s0f0 --name vm0 --mac 52:54:00:12:34:56 --vhost-user /run/rdmatap-vhost/vm0 --vhost-user-owner libvirt-qemu`,
		Args:              portArgument(),
		ValidArgsFunction: completePort,
		RunE: func(command *cobra.Command, args []string) error {
			wish.Spec.Parent = args[0]
			if slices.Contains(wish.Named, nic.KeyPersist) && !wish.Spec.Persist {
				return usageError{errors.New("--persist cannot be turned off: a NIC of `rdmatap serve` always persists")}
			}
			if err := wish.Spec.CheckKind(); err != nil {
				return usageError{err}
			}
			status, err := control.DefaultDir().Add(command.Context(), wish, control.Owner{})
			if err != nil {
				return err
			}
			for _, problem := range status.Problems {
				// A new socket has none yet. But whoever has named no MAC needs to hear which it has.
				if wish.Spec.MAC == "" || !strings.HasPrefix(problem, "no front end") {
					warn(command, problem)
				}
			}
			return reportStart(command.OutOrStdout(), status, asJSON)
		},
	}
	f, profile := flagSet{command}, engine.ForMany(0, nil, false)
	f.declareSettings(&wish, nic.OfNIC, &nic.Spec{Queues: profile.Queues, RxQueueSize: profile.RxQueueSize})
	command.Flags().Lookup(nic.KeyPersist.Flag()).Hidden = true
	f.toggle(&asJSON, "json", "print what 'show --json' would")
	return command
}
