package vhostuser

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// turns lets the two processes of a hand-over use a guest's rings, one at a time. Both need to,
// since either may have a sibling's frames, or the port's multicast. Each ring is a byte of
// an empty file, and the kernel frees its lock if the holder dies.
type turns struct {
	// fd is an open file of this process alone, since that is what a lock belongs to.
	fd int
	// overdue is set while the other process keeps a ring for too long.
	overdue [maxRings]atomic.Bool
}

// turnPatience is how long a worker waits for a process that may have been stopped.
const turnPatience = 500 * time.Millisecond

// openTurns takes the file that both processes have.
func openTurns(common int) (*turns, error) {
	fd, err := unix.Open(pathOf(common), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the rings' locks: %w", err)
	}
	return &turns{fd: fd}, nil
}

func (t *turns) set(n ringNumber, kind int16) error {
	return unix.FcntlFlock(uintptr(t.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(n), Len: 1})
}

func (t *turns) take(n ringNumber) (taken bool) {
	for start := time.Now(); t.set(n, unix.F_WRLCK) != nil; _ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil) {
		if t.overdue[n].Load() || time.Since(start) > turnPatience {
			t.overdue[n].Store(true)
			return false
		}
	}
	t.overdue[n].Store(false)
	return true
}

func (t *turns) give(n ringNumber) { _ = t.set(n, unix.F_UNLCK) } // it cannot fail
