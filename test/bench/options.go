package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

// options are what the command line asks for.
type options struct {
	arguments  []string
	contenders []contender
	workloads  []workload
	// testpmdConfigs are the configurations of testpmd to choose from.
	testpmdConfigs []testpmdConfig

	rounds         int
	duration, soak time.Duration
	noProfile      bool
	congestion     string
	mlx5sim        string
	plugin         string
	output         string
	card           report.Card
	// port is the user's own. Its name is empty unless the card is real.
	port ownPort
}

// ownPort is a real interface, and the machine that runs `iperf3 --server`.
type ownPort struct {
	name            string
	address         netip.Prefix
	remote, gateway netip.Addr
	iperfPort       uint16
}

const usage = `Usage: bench [flags]
       bench many [flags]    one daemon with many NICs; see its own --help
       bench guest [flags]   instructions beside DPDK's virtio-user and mlx5e, in an emulated guest
       bench vhost [flags]   a vhost-user socket beside a TAP and DPDK's net_vhost

Runs each contender under each workload in interleaved rounds, and prints tables
of the results and of their ratios. testpmd is DPDK with its net_tap driver. Unless
it is given --interface, all its traffic stays on simulated cards in private network
namespaces. It needs root.

  bench
  bench -w tcp-in -c dv,testpmd --testpmd vector
  bench -w 'small-*' -c dv --add base=/tmp/old/rdmatap --add 'q1=--queues 1'
  bench -w tcp-in,rtt -c dv --add base=/tmp/old/rdmatap -r 50 --no-profile
  bench --interface enp1s0f0 --addr 192.0.2.10/24 --remote 192.0.2.2

The chart of docs/performance.md is that of a run with no flags:

  cp bin/bench-results/chart.svg docs/performance.svg

With --interface it fills that port's link with TCP to and from --remote, which
must run 'iperf3 --server' and answer pings. It leaves out testpmd, which would
take the port's traffic from the host, and the workloads that need more of the
remote machine.

`

func parseOptions(arguments []string, help io.Writer) (options, error) {
	self, err := os.Executable()
	if err != nil {
		return options{}, fmt.Errorf("find this program: %w", err)
	}
	o := options{arguments: arguments, card: report.Simulated}
	f := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	f.SortFlags = false
	contenders := f.StringSliceP("contenders", "c", nil, "`names` or patterns, of: "+listOf(standardContenders(""))+" (default all)")
	added := f.StringArray("add", nil, "a further rdmatap, as `NAME=[BINARY] [FLAGS]`, to compare dv with; repeatable")
	chosen := f.StringSliceP("workloads", "w", nil, "`names` or patterns, of: "+listOf(workloads)+" (default all)")
	configs := f.StringSlice("testpmd", nil, "`names` or patterns of the configurations that testpmd tries out, of: "+listOf(testpmdConfigs)+" (default all)")
	f.IntVarP(&o.rounds, "rounds", "r", 5, "how often each figure is measured")
	f.DurationVarP(&o.duration, "duration", "d", 600*time.Millisecond, "the length of one measurement")
	f.DurationVar(&o.soak, "soak", 30*time.Second, "the length of the soak")
	f.StringVar(&o.congestion, "congestion", "cubic", "TCP's congestion control, by `name`")
	f.BoolVar(&o.noProfile, "no-profile", false, "do without the floor and the breakdown")
	f.StringVarP(&o.output, "output", "o", filepath.Join(filepath.Dir(self), "bench-results"), "the `directory` for the tables, the chart and the samples")
	rdmatap := f.String("rdmatap", filepath.Join(filepath.Dir(self), "rdmatap"), "the `binary` to measure")
	f.StringVar(&o.mlx5sim, "mlx5sim", filepath.Join(filepath.Dir(self), "mlx5sim"), "the simulator's `binary`")
	f.StringVar(&o.plugin, "plugin", filepath.Join(filepath.Dir(self), "rdmatap-cni"), "the CNI plugin's `binary`")
	f.StringVar(&o.port.name, "interface", "", "a real `port` to use in place of the simulator")
	f.TextVar(&o.port.address, "addr", netip.Prefix{}, "with --interface: an unused IPv4 address for the TAP, as `CIDR`")
	f.TextVar(&o.port.remote, "remote", netip.Addr{}, "with --interface: the IPv4 `address` of the iperf3 server")
	f.Uint16Var(&o.port.iperfPort, "remote-port", iperfPort, "with --interface: the server's `port`")
	f.TextVar(&o.port.gateway, "gateway", netip.Addr{}, "with --interface: the router's `address`, if the server is in another subnet")
	f.Usage = func() { fmt.Fprint(help, usage, f.FlagUsagesWrapped(100)) }
	if err := f.Parse(arguments); err != nil {
		return o, err
	}
	if err := o.check(f); err != nil {
		return o, err
	}
	var errs [4]error
	o.contenders, errs[0] = choose("--contenders", *contenders, standardContenders(*rdmatap))
	o.workloads, errs[1] = choose("--workloads", *chosen, workloads)
	o.testpmdConfigs, errs[2] = choose("--testpmd", *configs, testpmdConfigs)
	errs[3] = o.port.validate()
	if err := errors.Join(errs[:]...); err != nil {
		return o, err
	}
	if err := o.add(*added, *rdmatap); err != nil {
		return o, err
	}
	if o.port.name != "" {
		o.card = report.Real
		err = o.fitToPort()
	}
	return o, err
}

// add enters the contenders of --add, which may not take a standard one's name.
func (o *options) add(added []string, rdmatap string) error {
	for _, text := range added {
		c, err := parseAdded(text, rdmatap)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(slices.Concat(standardContenders(""), vhostContenders(""), o.contenders), func(other contender) bool { return other.name == c.name }) {
			return fmt.Errorf("--add: the name %q is taken", c.name)
		}
		o.contenders = append(o.contenders, c)
	}
	return nil
}

func (o options) check(f *pflag.FlagSet) error {
	switch {
	case f.NArg() != 0:
		return fmt.Errorf("unexpected argument %q", f.Arg(0))
	case o.rounds < 1:
		return errors.New("--rounds must be at least 1")
	case o.duration < 50*time.Millisecond:
		return errors.New("--duration must be at least 50ms: the kernel brings CPU clocks up to date only at its ticks")
	}
	return nil
}

func listOf[T fmt.Stringer](all []T) string {
	names := make([]string, len(all))
	for i, item := range all {
		names[i] = item.String()
	}
	return strings.Join(names, ", ")
}

// choose returns those that match a pattern, or all if there is none.
func choose[T fmt.Stringer](flag string, patterns []string, all []T) ([]T, error) {
	matches := func(pattern string, item T) bool {
		matched, _ := path.Match(pattern, item.String()) // a bad pattern matches nothing
		return matched
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(item T) bool { return matches(pattern, item) }) {
			return nil, fmt.Errorf("%s: %q is none of %s", flag, pattern, listOf(all))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool {
		return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, item) })
	}), nil
}

var contenderName = regexp.MustCompile(`^[\w.+-]{1,12}$`)

func parseAdded(text, binary string) (contender, error) {
	name, command, found := strings.Cut(text, "=")
	if !found || !contenderName.MatchString(name) {
		return contender{}, fmt.Errorf("--add %q: use NAME=[BINARY] [FLAGS], with a name of up to 12 letters and digits", text)
	}
	flags := strings.Fields(command)
	if len(flags) > 0 && !strings.HasPrefix(flags[0], "-") {
		binary, flags = flags[0], flags[1:]
	}
	return contender{name: name, binary: binary, flags: flags, studied: true}, nil
}

func (p ownPort) validate() error {
	switch {
	case p == ownPort{iperfPort: iperfPort}:
		return nil
	case p.name == "" || !p.address.IsValid() || !p.remote.IsValid():
		return errors.New("a real port takes all of --interface, --addr and --remote")
	case !p.address.Addr().Is4() || !p.remote.Is4() || !p.remote.IsGlobalUnicast() || p.remote == p.address.Addr():
		return errors.New("--addr and --remote must be two different IPv4 unicast addresses")
	case p.gateway.IsValid() && !p.address.Contains(p.gateway):
		return fmt.Errorf("--gateway %v is not in the subnet of --addr %v", p.gateway, p.address)
	case !p.gateway.IsValid() && !p.address.Contains(p.remote):
		return fmt.Errorf("--remote %v is not in the subnet of --addr %v: give --gateway", p.remote, p.address)
	}
	return nil
}

// fitToPort leaves out what cannot run on the user's port.
func (o *options) fitToPort() error {
	link, err := net.InterfaceByName(o.port.name)
	if err != nil {
		return fmt.Errorf("--interface %q: %w", o.port.name, err)
	}
	o.contenders = slices.DeleteFunc(o.contenders, func(c contender) bool { return c.name == report.Testpmd })
	o.workloads = slices.DeleteFunc(o.workloads, func(w workload) bool { return w.needsFarEnd() || w.mtu > link.MTU })
	if len(o.contenders) == 0 || len(o.workloads) == 0 {
		return fmt.Errorf("none of that runs on a real port with MTU %d", link.MTU)
	}
	return nil
}
