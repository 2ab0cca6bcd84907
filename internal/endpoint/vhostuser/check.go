package vhostuser

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Check fails as listening would for a Spec, and changes nothing. With mayBeInUse, whoever listens there is about to stop.
func Check(s nic.Spec, mayBeInUse bool) error {
	if s.VhostUserClient {
		return nil
	}
	if _, err := lookUpOwner(s.VhostUserOwner); err != nil {
		return nic.Cure(err, nic.KeyVhostUserOwner, "")
	}
	dir := filepath.Dir(s.VhostUser)
	_, err := isStale(s.VhostUser)
	if err == nil || mayBeInUse && errors.Is(err, errInUse) {
		err = unix.Faccessat(unix.AT_FDCWD, dir+string(os.PathSeparator), unix.W_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return explain(err, s.VhostUser)
	}
	return nil
}

// isStale reports whether a socket has the name on which nobody listens. It fails if anything else has.
func isStale(path string) (bool, error) {
	// A socket of another type finds that out without disturbing a listener.
	conn, err := connect(path, unix.SOCK_DGRAM)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, unix.ECONNREFUSED):
		return true, nil
	case err == nil:
		_ = unix.Close(conn)
	case !errors.Is(err, unix.EPROTOTYPE):
		return false, err
	}
	return false, errInUse
}
