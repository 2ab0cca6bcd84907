package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/test/bench/profile"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// meter takes samples on a testbed.
type meter struct {
	*testbed
	duration time.Duration
	profiler *profile.Profiler
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

func (m meter) underLoad(ctx context.Context, w workload) (s report.Sample, err error) {
	load, err := w.start(ctx, m.testbed, 3*m.duration)
	if err != nil {
		return s, err
	}
	defer func() {
		if lost := load.Stop(); w.Kind != report.RoundTrip {
			s.Lost = lost
		}
		if err == nil {
			// An echo comes back behind what is still queued.
			err = m.pinger.AwaitReply(ctx)
		}
	}()
	warmUp := min(m.duration/3, time.Second)
	if w.Kind == report.RoundTrip {
		return m.roundTrips(ctx, load, warmUp)
	}
	if err := pause(ctx, warmUp); err != nil {
		return s, err
	}
	s, err = m.interval(load, func() error { return m.awaitDelivery(ctx, load) })
	if err != nil || m.profiler == nil {
		return s, err
	}
	length := min(m.duration*2/3, profile.Longest)
	if m.guest != nil {
		s.Profile, err = m.profiler.RecordWithoutTAP(m.forwarder, func() error { return pause(ctx, length) })
		return s, err
	}
	s.Profile, err = m.profiler.Record(m.forwarder, func() (profile.Calls, error) {
		before, err := m.calls()
		err = errors.Join(err, pause(ctx, length))
		after, afterErr := m.calls()
		return profile.Calls{
			Reads: after.Reads - before.Reads, FramesRead: after.FramesRead - before.FramesRead, FramesWritten: after.FramesWritten - before.FramesWritten,
		}, errors.Join(err, afterErr)
	})
	return s, err
}

// awaitDelivery lets the measurement's time pass, and more if nothing arrives in
// it, since a cost per byte needs some bytes.
func (m meter) awaitDelivery(ctx context.Context, load traffic.Load) error {
	before, err := load.Delivered()
	if err := errors.Join(err, pause(ctx, m.duration)); err != nil {
		return err
	}
	err = traffic.Await(ctx, traffic.Patience, func() (bool, error) {
		now, err := load.Delivered()
		if m.guest != nil {
			err = errors.Join(err, m.guest.Err())
		}
		return now != before, err
	})
	if err != nil {
		return fmt.Errorf("wait for the load to deliver: %w", err)
	}
	return nil
}

func (m meter) roundTrips(ctx context.Context, load traffic.Load, warmUp time.Duration) (report.Sample, error) {
	trips, lost, err := m.pinger.BackToBack(ctx, warmUp)
	if err != nil {
		return report.Sample{}, err
	}
	s, err := m.interval(load, func() (err error) {
		trips, lost, err = m.pinger.BackToBack(ctx, m.duration)
		return err
	})
	s.Median, s.Tail, s.Lost = report.Quantile(trips, 0.5), report.Quantile(trips, 0.99), lost
	return s, err
}

// reading is all the clocks and counters at one instant.
type reading struct {
	at                                       time.Time
	delivered                                uint64
	forwarder, simulator, endpoints, machine time.Duration
}

func (m meter) read(load traffic.Load) (r reading, err error) {
	var errs [5]error
	r.machine, errs[0] = machineCPU()
	r.delivered, errs[1] = load.Delivered()
	r.at = time.Now()
	if m.forwarder != 0 {
		r.forwarder, errs[2] = traffic.ProcessCPU(m.forwarder)
	}
	if m.lab != nil {
		r.simulator, errs[3] = traffic.ProcessCPU(m.lab.SimulatorPID())
	}
	r.endpoints, errs[4] = traffic.ProcessCPU(append(load.PIDs(), os.Getpid())...)
	return r, errors.Join(errs[:]...)
}

// interval measures all that happens while during runs.
func (m meter) interval(load traffic.Load, during func() error) (report.Sample, error) {
	before, err := m.read(load)
	if err == nil {
		err = during()
	}
	if err != nil {
		return report.Sample{}, err
	}
	after, err := m.read(load)
	cpu := report.CPU{
		Forwarder: (after.forwarder - before.forwarder).Seconds(),
		Simulator: (after.simulator - before.simulator).Seconds(),
		Endpoints: (after.endpoints - before.endpoints).Seconds(),
	}
	cpu.Other = max((after.machine-before.machine).Seconds()-cpu.Forwarder-cpu.Simulator-cpu.Endpoints, 0)
	return report.Sample{Seconds: after.at.Sub(before.at).Seconds(), Delivered: after.delivered - before.delivered, CPU: cpu}, err
}

func (m meter) calls() (calls profile.Calls, err error) {
	calls.Reads, err = processField(m.forwarder, "io", "syscr")
	if err != nil {
		return calls, err
	}
	err = m.near.Namespace.Do(func() error {
		link, err := netlink.LinkByIndex(m.near.Index)
		if err != nil {
			return fmt.Errorf("read the TAP's counters: %w", err)
		}
		calls.FramesRead, calls.FramesWritten = link.Attrs().Statistics.TxPackets, link.Attrs().Statistics.RxPackets
		return nil
	})
	return calls, err
}

// idle follows traffic, so it also shows that the forwarder goes back to sleep.
func (m meter) idle(ctx context.Context) (report.Sample, error) {
	if _, _, err := m.pinger.BackToBack(ctx, m.duration/6); err != nil {
		return report.Sample{}, err
	}
	s, err := m.interval(silence{}, func() error { return pause(ctx, 5*m.duration) })
	if err != nil {
		return s, err
	}
	return s, m.addMemory(&s)
}

// soak runs the loads that keep the most state in turn, at least three times
// over, and reads the memory after each cycle.
func (m meter) soak(ctx context.Context, length time.Duration) (s report.Sample, err error) {
	m.profiler = nil
	start := time.Now()
	for len(s.Resident) < 3 || time.Since(start) < length {
		for _, name := range []string{"tcp8-in", "tcp8-out", "flows1000-in", "flows1000-out"} {
			if w := workloadNamed(name); m.lab != nil || !w.needsFarEnd() {
				if _, err := m.underLoad(ctx, w); err != nil {
					return s, err
				}
			}
		}
		if err := m.addMemory(&s); err != nil {
			return s, err
		}
	}
	s.Seconds = time.Since(start).Seconds()
	return s, nil
}

func (m meter) addMemory(s *report.Sample) error {
	const kibibyte = 1024
	resident, err := processField(m.forwarder, "status", "VmRSS")
	if err != nil {
		return err
	}
	s.Resident = append(s.Resident, resident*kibibyte)
	if m.lab == nil {
		pinned, err := processField(m.forwarder, "status", "VmPin")
		s.Pinned = pinned * kibibyte
		return err
	}
	counters, err := m.lab.Control.Counters()
	s.Pinned = counters.PinnedBytes
	return err
}

// damage fails if a kernel has seen a wrong checksum: speed is of no use then,
// and the sink of small frames would have counted those too.
func (b *testbed) damage() (err error) {
	for _, ns := range []traffic.Namespace{b.near.Namespace, b.far.Namespace} {
		if ns == nil {
			continue
		}
		err = errors.Join(err, ns.Do(func() error {
			snmp, err := os.ReadFile("/proc/thread-self/net/snmp")
			if count := damagedPackets(string(snmp)); count != 0 {
				return fmt.Errorf("%d packets arrived damaged", count)
			}
			return err
		}))
	}
	return err
}
