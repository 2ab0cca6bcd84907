package frontend

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// patience is long because the machine may be busy.
const patience = 20 * time.Second

// Conn is a connection to a back end.
type Conn struct {
	Socket *net.UnixConn
	// Patience bounds each read and write.
	Patience time.Duration
	// Acknowledged makes Set ask for a reply. Negotiating ProtocolReplyAck turns it on.
	Acknowledged bool
}

// Dial connects to a back end that listens.
func Dial(path string) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return &Conn{Socket: socket, Patience: patience}, nil
}

// Listener waits for back ends that connect.
type Listener struct{ socket *net.UnixListener }

// Listen makes a socket at path.
func Listen(path string) (*Listener, error) {
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return &Listener{socket}, nil
}

// Accept waits at most limit for the next back end.
func (l *Listener) Accept(limit time.Duration) (*Conn, error) {
	if err := l.socket.SetDeadline(time.Now().Add(limit)); err != nil {
		return nil, err
	}
	socket, err := l.socket.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return &Conn{Socket: socket, Patience: patience}, nil
}

// Close also removes the socket's file.
func (l *Listener) Close() error { return l.socket.Close() }

// Close hangs up.
func (c *Conn) Close() error { return c.Socket.Close() }

// Send sends a message as it is, and reads nothing.
func (c *Conn) Send(m Message) error {
	if err := c.SendBytes(m.Bytes(), m.FDs...); err != nil {
		return fmt.Errorf("send %v: %w", m.Request, err)
	}
	return nil
}

// SendBytes sends anything, such as half a message.
func (c *Conn) SendBytes(b []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if err := c.Socket.SetWriteDeadline(time.Now().Add(c.Patience)); err != nil {
		return err
	}
	sent, _, err := c.Socket.WriteMsgUnix(b, rights, nil)
	if err == nil && sent < len(b) {
		_, err = c.Socket.Write(b[sent:])
	}
	return noticeClosed(err)
}

func noticeClosed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return ErrClosed
	}
	return err
}

// read fills b. No reply that we ask for carries a descriptor, so it leaves no room for one.
func (c *Conn) read(b []byte) error {
	if err := c.Socket.SetReadDeadline(time.Now().Add(c.Patience)); err != nil {
		return err
	}
	for len(b) > 0 {
		n, _, flags, _, err := c.Socket.ReadMsgUnix(b, nil)
		if err != nil {
			return noticeClosed(err)
		}
		if flags&unix.MSG_CTRUNC != 0 {
			return violation("it sent a descriptor")
		}
		b = b[n:]
	}
	return nil
}

// Reply reads the next message, which must be the reply to request, and returns its payload.
func (c *Conn) Reply(request Request) ([]byte, error) {
	const longest = 4096
	var header [messageHeaderBytes]byte
	if err := c.read(header[:]); err != nil {
		return nil, fmt.Errorf("read the reply to %v: %w", request, err)
	}
	answered, flags, size := Request(le.Uint32(header[0:])), Flags(le.Uint32(header[4:])), le.Uint32(header[8:])
	if answered != request || flags != FlagVersion|FlagReply || size > longest {
		return nil, violation("it answered %v with %v, flags %#x and %d bytes", request, answered, flags, size)
	}
	payload := make([]byte, size)
	if err := c.read(payload); err != nil {
		return nil, fmt.Errorf("read the reply to %v: %w", request, err)
	}
	return payload, nil
}

// Ask sends a message whose reply is 64 bits long, and returns those.
func (c *Conn) Ask(m Message) (uint64, error) {
	if err := c.Send(m); err != nil {
		return 0, err
	}
	payload, err := c.Reply(m.Request)
	if err != nil {
		return 0, err
	}
	if len(payload) != 8 {
		return 0, violation("its reply to %v has %d bytes, not 8", m.Request, len(payload))
	}
	return le.Uint64(payload), nil
}

// Get asks for a number.
func (c *Conn) Get(request Request) (uint64, error) {
	return c.Ask(Message{Request: request, Flags: FlagVersion})
}

// Set sends a request that has no reply of its own. If Acknowledged, it waits for the verdict.
func (c *Conn) Set(request Request, payload []byte, fds ...int) error {
	m := Message{Request: request, Flags: FlagVersion, Payload: payload, FDs: fds}
	if !c.Acknowledged {
		return c.Send(m)
	}
	m.Flags |= FlagNeedReply
	verdict, err := c.Ask(m)
	if err == nil && verdict != 0 {
		return fmt.Errorf("%w %v", ErrRefused, request)
	}
	return err
}

// Sync returns once the back end has handled all that was sent.
func (c *Conn) Sync() error {
	_, err := c.Get(GetFeatures)
	return err
}

// AwaitClose returns nil once the back end has hung up. It discards replies.
func (c *Conn) AwaitClose() error {
	if err := c.Socket.SetReadDeadline(time.Now().Add(c.Patience)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, c.Socket); err != nil && !errors.Is(err, unix.ECONNRESET) {
		return fmt.Errorf("wait for the back end to hang up: %w", err)
	}
	return nil
}
