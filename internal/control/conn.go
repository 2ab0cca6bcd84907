package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// filesPerWrite is the kernel's SCM_MAX_FD.
const filesPerWrite = 253

// Conn carries lines of JSON, each of which may follow some open files.
type Conn struct {
	*net.UnixConn
	// unread holds the bytes that have been received and not yet parsed, and files the
	// descriptors that came with them.
	unread []byte
	files  []*os.File
	// limit is the longest line that is accepted, or 0 for any.
	limit int
	// kept is set once a handler has taken the connection from the server.
	kept bool
	// own is set if it leads to a process that a NIC has to itself.
	own bool
}

var errTooLong = errors.New("the line is too long")

// Send writes a message, and before it duplicates of the files.
func Send[T any](c *Conn, message T, files ...*os.File) error {
	line, err := json.Marshal(message)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(files, filesPerWrite) {
		if err := c.sendFiles(some); err != nil {
			return err
		}
	}
	_, err = c.Write(append(line, '\n'))
	return err
}

// sendFiles sends descriptors along with one space, which JSON ignores.
func (c *Conn) sendFiles(files []*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		// Fd would make the file blocking, also for its other users.
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return err
		}
	}
	_, _, err := c.WriteMsgUnix([]byte{' '}, unix.UnixRights(fds...), nil)
	return err
}

// Receive reads the next message. Its files are then for [Conn.TakeFiles].
func Receive[T any](c *Conn) (message T, err error) {
	for searched := 0; ; {
		end := bytes.IndexByte(c.unread[searched:], '\n')
		if end >= 0 && (c.limit == 0 || searched+end < c.limit) {
			line := c.unread[:searched+end]
			c.unread = c.unread[searched+end+1:]
			return message, json.Unmarshal(line, &message)
		}
		searched = len(c.unread)
		if c.limit != 0 && searched >= c.limit {
			return message, errTooLong
		}
		if err := c.fill(); err != nil {
			return message, err
		}
	}
}

func (c *Conn) fill() error {
	c.unread = slices.Grow(c.unread, 4096)
	rights := make([]byte, unix.CmsgSpace(4*filesPerWrite))
	n, rightsLength, flags, _, err := c.ReadMsgUnix(c.unread[len(c.unread):cap(c.unread)], rights)
	if err != nil {
		return err
	}
	c.unread = c.unread[:len(c.unread)+n]
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLength])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // No other kind is asked for.
		for _, fd := range fds {
			c.files = append(c.files, os.NewFile(uintptr(fd), "passed file"))
		}
	}
	switch {
	case flags&unix.MSG_CTRUNC != 0:
		return fmt.Errorf("receive open files: %w", unix.EMFILE)
	case n == 0:
		return io.EOF
	}
	return err
}

// TakeFiles returns the oldest files that have been received. They are then the
// caller's to close.
func (c *Conn) TakeFiles(count int) ([]*os.File, error) {
	if count < 0 || count > len(c.files) {
		return nil, fmt.Errorf("%d open files were announced, and %d came", count, len(c.files))
	}
	taken := c.files[:count:count]
	c.files = c.files[count:]
	return taken, nil
}

// Keep takes the connection from the server, which then sends no reply and
// leaves closing it to the handler.
func (c *Conn) Keep() { c.kept = true }

// Close also closes the files that nobody took.
func (c *Conn) Close() error {
	for _, file := range c.files {
		file.Close()
	}
	c.files = nil
	return c.UnixConn.Close()
}

// Peer identifies the process at the other end. Its id is 0 if it is in a PID
// namespace that this process cannot see.
func (c *Conn) Peer() (credentials *unix.Ucred, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	failure := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	return credentials, errors.Join(failure, err)
}

// Abandoned reports whether the other end has been closed, even if there is more to read.
func (c *Conn) Abandoned() (closed bool) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			events := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(events, 0) // After a failure there are no events.
			closed = events[0].Revents&unix.POLLHUP != 0
		})
	}
	return closed
}

// HungUp reports whether an error means that the other end was closed.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)
}
