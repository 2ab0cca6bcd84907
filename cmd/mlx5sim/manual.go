package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use: "manual", Short: "Print the manual page, for the packages", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manualPage())
			return err
		},
	})
}

const pageFrame = `.TH MLX5SIM 1 "" rdmatap "User Commands"
.nh
.ad l
.SH NAME
mlx5sim \- %s
.SH SYNOPSIS
.B mlx5sim
.IR command " [" flags ]
.SH DESCRIPTION
.B mlx5sim
stands in for a ConnectX card and its kernel driver, in private network namespaces.
Unmodified verbs programs run on it.
.SH COMMANDS
%s.SH SEE ALSO
.BR rdmatap (8)
.PP
.I /usr/share/doc/rdmatap/docs
`

// manualPage is mlx5sim(1). It is made of the help, so it cannot differ from that.
func manualPage() string { return fmt.Sprintf(pageFrame, roff(root.Short), describeBelow(root)) }

func describeBelow(parent *cobra.Command) (text string) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() || cmd.Name() == "completion" {
			continue
		}
		text += ".SS " + roff(cmd.UseLine()) + "\n" + roff(cmp.Or(cmd.Long, cmd.Short+".")) + "\n"
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if value, help := pflag.UnquoteUsage(flag); !flag.Hidden {
				if !slices.Contains([]string{"", "0", "0s", "false", "[]", "{}"}, flag.DefValue) {
					help += " (default " + flag.DefValue + ")"
				}
				text += fmt.Sprintf(".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff("--"+flag.Name), roff(value), roff(help))
			}
		})
		if cmd.Example != "" {
			text += ".PP\n.EX\n" + roff(cmd.Example) + "\n.EE\n"
		}
		text += describeBelow(cmd)
	}
	return text
}

// roff keeps text from being taken for requests, and its signs from becoming typographic ones.
var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n.", "\n\\&.").Replace
