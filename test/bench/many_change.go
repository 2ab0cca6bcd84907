package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	set := func(t *tenant, flag string, sizes ...string) func() error {
		return func() error {
			slices.Reverse(sizes)
			return m.command("set", t.name, flag, sizes[0])
		}
	}
	sendRings := set(served, "--tx-queue-size", "1024", "2048")
	for _, c := range []struct {
		name   string
		tenant *tenant
		change func() error
	}{
		{"No change", served, func() error { return pause(ctx, m.duration/6) }},
		{"`up --replace`", alone, func() error { return m.startUp(ctx, alone, "took over", "--replace") }},
		{"`serve --replace`", served, func() error { return m.startServe(ctx, "--replace") }},
		{"`set` of `up`", alone, set(alone, "--rx-queue-size", "1024", "512")},
		{"`set` in `serve`", served, set(served, "--rx-queue-size", "256", "512")},
		{"`set` in `serve`, of all its queues", served, func() error { return m.renewAll(ctx, sendRings) }},
	} {
		changes := 4 * m.rounds
		if len(m.tenants) > m.nics {
			changes = m.rounds
		}
		start := time.Now()
		unicast, multicast, err := m.underNumbered(ctx, c.tenant, changes, c.change)
		if err != nil {
			return errors.Join(fmt.Errorf("%s: %w", c.name, err), alone.up.Stop())
		}
		m.row(fmt.Sprintf("%s, %d times", c.name, changes), "0, 0, 0, ≤ 50 ms; ≤ 20 ms",
			"of %d, %d lost, %d doubled, %d reordered, longest delay %.0f ms; multicast: %d of %d lost, doubled for %.0f ms at most; %.2f s each",
			unicast.Sent, unicast.Lost, unicast.Doubled, unicast.Reordered, milliseconds(unicast.LongestDelay),
			multicast.Lost, multicast.Sent, milliseconds(multicast.DoubledFor), time.Since(start).Seconds()/float64(changes))
	}
	return alone.up.Stop()
}

// renewAll makes a change that gives every NIC of `serve` new queues, and waits for those.
func (m *manyRun) renewAll(ctx context.Context, change func() error) error {
	last := m.tenants[len(m.tenants)-1]
	if err := change(); err != nil {
		return err
	}
	// The loop takes a request only after the rounds that are due.
	return errors.Join(m.command("set", last.name, "--log-level", "info"), pause(ctx, m.duration/6))
}

// underNumbered keeps TCP at a rate at which the rings do not overflow by themselves. The
// datagrams go both ways between a tenant and the wire, and the last NIC of `serve`.
func (m *manyRun) underNumbered(ctx context.Context, t *tenant, times int, change func() error) (unicast, multicast traffic.Tally, err error) {
	for i, inbound := range []bool{true, false} {
		tcp, err := traffic.TCP{
			Near: t.End, Far: m.far, Port: iperfPort + uint16(i), Congestion: "cubic", Streams: 1, Inbound: inbound, Pace: "50M", Limit: 30 * time.Minute,
		}.Start(ctx)
		if err != nil {
			return unicast, multicast, err
		}
		defer tcp.Stop()
	}
	last := m.tenants[len(m.tenants)-1].End
	for _, s := range []struct {
		from, to traffic.End
		start    func(from, to traffic.End) (*traffic.Numbered, error)
		total    *traffic.Tally
	}{
		{t.End, m.far, traffic.StartNumbered, &unicast}, {m.far, t.End, traffic.StartNumbered, &unicast},
		{t.End, last, traffic.StartNumbered, &unicast}, {last, t.End, traffic.StartNumbered, &unicast},
		{m.far, t.End, traffic.StartNumberedMulticast, &multicast}, {last, t.End, traffic.StartNumberedMulticast, &multicast},
	} {
		stream, startErr := s.start(s.from, s.to)
		if startErr != nil {
			return unicast, multicast, startErr
		}
		defer func() {
			tally, stopErr := stream.Stop(time.Second)
			*s.total, err = s.total.Plus(tally), errors.Join(err, stopErr)
		}()
	}
	for i := 0; i < times && err == nil; i++ {
		err = change()
	}
	return unicast, multicast, err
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
