package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/relay"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const guestMAC = "02:00:00:00:00:e0"

// startVhost returns once a back end serves a guest, whose kernel is the near end.
func (b *testbed) startVhost(ctx context.Context, e entry, mtu int) error {
	socket := filepath.Join(string(b.lab.Dir), "vhost.sock")
	if e.name == report.NetVhost {
		options := e.config.options
		options.Vhost = socket + options.Vhost
		forwarder, err := testpmd.StartVhost(b.lab, options)
		if err != nil {
			return err
		}
		b.onClose(func() error { forwarder.Stop(); return nil })
		b.forwarder = forwarder.PID()
		return b.startGuest(socket, e.config.guestOffloads)
	}
	daemon, err := b.spawnRdmatap(e.contender, simctl.HostLink, "--mac", guestMAC, "--mtu", strconv.Itoa(mtu), "--vhost-user", socket)
	if err != nil {
		return err
	}
	err = traffic.Await(ctx, traffic.Patience, func() (bool, error) {
		_, missing := os.Stat(socket)
		return missing == nil && b.rdmatap("show", benchLink).Run() == nil, daemon.Err()
	})
	if err != nil {
		return fmt.Errorf("wait for the socket: %w", err)
	}
	if err := b.startGuest(socket, frontend.Offloads); err != nil {
		return errors.Join(err, daemon.Err())
	}
	return b.awaitCarrier(ctx, e.contender, daemon)
}

func (b *testbed) startGuest(socket string, offloads frontend.Features) (err error) {
	b.guest, err = relay.Start(b.near.Namespace, relay.Options{Socket: socket, Link: benchLink, MAC: guestMAC, Offloads: offloads})
	if err == nil {
		b.onClose(b.guest.Stop)
		b.near.Rings = b.guest
	}
	return err
}
