package vhostuser

import (
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
	"github.com/rdmatap/rdmatap/internal/nic"
)

const shareMemory = "give QEMU a memory-backend-memfd with share=on, or libvirt a shared memoryBacking"

var (
	errNotStarted = errors.New("a front end is connected, but its guest has not started the device: it is booting, paused, migrated or without the driver")
	errNoMemory   = errors.New("the front end has not shared its guest's memory: " + shareMemory)
	errBlank      = errors.New("the guest's rings stay empty, as when its memory is not shared: " + shareMemory)
)

// publish brings the link up to date.
func (d *Device) publish() {
	front := endpoint.FrontEnd{VhostUser: nic.VhostUser{Socket: d.config.Path, Client: d.config.Client, State: nic.NoFrontEnd, Features: []string{}}}
	var agreed features
	state, _ := d.Latest()
	mac := nic.MACString(state.MAC)
	switch {
	case d.session != nil:
		d.session.describe(&front)
		agreed = d.session.Features
	case !d.config.Client:
		front.Absence = fmt.Errorf("no front end is connected: start a virtual machine with the MAC %s on the socket %q", mac, d.config.Path)
	case d.dialer.err != nil:
		front.Absence = fmt.Errorf("no front end listens on %q (%w): start a virtual machine with the MAC %s as the server there", d.config.Path, d.dialer.err, mac)
	default:
		front.Absence = fmt.Errorf("no front end is connected: start a virtual machine with the MAC %s as the server on %q", mac, d.config.Path)
	}
	running := front.State == nic.Running
	if running {
		front.Stranger = d.sources.onlyStranger()
	} else {
		d.sources.forget()
	}
	if d.session == nil {
		d.forgetAnnouncements()
	}
	d.follow(front, running, agreed)
}

func (s *session) describe(front *endpoint.FrontEnd) {
	front.State, front.Features, front.MemoryBytes, front.GuestMTU = nic.Connected, s.Features.names(), s.memory.size, s.MTU
	front.Logging = s.log != nil && s.Features.has(logAll)
	lastPair := -1
	for i := range s.Rings {
		switch n := ringNumber(i); {
		case s.running[n] != nil:
			if front.State = nic.Running; n.pair() != lastPair {
				front.QueuePairs, lastPair = front.QueuePairs+1, n.pair()
			}
		case s.faults[n] != nil:
			front.Faults = append(front.Faults, fmt.Errorf("the guest's %s is halted, since %w: reset the device, as a reboot of the guest does", n, s.faults[n]))
		case errors.Is(s.misfits[n], virtq.ErrNotShared):
			front.Faults = append(front.Faults, fmt.Errorf("the guest's %s is in memory that is not shared: %s", n, shareMemory))
		case s.misfits[n] != nil:
			front.Faults = append(front.Faults, fmt.Errorf("the guest's %s cannot be used: %w", n, s.misfits[n]))
		}
	}
	switch {
	case front.State == nic.Running && !s.blankSince.IsZero() && time.Since(s.blankSince) >= blankPatience:
		front.Faults = append(front.Faults, errBlank)
	case front.State == nic.Running || len(front.Faults) != 0:
	case s.RefusedMTU:
		front.Absence = fmt.Errorf("the device has not started, since its MTU of %d was refused: reboot the guest once the NIC's allows that", s.MTU)
	case s.HasFeatures && len(s.Regions) == 0:
		front.Absence = errNoMemory
	default:
		front.Absence = errNotStarted
	}
}
