package main

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/linux/sysctl"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

const mtu = 1500

// nic is what `up --queues 1` runs, without its control loop.
type nic struct {
	card     *card
	tap      endpoint.Queue
	counters pump.Counters
	tasks    []worker.Task
	failure  error
}

func openNIC(w workload, buffers []byte) (*nic, error) {
	// Router solicitations would come between the frames that are timed.
	if err := sysctl.IPv6("disable_ipv6").Write("default", 1); err != nil {
		return nil, err
	}
	device, err := tap.Open(endpoint.Config{Name: "tap0", Queues: 1, Small: true, Offload: true})
	if err != nil {
		return nil, err
	}
	if err := device.SetCarrier(true); err != nil {
		return nil, err
	}
	if err := setUpLinks(w); err != nil {
		return nil, err
	}
	n := &nic{tap: device.Queues()[0]}
	queue, features, err := n.openCard(buffers)
	if err != nil {
		return nil, err
	}
	scratch, err := pump.NewScratch()
	if err != nil {
		return nil, err
	}
	log := eventlog.New(zap.NewNop(), nil)
	hardware := &pump.Hardware{Card: queue, Features: features, Log: log, Failed: func(err error) { n.failure = err }}
	q := pump.Queue{NIC: pump.NewNIC(log, new(pump.Switch), func() {}), TAP: n.tap, Counters: &n.counters}
	settings := pump.Settings{
		MAC: mlx5.MAC(outer.ourMAC()), MTU: mtu, MaxFrame: mlx5.LargestFrame(mtu), Offload: true,
		Merging: offload.Merging{TCP: true, MaxSize: w.groSize, MaxSizeIPv4: w.groSize},
	}
	if device.Facts().Tunnel {
		settings.Tunnels = device
	}
	q.NIC.Configure(settings)
	sender := pump.NewSender(hardware)
	n.tasks = []worker.Task{scratch.Spreader, sender, pump.NewRing(hardware, scratch, q), pump.NewReader(q, new(pump.Backlog), sender, scratch)}
	return n, nil
}

func setUpLinks(w workload) error {
	link, err := netlink.LinkByName("tap0")
	if err != nil {
		return err
	}
	if w.groSize != 0 {
		if err := errors.Join(netlink.LinkSetGROMaxSize(link, w.groSize), netlink.LinkSetGROIPv4MaxSize(link, w.groSize)); err != nil {
			return fmt.Errorf("%w: the kernel refuses that gro_max_size: %w", errors.ErrUnsupported, err)
		}
	}
	if err := outer.setUp(link); err != nil || w.tunnel == "" {
		return err
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU = "tunnel0", mtu-tunnelHeaders
	link = &netlink.Vxlan{LinkAttrs: attributes, VxlanId: tunnelID, Group: outer.peerIP(), Port: int(w.tunnel.port()), UDPCSum: true}
	if w.tunnel == geneve {
		link = &netlink.Geneve{LinkAttrs: attributes, ID: tunnelID, Remote: outer.peerIP(), Dport: w.tunnel.port()}
	}
	if err := netlink.LinkAdd(link); errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w: the kernel has no %s", errors.ErrUnsupported, w.tunnel)
	} else if err != nil {
		return fmt.Errorf("make the tunnel: %w", err)
	}
	return inner.setUp(link)
}

func (n network) setUp(link netlink.Link) error {
	address := &netlink.Addr{IPNet: &net.IPNet{IP: n.ourIP(), Mask: net.CIDRMask(24, 32)}}
	neighbour := &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: n.peerIP(), HardwareAddr: n.peerMAC(), State: netlink.NUD_PERMANENT}
	if err := errors.Join(netlink.LinkSetHardwareAddr(link, n.ourMAC()), netlink.LinkSetUp(link), netlink.AddrAdd(link, address), netlink.NeighAdd(neighbour)); err != nil {
		return fmt.Errorf("set up %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func (n *nic) checkDrops() error {
	for drop := range pump.Drops {
		if frames := n.counters.Dropped(drop); frames != 0 {
			return fmt.Errorf("%d frames were dropped as %s", frames, drop)
		}
	}
	return n.failure
}
