package tap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// The kernel gives the route to an advertised prefix metric 256, which beats the
// 1024 of a host under systemd-networkd, and no setting changes that. But if the
// link has such a route already, the kernel only renews its lifetime
// (addrconf_prefix_rcv). So each is replaced once, by one with a higher metric.

// demoteRoutes replaces the advertised routes that the TAP has, and from then on
// each new one. It must run in the process's own namespace.
func (d *Device) demoteRoutes(conn *rtnl.Conn, link netlink.Link) error {
	d.homeIndex.Store(int32(link.Attrs().Index))
	if !d.hearsPrefixes.Swap(true) {
		if err := d.hearPrefixes(); err != nil {
			d.hearsPrefixes.Store(false)
			return fmt.Errorf("listen for IPv6 prefixes: %w", err)
		}
	}
	routes, err := conn.AdvertisedRoutes(link.Attrs().Index)
	for _, route := range routes {
		if int(route.Metric) < routeMetric(link) && route.Expires >= 0 {
			err = errors.Join(err, raiseMetric(link, route))
		}
	}
	d.routesDemoted.Store(err == nil)
	return err
}

func raiseMetric(link netlink.Link, route rtnl.AdvertisedRoute) error {
	old := netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(route.Prefix), Priority: int(route.Metric)}
	route.Metric = uint32(routeMetric(link))
	err := addAdvertisedRoute(link.Attrs().Index, route)
	if err == nil || errors.Is(err, unix.EEXIST) {
		err = netlink.RouteDel(&old)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("put the route to %s behind the host's: %w", route.Prefix, err)
	}
	return nil
}

// hearPrefixes calls demoteRoutes whenever a prefix is advertised on the TAP.
func (d *Device) hearPrefixes() error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "prefix events")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV6_PREFIX}); err != nil {
		events.Close()
		return err
	}
	heard := make(chan struct{}, 1)
	started := d.inBackground(func() {
		var reader sync.WaitGroup
		reader.Go(func() { d.readPrefixes(events, heard) })
		d.followPrefixes(heard)
		events.Close()
		reader.Wait()
	})
	if !started {
		events.Close()
	}
	return nil
}

func (d *Device) readPrefixes(events *os.File, heard chan<- struct{}) {
	const indexField = unix.SizeofNlMsghdr + 4 // prefix_ifindex in struct prefixmsg
	var message [indexField + 4]byte
	for {
		_, err := events.Read(message[:])
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		if err != nil || int32(binary.NativeEndian.Uint32(message[indexField:])) == d.homeIndex.Load() {
			select {
			case heard <- struct{}{}:
			default:
			}
		}
	}
}

func (d *Device) followPrefixes(heard <-chan struct{}) {
	for {
		select {
		case <-d.closing:
			return
		case <-heard:
		}
		start := time.Now()
		d.routesDemoted.Store(false)
		// After a failure, the caller's next Harden tries again and reports it.
		_ = d.Harden()
		// A flood of advertisements gets a fiftieth of a core.
		if !d.pause(min(50*time.Since(start), time.Second)) {
			return
		}
	}
}
