package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
	"github.com/rdmatap/rdmatap/test/frames"
)

// manyOptions are those of `bench many`.
type manyOptions struct {
	nics, mostNICs, rounds int
	duration               time.Duration
	parts                  []part
	testpmdConfigs         []testpmdConfig
	rdmatap, mlx5sim       string
}

// part is a group of figures that can be measured by itself.
type part struct {
	name    string
	measure func(*manyRun, context.Context) error
	// scales is set if it is measured with the most NICs too.
	scales bool
}

func (p part) String() string { return p.name }

var parts = []part{
	{"rest", (*manyRun).atRest, true}, {"multicast", (*manyRun).forOneNIC, true}, {"broadcast", (*manyRun).underBroadcasts, true},
	{"light", (*manyRun).inLightTraffic, false}, {"busy", (*manyRun).busyNIC, false}, {"siblings", (*manyRun).betweenSiblings, false}, {"flood", (*manyRun).besideAFlood, false},
	{"rates", (*manyRun).underLimits, false}, {"delay", (*manyRun).delayUnderLimits, false},
	{"replace", (*manyRun).handOver, true}, {"crash", (*manyRun).afterACrash, false},
}

func parseManyOptions(arguments []string, help io.Writer) (o manyOptions, err error) {
	self, err := os.Executable()
	if err != nil {
		return o, fmt.Errorf("find this program: %w", err)
	}
	f := pflag.NewFlagSet("bench many", pflag.ContinueOnError)
	f.SortFlags = false
	f.IntVar(&o.nics, "nics", 250, "how many NICs the daemon has")
	f.IntVar(&o.mostNICs, "most-nics", 1000, "how many it gets at the end, for the parts rest, multicast, broadcast and replace again; 0 for no more")
	chosen := f.StringSliceP("parts", "p", nil, "`names` or patterns, of: "+listOf(parts)+" (default all)")
	configs := f.StringSlice("testpmd", nil, "`names` or patterns of the configurations that testpmd tries out, of: "+listOf(relayConfigs())+" (default all)")
	f.IntVarP(&o.rounds, "rounds", "r", 5, "how often each rate is measured")
	f.DurationVarP(&o.duration, "duration", "d", 600*time.Millisecond, "the length of one measurement; those at rest and under a limit take five times that")
	f.StringVar(&o.rdmatap, "rdmatap", filepath.Join(filepath.Dir(self), "rdmatap"), "the `binary` to measure")
	f.StringVar(&o.mlx5sim, "mlx5sim", filepath.Join(filepath.Dir(self), "mlx5sim"), "the simulator's `binary`")
	f.Usage = func() {
		fmt.Fprint(help, "Usage: bench many [flags]\n\nMeasures one `rdmatap serve` with many NICs, on a simulated card. It needs root.\n"+
			"A ratio has its 95% interval in brackets or, with fewer than six rounds, its range.\n\n"+
			"  bench many -p busy --nics 20 --most-nics 0 -r 50\n\n", f.FlagUsagesWrapped(100))
	}
	if err := f.Parse(arguments); err != nil {
		return o, err
	}
	if f.NArg() != 0 || o.nics <= serveWorkers || o.rounds < 1 {
		return o, fmt.Errorf("give only flags, with more than %d NICs and at least one round", serveWorkers)
	}
	var errs [2]error
	o.parts, errs[0] = choose("--parts", *chosen, parts)
	o.testpmdConfigs, errs[1] = choose("--testpmd", *configs, relayConfigs())
	return o, errors.Join(errs[:]...)
}

// manyRun is one run of `bench many`. It prints each figure as a row of a table.
type manyRun struct {
	manyOptions
	*serveHost
	out io.Writer
}

func (o manyOptions) run(ctx context.Context, out io.Writer) (err error) {
	m := &manyRun{manyOptions: o, out: out}
	m.serveHost, err = startServeHost(ctx, o.rdmatap, o.mlx5sim)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.close()) }()
	fmt.Fprint(out, "\n## Many NICs\n\n| NICs | Figure | Measured | Goal |\n|---|---|---|---|\n")
	if err := m.measureWith(ctx, o.nics, o.parts); err != nil || o.mostNICs <= o.nics {
		return err
	}
	return m.measureWith(ctx, o.mostNICs, slices.DeleteFunc(slices.Clone(o.parts), func(p part) bool { return !p.scales }))
}

func (m *manyRun) measureWith(ctx context.Context, nics int, parts []part) error {
	if err := m.growTo(nics); err != nil {
		return err
	}
	for _, p := range parts {
		if err := p.measure(m, ctx); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

func (m *manyRun) row(figure, goal, format string, args ...any) {
	fmt.Fprintf(m.out, "| %d | %s | %s | %s |\n", len(m.tenants), figure, fmt.Sprintf(format, args...), goal)
}

func median(values []float64) float64 { return report.Quantile(values, 0.5) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// growTo adds NICs one by one, and the last twenty at once.
func (m *manyRun) growTo(count int) error {
	atOnce := min(20, (count-len(m.tenants))/2)
	var times []float64
	for len(m.tenants) < count {
		t, err := m.prepare()
		if err != nil {
			return err
		}
		m.tenants = append(m.tenants, t)
		if len(m.tenants) <= count-atOnce {
			took, err := m.add(t)
			if err != nil {
				return err
			}
			times = append(times, milliseconds(took))
		}
	}
	errs := make([]error, atOnce)
	var adding sync.WaitGroup
	start := time.Now()
	for i, t := range m.tenants[count-atOnce:] {
		adding.Go(func() { _, errs[i] = m.add(t) })
	}
	adding.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	ends := min(10, len(times))
	first, last := median(times[:ends]), median(times[len(times)-ends:])
	m.row("`add`: the last ten over the first ten", "≤ 2×", "%.2f× (%.0f ms, %.0f ms); %d at once in %.0f ms", last/first, last, first, atOnce, milliseconds(time.Since(start)))
	return nil
}

// sparsePings pings every few milliseconds while something else runs, and
// returns the median in microseconds and the number lost.
func sparsePings(pinger *traffic.Pinger, during func() error) (trip float64, lost int, err error) {
	ended := make(chan error, 1)
	go func() { ended <- during() }()
	var trips []float64
	for {
		took, answered, pingErr := pinger.Ping()
		trips, err = append(trips, 1000*milliseconds(took)), errors.Join(err, pingErr)
		if !answered {
			lost++
		}
		select {
		case duringErr := <-ended:
			return median(trips), lost, errors.Join(err, duringErr)
		case <-time.After(7 * time.Millisecond):
		}
	}
}

func coreShare(s report.Sample) float64 { return 100 * s.CPU.Forwarder / s.Seconds }

func (m *manyRun) atRest(ctx context.Context) error {
	meter, err := m.meter(ctx, m.tenants[0], m.far, m.duration)
	if err != nil {
		return err
	}
	defer meter.pinger.Close()
	wait := func() error { return pause(ctx, 5*m.duration) }
	if err := wait(); err != nil { // the daemon returns the garbage of its start
		return err
	}
	idle, err := meter.interval(silence{}, func() error { return errors.Join(wait(), wait()) })
	resident, residentErr := processField(m.serve.PID(), "status", "VmRSS")
	threads, threadsErr := processField(m.serve.PID(), "status", "Threads")
	counters, countersErr := m.Control.Counters()
	if err := errors.Join(err, residentErr, threadsErr, countersErr); err != nil {
		return err
	}
	// The simulator pins no page, so those of the rings that nothing has touched are not resident.
	each := 1 << 20 * float64(len(m.tenants))
	m.row("Memory for each NIC: resident, pinned", "≤ 1.5 MiB", "%.2f MiB, %.2f MiB", float64(resident<<10)/each, float64(counters.PinnedBytes)/each)
	m.row("Threads", "≤ 32", "%d", threads)
	m.row("Idle, share of a core", "< 1%", "%.2f%%", coreShare(idle))

	broadcasts := func() error { return m.broadcast(ctx, 5*m.duration) }
	busy, err := meter.interval(silence{}, broadcasts)
	quiet, _, quietErr := sparsePings(meter.pinger, wait)
	beside, _, besideErr := sparsePings(meter.pinger, broadcasts)
	m.row("50 ARP broadcasts a second, share of a core", "< 15%", "%.1f%%", coreShare(busy))
	m.row("A ping beside them, over its quiet time", "≤ 2×", "%.2f× (%.0f µs, %.0f µs)", beside/quiet, beside, quiet)
	return errors.Join(err, quietErr, besideErr)
}

// broadcast has the far end ask for an address that nobody has, 50 times a second.
func (m *manyRun) broadcast(ctx context.Context, duration time.Duration) error {
	wire, err := m.OpenWire()
	if err != nil {
		return err
	}
	defer wire.Close()
	limited, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	return errors.Join(sendAt(limited, wire, m.farSender(frames.Broadcast).Request(m.far.IP.String(), "198.18.255.254"), sparseRate), ctx.Err())
}
