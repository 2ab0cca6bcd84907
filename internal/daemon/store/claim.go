// Package store is what the run directory holds for NICs: a lock on each
// name, a record of each persistent TAP with its settings, and a reservation of
// each MAC. It finds and removes what a stopped NIC has left. It needs no cgo.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

const lockSuffix = ".lock"

// ErrRunning means that another process has claimed the name.
var ErrRunning = errors.New("is already running")

// Seat is a name in the run directory, with its lock and its control socket: a NIC's
// name, or that of `serve`.
type Seat struct {
	dir control.Dir
	// Name is empty for `serve`.
	Name         string
	path, socket string
	err          error
}

// SeatOf is the seat of a NIC's name.
func SeatOf(dir control.Dir, name string) Seat {
	stem, err := dir.Path(name, "")
	return Seat{dir, name, stem + lockSuffix, stem + control.SocketSuffix, err}
}

// SeatOfServe is the seat of `rdmatap serve`.
func SeatOfServe(dir control.Dir) Seat {
	return Seat{dir: dir, path: filepath.Join(string(dir), "serve.claim"), socket: dir.ServeSocket()}
}

// Dial connects to the daemon that has the seat.
func (s Seat) Dial() (*control.Conn, error) {
	if s.Name == "" {
		return s.dir.Dial("")
	}
	return s.dir.DialOwn(s.Name)
}

// Claim is the sole right to a seat. The kernel ends it with the last process that
// holds it, so files left by kill -9 mean nothing.
type Claim struct {
	Seat
	lock *os.File
}

// Claim takes the seat, or fails with [ErrRunning].
func (s Seat) Claim() (*Claim, error) {
	if s.err != nil {
		return nil, s.err
	}
	c := &Claim{Seat: s}
	switch abandoned, err := c.take(s.dir); {
	case errors.Is(err, ErrRunning) && s.Name == "":
		return nil, fmt.Errorf("`rdmatap serve` %w in %q: stop it first, or take over from it with --replace", err, string(s.dir))
	case errors.Is(err, ErrRunning):
		return nil, fmt.Errorf("a NIC named %q %w, so the name is in use: stop it with `rdmatap down`, or choose another --name", s.Name, err)
	case err != nil:
		return nil, err
	case abandoned && s.Name != "":
		sweepReservations(s.dir, s.Name)
	}
	return c, nil
}

// Inherit makes a claim of the lock that another process has passed.
func (s Seat) Inherit(lock *os.File) *Claim { return &Claim{s, lock} }

// take locks the claim's file, and reports whether the last holder died without
// releasing it.
func (c *Claim) take(dir control.Dir) (abandoned bool, err error) {
	if err := dir.Check(); err != nil {
		return false, err
	}
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return false, dir.Explain(err)
	}
	for {
		abandoned, err = c.open()
		if err != nil {
			return false, dir.Explain(err)
		}
		fd := c.lock.Fd()
		err = unix.Flock(int(fd), unix.LOCK_EX|unix.LOCK_NB)
		// If the lock is not Held, the last holder removed the file before it was locked
		// here, and the loop tries again.
		if err == nil && c.Held() {
			// flock keeps others out. This second lock can be seen without taking it.
			_ = unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
			return abandoned, nil
		}
		c.lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return false, ErrRunning
		} else if err != nil {
			return false, dir.Explain(err)
		}
	}
}

func (c *Claim) open() (existed bool, err error) {
	info, err := os.Lstat(c.path)
	existed = err == nil
	if existed && !info.Mode().IsRegular() {
		return true, fmt.Errorf("%q is not a regular file: remove it", c.path)
	}
	c.lock, err = os.OpenFile(c.path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	return existed, err
}

// IsClaimed reports whether a process holds a NIC's name.
func IsClaimed(dir control.Dir, name string) bool {
	if nic.ValidateName(name) != nil {
		return false
	}
	fd, err := unix.Open(SeatOf(dir, name).path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Held reports whether the lock is still in the run directory. If someone has
// removed it, the files of that name may be another process's by now.
func (c *Claim) Held() bool {
	locked, err := c.lock.Stat()
	if err != nil {
		return false
	}
	named, err := os.Lstat(c.path)
	return err == nil && os.SameFile(locked, named)
}

// Lock is the locked file, for passing to another process.
func (c *Claim) Lock() *os.File { return c.lock }

// Listen makes the claim's control socket.
func (c *Claim) Listen() (*os.File, error) {
	if !c.Held() {
		return nil, fmt.Errorf("%q has been removed: start again", c.path)
	}
	return control.Listen(c.socket)
}

// Release removes the socket and the lock. The directory stays: others share it.
func (c *Claim) Release() (err error) {
	if c.Held() {
		err = removeIfThere(c.socket)
		err = errors.Join(err, removeIfThere(c.path))
	}
	return errors.Join(err, c.Leave())
}

// Leave lets go of a claim that another process holds too, and removes nothing.
func (c *Claim) Leave() error { return c.lock.Close() }

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
