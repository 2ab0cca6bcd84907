// Package relay plays a virtual machine on a vhost-user socket. A network namespace
// stands for its kernel, and one thread copies between a TAP there and the rings.
package relay

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/tap"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const (
	// ringSize is the largest that QEMU allows.
	ringSize = 1024
	// bufferBytes is what Linux's mergeable buffers grow to under bulk traffic: get_mergeable_buf_len in virtio_net.c.
	bufferBytes = 4096
)

// Options describe the machine's NIC.
type Options struct {
	Socket, Link, MAC string
	// Offloads is frontend.Offloads, or the half of it for one direction, or none.
	Offloads frontend.Features
}

// Relay is a running machine.
type Relay struct {
	device *frontend.Device
	link   *tap.Link
	in     *frontend.ReceiveQueue

	// sending guards out, to which Send adds frames too.
	sending sync.Mutex
	out     *frontend.SendQueue

	sunk     atomic.Int64
	stopping atomic.Bool
	wake     frontend.Event
	ended    chan struct{}
	err      error
}

// Start makes the TAP in a namespace, and connects to the back end.
func Start(namespace traffic.Namespace, o Options) (_ *Relay, err error) {
	r := &Relay{wake: -1, ended: make(chan struct{})}
	if err := r.open(namespace, o); err != nil {
		return nil, errors.Join(fmt.Errorf("start the guest: %w", err), r.release())
	}
	go func() {
		r.err = r.run()
		close(r.ended)
	}()
	return r, nil
}

func (r *Relay) open(namespace traffic.Namespace, o Options) (err error) {
	features := frontend.Linux&^frontend.Offloads | o.Offloads
	if err := namespace.Do(func() error { return r.openTAP(o, features) }); err != nil {
		return err
	}
	if r.wake, err = frontend.NewEvent(); err != nil {
		return err
	}
	r.device, err = frontend.New(frontend.Config{
		Features: features, RingSize: ringSize, Regions: []frontend.Placement{{Size: 256 << 20}},
		Buffers: frontend.Buffers{Bytes: bufferBytes}, NoFences: true,
	})
	if err != nil {
		return err
	}
	r.in, r.out = r.device.Pairs[0].In, r.device.Pairs[0].Out
	conn, err := frontend.Dial(o.Socket)
	if err != nil {
		return err
	}
	return r.device.Attach(conn)
}

// openTAP gives the TAP the rings' own header, so that none has to be converted.
func (r *Relay) openTAP(o Options, features frontend.Features) (err error) {
	r.link, err = tap.Open(&netlink.Handle{}, tap.Setup{Name: o.Link, MAC: o.MAC, Offloads: true})
	if err != nil {
		return err
	}
	offloads := 0
	if features.Has(frontend.HostTSO4) {
		offloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6
	}
	return errors.Join(unix.IoctlSetInt(r.link.FD, unix.TUNSETOFFLOAD, offloads), unix.IoctlSetPointerInt(r.link.FD, unix.TUNSETVNETHDRSZ, headerBytes))
}

// Err is nil unless the relay has ended by itself, as at a violation of the back end.
func (r *Relay) Err() error {
	select {
	case <-r.ended:
		return r.err
	default:
		return nil
	}
}

// Stop hangs up and removes the TAP.
func (r *Relay) Stop() error {
	r.stopping.Store(true)
	err := r.wake.Signal()
	<-r.ended
	return errors.Join(err, r.err, r.release())
}

func (r *Relay) release() (err error) {
	if r.link != nil {
		r.link.Close()
	}
	if r.wake >= 0 {
		err = r.wake.Close()
	}
	if r.device != nil {
		err = errors.Join(err, r.device.Close())
	}
	return err
}
