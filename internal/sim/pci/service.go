package pci

import (
	"errors"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/nic"
	"github.com/rdmatap/rdmatap/internal/sim/pci/firmware"
)

// service answers control.Client, which documents each call.
type service struct {
	nic.Service
	firmware *firmware.Firmware
}

func (s service) SetSpeed(speed control.Speed, _ *control.None) error {
	s.Card.Lock()
	defer s.Card.Release()
	return s.firmware.SetSpeed(speed)
}

func (s service) DeviceFatal(_ control.None, _ *control.None) error {
	s.Card.Lock()
	defer s.Card.Release()
	s.firmware.Crash()
	return nil
}

func (service) RemoveDevice(_ control.None, _ *control.None) error {
	return errors.New("the guest's kernel removes a PCI card: write 1 to the card's file `remove` in /sys/bus/pci/devices")
}

func (service) RestoreDevice(_ int, _ *control.None) error {
	return errors.New("the guest's kernel finds a PCI card again: write 1 to /sys/bus/pci/rescan")
}
