// Command replay compares the CPU time of the checkout's data path with that of an earlier
// commit. docs/replay.md has the method, and bridge/internal/replay is the player.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// options are those of a comparison.
type options struct {
	base    string
	works   []string
	time    time.Duration
	profile string
}

func main() {
	var o options
	flags := pflag.NewFlagSet("replay", pflag.ContinueOnError)
	flags.StringVarP(&o.base, "base", "b", "HEAD", "the `commit` to compare with, or . for the checkout's own binary")
	flags.StringSliceVarP(&o.works, "work", "w", nil, "the `names` of the rows to run, such as tcp-in,small-out (default all)")
	flags.DurationVarP(&o.time, "time", "t", 0, "how long to play (default 5s for each row)")
	flags.StringVar(&o.profile, "profile", "", "write a CPU profile of the checkout to this `file`, for one row, and compare nothing")
	flags.Usage = func() {
		fmt.Print("Usage: go run ./test/replay [flags]\n\nReplays traffic through the data path of the checkout and of an earlier commit, in turns.\n" +
			"A ratio below 1 means that the checkout takes less CPU time. It needs root, or sudo.\n\n" + flags.FlagUsages())
	}
	err := flags.Parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	} else if err == nil && flags.NArg() != 0 {
		err = fmt.Errorf("%q is no flag: name a commit with --base", flags.Arg(0))
	} else if err == nil && o.time < 0 {
		err = errors.New("--time must not be negative")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "replay: %v\nSee `replay --help`.\n", err)
		os.Exit(2)
	}
	if err := o.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func (o options) run(out io.Writer) error {
	if o.profile != "" && len(o.works) != 1 {
		return errors.New("a profile is of one row: name it with --work")
	}
	checkout, err := buildCheckout()
	if err != nil {
		return err
	}
	works, err := o.choose(checkout)
	if err != nil {
		return err
	}
	limit := cmp.Or(o.time, time.Duration(len(works))*5*time.Second)
	if o.profile != "" {
		return profile(checkout, works[0], o.profile, limit)
	}
	base := checkout
	if o.base != "." {
		if base, err = buildCommit(o.base); err != nil {
			return err
		}
	}
	rows, err := compare(base, checkout, works, limit)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "| Work | For each | Base, µs | Checkout, µs | Ratio (95% interval) |\n|---|---|---|---|---|")
	for _, r := range rows {
		fmt.Fprintln(out, r)
	}
	return nil
}

// work is a row of the table.
type work struct{ name, unit string }

func (o options) choose(player binary) (chosen []work, err error) {
	list, err := output("", string(player))
	if err != nil {
		return nil, err
	}
	var names []string
	for line := range strings.SplitSeq(list, "\n") {
		name, unit, _ := strings.Cut(line, "\t")
		if names = append(names, name); len(o.works) == 0 || slices.Contains(o.works, name) {
			chosen = append(chosen, work{name, unit})
		}
	}
	for _, name := range o.works {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no row %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	return chosen, nil
}
