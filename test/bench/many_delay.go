package main

import (
	"context"
	"fmt"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

// delayUnderLimits pings beside 4 CUBIC streams that `--max-rate-out` holds back.
func (m *manyRun) delayUnderLimits(ctx context.Context) error {
	t := m.tenants[0]
	for _, c := range []struct{ megabits, goal int }{{100, 30}, {10, 60}} {
		if err := m.command("set", t.name, "--max-rate-out", fmt.Sprint(c.megabits, "mbit")); err != nil {
			return err
		}
		var trips, shares []float64
		pingsLost := 0
		for range m.rounds {
			sample, lost, err := m.pingBesideStreams(ctx, t)
			if err != nil {
				return err
			}
			trips, shares = append(trips, sample.Median/1000), append(shares, 1e5*gigabits(sample)/float64(c.megabits))
			pingsLost += lost
		}
		m.row(fmt.Sprintf("A ping beside 4 CUBIC streams under a limit out of %d Mbit/s; TCP's share of it", c.megabits), fmt.Sprintf("≤ %d ms, ≥ 85%%", c.goal),
			"%.1f ms (%.1f–%.1f), %d pings lost; %.0f%%", median(trips), report.Quantile(trips, 0), report.Quantile(trips, 1), pingsLost, median(shares))
	}
	return m.command("set", t.name, "--max-rate-out", "0")
}

func (m *manyRun) pingBesideStreams(ctx context.Context, t *tenant) (s report.Sample, lost int, err error) {
	duration := 5 * m.duration
	meter, err := m.meter(ctx, t, m.far, duration)
	if err != nil {
		return s, 0, err
	}
	defer meter.pinger.Close()
	load, err := workload{streams: 4}.start(ctx, meter.testbed, 3*duration)
	if err != nil {
		return s, 0, err
	}
	defer load.Stop()
	if err := pause(ctx, duration/3); err != nil { // the windows grow
		return s, 0, err
	}
	var trip float64
	s, err = meter.interval(load, func() (err error) {
		trip, lost, err = sparsePings(meter.pinger, func() error { return meter.awaitDelivery(ctx, load) })
		return err
	})
	s.Median = trip
	return s, lost, err
}
