package vhostuser

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// connection reads and writes messages, and never waits.
type connection struct {
	conn int
	// partial and pending are what has come of the next message.
	partial []byte
	pending []*file
}

// maxPassed is SCM_MAX_FD. With less room the kernel would close the rest in our thread, which may block.
const maxPassed = 253

// receive returns nil until a message is whole.
func (c *connection) receive(q quarantine) (*message, error) {
	for {
		length := messageHeaderLen
		if header, err := decode[messageHeader](c.partial); err == nil {
			if header.Flags&versionMask != protocolVersion || header.Flags&isReply != 0 || header.Size > maxPayload {
				return nil, fmt.Errorf("what it has sent is no vhost-user request: number %d, flags %#x, %d bytes", header.Request, header.Flags, header.Size)
			}
			if length += int(header.Size); len(c.partial) == length {
				m := &message{header, c.partial[messageHeaderLen:], c.pending}
				c.partial, c.pending = nil, nil
				return m, nil
			}
		}
		if err := c.read(length-len(c.partial), q); errors.Is(err, unix.EAGAIN) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (c *connection) read(missing int, q quarantine) error {
	data, control := make([]byte, missing), make([]byte, unix.CmsgSpace(4*maxPassed))
	n, controlLen, flags, _, err := unix.Recvmsg(c.conn, data, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	var fds []int
	parts, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
	for _, part := range parts {
		rights, _ := unix.ParseUnixRights(&part) // we have asked for no other kind
		fds = append(fds, rights...)
	}
	files, err := q.admit(fds)
	c.partial, c.pending = append(c.partial, data[:n]...), append(c.pending, files...)
	switch {
	case err != nil:
		return err
	case n == 0:
		return io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		return fmt.Errorf("receive its descriptors: %w", unix.EMFILE)
	case len(c.pending) > maxRegions:
		return fmt.Errorf("more than %d descriptors came with one message", maxRegions)
	}
	return nil
}

var errNotReading = errors.New("it does not read our replies")

func (c *connection) send(data []byte) error {
	n, err := unix.SendmsgN(c.conn, data, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	if errors.Is(err, unix.EAGAIN) || err == nil && n != len(data) {
		return errNotReading
	}
	return err
}

func (c *connection) hasHungUp() bool {
	state := []unix.PollFd{{Fd: int32(c.conn), Events: unix.POLLRDHUP}}
	_, _ = unix.Poll(state, 0) // after a failure it has no events
	return state[0].Revents != 0
}
