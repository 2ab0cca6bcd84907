package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// value is a flag that is checked as it is read.
type value struct {
	kind, initial string
	set           func(text string) error
}

func (v value) Type() string          { return v.kind }
func (v value) String() string        { return v.initial }
func (v value) Set(text string) error { return v.set(text) }

// flagSet declares a command's flags, with their limits in the help.
type flagSet struct{ command *cobra.Command }

func (f flagSet) text(name, kind, usage string, set func(string) error) {
	f.command.Flags().Var(value{kind: kind, set: func(text string) error {
		if text == "" {
			return errors.New("it cannot be empty: give a value, or leave the flag out")
		}
		return set(text)
	}}, name, usage)
}

// list also takes several values with commas between them.
func (f flagSet) list(name, kind, usage string, add func(item string) error) {
	f.text(name, kind, usage, func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			if err := add(strings.TrimSpace(item)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f flagSet) toggle(target *bool, name, usage string) {
	flag := f.command.Flags().VarPF(value{kind: "bool", initial: "false", set: func(text string) error {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "true", "t", "1", "yes", "y", "on":
			*target = true
		case "false", "f", "0", "no", "n", "off":
			*target = false
		default:
			return errors.New("give no value, or else yes or no")
		}
		return nil
	}}, name, "", usage)
	flag.NoOptDefVal = "true"
}

// choice offers names, of which initial, if any, is the default.
func (f flagSet) choice(target *string, name string, names []string, initial, usage string) {
	f.words(name, names, initial, usage, func(words []string) bool {
		*target = words[0]
		return len(words) == 1
	})
}

// words reads one or more of the names, in any case and with commas between them.
func (f flagSet) words(name string, names []string, initial, usage string, accept func(words []string) bool) {
	f.command.Flags().Var(value{kind: "WORD", initial: initial, set: func(text string) error {
		words := strings.Split(strings.ToLower(text), ",")
		known := true
		for i := range words {
			words[i] = strings.TrimSpace(words[i])
			known = known && slices.Contains(names, words[i])
		}
		if !known || !accept(words) {
			return fmt.Errorf("use %s", strings.Join(names, ", "))
		}
		return nil
	}}, name, usage+": "+strings.Join(names, ", "))
	f.complete(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

func (f flagSet) complete(name string, complete cobra.CompletionFunc) {
	// This fails only for a flag that does not exist.
	_ = f.command.RegisterFlagCompletionFunc(name, complete)
}

// number leaves target alone unless the flag is given. In usage, %s stands for
// the limits.
func (f flagSet) number(target *int, name string, allowed limits, usage string) {
	f.text(name, "N", fmt.Sprintf(usage, allowed), func(text string) (err error) {
		*target, err = allowed.parse(text)
		return err
	})
}

type limits struct {
	least, most int
	powerOfTwo  bool
}

func (l limits) String() string {
	if l.powerOfTwo {
		return fmt.Sprintf("a power of two from %d to %d", l.least, l.most)
	}
	return fmt.Sprintf("%d to %d", l.least, l.most)
}

func (l limits) parse(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < l.least || n > l.most || l.powerOfTwo && n&(n-1) != 0 {
		return 0, fmt.Errorf("use %s", l)
	}
	return n, nil
}
