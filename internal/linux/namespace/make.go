package namespace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// IsUnmade reports whether the namespace is given by a name that does not exist yet.
func (g Given) IsUnmade() bool {
	dir := filepath.Dir(g.Path())
	_, err := os.Lstat(g.Path())
	return (dir == NamedDir || dir == "/var"+NamedDir) && errors.Is(err, fs.ErrNotExist)
}

// Make is `ip netns add` for a namespace that [Given.IsUnmade]. It also sets lo up.
func (g Given) Make() error {
	if !g.IsUnmade() {
		return nil
	}
	name := filepath.Base(g.Path())
	err := shareNamedDir()
	if err == nil {
		err = makeAt(filepath.Join(NamedDir, name))
	}
	if err != nil {
		return fmt.Errorf("make the network namespace %q: %w: run `rdmatap apply` or `ip netns add` as root on the host", name, err)
	}
	return nil
}

// shareNamedDir makes the directory a shared mount, as iproute2 does (netns_add in ip/ipnetns.c), so that
// names come and go in all mount namespaces.
func shareNamedDir() error {
	mounts, err := mountinfo.GetMounts(mountinfo.ParentsFilter(NamedDir))
	if err != nil {
		return err
	}
	innermost := &mountinfo.Info{}
	for _, mount := range mounts {
		if len(mount.Mountpoint) >= len(innermost.Mountpoint) {
			innermost = mount
		}
	}
	// The host would see only an empty file, and the namespace would end with this process.
	if strings.Contains(innermost.Optional, "master:") {
		return errors.New("this process's mounts do not reach the host")
	}
	if err := os.MkdirAll(NamedDir, 0o755); err != nil {
		return err
	}
	if innermost.Mountpoint != NamedDir {
		if err := unix.Mount(NamedDir, NamedDir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	return unix.Mount("", NamedDir, "", unix.MS_SHARED|unix.MS_REC, "")
}

func makeAt(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0)
	if errors.Is(err, fs.ErrExist) { // Another process was faster.
		return nil
	} else if err != nil {
		return err
	}
	file.Close()
	err = onSpareThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		const loopbackIndex = 1
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
			return fmt.Errorf("set lo up: %w", err)
		}
		return unix.Mount(currentPath, path, "", unix.MS_BIND, "")
	})
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
