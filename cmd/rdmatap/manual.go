package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// manualCommand lets packages carry pages that cannot differ from the help.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual <directory>",
		Short:  "Write the manual pages into a directory",
		Hidden: true,
		Args:   arguments(1, 1, "a directory"),
		RunE: func(command *cobra.Command, args []string) error {
			root := command.Root()
			root.DisableAutoGenTag = true
			preparePages(root)
			return doc.GenManTree(root, &doc.GenManHeader{Section: "8", Source: "rdmatap", Manual: "System Manager's Manual"}, args[0])
		},
	}
}

// The pages pass through Markdown, which would drop <ifname> as a tag.
var escapeMarkdown = strings.NewReplacer("<", `\<`, ">", `\>`, "|", `\|`, "*", `\*`).Replace

// preparePages puts the flags of a command, and of those below it, in its
// description. Cobra's own list would leave out the names of their values.
func preparePages(command *cobra.Command) {
	command.InitDefaultHelpFlag()
	if !strings.Contains(command.Use, "[flags]") {
		command.Use += " [flags]"
	}
	command.Use = escapeMarkdown(command.Use)
	if command.Long == "" {
		command.Long = command.Short
	}
	// Markdown takes no escapes in the indented lines of the completion commands.
	if !strings.Contains(command.Long, "\n\t") {
		command.Long = escapeMarkdown(command.Long)
	}
	command.Long += "\n\n# OPTIONS\n"
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			command.Long += describeFlag(flag)
		}
		flag.Hidden = true
	})
	for _, below := range command.Commands() {
		preparePages(below)
	}
}

// describeFlag says in Markdown what the help says of a flag.
func describeFlag(flag *pflag.Flag) string {
	term := "**--" + flag.Name + "**"
	if flag.Shorthand != "" {
		term = "**-" + flag.Shorthand + "**, " + term
	}
	value, usage := pflag.UnquoteUsage(flag)
	if flag.NoOptDefVal == "" {
		term += " *" + escapeMarkdown(value) + "*"
		if flag.DefValue != "" {
			usage += " (default " + flag.DefValue + ")"
		}
	}
	return fmt.Sprintf("%s\n: %s\n\n", term, escapeMarkdown(usage))
}
