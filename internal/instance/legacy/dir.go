// Package control is how commands find and talk to running instances: the run
// directory, the lock on each name, and each instance's control socket.
package control

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/tap"
)

// DirVariable names the environment variable that moves the run directory.
const DirVariable = "RDMATAP_RUN_DIR"

const (
	lockSuffix   = ".lock"
	socketSuffix = ".sock"
	recordSuffix = ".json"
	draftSuffix  = ".draft"
)

// Dir is the path of a run directory, which need not exist yet.
type Dir string

// DefaultDir is the run directory of this process.
func DefaultDir() Dir {
	path := cmp.Or(os.Getenv(DirVariable), "/run/rdmatap")
	if absolute, err := filepath.Abs(path); err == nil { // a daemon leaves its working directory
		path = absolute
	}
	return Dir(path)
}

// path is the only way from a name to a file. A valid name has no slash.
func (d Dir) path(name, suffix string) (string, error) {
	if err := tap.ValidateName(name); err != nil {
		return "", err
	}
	return filepath.Join(string(d), name+suffix), nil
}

// Names lists the instances that are running or have left files behind, with
// rdmatap2 before rdmatap10.
func (d Dir) Names() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, d.explain(err)
	}
	var names []string
	for _, entry := range entries {
		suffix := filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), suffix)
		if (suffix == socketSuffix || suffix == recordSuffix) && tap.ValidateName(name) == nil {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int {
		const digits = "0123456789"
		return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	return slices.Compact(names), nil
}

// Check reports whether an instance could start here. It creates nothing.
func (d Dir) Check() error {
	path := filepath.Clean(string(d))
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
			path = filepath.Dir(path)
			_, err = os.Stat(path)
		}
	case err != nil:
	case !info.IsDir():
		err = unix.ENOTDIR
	case info.Mode()&0o002 != 0 && info.Mode()&fs.ModeSticky == 0:
		err = errors.New("anyone may replace the files in it")
	}
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	return d.explain(err)
}

func (d Dir) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("run directory %q: %w (run as root, or set %s to a directory that only you can write)", string(d), err, DirVariable)
}

// withAddress calls use with a socket address for path. Where the path does not
// fit sun_path, the address goes through a descriptor of its directory.
func withAddress(path string, use func(address string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) && filepath.IsAbs(path) {
		return use(path)
	}
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
