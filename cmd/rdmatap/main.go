// Command rdmatap gives a ConnectX port a virtual NIC: a TAP device with its own
// MAC and its own hardware queues.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// commands makes the subcommands, in the order of the help.
var commands = []func() *cobra.Command{
	upCommand,
	downCommand,
	showCommand,
	statsCommand,
	traceCommand,
	setCommand,
	serveCommand,
	addCommand,
	applyCommand,
	doctorCommand,
	selftestCommand,
	versionCommand,
	manualCommand,
}

func main() {
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr))
}

func run(args []string, stdout, stderr io.Writer) int {
	args = withoutCarriageReturns(args)
	unitFile, err := checkUnitFile(args, stderr)
	if err != nil {
		printError(stderr, err)
		return exitUsage
	}
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		printError(stderr, unitFile.Locate(err))
		fmt.Fprintf(stderr, "See '%s --help'.\n", command.CommandPath())
		return exitUsage
	}
	printError(stderr, err)
	return exitFailure
}

func printError(out io.Writer, err error) {
	for line := range strings.Lines(withCures(err)) {
		fmt.Fprintln(out, "rdmatap:", printable(strings.TrimSuffix(line, "\n")))
	}
}

// withoutCarriageReturns drops what a script or a conf file with Windows' line
// ends leaves on the last word of a line.
func withoutCarriageReturns(args []string) []string {
	clean := []string{}
	for _, arg := range args {
		if arg != "\r" {
			clean = append(clean, strings.TrimRight(arg, "\r"))
		}
	}
	return clean
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "rdmatap",
		Short: "Give a ConnectX port a virtual NIC with its own MAC and hardware queues",
		Long: `rdmatap gives a ConnectX port a virtual NIC: a TAP device with its own MAC and
its own hardware queues. The host keeps using the port.

It exits with 0 on success, 1 on a failure and 2 on bad usage. NICs are
found through /run/rdmatap, or the directory that $RDMATAP_RUN_DIR names.`,
		Example: `  rdmatap doctor
  rdmatap up enp1s0f0 --addr 192.0.2.10/24 --detach
  rdmatap show
  rdmatap down rdmatap0`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, command := range commands {
		root.AddCommand(command())
	}
	explainUsage(root)
	addVersionFlag(root)
	return root
}

// exitStatus ends a command that has already said what went wrong.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }
