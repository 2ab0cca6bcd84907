package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/relay"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const iperfPort = 5201

// entry is a contender with, for testpmd, its configuration.
type entry struct {
	contender
	config testpmdConfig
}

// testbed is a running contender between two ends. The near end is a namespace
// with no other interface, so no traffic can go round the contender.
type testbed struct {
	// lab is nil unless a simulated card is in the path.
	lab        *lab.Lab
	host       traffic.Namespace
	near, far  traffic.End
	iperfPort  uint16
	congestion string
	pinger     *traffic.Pinger
	// forwarder is the contender's process, or 0 for the kernel.
	forwarder int
	// rdmatap makes a command that reaches the forwarder, if that is rdmatap.
	rdmatap func(args ...string) *exec.Cmd
	// guest is nil unless the forwarder serves a socket.
	guest   *relay.Relay
	closers []func() error
}

func (b *testbed) onClose(f func() error) { b.closers = append(b.closers, f) }

// close ends the testbed, and fails if anything in it misbehaved.
func (b *testbed) close() (err error) {
	b.signal(unix.SIGCONT)
	for _, f := range slices.Backward(b.closers) {
		err = errors.Join(err, f())
	}
	return err
}

func (b *testbed) signal(signal unix.Signal) {
	if b.forwarder != 0 {
		_ = unix.Kill(b.forwarder, signal) // a forwarder that has died fails the next ping
	}
}

func (o options) newTestbed(ctx context.Context, e entry, mtu int) (_ *testbed, err error) {
	b := &testbed{iperfPort: o.port.iperfPort, congestion: o.congestion}
	switch o.card {
	case report.Simulated:
		err = b.simulate(ctx, e, mtu, o.mlx5sim)
	case report.Real:
		err = b.usePort(ctx, e.contender, mtu, o.port)
	}
	if err == nil {
		err = b.openPinger()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", e.name, err), b.close())
	}
	return b, nil
}

func (b *testbed) openPinger() (err error) {
	b.pinger, err = traffic.NewPinger(b.near, b.far)
	if err == nil {
		b.onClose(func() error { b.pinger.Close(); return nil })
	}
	return err
}

// simulate gives the contender a card of its own, so that those who wait for
// their turn cost the card nothing. All cards are alike.
func (b *testbed) simulate(ctx context.Context, e entry, mtu int, mlx5sim string) (err error) {
	card := simctl.Config{FastWire: true}
	if e.isTestpmd() {
		card = testpmd.Card(card)
	}
	b.lab, err = lab.Start(lab.Options{Card: card, MTU: mtu, Quiet: true, Executable: mlx5sim})
	if err != nil {
		return err
	}
	b.onClose(func() error { return errors.Join(b.violations(), b.lab.Close()) })
	near, err := b.lab.NewNamespace()
	if err != nil {
		return err
	}
	b.host, b.near.Namespace, b.far = b.lab.Host, near, traffic.End{Namespace: b.lab.Far, LongQueue: true}
	if err := errors.Join(disableIPv6(b.host), disableIPv6(near), disableIPv6(b.far.Namespace)); err != nil {
		return err
	}
	nearLink, farLink := benchLink, simctl.FarLink
	switch {
	case e.vhost:
		err = b.startVhost(ctx, e, mtu)
	case e.name == report.Testpmd:
		var forwarder *testpmd.Forwarder
		forwarder, err = testpmd.Start(b.lab, near, e.config.options)
		if err == nil {
			b.onClose(func() error { forwarder.Stop(); return nil })
			b.forwarder, nearLink = forwarder.PID(), testpmd.Link
		}
	case e.name == report.Macvlan:
		var parent string
		parent, farLink, err = b.addVeth(mtu)
		if err == nil {
			err = b.addMacvlan(parent, near.PID(), mtu)
		}
	default:
		err = b.startRdmatap(ctx, e.contender, simctl.HostLink, mtu)
	}
	if err != nil {
		return err
	}
	return errors.Join(configure(&b.near, nearLink, netip.MustParsePrefix("192.0.2.1/24"), mtu),
		configure(&b.far, farLink, netip.MustParsePrefix(lab.FarIP+"/24"), mtu))
}

func (b *testbed) usePort(ctx context.Context, c contender, mtu int, port ownPort) error {
	near, err := newHeldNamespace()
	if err != nil {
		return err
	}
	b.onClose(near.close)
	b.host, b.near.Namespace, b.far.IP = here{}, near, port.remote
	if err := disableIPv6(near); err != nil {
		return err
	}
	if c.name == report.Macvlan {
		err = b.addMacvlan(port.name, near.holder.Process.Pid, mtu)
	} else {
		err = b.startRdmatap(ctx, c, port.name, mtu)
	}
	if err == nil {
		err = configure(&b.near, benchLink, port.address, mtu)
	}
	if err != nil || !port.gateway.IsValid() {
		return err
	}
	return near.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{LinkIndex: b.near.Index, Gw: port.gateway.AsSlice()})
	})
}

func (b *testbed) violations() error {
	if b.lab == nil {
		return nil
	}
	violations, err := b.lab.TakeViolations()
	for _, v := range violations {
		err = errors.Join(err, fmt.Errorf("the simulated card saw a violation: %v", v))
	}
	return err
}
