package pci

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/firmware"
	"github.com/rdmatap/rdmatap/sim/pci/vfiouser"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// function is one PCI function, with its port and its connection to QEMU.
type function struct {
	card     *nic.Card
	firmware *firmware.Firmware
	server   *vfiouser.Server
	cable    *cable
	control  io.Closer
	listener *net.UnixListener

	// done is closed when the guest has gone. err is then set if we cut it off.
	done chan struct{}
	err  error

	mu     sync.Mutex
	guest  *net.UnixConn
	closed bool
}

func (f *function) build(config simctl.Config, port Port) (err error) {
	f.cable, err = openCable(port.Cable)
	if err != nil {
		return err
	}
	f.server = &vfiouser.Server{Memory: &vfiouser.Memory{}, Vectors: vfiouser.NewVectors(firmware.Vectors)}
	f.firmware = firmware.New(firmware.Host{Memory: f.server.Memory, Interrupt: f.server.Vectors.Raise}, port.MAC)
	f.card, err = nic.NewOnWire(config, f.cable, f.firmware)
	if err != nil {
		return err
	}
	f.server.Device = &device{card: f.card, firmware: f.firmware, config: newConfigSpace(uint16(f.card.Features.PartID))}
	return nil
}

func (f *function) listen(port Port) (err error) {
	f.control, err = nic.Serve(port.Dir, service{nic.Service{Card: f.card}, f.firmware})
	if err != nil {
		return err
	}
	f.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: port.Socket})
	if err != nil {
		return fmt.Errorf("create the socket for QEMU: %w", err)
	}
	return nil
}

func (f *function) start() {
	f.card.Start(nil)
	go func() {
		f.err = f.serve()
		close(f.done)
	}()
}

func (f *function) serve() error {
	guest, err := f.listener.AcceptUnix()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("wait for QEMU: %w", err)
	}
	// After an error, this is what tells QEMU.
	defer guest.Close()
	f.mu.Lock()
	f.guest = guest
	closed := f.closed
	f.mu.Unlock()
	if closed {
		return nil
	}
	return f.server.Serve(guest)
}

// disconnect sends the guest away. It reports an error that had cut it off before.
func (f *function) disconnect() error {
	f.mu.Lock()
	f.closed = true
	if f.guest != nil {
		f.guest.Close()
	}
	f.mu.Unlock()
	f.listener.Close()
	<-f.done
	return f.err
}

func (f *function) release() {
	if f.listener != nil {
		f.listener.Close()
	}
	if f.control != nil {
		f.control.Close()
	}
	if f.card != nil {
		f.card.Close()
	}
	if f.cable != nil {
		f.cable.close()
	}
}
