package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

func gigabits(s report.Sample) float64 { return 8e-9 * float64(s.Delivered) / s.Seconds }

func costPerByte(s report.Sample) float64 { return s.CPU.Forwarder / float64(s.Delivered) }

// sample measures one workload between a tenant and another end.
func (m *manyRun) sample(ctx context.Context, t *tenant, far traffic.End, name string, duration time.Duration) (report.Sample, error) {
	meter, err := m.meter(ctx, t, far, duration)
	if err != nil {
		return report.Sample{}, err
	}
	defer meter.pinger.Close()
	return meter.underLoad(ctx, workloadNamed(name))
}

// comparison is two kinds of sample, taken in turns.
type comparison struct{ ours, base []report.Sample }

func (m *manyRun) compare(ours, base func() (report.Sample, error)) (comparison, error) {
	samples, err := m.inTurns(ours, base)
	return comparison{samples[0], samples[1]}, err
}

// inTurns returns the samples of each kind, one for each round. Each round begins with another.
func (m *manyRun) inTurns(kinds ...func() (report.Sample, error)) ([][]report.Sample, error) {
	samples := make([][]report.Sample, len(kinds))
	for round := range m.rounds {
		for turn := range kinds {
			i := (round + turn) % len(kinds)
			sample, err := kinds[i]()
			if err != nil {
				return samples, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	return samples, nil
}

// rates gives the median rate of each kind.
func (c comparison) rates() string {
	var ours, base []float64
	for i := range c.ours {
		ours, base = append(ours, gigabits(c.ours[i])), append(base, gigabits(c.base[i]))
	}
	return fmt.Sprintf("%.3g and %.3g Gbit/s", median(ours), median(base))
}

// ratio gives the median of a figure's ratio, round by round, with its 95% interval.
// Of too few rounds for that, it gives their range.
func (c comparison) ratio(figure func(report.Sample) float64) string {
	var ratios []float64
	for i := range c.ours {
		ratios = append(ratios, figure(c.ours[i])/figure(c.base[i]))
	}
	if low, high, ok := report.MedianInterval(ratios); ok {
		return fmt.Sprintf("%.3f× (95%%: %.3f–%.3f)", median(ratios), low, high)
	}
	return fmt.Sprintf("%.2f× (%.2f–%.2f)", median(ratios), report.Quantile(ratios, 0), report.Quantile(ratios, 1))
}

var directions = []string{"in", "out"}

func (m *manyRun) busyNIC(ctx context.Context) error {
	alone, err := m.prepare()
	if err == nil {
		err = m.startUp(ctx, alone, upLine)
	}
	if err != nil {
		return err
	}
	for _, direction := range directions {
		through := func(t *tenant) func() (report.Sample, error) {
			return func() (report.Sample, error) { return m.sample(ctx, t, m.far, "tcp-"+direction, m.duration) }
		}
		c, err := m.compare(through(m.tenants[0]), through(alone))
		if err != nil {
			return errors.Join(err, alone.up.Stop())
		}
		m.row("TCP "+direction+" of a NIC of `serve`, over that of `up`: rate", "", "%s", c.ratio(gigabits))
		m.row("The same: CPU per byte", "≤ 1.03×", "%s", c.ratio(costPerByte))
	}
	return alone.up.Stop()
}

// besideAFlood takes two NICs that share a worker.
func (m *manyRun) besideAFlood(ctx context.Context) error {
	neighbour, flooded := m.tenants[0], m.tenants[serveWorkers]
	for _, direction := range directions {
		from, to := m.far, flooded.End
		if direction == "out" {
			from, to = to, from
		}
		// No sample of TCP runs beside the pings, so that only the flood can cost one.
		pingsLost := 0
		beside := func() (report.Sample, error) {
			flood, err := traffic.Frames(from, to, 1)
			if err != nil {
				return report.Sample{}, err
			}
			defer flood.Stop()
			meter, err := m.meter(ctx, neighbour, m.far, m.duration)
			if err != nil {
				return report.Sample{}, err
			}
			defer meter.pinger.Close()
			_, lost, err := sparsePings(meter.pinger, func() error { return pause(ctx, m.duration) })
			pingsLost += lost
			sample, sampleErr := meter.underLoad(ctx, workloadNamed("tcp-"+direction))
			return sample, errors.Join(err, sampleErr)
		}
		c, err := m.compare(beside, func() (report.Sample, error) { return m.sample(ctx, neighbour, m.far, "tcp-"+direction, m.duration) })
		if err != nil {
			return err
		}
		m.row("TCP "+direction+" beside a neighbour's flood "+direction+", over its rate alone", "no ping lost", "%s, %d pings lost", c.ratio(gigabits), pingsLost)
	}
	return nil
}

func (m *manyRun) underLimits(ctx context.Context) error {
	t, sibling := m.tenants[0], m.tenants[1]
	limit := func(direction string, megabits int) error {
		return m.command("set", t.name, "--max-rate-"+direction, fmt.Sprint(megabits, "mbit"))
	}
	for _, direction := range directions {
		for _, path := range []struct {
			name, workload string
			peer           traffic.End
			queues         string
		}{{"the wire", "tcp", m.far, "1"}, {"a sibling", "tcp", sibling.End, "1"}, {"the wire, 8 streams on 4 queues", "tcp8", m.far, "4"}} {
			if err := m.command("set", t.name, "--queues", path.queues); err != nil {
				return err
			}
			var shares []any
			for _, megabits := range []int{1, 30, 1000} {
				if megabits == 1 && path.workload == "tcp8" {
					megabits = 5 // iperf3 needs seconds to start eight streams on less
				}
				if err := limit(direction, megabits); err != nil {
					return err
				}
				s, err := m.sample(ctx, t, path.peer, path.workload+"-"+direction, 5*m.duration)
				if err != nil {
					return err
				}
				shares = append(shares, 1e5*gigabits(s)/float64(megabits), megabits)
			}
			m.row("TCP's share of a limit "+direction+", with "+path.name, "85% to 105%", "%.0f%% of %d, %.0f%% of %d, %.0f%% of %d Mbit/s", shares...)
		}
		if err := errors.Join(limit(direction, 0), m.command("set", t.name, "--queues", "1")); err != nil {
			return err
		}
	}

	flood := func(megabits int) func() (report.Sample, error) {
		return func() (report.Sample, error) {
			if err := limit("in", megabits); err != nil {
				return report.Sample{}, err
			}
			return m.sample(ctx, t, m.far, "small-in", m.duration)
		}
	}
	c, err := m.compare(flood(1), flood(0))
	if err == nil {
		m.row("CPU for a flood at a NIC limited to 1 Mbit/s, over that without a limit", "a fraction", "%s", c.ratio(coreShare))
	}
	return err
}
