// Package pci is the simulated card as one or two PCI functions, for QEMU's vfio-user-pci
// device. The guest's own mlx5_core, mlx5e and mlx5_ib drive it.
//
// Package vfiouser carries the guest's accesses here, package firmware answers
// those to BAR 0, and package nic moves the frames, as it does for the preloaded
// front end.
package pci

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/firmware"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// Port describes a port, and the function that it belongs to.
type Port struct {
	// MAC is the function's permanent address.
	MAC net.HardwareAddr
	// Dir gets the control socket.
	Dir simctl.Dir
	// Socket is the path at which one QEMU may connect.
	Socket string
	// Cable is a connected datagram socket that carries a frame in each message.
	// Start takes a copy of it.
	Cable *os.File
}

// Card is a running PCI card.
type Card struct {
	functions []*function
	closing   sync.Once
}

// CheckPorts reports a number of ports that a card cannot have.
func CheckPorts(config simctl.Config, ports int) error {
	switch {
	case ports < 1 || ports > nic.BondPorts:
		return fmt.Errorf("%d ports: use 1 or %d", ports, nic.BondPorts)
	case ports > 1 && config.Profile == simctl.VF:
		return errors.New("a VF has one port: use another profile")
	}
	return nil
}

// Start makes a card with a function for each port, and waits in the background for QEMU.
func Start(config simctl.Config, ports ...Port) (*Card, error) {
	if err := errors.Join(Check(config), CheckPorts(config, len(ports))); err != nil {
		return nil, err
	}
	c := &Card{}
	if err := c.build(config, ports); err != nil {
		c.release()
		return nil, err
	}
	for _, f := range c.functions {
		f.start()
	}
	return c, nil
}

func (c *Card) build(config simctl.Config, ports []Port) error {
	for _, port := range ports {
		f := &function{done: make(chan struct{})}
		c.functions = append(c.functions, f)
		if err := f.build(config, port); err != nil {
			return err
		}
	}
	if len(ports) > 1 {
		first, second := c.functions[0], c.functions[1]
		second.card.ShareLock(first.card)
		firmware.Join(first.firmware, second.firmware)
	}
	for _, f := range c.functions {
		f.firmware.Attach(f.card)
	}
	for i, f := range c.functions {
		if err := f.listen(ports[i]); err != nil {
			return err
		}
	}
	return nil
}

// Close unplugs the card. It reports an error that had cut the guest off.
func (c *Card) Close() (err error) {
	c.closing.Do(func() {
		// This resets every function, so that none sends on another's cable any more.
		for _, f := range c.functions {
			err = errors.Join(err, f.disconnect())
		}
		c.release()
	})
	return err
}

func (c *Card) release() {
	for _, f := range c.functions {
		f.release()
	}
}
