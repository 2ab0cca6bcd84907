package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/lockstep"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// guestTestpmds are the configurations that took the fewest instructions.
var guestTestpmds = map[string]testpmd.Options{
	// One buffer holds a frame of 64 KiB. testpmd asks for TSO before it merges, and only for payloads
	// above the size given. So for the kernel to be told that a frame is merged, that is one byte less than the MSS.
	report.VirtioUser: {
		VirtioUser: true, TSO: 1448, Commands: []string{"tso set 1447 1", "set port 0 gro on"},
		Megabytes: 400, Args: []string{"--burst", "512", "--mbcache", "512", "--mbuf-size", "65535", "--total-num-mbufs", "4400"},
	},
	report.Testpmd: {Args: []string{"--burst", "512", "--mbcache", "512"}},
}

// prepareGuest gives the polling of each link a thread of its own.
func prepareGuest(guest *lab.Lab) error {
	const threaded = "echo 1 >/sys/class/net/%s/threaded"
	_, hostErr := guest.Host.Run("sh", "-ec", "modprobe vhost_net; "+fmt.Sprintf(threaded, simctl.HostLink))
	_, farErr := guest.Far.Run("sh", "-c", fmt.Sprintf(threaded, simctl.FarLink))
	return errors.Join(hostErr, farErr)
}

// guestbed is a running contender on the guest's card.
type guestbed struct {
	testbed
	turns lockstep.Turns
	// nearCounters is the file with the counters of nearLink.
	nearCounters, nearLink string
	// setSpinning makes the forwarder poll without a pause, or ends that. It is nil if it always does.
	setSpinning func(on bool) error
}

func newGuestbed(ctx context.Context, guest *lab.Lab, c contender, burstFrames int) (_ *guestbed, err error) {
	b := &guestbed{testbed: testbed{lab: guest}}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.close())
		}
	}()
	// Under emulation, nsenter starts much sooner than the lab's own launcher.
	b.host, b.far.Namespace = here{}, processNamespace(guest.Far.PID())
	// A turn has time for 4 instructions a byte or more, and for net_tap 16.
	b.turns = lockstep.Turns{
		Card: guest.Control, Length: time.Duration(1+burstFrames/4) * time.Millisecond,
	}
	if c.name == report.Testpmd {
		b.turns.Length *= 4
	}
	near, err := guest.NewNamespace()
	if err != nil {
		return nil, err
	}
	b.onClose(near.Kill)
	b.near.Namespace = processNamespace(near.PID())
	if err := errors.Join(disableIPv6(near), disableIPv6(b.far.Namespace)); err != nil {
		return nil, err
	}
	b.nearCounters, b.nearLink = fmt.Sprintf("/proc/%d/net/dev", near.PID()), benchLink
	switch c.name {
	case report.Macvlan:
		err = b.addMacvlan(simctl.HostLink, near.PID(), usualMTU)
	case report.Default:
		err = b.useRdmatap(ctx, c)
	default:
		b.nearLink, err = testpmd.Link, b.useTestpmd(near, guestTestpmds[c.name])
	}
	if err != nil {
		return nil, err
	}
	err = errors.Join(configure(&b.near, b.nearLink, netip.MustParsePrefix("192.0.2.1/24"), usualMTU),
		configure(&b.far, simctl.FarLink, netip.MustParsePrefix(lab.FarIP+"/24"), usualMTU))
	if err != nil {
		return nil, err
	}
	return b, traffic.Introduce(b.near, b.far)
}

func (b *guestbed) useRdmatap(ctx context.Context, c contender) error {
	if err := b.startRdmatap(ctx, c, simctl.HostLink, usualMTU); err != nil {
		return err
	}
	// Each round of its one worker reads the TAP once.
	b.turns.Forwarder = lockstep.Forwarder{PID: b.forwarder, Polls: func() (uint64, error) {
		reads, err := processField(b.forwarder, "io", "syscr")
		frames, framesErr := b.nearFrames()
		return reads - frames.sent, errors.Join(err, framesErr)
	}}
	b.setSpinning = func(on bool) error {
		if output, err := b.rdmatap("set", benchLink, fmt.Sprint("--busy-poll=", on)).CombinedOutput(); err != nil {
			return fmt.Errorf("rdmatap set: %w: %s", err, output)
		}
		return nil
	}
	return nil
}

func (b *guestbed) useTestpmd(near *lab.Namespace, options testpmd.Options) error {
	forwarder, err := testpmd.StartInGuest(b.lab, near, options)
	if err != nil {
		return err
	}
	b.onClose(func() error { forwarder.Stop(); return nil })
	b.turns.Forwarder = lockstep.Forwarder{PID: forwarder.PID(), Polls: forwarder.Polls, HasConsole: true}
	return nil
}

// countPoll returns the instructions of a poll that finds nothing.
func (b *guestbed) countPoll(ctx context.Context) (cost float64, err error) {
	const turns = 7
	if b.turns.Forwarder.PID == 0 {
		return 0, nil
	}
	if b.setSpinning != nil {
		if err := b.setSpinning(true); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, b.setSpinning(false)) }()
	}
	var costs []float64
	err = b.turns.During(ctx, func(context.Context) error {
		for range turns {
			idle, err := b.turns.Idle()
			if err != nil {
				return err
			}
			if idle.Polls != 0 {
				costs = append(costs, float64(idle.Forwarder)/float64(idle.Polls))
			}
		}
		return nil
	})
	if err == nil && len(costs) < turns/2 {
		err = errors.New("it does not poll")
	}
	return median(costs), err
}

// nearFrames does without netlink, whose lock a thread that stands still may hold.
func (b *guestbed) nearFrames() (frameCounts, error) {
	return parseFrames(readText(b.nearCounters), b.nearLink)
}
