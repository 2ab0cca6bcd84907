package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/lockstep"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

const guestUsage = `Usage: bench guest [flags]

Boots a guest with 'mlx5sim vm', and counts its instructions for each byte of TCP:
through rdmatap, through DPDK's testpmd with virtio-user and with net_tap, and
through a macvlan on mlx5e. All get the same bursts, on one emulated card. The
tunnels run through rdmatap alone. It needs an x86-64 host, but no root.

`

// mostBurstFrames keeps a burst's segments within the rings, which hold 1024, and a TAP's queue.
const mostBurstFrames = 12

// guestOptions are those of `bench guest`, which runs itself again in the guest.
type guestOptions struct {
	arguments  []string
	contenders []contender
	workloads  []workload
	// burstFrames is the size of a burst, in frames of 64 KiB.
	burstFrames, bursts, rounds int
	kernel, mlx5sim, output     string
	// inside is set in the guest.
	inside bool
}

func guestContenders(rdmatap string) []contender {
	return []contender{standardContenders(rdmatap)[0], {name: report.VirtioUser}, {name: report.Testpmd}, {name: report.Macvlan}}
}

func parseGuestOptions(arguments []string, help io.Writer) (guestOptions, error) {
	self, err := os.Executable()
	if err != nil {
		return guestOptions{}, fmt.Errorf("find this program: %w", err)
	}
	o := guestOptions{arguments: append([]string{"guest"}, arguments...)}
	possible := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return w.Kind != report.Bytes || w.streams != 1 || w.mtu != usualMTU })
	f := pflag.NewFlagSet("bench guest", pflag.ContinueOnError)
	f.SortFlags = false
	contenders := f.StringSliceP("contenders", "c", nil, "`names` or patterns, of: "+listOf(guestContenders(""))+" (default all)")
	chosen := f.StringSliceP("workloads", "w", []string{"tcp-*", "geneve-*"}, "`names` or patterns, of: "+listOf(possible))
	f.IntVarP(&o.rounds, "rounds", "r", 3, "how often each figure is measured")
	f.IntVar(&o.bursts, "bursts", 8, "how many bursts make one measurement")
	f.IntVar(&o.burstFrames, "burst-size", 8, "the size of a burst, in `frames` of 64 KiB")
	f.StringVar(&o.kernel, "kernel", "newest", "the guest's `kernel`, as for mlx5sim vm")
	f.StringVarP(&o.output, "output", "o", filepath.Join(filepath.Dir(self), "bench-guest-results"), "the `directory` for the table and the samples")
	rdmatap := f.String("rdmatap", filepath.Join(filepath.Dir(self), "rdmatap"), "the `binary` to measure")
	f.StringVar(&o.mlx5sim, "mlx5sim", filepath.Join(filepath.Dir(self), "mlx5sim"), "the simulator's `binary`")
	f.BoolVar(&o.inside, "inside", false, "")
	f.Lookup("inside").Hidden = true
	f.Usage = func() { fmt.Fprint(help, guestUsage, f.FlagUsagesWrapped(100)) }
	switch err := f.Parse(arguments); {
	case err != nil:
		return o, err
	case f.NArg() != 0:
		return o, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case o.rounds < 1 || o.bursts < 1:
		return o, errors.New("--rounds and --bursts must be at least 1")
	case o.burstFrames < 1 || o.burstFrames > mostBurstFrames:
		return o, fmt.Errorf("--burst-size must be from 1 to %d: more would overflow a ring", mostBurstFrames)
	}
	o.arguments = slices.DeleteFunc(o.arguments, func(argument string) bool { return argument == "--inside" })
	var errs [2]error
	o.contenders, errs[0] = choose("--contenders", *contenders, guestContenders(*rdmatap))
	o.workloads, errs[1] = choose("--workloads", *chosen, possible)
	return o, errors.Join(errs[:]...)
}

func (o guestOptions) run(ctx context.Context) error {
	if !o.inside {
		return publish(ctx, o.output, o.boot)
	}
	counts, err := o.count(ctx)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(counts)
}

// boot gives the guest one CPU, since QEMU counts the instructions of all on one clock.
func (o guestOptions) boot(ctx context.Context) (counts report.Counts, err error) {
	self, selfErr := os.Executable()
	// Offered DevX, DPDK would use commands that the card lacks.
	card, err := json.Marshal(testpmd.Card(simctl.Config{NoDevX: true}))
	if err := errors.Join(selfErr, err); err != nil {
		return counts, err
	}
	arguments := []string{"vm", "--kernel", o.kernel, "--cpus", "1", "--quiet-links", "--card", string(card), "--append", lockstep.KernelArguments}
	for _, argument := range lockstep.QEMUArguments {
		arguments = append(arguments, "--qemu="+argument)
	}
	cmd := exec.CommandContext(ctx, o.mlx5sim, slices.Concat(arguments, []string{"--", self}, o.arguments, []string{"--inside"})...)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, os.Stderr
	// Unlike SIGKILL, this lets mlx5sim remove its files.
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	if err := cmd.Run(); err != nil {
		return counts, fmt.Errorf("run the guest: %w", cmp.Or(ctx.Err(), err))
	}
	if err := json.Unmarshal(output.Bytes(), &counts); err != nil {
		return counts, fmt.Errorf("read the guest's results: %w", err)
	}
	return counts, nil
}
