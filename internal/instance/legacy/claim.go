package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrRunning means that another process has claimed the name.
var ErrRunning = errors.New("is already running")

// Claim is the sole right to an instance's name and files. The kernel ends it
// with the process, so files left by kill -9 mean nothing.
type Claim struct {
	name string
	stem string // the files' path without a suffix
	lock *os.File
}

// Claim takes a name, or fails with [ErrRunning].
func (d Dir) Claim(name string) (*Claim, error) {
	path, err := d.path(name, lockSuffix)
	if err != nil {
		return nil, err
	}
	if err := d.Check(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, d.explain(err)
	}
	for {
		lock, err := lockFile(path)
		switch {
		case errors.Is(err, unix.EWOULDBLOCK):
			return nil, fmt.Errorf("an instance named %q %w, so the name is taken and in use: stop it with `rdmatap down`, or choose another --name", name, ErrRunning)
		case err != nil:
			return nil, d.explain(err)
		case lock != nil:
			return &Claim{name: name, stem: path[:len(path)-len(lockSuffix)], lock: lock}, nil
		}
	}
}

// lockFile returns nil if the last holder removed the file before it was locked.
func lockFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	var locked, named fs.FileInfo
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		locked, err = file.Stat()
	}
	if err == nil {
		named, err = os.Lstat(path)
	}
	if err == nil && os.SameFile(locked, named) {
		return file, nil
	}
	file.Close()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, err
}

// Name is the instance's name.
func (c *Claim) Name() string { return c.name }

// Release removes the socket and the lock. The directory stays: others share it.
func (c *Claim) Release() error {
	return errors.Join(removeIfThere(c.stem+socketSuffix), removeIfThere(c.stem+draftSuffix), removeIfThere(c.stem+lockSuffix), c.lock.Close())
}
