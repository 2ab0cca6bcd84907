package vhostuser

import (
	"time"

	"golang.org/x/sys/unix"
)

const firstDialPause, longestDialPause = time.Millisecond, 250 * time.Millisecond

// dialer tries to reach a front end that listens, with pauses that grow.
type dialer struct {
	pause time.Duration
	next  time.Time
	// err is why the latest try failed.
	err error
}

func (d *dialer) dial(path string) (conn int, ok bool) {
	conn, d.err = connect(path, unix.SOCK_STREAM)
	if d.pause = min(max(2*d.pause, firstDialPause), longestDialPause); d.err == nil {
		d.pause = firstDialPause
	}
	d.next = time.Now().Add(d.pause)
	return conn, d.err == nil
}

// connect follows no link at the end of the path. A tenant could point one at another's socket.
func connect(path string, kind int) (int, error) {
	file, _, err := openSocketFile(path)
	if err != nil {
		return 0, err
	}
	defer unix.Close(file)
	conn, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.Connect(conn, &unix.SockaddrUnix{Name: pathOf(file)}); err != nil {
		_ = unix.Close(conn)
		return 0, err
	}
	return conn, nil
}
