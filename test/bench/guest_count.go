package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// warmUpBursts open TCP's windows, and touch every page of the rings and buffers.
const warmUpBursts = 8

// count runs in the guest. The contenders have the card one after another, since testpmd takes all its frames.
func (o guestOptions) count(ctx context.Context) (results report.Counts, err error) {
	guest, err := lab.Attach()
	if err != nil {
		return results, err
	}
	defer func() { err = errors.Join(err, guest.Close()) }()
	if err := prepareGuest(guest); err != nil {
		return results, err
	}
	results.Setting = o.setting()
	for _, w := range o.workloads {
		results.Workloads = append(results.Workloads, w.Workload)
	}
	for _, c := range o.contenders {
		rounds, err := o.countContender(ctx, guest, c)
		if err != nil {
			return results, fmt.Errorf("%s: %w", c.name, err)
		}
		results.Contenders, results.Rounds = append(results.Contenders, c.name), append(results.Rounds, rounds...)
	}
	return results, nil
}

func (o guestOptions) setting() []string {
	lines := []string{
		fmt.Sprintf("Command: `%s`. Rounds: %d, of %d bursts of %d frames of 64 KiB.", commandLine(o.arguments), o.rounds, o.bursts, o.burstFrames),
		fmt.Sprintf("A guest with one emulated CPU and Linux %s, on the emulated card of `mlx5sim vm`. MTU %d.", readText("/proc/sys/kernel/osrelease"), usualMTU),
	}
	for _, c := range o.contenders {
		if options, is := guestTestpmds[c.name]; is {
			lines = append(lines, fmt.Sprintf("%s (%s): %s.", report.PeerName(c.name), dpdkVersion(), options))
		} else if c.binary != "" {
			lines = append(lines, fmt.Sprintf("rdmatap: `%s` (%s).", strings.Join(append([]string{"rdmatap up"}, c.flags...), " "), firstLine(c.binary, "version")))
		}
	}
	return lines
}

func (o guestOptions) countContender(ctx context.Context, guest *lab.Lab, c contender) (rounds []report.Round, err error) {
	b, err := newGuestbed(ctx, guest, c, o.burstFrames)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.close()) }()
	for _, w := range o.workloads {
		if !w.takes(c) {
			continue
		}
		bursts, err := o.countWorkload(ctx, b, w)
		if err == nil {
			err = b.priceThePolls(ctx, bursts)
		}
		if err := errors.Join(err, b.damage(), b.violations()); err != nil {
			return nil, fmt.Errorf("%s: %w", w, err)
		}
		for i := range o.rounds {
			round := report.Round{Workload: w.Name, Contender: c.name, Number: i + 1, Bursts: bursts[i*o.bursts:][:o.bursts]}
			fmt.Fprintf(os.Stderr, "%d of %d %-10s %-11s %v\n", round.Number, o.rounds, w, c.name, round)
			rounds = append(rounds, round)
		}
	}
	return rounds, nil
}

// countWorkload returns the bursts of all rounds.
func (o guestOptions) countWorkload(ctx context.Context, b *guestbed, w workload) (bursts []report.Count, err error) {
	near, far := b.near, b.far
	if w.tunnel != "" {
		defer removeTunnel([]traffic.End{near, far})
		if err := w.tunnel.join(&near, &far, w.mtu); err != nil {
			return nil, err
		}
	}
	stream, err := traffic.OpenStream(near, far, w.inbound, o.burstFrames)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	err = b.turns.During(ctx, func(ctx context.Context) error {
		if err := b.turns.Begin(stream); err != nil {
			return err
		}
		if _, err := b.countBursts(ctx, stream, warmUpBursts); err != nil {
			return err
		}
		before, beforeErr := stream.Segments()
		bursts, err = b.countBursts(ctx, stream, o.rounds*o.bursts)
		after, afterErr := stream.Segments()
		if err := errors.Join(beforeErr, err, afterErr); err != nil || after.Resent == before.Resent {
			return err
		}
		return fmt.Errorf("%d segments were sent again, which is work that the others do not have", after.Resent-before.Resent)
	})
	return bursts, err
}

func (b *guestbed) countBursts(ctx context.Context, stream *traffic.Stream, number int) (bursts []report.Count, err error) {
	bursts = make([]report.Count, number)
	for i := 0; i < number && err == nil; i++ {
		bursts[i], err = b.countBurst(ctx, stream)
	}
	return bursts, err
}

// priceThePolls must follow the bursts, since what a poll costs depends on the state
// that they leave. Before its first frame, net_tap makes a system call in each.
func (b *guestbed) priceThePolls(ctx context.Context, bursts []report.Count) error {
	cost, err := b.countPoll(ctx)
	if err != nil {
		return fmt.Errorf("count an empty poll: %w", err)
	}
	for i := range bursts {
		bursts[i].PollCost = cost
		if float64(bursts[i].Polls)*cost > float64(bursts[i].Forwarder) {
			return fmt.Errorf("the polls come to more than all that the forwarder ran: %+v", bursts[i])
		}
	}
	return nil
}

func (b *guestbed) countBurst(ctx context.Context, stream *traffic.Stream) (report.Count, error) {
	before, beforeErr := b.nearFrames()
	c, err := b.turns.Burst(ctx, stream)
	after, afterErr := b.nearFrames()
	count := report.Count{
		Bytes: uint64(stream.BurstBytes()), Frames: after.sent - before.sent, ACKs: after.received - before.received,
		Forwarder: c.Forwarder, Vhost: c.Vhost, Kernel: c.Driver + c.Socket, Polls: c.Polls,
	}
	if stream.Inbound {
		count.Frames, count.ACKs = count.ACKs, count.Frames
	}
	return count, errors.Join(err, beforeErr, afterErr)
}
