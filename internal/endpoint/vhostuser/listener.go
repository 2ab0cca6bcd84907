package vhostuser

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// listener is a socket that listens, and its file.
type listener struct {
	fd   int
	path string
	node node
}

// node tells a file from another that has taken its name.
type node struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

func nodeOf(status *unix.Stat_t) node { return node{status.Dev, status.Ino} }

// listen makes the socket under another name, so that it has its owner and its mode, and listens, when it appears.
func listen(path, owner string) (*listener, error) {
	access, err := lookUpOwner(owner)
	if err != nil {
		return nil, nic.Cure(err, nic.KeyVhostUserOwner, "")
	}
	l, draft := &listener{path: path}, path+"~"
	for _, name := range []string{path, draft} {
		if err := removeStalePatiently(name); err != nil {
			return nil, explain(err, name)
		}
	}
	if l.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return nil, fmt.Errorf("make a socket: %w", err)
	}
	// The file gets the socket's mode (unix_bind in Linux).
	if err = unix.Fchmod(l.fd, 0); err == nil {
		err = unix.Bind(l.fd, &unix.SockaddrUnix{Name: draft})
	}
	if err == nil {
		if err = l.finish(draft, access); err != nil {
			_ = os.Remove(draft)
		}
	}
	if err != nil {
		_ = unix.Close(l.fd)
		return nil, explain(err, path)
	}
	return l, nil
}

var errOwner = errors.New("give it its owner, which needs CAP_CHOWN")

// finish follows no link, since the directory may be a tenant's.
func (l *listener) finish(draft string, a access) error {
	fd, status, err := openSocketFile(draft)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if status.Mode&0o777 != 0 || int(status.Uid) != os.Geteuid() {
		return errors.New("someone else has replaced it")
	}
	l.node = nodeOf(&status)
	if err := unix.Chmod(pathOf(fd), a.mode); err != nil {
		return err
	}
	if err := unix.Fchownat(fd, "", a.user, a.group, unix.AT_EMPTY_PATH); err != nil {
		return fmt.Errorf("%w: %w", errOwner, err)
	}
	const backlog = 16
	if err := unix.Listen(l.fd, backlog); err != nil {
		return err
	}
	return unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, l.path, unix.RENAME_NOREPLACE)
}

var (
	errNoSocket = errors.New("the file there is no socket")
	errInUse    = errors.New("another program listens there")
)

func openSocketFile(path string) (fd int, status unix.Stat_t, err error) {
	if fd, err = unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return 0, status, err
	}
	if err = unix.Fstat(fd, &status); err == nil && status.Mode&unix.S_IFMT != unix.S_IFSOCK {
		err = errNoSocket
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, status, err
}

// RemoveStale removes a socket on which nobody listens. It fails if anything else has the name.
func RemoveStale(path string) error {
	if stale, err := isStale(path); !stale {
		return err
	}
	return unix.Unlink(path)
}

// removeStalePatiently allows for a process that has just been killed.
func removeStalePatiently(path string) (err error) {
	const patience = 250 * time.Millisecond
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err = RemoveStale(path); !errors.Is(err, errInUse) || time.Since(start) > patience {
			return err
		}
	}
}

func explain(err error, path string) error {
	cure := "choose another path"
	switch {
	case errors.Is(err, errOwner):
		return nic.Cure(fmt.Errorf("make the socket %q: %w", path, err), nic.KeyVhostUserOwner, "")
	case errors.Is(err, errInUse):
		cure = "stop that, or choose another path; if it is the virtual machine, connect to it with --vhost-user-client"
	case errors.Is(err, fs.ErrNotExist):
		cure = fmt.Sprintf("make the directory %q first", filepath.Dir(path))
	case errors.Is(err, unix.EROFS):
		cure = "choose another directory; the packaged units may write to /run/rdmatap-vhost"
	}
	return nic.Cure(fmt.Errorf("make the socket %q: %w: %s", path, err, cure), nic.KeyVhostUser, "")
}

func (l *listener) isAtPath() bool {
	var status unix.Stat_t
	return unix.Lstat(l.path, &status) == nil && nodeOf(&status) == l.node
}

func (l *listener) unlink() error {
	if !l.isAtPath() {
		return nil
	}
	return os.Remove(l.path)
}
