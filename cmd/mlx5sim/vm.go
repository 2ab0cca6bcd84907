package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/sim/vm"
	"github.com/rdmatap/rdmatap/sim/vm/guest"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
)

func init() {
	root.AddCommand(vmCommand(), &cobra.Command{
		Use: guest.Command, Args: cobra.NoArgs, Hidden: true,
		RunE: func(*cobra.Command, []string) error { return guest.Run() },
	})
}

func vmCommand() *cobra.Command {
	var (
		host    hostFlags
		options vm.Options
		console string
	)
	cmd := &cobra.Command{
		Use:   "vm [flags] [-- command]",
		Short: "Like run, in a guest whose real mlx5 drivers have an emulated PCI card",
		Long: "Like `mlx5sim run`, in a QEMU guest whose real mlx5 drivers have an emulated PCI card. It needs neither KVM nor root.\n" +
			"The guest runs on this machine's files. What it writes under the working directory is kept; all else ends with it.\n" +
			"What the system lacks (QEMU 10.1, the kernel, busybox, kmod, udev, systemd) is unpacked from its Debian mirror,\n" +
			"into $" + tools.DirVariable + ", the checkout's .tools or the user's cache.\n" +
			"The exit status is the command's, or 1 after a violation, or an oops or warning of the guest's kernel.",
		Example: "  mlx5sim vm\n  mlx5sim vm --kernel 6.1 -- rdmatap selftest mlx0",
		RunE: func(_ *cobra.Command, args []string) error {
			if err := host.check(); err != nil {
				return err
			}
			options.Card, options.MTU, options.Quiet = host.Card, host.MTU, host.Quiet
			if err := options.Validate(); err != nil {
				return usageError{err}
			}
			if console != "" {
				file, err := os.Create(console)
				if err != nil {
					return fmt.Errorf("--console: %w", err)
				}
				defer file.Close()
				options.Console = file
			}
			result, err := vm.Run(options, commandOrShell(args))
			return verdict(result.Status, result.Violations, err)
		},
	}
	flags := cmd.Flags()
	host.register(flags)
	flags.StringVar(&options.Kernel, "kernel", tools.DefaultKernel, fmt.Sprintf("one of Debian's kernels %v, or the path of a vmlinuz", tools.KernelNames()))
	flags.StringVar(&options.KernelArguments, "append", "", "further `arguments` for the kernel")
	flags.StringArrayVar(&options.QEMUArguments, "qemu", nil, "one further `argument` for QEMU; repeatable")
	flags.IntVar(&options.Cards, "cards", 1, "how many cards; the second is mlx1, and its far end wire1")
	flags.IntVar(&options.Ports, "ports", 1, "how many ports the card has; the second is mlx1, and can form a hardware bond with mlx0")
	flags.IntVar(&options.CPUs, "cpus", 2, "how many virtual CPUs")
	flags.BoolVar(&options.Systemd, "systemd", false, "boot systemd, with no services but udev and the journal")
	flags.StringVar(&console, "console", "", "write the guest's whole console to this `file`")
	flags.DurationVar(&options.Timeout, "timeout", 0, "fail if the command runs for longer (default: no limit)")
	return cmd
}
