package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/frames"
)

const (
	benchGroup, tenantIPv6 = "233.252.0.1", "2001:db8::10"
	// These are in frames a second.
	sparseRate, denseRate, floodRate = 50, 5_000, 25_000
	burstFrames                      = 10_000
)

// sendAt sends a frame at a rate, in a burst each millisecond or so, until the context ends.
func sendAt(ctx context.Context, socket *lab.FrameSocket, frame []byte, rate int) error {
	tick := time.NewTicker(max(time.Second/time.Duration(rate), time.Millisecond))
	defer tick.Stop()
	for start, sent := time.Now(), 0; ctx.Err() == nil; <-tick.C {
		for due := int(time.Since(start).Seconds() * float64(rate)); sent <= due && ctx.Err() == nil; sent++ {
			if err := socket.Send(frame); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *manyRun) farSender(to frames.MAC) frames.Sender {
	return frames.Sender{From: frames.MAC(m.far.MAC), To: to}
}

// forOneNIC compares multicast that concerns one NIC with the same frames sent to its MAC.
func (m *manyRun) forOneNIC(ctx context.Context) error {
	t := m.tenants[1]
	if _, err := m.Host.Run("ip", "-n", t.name, "address", "replace", tenantIPv6+"/64", "dev", benchLink, "nodad"); err != nil {
		return err
	}
	var member *net.UDPConn
	err := t.Namespace.Do(func() (err error) {
		member, err = net.ListenMulticastUDP("udp4", &net.Interface{Index: t.Index, Name: benchLink}, &net.UDPAddr{IP: net.ParseIP(benchGroup), Port: 9})
		return err
	})
	if err != nil {
		return err
	}
	defer member.Close()
	meter, err := m.meter(ctx, t, m.far, m.duration)
	if err != nil {
		return err
	}
	defer meter.pinger.Close()
	wire, err := m.OpenWire()
	if err != nil {
		return err
	}
	defer wire.Close()

	far := m.far.IP.String()
	for _, kind := range []struct {
		name  string
		frame []byte
	}{
		{"ARP requests for", m.farSender(frames.Broadcast).Request(far, t.IP.String())},
		{"Solicitations for", m.farSender(frames.GroupMAC(frames.SolicitedNode(tenantIPv6))).Solicitation("2001:db8::2", tenantIPv6, frames.MAC(m.far.MAC))},
		{"Frames to a group of", m.farSender(frames.GroupMAC(benchGroup)).UDP(far, benchGroup, 9, 9, "")},
	} {
		var ratios []any
		for _, rate := range []int{sparseRate, denseRate} {
			sending := func(frame []byte) func() (report.Sample, error) {
				return func() (report.Sample, error) {
					limited, cancel := context.WithTimeout(ctx, 7*m.duration/3)
					defer cancel()
					before, beforeErr := m.framesAndShed(ctx, t)
					sample, err := meter.interval(silence{}, func() error { return sendAt(limited, wire, frame, rate) })
					after, afterErr := m.framesAndShed(ctx, t)
					if got := after.frames - before.frames; float64(got) < 0.8*sample.Seconds*float64(rate) {
						err = errors.Join(err, fmt.Errorf("%s one NIC: only %d have come in %.1f s", kind.name, got, sample.Seconds))
					}
					return sample, errors.Join(err, beforeErr, afterErr)
				}
			}
			c, err := m.compare(sending(kind.frame), sending(append(append([]byte{}, t.MAC...), kind.frame[6:]...)))
			if err != nil {
				return err
			}
			ratios = append(ratios, c.ratio(coreShare), rate)
		}
		m.row(kind.name+" one NIC: CPU over that of the same frames to its MAC", "≤ 1.3×", "%s at %d a second, %s at %d", ratios...)
	}
	return nil
}

type received struct{ frames, shed uint64 }

func (m *manyRun) framesAndShed(ctx context.Context, t *tenant) (r received, err error) {
	stats, err := control.Dir(m.Host.File("/run/rdmatap")).Stats(ctx, t.name)
	for _, queue := range stats.Queues {
		r = received{r.frames + queue.Rx.Frames, r.shed + queue.Rx.Drops["shed"]}
	}
	return r, err
}

// underBroadcasts sends each kind as a burst, and as a steady flood.
func (m *manyRun) underBroadcasts(ctx context.Context) error {
	neighbour, culprit := m.tenants[0], m.tenants[serveWorkers]
	wire, wireErr := m.OpenWire()
	var fromTenant *lab.FrameSocket
	tenantErr := culprit.Namespace.Do(func() (err error) {
		fromTenant, err = lab.OpenFrames(benchLink)
		return err
	})
	if err := errors.Join(wireErr, tenantErr); err != nil {
		return err
	}
	defer wire.Close()
	defer fromTenant.Close()
	far, all := m.far.IP.String(), m.farSender(frames.Broadcast)
	for _, kind := range []struct {
		name   string
		socket *lab.FrameSocket
		frame  []byte
	}{
		{"UDP broadcasts", wire, all.UDP(far, "255.255.255.255", 9, 9, "")},
		{"ARP announcements", wire, all.Announce(far)},
		{"ARP requests for nobody", wire, all.Request(far, "198.18.255.254")},
		{"ARP requests for one NIC", wire, all.Request(far, culprit.IP.String())},
		{"A tenant's broadcasts", fromTenant, frames.Sender{From: frames.MAC(culprit.MAC), To: frames.Broadcast}.UDP(culprit.IP.String(), "255.255.255.255", 9, 9, "")},
	} {
		before, err := m.framesAndShed(ctx, neighbour)
		for i := 0; i < burstFrames && err == nil; i++ {
			err = kind.socket.Send(kind.frame)
		}
		afterBurst, askErr := m.askAll()
		if err := errors.Join(err, askErr, pause(ctx, 2*m.duration)); err != nil {
			return err
		}
		var inFlood time.Duration
		alone := func() (report.Sample, error) { return m.sample(ctx, neighbour, m.far, "tcp-in", m.duration) }
		c, err := m.compare(func() (report.Sample, error) {
			flooding, stop := context.WithCancel(ctx)
			ended := make(chan error)
			go func() { ended <- sendAt(flooding, kind.socket, kind.frame, floodRate) }()
			sample, err := alone()
			took, askErr := m.askAll()
			inFlood = max(inFlood, took)
			stop()
			return sample, errors.Join(err, askErr, <-ended, pause(ctx, 2*m.duration))
		}, alone)
		after, afterErr := m.framesAndShed(ctx, neighbour)
		if err := errors.Join(err, afterErr); err != nil {
			return fmt.Errorf("%s: %w", kind.name, err)
		}
		m.row(kind.name+": all answer ARP after a burst, and in a flood; TCP in the flood, over its rate alone", "≤ 1 s, ≥ 0.4×",
			"%.0f ms, %.0f ms; %s; %d shed for that NIC", milliseconds(afterBurst), milliseconds(inFlood), c.ratio(gigabits), after.shed-before.shed)
	}
	return nil
}

// askAll asks for each NIC's address by ARP, and returns when all have answered. It asks
// again only after a second, as Linux does.
func (m *manyRun) askAll() (took time.Duration, err error) {
	wire, err := m.OpenWire()
	if err != nil {
		return 0, err
	}
	defer wire.Close()
	const asker, patience = "198.18.255.253", 40 * time.Second
	silent := map[netip.Addr]bool{}
	for _, t := range m.tenants {
		silent[t.IP] = true
	}
	start := time.Now()
	for len(silent) != 0 && time.Since(start) < patience {
		for ip := range maps.Keys(silent) {
			if err := wire.Send(m.farSender(frames.Broadcast).Request(asker, ip.String())); err != nil {
				return 0, err
			}
		}
		for again := time.Now().Add(time.Second); len(silent) != 0 && time.Now().Before(again); {
			frame, err := wire.Receive(time.Until(again))
			if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return 0, err
			}
			const targetAt = 38
			if claim, ok := neighbour.ReadClaim(frame); ok && netip.AddrFrom4([4]byte(frame[targetAt:])).String() == asker {
				delete(silent, claim.Address)
			}
		}
	}
	return time.Since(start), nil
}
