package main

import (
	"context"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const (
	tunnelLink     = "vxlan0"
	tunnelOverhead = 50
)

// tunnelled is a load that removes its tunnel when it stops.
type tunnelled struct {
	traffic.Load
	ends []traffic.End
}

func (t tunnelled) Stop() float64 {
	defer removeTunnel(t.ends)
	return t.Load.Stop()
}

// inVXLAN starts a run of TCP inside a new tunnel between its two ends.
func inVXLAN(ctx context.Context, run traffic.TCP, mtu int) (traffic.Load, error) {
	near, far := run.Near, run.Far
	t := tunnelled{ends: []traffic.End{near, far}}
	err := errors.Join(addTunnel(&run.Near, far.IP, "203.0.113.1/24", mtu), addTunnel(&run.Far, near.IP, "203.0.113.2/24", mtu))
	if err == nil {
		t.Load, err = run.Start(ctx)
	}
	if err != nil {
		removeTunnel(t.ends)
		return nil, err
	}
	return t, nil
}

// addTunnel makes end that of the tunnel.
func addTunnel(end *traffic.End, remote netip.Addr, inside string, mtu int) error {
	err := end.Site.Do(func() error {
		return netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: tunnelLink}, VxlanId: 1, Port: 4789, Group: remote.AsSlice(), UDPCSum: true})
	})
	if err != nil {
		return err
	}
	return configure(end, tunnelLink, netip.MustParsePrefix(inside), mtu-tunnelOverhead)
}

// removeTunnel reports nothing: a tunnel that stays fails the next one's start.
func removeTunnel(ends []traffic.End) {
	for _, end := range ends {
		_ = end.Site.Do(func() error { return netlink.LinkDel(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: tunnelLink}}) })
	}
}
