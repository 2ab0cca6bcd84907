package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

const vhostUsage = `Usage: bench vhost [flags]

Measures a NIC that is a vhost-user socket beside one that is a TAP, and beside
DPDK's testpmd with net_vhost, and prints each target next to its figure. The
benchmark plays the guest. All stays on simulated cards. It needs root.

  bench vhost
  bench vhost -w 'small-*' -c tap,vhost -r 3 --profile
  bench vhost -w tcp-in -c vhost --add base=/tmp/old/rdmatap -r 30

`

func vhostContenders(rdmatap string) []contender {
	return []contender{
		{name: report.TAP, binary: rdmatap, mode: "dv", flags: oneQueue, studied: true},
		{name: report.Vhost, binary: rdmatap, mode: "dv", flags: oneQueue, studied: true, vhost: true},
		{name: report.NetVhost, vhost: true},
	}
}

var oneQueue = []string{"--queues", "1"}

func vhostWorkloads() []workload {
	var chosen []workload
	for _, row := range [][2]string{
		{"tcp-in", "TCP in"}, {"tcp-out", "TCP out"}, {"small-in", "64-byte frames in"}, {"small-out", "64-byte frames out"}, {"idle", "Idle"},
	} {
		w := workloadNamed(row[0])
		w.Title = row[1]
		chosen = append(chosen, w)
	}
	return chosen
}

func parseVhostOptions(arguments []string, help io.Writer) (options, error) {
	self, err := os.Executable()
	if err != nil {
		return options{}, fmt.Errorf("find this program: %w", err)
	}
	o := options{arguments: append([]string{"vhost"}, arguments...), card: report.Simulated, congestion: "cubic", port: ownPort{iperfPort: iperfPort}}
	f := pflag.NewFlagSet("bench vhost", pflag.ContinueOnError)
	f.SortFlags = false
	contenders := f.StringSliceP("contenders", "c", nil, "`names` or patterns, of: "+listOf(vhostContenders(""))+" (default all)")
	added := f.StringArray("add", nil, "a further rdmatap on a socket, as `NAME=[BINARY] [FLAGS]`, to compare vhost with; repeatable")
	chosen := f.StringSliceP("workloads", "w", nil, "`names` or patterns, of: "+listOf(vhostWorkloads())+" (default all)")
	configs := f.StringSlice("testpmd", nil, "`names` or patterns of the configurations that net_vhost tries out, of: "+listOf(netVhostConfigs)+" (default all)")
	f.IntVarP(&o.rounds, "rounds", "r", 11, "how often each figure is measured")
	f.DurationVarP(&o.duration, "duration", "d", 600*time.Millisecond, "the length of one measurement")
	profile := f.Bool("profile", false, "also sample where rdmatap's CPU goes")
	f.StringVarP(&o.output, "output", "o", filepath.Join(filepath.Dir(self), "bench-vhost-results"), "the `directory` for the tables and the samples")
	rdmatap := f.String("rdmatap", filepath.Join(filepath.Dir(self), "rdmatap"), "the `binary` to measure")
	f.StringVar(&o.mlx5sim, "mlx5sim", filepath.Join(filepath.Dir(self), "mlx5sim"), "the simulator's `binary`")
	f.Usage = func() { fmt.Fprint(help, vhostUsage, f.FlagUsagesWrapped(100)) }
	if err := f.Parse(arguments); err != nil {
		return o, err
	}
	o.noProfile = !*profile
	var errs [5]error
	errs[0] = o.check(f)
	o.contenders, errs[1] = choose("--contenders", *contenders, vhostContenders(*rdmatap))
	o.workloads, errs[2] = choose("--workloads", *chosen, vhostWorkloads())
	o.testpmdConfigs, errs[3] = choose("--testpmd", *configs, netVhostConfigs)
	standard := len(o.contenders)
	errs[4] = o.add(*added, *rdmatap)
	for i := standard; i < len(o.contenders); i++ {
		c := &o.contenders[i]
		c.vhost, c.flags = true, slices.Concat(oneQueue, c.flags)
	}
	return o, errors.Join(errs[:]...)
}

func (o options) measureVhost(ctx context.Context) (report.VhostResults, error) {
	results, err := o.measure(ctx)
	return report.VhostResults{Results: results}, err
}
