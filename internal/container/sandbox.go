package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Sandbox is a container's network namespace, held open.
type Sandbox struct {
	// path is the one by which the daemon finds the namespace.
	path string
	file *os.File
}

// OpenSandbox opens the network namespace at path, which must not be the host's.
func OpenSandbox(path string) (*Sandbox, error) {
	// The daemon has another working directory, another /proc/self, and perhaps
	// no /var/run. The last element stays, since in /proc it leads to no path.
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(absolute))
	if err != nil {
		return nil, err
	}
	file, err := namespace.Given(absolute).Open()
	if err != nil {
		return nil, err
	} else if file == nil {
		return nil, fmt.Errorf("%q is the host's own network namespace: give the container's", path)
	}
	return &Sandbox{path: filepath.Join(dir, filepath.Base(absolute)), file: file}, nil
}

// Close lets go of the namespace.
func (s *Sandbox) Close() { s.file.Close() }

// withLink runs work inside the namespace, on the link of that name.
func (s *Sandbox) withLink(name string, work func(rtnl.Summary) error) error {
	return namespace.Do(s.file, func() error {
		link, err := rtnl.LinkIn(nil, name)
		if err != nil {
			return fmt.Errorf("the container's link %q: %w", name, err)
		}
		return work(link)
	})
}

// MTU returns that of a link.
func (s *Sandbox) MTU(name string) (mtu int, err error) {
	err = s.withLink(name, func(link rtnl.Summary) error {
		mtu = link.MTU
		return nil
	})
	return mtu, err
}

// CheckFree fails if the container has a link of that name already.
func (s *Sandbox) CheckFree(name string) error {
	err := s.withLink(name, func(rtnl.Summary) error {
		return fmt.Errorf("a link named %q already exists in the container: detach it, or choose another name", name)
	})
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
