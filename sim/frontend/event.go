package frontend

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Event is the descriptor of an eventfd that never blocks.
type Event int

// NewEvent makes one.
func NewEvent() (Event, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("make an eventfd: %w", err)
	}
	return Event(fd), nil
}

// Signal adds one to the count.
func (e Event) Signal() error {
	one := [8]byte{1}
	_, err := unix.Write(int(e), one[:])
	return err
}

// Take returns the count, and clears it.
func (e Event) Take() (uint64, error) {
	var count [8]byte
	if _, err := unix.Read(int(e), count[:]); err != nil && !errors.Is(err, unix.EAGAIN) {
		return 0, err
	}
	return le.Uint64(count[:]), nil
}

// Await sleeps until the count is not zero, and takes it. At the deadline it returns [os.ErrDeadlineExceeded].
func (e Event) Await(deadline time.Time) (uint64, error) {
	for {
		limit := unix.NsecToTimespec(int64(max(time.Until(deadline), 0)))
		ready, err := unix.Ppoll([]unix.PollFd{{Fd: int32(e), Events: unix.POLLIN}}, &limit, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case ready == 0:
			return 0, os.ErrDeadlineExceeded
		default:
			return e.Take()
		}
	}
}

// Close closes the descriptor.
func (e Event) Close() error { return unix.Close(int(e)) }
