package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// tunnel is a type of link, as `ip link` names it.
type tunnel string

const (
	vxlan  tunnel = "vxlan"
	geneve tunnel = "geneve"

	tunnelLink = "tunnel0"
	// tunnelOverhead is the same for both, over IPv4 and without options.
	tunnelOverhead = 50
)

var tunnelPorts = map[tunnel]string{vxlan: "4789", geneve: "6081"}

// supported asks the kernel for such a link, in a namespace of its own.
func (t tunnel) supported() (bool, error) {
	ns, err := newHeldNamespace()
	if err != nil {
		return false, err
	}
	// A kernel that knows the type objects to the missing attributes instead.
	refusal := ns.Do(func() error {
		return netlink.LinkAdd(&netlink.GenericLink{LinkAttrs: netlink.LinkAttrs{Name: tunnelLink}, LinkType: string(t)})
	})
	return !errors.Is(refusal, unix.EOPNOTSUPP), ns.close()
}

// tunnelled is a load that removes its tunnel when it stops.
type tunnelled struct {
	traffic.Load
	ends []traffic.End
}

func (t tunnelled) Stop() float64 {
	defer removeTunnel(t.ends)
	return t.Load.Stop()
}

// start begins a run of TCP inside a new tunnel between its two ends.
func (t tunnel) start(ctx context.Context, run traffic.TCP, mtu int) (traffic.Load, error) {
	load := tunnelled{ends: []traffic.End{run.Near, run.Far}}
	err := t.join(&run.Near, &run.Far, mtu)
	if err == nil {
		load.Load, err = run.Start(ctx)
	}
	if err != nil {
		removeTunnel(load.ends)
		return nil, err
	}
	return load, nil
}

// join makes two ends those of a new tunnel between them.
func (t tunnel) join(near, far *traffic.End, mtu int) error {
	nearIP, farIP := near.IP, far.IP
	return errors.Join(t.add(near, farIP, "203.0.113.1/24", mtu), t.add(far, nearIP, "203.0.113.2/24", mtu))
}

// add makes end that of the tunnel.
func (t tunnel) add(end *traffic.End, remote netip.Addr, inside string, mtu int) error {
	output, err := end.Namespace.Command("ip", "link", "add", tunnelLink, "type", string(t),
		"id", "1", "remote", remote.String(), "dstport", tunnelPorts[t], "udpcsum").CombinedOutput()
	if err != nil {
		return fmt.Errorf("add a %s link: %w: %s", t, err, output)
	}
	return configure(end, tunnelLink, netip.MustParsePrefix(inside), mtu-tunnelOverhead)
}

// removeTunnel reports nothing: a tunnel that stays fails the next one's start.
func removeTunnel(ends []traffic.End) {
	for _, end := range ends {
		_ = end.Namespace.Do(func() error { return netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: tunnelLink}}) })
	}
}
