// Command bench measures rdmatap against DPDK's testpmd and the kernel's macvlan,
// on the simulated card or on a port of its user's.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

func main() {
	measure, err := parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "bench: %v\nSee `bench --help`.\n", err)
		os.Exit(2)
	}
	if err := run(measure); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// benchmark is a command that is ready to run.
type benchmark func(context.Context) error

// parse returns the benchmark that a command line asks for.
func parse(arguments []string) (benchmark, error) {
	switch {
	case len(arguments) > 0 && arguments[0] == "many":
		o, err := parseManyOptions(arguments[1:], os.Stdout)
		return asRoot(func(ctx context.Context) error { return o.run(ctx, os.Stdout) }), err
	case len(arguments) > 0 && arguments[0] == "guest":
		o, err := parseGuestOptions(arguments[1:], os.Stdout)
		return o.run, err
	case len(arguments) > 0 && arguments[0] == "vhost":
		o, err := parseVhostOptions(arguments[1:], os.Stdout)
		return asRoot(func(ctx context.Context) error { return publish(ctx, o.output, o.measureVhost) }), err
	}
	o, err := parseOptions(arguments, os.Stdout)
	return asRoot(func(ctx context.Context) error { return publish(ctx, o.output, o.measure) }), err
}

func asRoot(measure benchmark) benchmark {
	return func(ctx context.Context) error {
		if !lab.Privileged() {
			return errors.New("it makes network namespaces: run it as root")
		}
		return measure(ctx)
	}
}

func run(measure benchmark) error {
	// A generator must not keep the goroutine that reads the clocks waiting.
	runtime.GOMAXPROCS(runtime.NumCPU() + 2)
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	return measure(ctx)
}

// findings are those of a whole run.
type findings interface{ Markdown() string }

// publish prints and saves what measure finds.
func publish[R findings](ctx context.Context, dir string, measure func(context.Context) (R, error)) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("make the output directory: %w", err)
	}
	results, err := measure(ctx)
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("interrupted, and nothing was saved: %w", err)
	}
	if err != nil {
		return err
	}
	fmt.Print(results.Markdown())
	if err := save(results, dir); err != nil {
		return fmt.Errorf("save the results: %w", err)
	}
	fmt.Fprintf(os.Stderr, "\nThe results and their samples are in %s\n", dir)
	return nil
}

func save(results findings, dir string) error {
	samples, err := json.Marshal(results)
	if timed, is := results.(report.Results); is {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "chart.svg"), []byte(timed.Chart()), 0o644))
	}
	return errors.Join(err,
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(results.Markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, "samples.json"), samples, 0o644))
}
