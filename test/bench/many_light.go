package main

import (
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// pingSparsely pings sparseRate times a second, and returns the round trips in microseconds.
func pingSparsely(ctx context.Context, pinger *traffic.Pinger, duration time.Duration) (trips []float64, err error) {
	// The pause is a little off the kernel's tick, so that the pings meet all its phases.
	const gap = time.Second/sparseRate - 100*time.Microsecond
	for start := time.Now(); err == nil && time.Since(start) < duration; {
		took, _, pingErr := pinger.Ping()
		trips = append(trips, 1000*milliseconds(took))
		err = errors.Join(pingErr, pause(ctx, time.Duration(len(trips))*gap-time.Since(start)))
	}
	return trips, err
}

// inLightTraffic measures what a few frames cost, and how long they wait for a CPU.
func (m *manyRun) inLightTraffic(ctx context.Context) error {
	meter, err := m.meter(ctx, m.tenants[0], m.far, m.duration)
	if err != nil {
		return err
	}
	defer meter.pinger.Close()
	var shares []float64
	for range m.rounds {
		sample, err := meter.interval(silence{}, func() error {
			_, err := pingSparsely(ctx, meter.pinger, 5*m.duration)
			return err
		})
		if err != nil {
			return err
		}
		shares = append(shares, coreShare(sample))
	}
	m.row("50 pings a second, share of a core", "≤ 1.5%", "%.2f%%", median(shares))

	trips, err := m.pingBesideSpinners(ctx)
	if err == nil {
		m.row("A ping between two NICs beside four spinning processes: median, p90, p99", "p90 ≤ 250 µs", "%.0f µs, %.0f µs, %.0f µs",
			median(trips), report.Quantile(trips, 0.9), report.Quantile(trips, 0.99))
	}
	return err
}

func (m *manyRun) pingBesideSpinners(ctx context.Context) ([]float64, error) {
	pinger, err := traffic.NewPinger(m.tenants[0].End, m.tenants[1].End)
	if err != nil {
		return nil, err
	}
	defer pinger.Close()
	if err := pinger.AwaitReply(ctx); err != nil {
		return nil, err
	}
	for range 4 {
		spinner := exec.Command("sh", "-c", "while :; do :; done")
		if err := spinner.Start(); err != nil {
			return nil, err
		}
		defer func() {
			_ = spinner.Process.Kill()
			_ = spinner.Wait()
		}()
	}
	return pingSparsely(ctx, pinger, time.Duration(m.rounds)*5*m.duration)
}
