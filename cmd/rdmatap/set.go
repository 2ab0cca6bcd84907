package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func setCommand() *cobra.Command {
	var wish control.Wish
	command := &cobra.Command{
		Use:   "set <name>",
		Short: "Change a running NIC",
		Long: `Change the settings that are named, without losing a frame, and store them. All
others stay. If any is refused, nothing changes.

A switch is turned off again with =no, as in --no-offload=no. --addr and --gateway
replace those that rdmatap gave, and leave your own. --allow replaces the whole list.`,
		Example: `  rdmatap set rdmatap0 --queues 4 --rx-queue-size 4096
  rdmatap set web0 --vlan 20 --max-rate-out 1gbit`,
		RunE: func(command *cobra.Command, args []string) error {
			if err := checkChangeable(wish.Named); err != nil {
				return usageError{err}
			}
			ctx, dir := command.Context(), control.DefaultDir()
			return noteIfDeclared(command, dir, args[0], "undoes this", func() error {
				return suggestNICs(ctx, dir, args[0], dir.Set(ctx, args[0], wish))
			})
		},
	}
	flagSet{command}.declareSettings(&wish, nic.OfNIC|nic.OfDaemon, nil)
	// The others are known only to be refused by name.
	for _, setting := range nic.Settings {
		if !setting.Is(nic.Live) && setting.HasFlag() {
			command.Flags().Lookup(setting.Key.Flag()).Hidden = true
		}
	}
	return takesNIC(1, command)
}

func checkChangeable(named []nic.Key) (err error) {
	if len(named) == 0 {
		return errors.New("nothing to change: give a flag, such as --queues 4")
	}
	for _, key := range named {
		if setting, _ := nic.Lookup(key); !setting.Is(nic.Live) {
			err = errors.Join(err, fmt.Errorf("--%s cannot be changed by `set`: %s", key.Flag(), howToChange(setting)))
		}
	}
	return err
}

func howToChange(setting nic.Setting) string {
	switch {
	case setting.Is(nic.OfDaemon):
		return "give it to `rdmatap up --replace` or `rdmatap serve --replace`"
	case setting.Key == nic.KeyMAC || setting.Key == nic.KeyPersist:
		return "remove the NIC and make it again or, if `up` runs it, use `rdmatap up --replace`"
	}
	return "remove the NIC, and make it again"
}
