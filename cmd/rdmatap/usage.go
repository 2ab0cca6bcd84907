package main

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/mlx5"
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// explainUsage has unknown commands and flags name the valid ones.
func explainUsage(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	root.SetFlagErrorFunc(explainFlag)
	needSubcommand(root)
	for _, command := range root.Commands() {
		switch {
		case command.HasSubCommands():
			needSubcommand(command)
		case command.Name() == "help":
			command.Args = func(_ *cobra.Command, args []string) error {
				if found, rest, _ := root.Find(args); len(rest) > 0 {
					return unknownCommand(found, rest)
				}
				return nil
			}
		}
	}
}

func needSubcommand(group *cobra.Command) {
	group.Args = cobra.ArbitraryArgs
	group.RunE = unknownCommand
	for _, command := range group.Commands() {
		if group.HasParent() {
			command.Args = arguments(0, 0, "")
		}
	}
}

func unknownCommand(group *cobra.Command, args []string) error {
	var names []string
	for _, command := range group.Commands() {
		if command.IsAvailableCommand() {
			names = append(names, command.Name())
		}
	}
	if len(args) == 0 {
		return usageError{fmt.Errorf("a command is needed: use %s", strings.Join(names, ", "))}
	}
	return usageError{fmt.Errorf("unknown command %q: use %s", args[0], strings.Join(names, ", "))}
}

func explainFlag(command *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return usageError{fmt.Errorf("--%s %q%s: %w", invalid.GetFlag().Name, invalid.GetValue(), quotingHint(invalid.GetValue()), invalid.Unwrap())}
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageError{err}
	}
	if strings.ContainsAny(unknown.GetSpecifiedName(), " \t") {
		return usageError{fmt.Errorf("%w: several words have come as one, so remove the quotes around them", err)}
	}
	if args := command.Flags().Args(); command.HasSubCommands() && len(args) > 0 {
		return unknownCommand(command, args)
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return usageError{fmt.Errorf("%w: use %s", err, strings.Join(names, ", "))}
}

// quotingHint names what a conf file, which no shell reads, may have left in a word.
func quotingHint(word string) string {
	switch {
	case strings.ContainsAny(word, "\"'\u2018\u2019\u201c\u201d"):
		return " (the quotes have become part of it)"
	case strings.HasPrefix(word, "#") || strings.Contains(word, " #"):
		return " (a comment needs a line of its own)"
	}
	return ""
}

// portArgument accepts the name of a port. One that no link can have is bad
// usage, which a unit does not try again.
func portArgument() cobra.PositionalArgs {
	return cobra.MatchAll(arguments(1, 1, "the port's interface"), func(_ *cobra.Command, args []string) error {
		hint := quotingHint(args[0])
		if hint == "" && !strings.ContainsFunc(args[0], unicode.IsSpace) {
			return nil
		}
		if _, err := mlx5.Find(args[0]); err != nil {
			return usageError{fmt.Errorf("%q%s is no port: give one interface, verbs device or PCI address, without white space", args[0], hint)}
		}
		return nil
	})
}

// arguments accepts from least to most arguments, and says what a missing one is.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError{fmt.Errorf("%s is needed: %s", what, command.UseLine())}
		case len(args) > most:
			return usageError{fmt.Errorf("unexpected argument %q%s: %s", args[most], quotingHint(args[most]), command.UseLine())}
		case len(args) > 0 && args[0] == "":
			return usageError{fmt.Errorf("%s cannot be empty", what)}
		}
		return nil
	}
}
