package nic

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/tap"
)

// mtuPatience is how long a client may go on sending at an MTU that was lowered.
const mtuPatience = 5 * time.Second

// Port is the state of the physical port, as the front end sets it.
type Port struct {
	// Up lets frames pass.
	Up bool
	// Lit gives the far end a carrier while the cable is plugged in.
	Lit bool
	// MTU is that of the netdev, without any header.
	MTU int
	// Address is the source that passes the spoof check.
	Address MAC
}

// port is the physical port and its cable.
type port struct {
	Port
	// formerMTU is the largest MTU that clients may believe in until formerUntil.
	formerMTU   int
	formerUntil time.Time

	wire      *tap.Link
	farLinks  *netlink.Handle
	farEvents tap.Events
	unplugged atomic.Bool
	failed    chan error
}

func (p *port) recentMTU() int {
	if time.Now().Before(p.formerUntil) {
		return max(p.MTU, p.formerMTU)
	}
	return p.MTU
}

// Port returns what SetPort has set.
func (c *Card) Port() Port { return c.port.Port }

// SetPort changes the port's state.
func (c *Card) SetPort(next Port) {
	p := &c.port
	if next.MTU != p.MTU {
		p.formerMTU, p.formerUntil = p.recentMTU(), time.Now().Add(mtuPatience)
	}
	p.Port = next
	p.wire.SetCarrier(next.Lit && !p.unplugged.Load())
}

// Cable reports whether the cable is plugged in and its far end is up. It needs no lock.
func (c *Card) Cable() bool {
	_, farUp := tap.Attributes(c.port.farLinks, c.port.wire.Index)
	return farUp && !c.port.unplugged.Load()
}

// openPort creates the far end of the cable.
func (c *Card) openPort(setup control.Setup) error {
	p := &c.port
	p.failed = make(chan error, 1)
	far, err := netns.GetFromPath(setup.FarNamespace)
	if err != nil {
		return fmt.Errorf("open the far namespace: %w", err)
	}
	defer far.Close()
	p.farLinks, err = netlink.NewHandleAt(far, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink in the far namespace: %w", err)
	}
	err = inNamespace(far, func() (err error) {
		p.wire, err = tap.Open(p.farLinks, tap.Setup{
			Name: control.FarLink, MAC: control.FarMAC, Addresses: setup.FarAddrs, MTU: setup.MTU, NoIPv6: setup.NoIPv6,
			Persistent: true, Offloads: c.Config.FastWire,
		})
		return err
	})
	if err != nil {
		return err
	}
	p.farEvents, err = tap.Subscribe(far)
	return err
}

func (c *Card) followCable() {
	isWire := func(index int) bool { return index == c.port.wire.Index }
	c.Fail(c.port.farEvents.Follow(isWire, c.front.CableChanged))
}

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
	return errors.Join(f(), netns.Set(home))
}
