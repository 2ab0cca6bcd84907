package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "doctor [ifname]",
		Short: "List the usable ports and check what 'up' needs",
		Long: `List the usable ports and check all that 'up' needs, each failure with its cure.
It makes queues for a moment, but steers no frame away from the host.

It exits with 1 if the named port, or without a name every port, is unfit.`,
		Example: `  rdmatap doctor
  rdmatap doctor enp1s0f0`,
		Args:              arguments(0, 1, "the port's interface"),
		ValidArgsFunction: completePort,
		RunE: func(command *cobra.Command, args []string) error {
			parent := ""
			if len(args) == 1 {
				parent = args[0]
			}
			report := doctor.Examine(parent, control.DefaultDir(), withCures)
			if err := printDoctor(command.OutOrStdout(), report, asJSON); err != nil || report.Ready {
				return err
			}
			return errors.New("not ready for `rdmatap up`: cure what has FAILED")
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return command
}

func printDoctor(out io.Writer, report doctor.Report, asJSON bool) error {
	if asJSON {
		return printJSON(out, report)
	}
	var t table
	for _, finding := range report.Findings {
		t.row(finding.Verdict.String(), finding.Subject, finding.Text)
	}
	return t.print(out)
}
