// Package frontend plays the front end of a vhost-user socket: a virtual machine
// monitor, and the virtio-net driver of its guest. It follows QEMU's
// docs/interop/vhost-user.rst and virtio 1.2, with split rings only.
//
//	device, err := frontend.New(frontend.Config{Features: frontend.Basic | frontend.Mergeable})
//	conn, err := frontend.Dial(path)
//	err = device.Attach(conn)
//	err = device.Pairs[0].Out.Send(frontend.Header{}, frame, frontend.Layout{})
//	answer, err := device.Pairs[0].In.Receive(time.Second)
//
// Whatever a back end does against those texts is an error that wraps [ErrViolation].
// The caller is held to nothing: [Conn] sends any message, and [Ring] writes any
// descriptor or index.
//
// Each queue may have a goroutine of its own. The methods of [Device] need the queues at rest.
package frontend

import (
	"errors"
	"fmt"
)

var (
	// ErrViolation marks a mistake of the back end.
	ErrViolation = errors.New("the back end broke the protocol")
	// ErrRefused says that the back end acknowledged a request with a failure.
	ErrRefused = errors.New("the back end refused")
	// ErrClosed says that the back end has closed the connection.
	ErrClosed = errors.New("the back end closed the connection")
	// ErrFull says that a ring has too few free descriptors.
	ErrFull = errors.New("the ring is full")
)

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrViolation, fmt.Sprintf(format, args...))
}
