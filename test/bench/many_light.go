package main

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

var roundTrip = regexp.MustCompile(`time=([\d.]+) ms`)

// ping has one tenant ping an address, and returns the round trips in microseconds. It runs the
// real tool, since a pinger in Go would itself wait for its runtime's other threads.
func ping(from *tenant, to netip.Addr, perSecond int, duration time.Duration) (trips []float64, err error) {
	// The pause is a little off the kernel's tick, so that the pings meet all its phases.
	pause, count := 0.995/float64(perSecond), max(int(duration.Seconds()*float64(perSecond)), 1)
	out, err := from.Namespace.Command("ping", "-n", "-i", fmt.Sprintf("%.5f", pause), "-c", strconv.Itoa(count), to.String()).Output()
	for _, match := range roundTrip.FindAllStringSubmatch(string(out), -1) {
		took, _ := strconv.ParseFloat(match[1], 64)
		trips = append(trips, 1000*took)
	}
	if err == nil && len(trips) != count {
		err = fmt.Errorf("%d of %d pings were answered", len(trips), count)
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
			_, err := ping(m.tenants[0], m.far.IP, sparseRate, 5*m.duration)
			return err
		})
		if err != nil {
			return err
		}
		shares = append(shares, coreShare(sample))
	}
	m.row("50 pings a second, share of a core", "≤ 1.5%", "%.2f%%", median(shares))
	return m.pingBesideSpinners()
}

func (m *manyRun) pingBesideSpinners() error {
	for range 4 {
		spinner := exec.Command("sh", "-c", "while :; do :; done")
		if err := spinner.Start(); err != nil {
			return err
		}
		defer func() {
			_ = spinner.Process.Kill()
			_ = spinner.Wait()
		}()
	}
	for _, perSecond := range []int{sparseRate, 10 * sparseRate} {
		trips, err := ping(m.tenants[0], m.tenants[1].IP, perSecond, time.Duration(m.rounds)*5*m.duration)
		if err != nil {
			return err
		}
		m.row(fmt.Sprintf("%d pings a second between two NICs, beside four spinning processes: median, p90, p99", perSecond), "p90 ≤ 250 µs",
			"%.0f µs, %.0f µs, %.0f µs", median(trips), report.Quantile(trips, 0.9), report.Quantile(trips, 0.99))
	}
	return nil
}
