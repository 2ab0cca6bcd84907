package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// handOver counts what each kind of change does to numbered datagrams, beside TCP.
func (m *manyRun) handOver(ctx context.Context) error {
	alone, err := m.prepare()
	if err == nil {
		err = m.startUp(ctx, alone, upLine)
	}
	if err != nil {
		return err
	}
	served := m.tenants[0]
	size := 256
	set := func(t *tenant) func() error {
		return func() error {
			size = 256 + 512 - size
			return m.command("set", t.name, "--rx-queue-size", fmt.Sprint(size))
		}
	}
	for _, c := range []struct {
		name   string
		tenant *tenant
		change func() error
	}{
		{"No change", served, func() error { return pause(ctx, m.duration/6) }},
		{"`up --replace`", alone, func() error { return m.startUp(ctx, alone, "took over", "--replace") }},
		{"`serve --replace`", served, func() error { return m.startServe(ctx, "--replace") }},
		{"`set` of `up`", alone, set(alone)},
		{"`set` in `serve`", served, set(served)},
	} {
		changes := 4 * m.rounds
		start := time.Now()
		tally, err := m.underNumbered(ctx, c.tenant, changes, c.change)
		if err != nil {
			return errors.Join(fmt.Errorf("%s: %w", c.name, err), alone.up.Stop())
		}
		m.row(fmt.Sprintf("%s, %d times", c.name, changes), "0 lost, ≤ 50 ms", "%d of %d lost, %.1f doubled each time, longest delay %.0f ms; %.2f s each",
			tally.Lost, tally.Sent, float64(tally.Doubled)/float64(changes), milliseconds(tally.LongestDelay), time.Since(start).Seconds()/float64(changes))
	}
	return alone.up.Stop()
}

// underNumbered keeps TCP at a rate at which the rings do not overflow by themselves.
func (m *manyRun) underNumbered(ctx context.Context, t *tenant, times int, change func() error) (total traffic.Tally, err error) {
	for i, inbound := range []bool{true, false} {
		tcp, err := traffic.TCP{
			Near: t.End, Far: m.far, Port: iperfPort + uint16(i), Congestion: "cubic", Streams: 1, Inbound: inbound, Pace: "50M", Limit: 10 * time.Minute,
		}.Start(ctx)
		if err != nil {
			return total, err
		}
		defer tcp.Stop()
	}
	for _, ends := range [][2]traffic.End{{t.End, m.far}, {m.far, t.End}} {
		stream, startErr := traffic.StartNumbered(ends[0], ends[1])
		if startErr != nil {
			return total, startErr
		}
		defer func() {
			tally, stopErr := stream.Stop(time.Second)
			total, err = total.Plus(tally), errors.Join(err, stopErr)
		}()
	}
	for i := 0; i < times && err == nil; i++ {
		err = change()
	}
	return total, err
}

func (m *manyRun) afterACrash(ctx context.Context) error {
	last := m.tenants[len(m.tenants)-1]
	tcp, err := traffic.TCP{Near: last.End, Far: m.far, Port: iperfPort, Congestion: "cubic", Streams: 1, Pace: "50M", Limit: 10 * time.Minute}.Start(ctx)
	if err != nil {
		return err
	}
	defer tcp.Stop()
	m.serve.Kill()
	start := time.Now()
	if err := m.startServe(ctx); err != nil {
		return err
	}
	took := time.Since(start)

	for _, t := range m.tenants {
		meter, err := m.meter(ctx, t, m.far, 0)
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
		meter.pinger.Close()
	}
	before, err := tcp.Delivered()
	if err != nil {
		return err
	}
	err = traffic.Await(ctx, traffic.Patience, func() (bool, error) {
		now, err := tcp.Delivered()
		return now != before, err
	})
	if err != nil {
		return fmt.Errorf("wait for TCP to resume: %w", err)
	}
	m.row("kill -9 and a restart", "all back", "all answer, and TCP goes on; the start took %.1f s", took.Seconds())
	return nil
}
