package nic

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/tap"
)

// tapWire is a Wire whose far end is a TAP in another network namespace.
type tapWire struct {
	*tap.Link
	links  *netlink.Handle
	events tap.Events
}

func openTAPWire(setup simctl.Setup) (*tapWire, error) {
	far, err := netns.GetFromPath(setup.FarNamespace)
	if err != nil {
		return nil, fmt.Errorf("open the far namespace: %w", err)
	}
	defer far.Close()
	w := &tapWire{}
	w.links, err = netlink.NewHandleAt(far, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink in the far namespace: %w", err)
	}
	err = inNamespace(far, func() (err error) {
		w.Link, err = tap.Open(w.links, tap.Setup{
			Name: simctl.FarLink, MAC: simctl.FarMAC, Addresses: setup.FarAddrs, MTU: setup.MTU, NoIPv6: setup.NoIPv6,
			Persistent: true, Offloads: setup.Card.FastWire,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	w.events, err = tap.Subscribe(far)
	return w, err
}

func (w *tapWire) Descriptor() int { return w.FD }

func (w *tapWire) TakesTunnels() bool { return w.Tunnels }

func (w *tapWire) TakesDatagrams() int { return w.Datagrams }

func (w *tapWire) FarEndUp() bool {
	_, up := tap.Attributes(w.links, w.Index)
	return up
}

func (w *tapWire) Follow(changed func() error) error {
	return w.events.Follow(func(index int) bool { return index == w.Index }, changed)
}

func (w *tapWire) Lost() uint64 { return w.Link.Lost(w.links) }

func inNamespace(namespace netns.NsHandle, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := netns.Set(namespace); err != nil {
		return fmt.Errorf("enter the far namespace: %w", err)
	}
	err = f()
	return errors.Join(err, netns.Set(home))
}
