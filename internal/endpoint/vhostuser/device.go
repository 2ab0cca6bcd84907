// Package vhostuser is the endpoint for a virtual machine or a DPDK program: a vhost-user back
// end for virtio-net. Frames are copied in both directions, so the card never sees a guest's memory.
//
// Whoever has the socket is a tenant. One goroutine for each socket handles its messages and
// descriptors, and is the only one that it can hold up.
package vhostuser

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
)

// Device is an open socket. It is an [endpoint.Endpoint] and an [endpoint.Socket].
type Device struct {
	endpoint.NoIP
	*link
	*router
	config     endpoint.SocketConfig
	quarantine quarantine
	// poller is an epoll of the listener, the connection and the router's bell.
	poller  *os.File
	epoll   int
	start   sync.Once
	closing chan struct{}
	serving sync.WaitGroup

	// turn is held for each step of the goroutine, and guards the rest.
	turn sync.Mutex
	// listener is nil for a client, and session while nobody is connected.
	listener *listener
	session  *session
	dialer   dialer
	// thawed is nil unless it is frozen.
	thawed chan struct{}

	// These pace the goroutine, and are its own.
	budget    pace.Pacer
	notBefore time.Time

	// discarded counts what the guest has sent without carrier.
	discarded atomic.Uint64
}

// Open is an [endpoint.Opener]. Front ends are served once the link has been set up.
func Open(config endpoint.Config) (_ endpoint.Endpoint, err error) {
	d := &Device{config: config.Socket, quarantine: newQuarantine(), closing: make(chan struct{}), budget: pace.Pacer{Credit: workCredit}}
	if d.router, err = newRouter(); err != nil {
		return nil, err
	}
	d.link = newLink(config, d.router)
	fate := endpoint.EndsUnlessPersistent
	switch err = d.openPoller(); {
	case err != nil:
	case config.From != nil:
		fate, err = endpoint.LeftToAnother, d.inherit(config.From)
	default:
		if err = d.AddQueues(config.Queues); err == nil && !d.config.Client {
			d.listener, err = listen(d.config.Path, d.config.Owner)
		}
	}
	if err == nil && d.listener != nil {
		err = watch(d.epoll, d.listener.fd, unix.EPOLLIN)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close(fate))
	}
	d.publish()
	if config.From != nil {
		d.startServing()
	}
	return d, nil
}

func (d *Device) openPoller() (err error) {
	if d.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("make an epoll: %w", err)
	}
	_ = unix.SetNonblock(d.epoll, true) // it cannot fail, and lets Go's poller wait for it
	d.poller = os.NewFile(uintptr(d.epoll), "epoll")
	return watch(d.epoll, d.bell, onEdges)
}

func (d *Device) startServing() { d.start.Do(func() { d.serving.Go(d.serve) }) }

// SetUp implements [endpoint.Link]. By then the link has the MTU and the MAC by which a guest is judged.
func (d *Device) SetUp() error {
	d.turn.Lock()
	d.publish()
	d.turn.Unlock()
	d.startServing()
	return nil
}

// Dropped implements [endpoint.Frames].
func (d *Device) Dropped() (ring, qdisc uint64, err error) { return d.discarded.Load(), 0, nil }

// CheckPath implements [endpoint.Socket].
func (d *Device) CheckPath() error {
	if d.listener != nil && !d.listener.isAtPath() {
		return fmt.Errorf("the socket %q has been deleted or replaced, so no new front end finds it: stop the NIC, and start it again", d.config.Path)
	}
	return nil
}

// Close implements [endpoint.Endpoint]. No worker may use a queue any more.
func (d *Device) Close(fate endpoint.Fate) (err error) {
	close(d.closing)
	if d.poller != nil {
		_ = d.poller.SetReadDeadline(longAgo)
	}
	d.serving.Wait()
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.session != nil {
		d.dropSession(fate != endpoint.LeftToAnother)
	}
	if d.listener != nil {
		if fate != endpoint.LeftToAnother {
			err = d.listener.unlink()
		}
		d.quarantine.close(d.listener.fd)
	}
	d.closeQueues()
	if d.poller != nil {
		_ = d.poller.Close()
	}
	return err
}
