package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// manualCommand lets packages carry pages that cannot differ from the help.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual <directory>",
		Short:  "Write the manual pages of the commands and the files into a directory",
		Hidden: true,
		Args:   arguments(1, 1, "a directory"),
		RunE: func(command *cobra.Command, args []string) error {
			root := command.Root()
			root.DisableAutoGenTag = true
			preparePages(root)
			header := &doc.GenManHeader{Section: "8", Source: "rdmatap", Manual: "System Manager's Manual"}
			if err := doc.GenManTree(root, header, args[0]); err != nil {
				return err
			}
			if err := addRelatedPages(args[0]); err != nil {
				return err
			}
			return writeFilePages(args[0])
		},
	}
}

// relatedPages are those that a command's page names beside the other commands.
var relatedPages = map[string][]string{
	"rdmatap.8":       {"rdmatap-cni(8)", "nics.toml(5)", "rdmatap.conf(5)", "serve.env(5)"},
	"rdmatap-up.8":    {"rdmatap.conf(5)"},
	"rdmatap-serve.8": {"rdmatap-cni(8)", "nics.toml(5)", "serve.env(5)"},
	"rdmatap-add.8":   {"rdmatap-cni(8)", "nics.toml(5)"},
	"rdmatap-apply.8": {"nics.toml(5)"},
}

// addRelatedPages continues SEE ALSO, with which cobra ends a page.
func addRelatedPages(dir string) error {
	for name, related := range relatedPages {
		path := filepath.Join(dir, name)
		page, err := os.ReadFile(path)
		if err == nil {
			// A name that is hyphenated cannot be copied.
			page = bytes.Replace(page, []byte(".SH SEE ALSO\n"), []byte(".SH SEE ALSO\n.nh\n.ad l\n"), 1)
			page = fmt.Appendf(bytes.TrimSpace(page), ", \\fB%s\\fP\n", strings.Join(related, `\fP, \fB`))
			err = os.WriteFile(path, page, 0o666)
		}
		if err != nil {
			return fmt.Errorf("write a manual page: %w", err)
		}
	}
	return nil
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
