package tap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// hardeningSysctl is a sysctl of a link, with the values that keep the link from
// drawing the host's traffic. The first is the one to set, and the others are
// stricter.
type hardeningSysctl struct {
	family, name string
	safe         []int
}

var hardeningSysctls = []hardeningSysctl{
	// 3 is not stricter: it answers for every address but those of host scope.
	{"ipv4", "arp_ignore", []int{1, 2, 8}},
	{"ipv4", "arp_announce", []int{2}},
	{"ipv6", "accept_ra_defrtr", []int{0}},
	{"ipv6", "accept_ra_rt_info_max_plen", []int{0, -1}},
}

// sysctlPath is resolved in the namespace of the thread that opens it.
func sysctlPath(family, link, name string) string {
	return filepath.Join("/proc/sys/net", family, "conf", link, name)
}

func readSysctl(family, link, name string) (int, error) {
	fd, err := unix.Open(sysctlPath(family, link, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	var text [16]byte
	n, err := unix.Read(fd, text[:])
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text[:n])))
}

// isSafe reports whether a link has one of the safe values. It is also true if the
// link lacks the setting, as it lacks IPv6 at a small MTU.
func (s hardeningSysctl) isSafe(link string) bool {
	value, err := readSysctl(s.family, link, s.name)
	return errors.Is(err, fs.ErrNotExist) || err == nil && slices.Contains(s.safe, value)
}

// Harden keeps a TAP in the process's own namespace from drawing the host's
// traffic. The TAP answers ARP only for its own addresses, and asks only from
// those. From a router advertisement it takes addresses, and on-link routes that
// lose to the host's, but no others.
//
// The kernel forgets these settings when the TAP moves, and IPv6's when its MTU
// dips below 1280. While all is right, Harden only reads a few sysctls.
func (d *Device) Harden() error {
	const step = "keep the TAP from drawing the host's traffic"
	var name string
	err := d.control(step, func(fd int) (err error) {
		name, _, err = identify(fd)
		return err
	})
	if err != nil {
		return err
	}
	lost := slices.ContainsFunc(hardeningSysctls, func(s hardeningSysctl) bool { return !s.isSafe(name) })
	if !lost && d.routesDemoted.Load() {
		return nil
	}
	return d.set(step, func(conn *rtnl.Conn, link netlink.Link) error {
		if !atHome() {
			return nil
		}
		return errors.Join(setHardeningSysctls(link.Attrs().Name), d.demoteRoutes(conn, link))
	})
}

func setHardeningSysctls(link string) (err error) {
	for _, s := range hardeningSysctls {
		if !s.isSafe(link) {
			err = errors.Join(err, os.WriteFile(sysctlPath(s.family, link, s.name), []byte(strconv.Itoa(s.safe[0])), 0))
		}
	}
	if errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (make /proc/sys/net writable, or put the TAP in another namespace)", err)
	}
	return err
}
