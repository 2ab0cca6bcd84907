package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// betweenSiblings runs TCP between two NICs, over a veth pair, and through
// testpmd between two TAPs, in turns.
func (m *manyRun) betweenSiblings(ctx context.Context) (err error) {
	vethNear, vethFar, err := m.addVethPair()
	if err != nil {
		return err
	}
	relays := map[string]*testbed{}
	defer func() {
		for _, relay := range relays {
			err = errors.Join(err, relay.close())
		}
	}()
	w := workloadNamed("tcp-out")
	throughTestpmd := func(config testpmdConfig, duration time.Duration) (report.Sample, error) {
		if relays[config.name] == nil {
			relay, err := m.startRelay(config)
			if err != nil {
				return report.Sample{}, err
			}
			relays[config.name] = relay
		}
		return relays[config.name].takeTurn(ctx, w, duration)
	}
	best, err := bestConfig(m.testpmdConfigs, w, func(config testpmdConfig) (report.Sample, error) { return throughTestpmd(config, m.duration/2) })
	if err != nil {
		return err
	}
	samples, err := m.inTurns(
		func() (report.Sample, error) {
			return m.sample(ctx, m.tenants[0], m.tenants[1].End, w.Name, m.duration)
		},
		func() (report.Sample, error) { return m.sample(ctx, vethNear, vethFar.End, w.Name, m.duration) },
		func() (report.Sample, error) { return throughTestpmd(best, m.duration) })
	if err != nil {
		return err
	}
	overVeth, overTestpmd := comparison{samples[0], samples[1]}, comparison{samples[0], samples[2]}
	m.row("TCP between two NICs, over a veth pair's rate", "", "%s; %s", overVeth.ratio(gigabits), overVeth.rates())
	m.row("The same, over DPDK net_tap's between two TAPs", "", "%s; %s, with `%s` of %s", overTestpmd.ratio(gigabits), overTestpmd.rates(), best, listOf(m.testpmdConfigs))
	return nil
}

func (m *manyRun) addVethPair() (near, far *tenant, err error) {
	near, nearErr := m.prepare()
	far, farErr := m.prepare()
	if err := errors.Join(nearErr, farErr); err != nil {
		return nil, nil, err
	}
	_, err = m.Host.Run("ip", "link", "add", benchLink, "netns", near.name, "type", "veth", "peer", "name", benchLink, "netns", far.name)
	if err != nil {
		return nil, nil, err
	}
	return near, far, errors.Join(configure(&near.End, benchLink, netip.PrefixFrom(near.IP, 16), usualMTU),
		configure(&far.End, benchLink, netip.PrefixFrom(far.IP, 16), usualMTU))
}

// startRelay starts testpmd between two TAPs, with no card in the path.
func (m *manyRun) startRelay(config testpmdConfig) (*testbed, error) {
	near, nearErr := m.NewNamespace()
	far, farErr := m.NewNamespace()
	if err := errors.Join(nearErr, farErr); err != nil {
		return nil, err
	}
	if err := errors.Join(disableIPv6(near), disableIPv6(far)); err != nil {
		return nil, err
	}
	forwarder, err := testpmd.StartBetweenTAPs(m.Lab, near, far, config.options)
	if err != nil {
		return nil, err
	}
	b := &testbed{near: traffic.End{Namespace: near}, far: traffic.End{Namespace: far}, iperfPort: iperfPort, congestion: "cubic", forwarder: forwarder.PID()}
	b.onClose(func() error { forwarder.Stop(); return nil })
	err = errors.Join(configure(&b.near, testpmd.Link, benchAddress(0), usualMTU), configure(&b.far, testpmd.SecondLink, benchAddress(1), usualMTU))
	if err == nil {
		err = b.openPinger()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connect testpmd's TAPs: %w", err), b.close())
	}
	return b, nil
}

// takeTurn measures a forwarder that spins, and so stays stopped at all other times.
func (b *testbed) takeTurn(ctx context.Context, w workload, duration time.Duration) (report.Sample, error) {
	b.signal(unix.SIGCONT)
	defer b.signal(unix.SIGSTOP)
	if err := b.pinger.AwaitReply(ctx); err != nil {
		return report.Sample{}, err
	}
	sample, err := meter{testbed: b, duration: duration}.underLoad(ctx, w)
	return sample, errors.Join(err, b.damage())
}
