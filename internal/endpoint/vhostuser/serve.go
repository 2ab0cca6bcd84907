package vhostuser

import (
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A step takes at most messagesPerStep. After a burst of workCredit, steps get a quarter of the time.
	messagesPerStep = 64
	workCredit      = 2 * time.Second
	workCost        = 4

	// troublePause follows a connection that could not be accepted.
	troublePause = 100 * time.Millisecond
)

var longAgo = time.Unix(1, 0)

// deadline is when the next step is due without an event. The zero value is never.
type deadline struct{ time.Time }

func (d *deadline) within(wait time.Duration) {
	if at := time.Now().Add(wait); d.IsZero() || at.Before(d.Time) {
		d.Time = at
	}
}

func (d *Device) serve() {
	raw, _ := d.poller.SyscallConn() // it is open
	events := make([]unix.EpollEvent, 3)
	for {
		next, thawed := d.takeTurn()
		_ = d.poller.SetReadDeadline(next.Time)
		resume := time.After(max(time.Until(d.budget.Next()), time.Until(d.notBefore)))
		if thawed != nil {
			resume = nil
		}
		select {
		case <-resume:
		case <-thawed:
			continue
		case <-d.closing:
			return
		}
		select {
		case <-d.closing: // its deadline has just been replaced
			return
		default:
		}
		_ = raw.Read(func(epoll uintptr) bool { // it fails at the deadline
			n, _ := unix.EpollWait(int(epoll), events, 0)
			return n != 0
		})
	}
}

func (d *Device) takeTurn() (next deadline, thawed <-chan struct{}) {
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.thawed != nil {
		return next, d.thawed
	}
	began := time.Now()
	// A newcomer is taken first, so that the end of the connection before it is seen.
	newcomer, has := d.accept()
	if d.session != nil {
		d.converse()
	}
	if has {
		d.welcome(newcomer)
	}
	if d.session == nil && d.config.Client {
		d.dial(&next)
	}
	if d.session != nil {
		d.inspectRings(&next)
	}
	d.publish()
	d.discardWithoutCarrier(&next)
	d.tellOfChanges(&next)
	d.budget.Charge(workCost * time.Since(began))
	return next, nil
}

func (d *Device) accept() (conn int, has bool) {
	if d.listener == nil {
		return 0, false
	}
	err := errStuck
	if !d.quarantine.isFull() {
		conn, _, err = unix.Accept4(d.listener.fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	}
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		d.config.Failed(fmt.Errorf("accept a connection: %w", err))
		d.notBefore = time.Now().Add(troublePause)
	}
	return conn, err == nil
}

var (
	errStuck  = errors.New("descriptors of earlier front ends cannot be closed: end those programs")
	errSecond = errors.New("a second front end was turned away, since one is connected: give each its own NIC")
)

func (d *Device) welcome(conn int) {
	if d.session != nil && d.session.hasHungUp() {
		d.dropSession(true)
	}
	err := errSecond
	if d.session == nil {
		err = watch(d.epoll, conn, unix.EPOLLIN)
	}
	if err != nil {
		d.config.Failed(err)
		d.quarantine.close(conn)
		return
	}
	d.session = newSession(d, conn)
}

func (d *Device) dial(next *deadline) {
	if !time.Now().Before(d.dialer.next) && !d.quarantine.isFull() {
		if conn, ok := d.dialer.dial(d.config.Path); ok {
			d.welcome(conn)
		}
	}
	if d.session == nil {
		next.within(d.dialer.pause)
	}
}

// converse answers the messages that have come.
func (d *Device) converse() {
	for range messagesPerStep {
		m, err := d.session.receive(d.quarantine)
		if m != nil {
			err = d.session.answer(m)
		}
		if err != nil {
			d.hangUp(err)
		}
		if m == nil || err != nil {
			return
		}
	}
}

func (d *Device) hangUp(cause error) {
	if !errors.Is(cause, io.EOF) && !errors.Is(cause, unix.ECONNRESET) && !errors.Is(cause, unix.EPIPE) {
		d.config.Failed(fmt.Errorf("the connection was ended: %w", cause))
	}
	d.dropSession(true)
}

// dropSession lets go of all that a front end has given. Without shutDown the connection stays for another process.
func (d *Device) dropSession(shutDown bool) {
	s := d.session
	d.session = nil
	s.close()
	unwatch(d.epoll, s.conn)
	if shutDown {
		_ = unix.Shutdown(s.conn, unix.SHUT_RDWR)
	}
	d.quarantine.close(s.conn)
}
