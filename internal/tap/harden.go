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

// guard is a sysctl of a link, with the values that keep it from drawing the
// host's traffic. The first is the one to set, and the others are stricter.
type guard struct {
	family, name string
	safe         []int
}

var guards = []guard{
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

// holds is also true if the link lacks the setting, as it lacks IPv6 at a small MTU.
func (g guard) holds(link string) bool {
	value, err := readSysctl(g.family, link, g.name)
	return errors.Is(err, fs.ErrNotExist) || err == nil && slices.Contains(g.safe, value)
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
	lost := slices.ContainsFunc(guards, func(g guard) bool { return !g.holds(name) })
	if !lost && d.routesYield.Load() {
		return nil
	}
	return d.set(step, func(conn *rtnl.Conn, link netlink.Link) error {
		if !atHome() {
			return nil
		}
		return errors.Join(setGuards(link.Attrs().Name), d.yieldRoutes(conn, link))
	})
}

func setGuards(link string) (err error) {
	for _, g := range guards {
		if !g.holds(link) {
			err = errors.Join(err, os.WriteFile(sysctlPath(g.family, link, g.name), []byte(strconv.Itoa(g.safe[0])), 0))
		}
	}
	if errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (make /proc/sys/net writable, or put the TAP in another namespace)", err)
	}
	return err
}
