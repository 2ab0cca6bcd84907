package mlx5

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rdmanl"
)

// netdev is a network interface of the kernel.
type netdev struct {
	name       string
	kind       string // as `ip link add type` calls it; "device" for hardware
	index, mtu int
	// master and lower are the indexes of the interface that it is a member of,
	// and of the one that it was made on. They are 0 if this namespace has none.
	master, lower int
	vlan          int
	infiniBand    bool
	portName      string // phys_port_name
}

// kernel answers for the caller's network namespace. Sysfs cannot, because after
// nsenter or unshare it still shows the namespace in which it was mounted. No
// answer takes longer because there are many other interfaces.
type kernel interface {
	// byName, which also takes an altname, and byIndex wrap ErrNotFound.
	byName(name string) (netdev, error)
	byIndex(index int) (netdev, error)
	members(master netdev) ([]netdev, error)
	// driver returns what `ethtool -i` calls driver and bus-info, or nothing.
	driver(link netdev) (name, bus string)
	rdmaPorts(device string) (map[int]rdmanl.Port, error)
	exclusiveRDMA() bool
}

// host is the running kernel.
type host struct{}

func (host) byName(name string) (netdev, error) {
	kind := unix.IFLA_IFNAME
	if len(name) >= unix.IFNAMSIZ {
		kind = unix.IFLA_ALT_IFNAME
	}
	const longestAltname = 127
	if len(name) > longestAltname || strings.ContainsRune(name, 0) {
		return netdev{}, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	return oneLink(fmt.Sprintf("%q", name), nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(kind, nl.ZeroTerminated(name)))
}

func (host) byIndex(index int) (netdev, error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	return oneLink(fmt.Sprintf("index %d", index), header)
}

func oneLink(what string, request ...nl.NetlinkRequestData) (netdev, error) {
	links, err := queryLinks(0, request...)
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EINVAL), err == nil && len(links) == 0:
		return netdev{}, fmt.Errorf("%w: %s", ErrNotFound, what)
	case err != nil:
		return netdev{}, fmt.Errorf("look up the interface %s: %w", what, err)
	}
	return links[0], nil
}

func queryLinks(flags int, parts ...nl.NetlinkRequestData) ([]netdev, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, flags)
	request.Data = parts
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	// Any interface that comes or goes marks a dump as interrupted.
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	links := make([]netdev, len(replies))
	for i, reply := range replies {
		if links[i], err = parseNetdev(reply); err != nil {
			return nil, err
		}
	}
	return links, nil
}

func parseNetdev(message []byte) (netdev, error) {
	link, err := netlink.LinkDeserialize(nil, message)
	if err != nil {
		return netdev{}, err
	}
	attrs := link.Attrs()
	n := netdev{
		name: attrs.Name, kind: link.Type(), index: attrs.Index, mtu: attrs.MTU,
		master: attrs.MasterIndex, infiniBand: attrs.EncapType == "infiniband",
	}
	if attrs.NetNsID < 0 && n.kind != "veth" { // a veth names its peer there
		n.lower = attrs.ParentIndex
	}
	if vlan, ok := link.(*netlink.Vlan); ok {
		n.vlan = vlan.VlanId
	}
	n.portName = unix.ByteSliceToString(findAttribute(message[unix.SizeofIfInfomsg:], unix.IFLA_PHYS_PORT_NAME))
	return n, nil
}

// findAttribute returns the value of the first netlink attribute of that type, or nil.
func findAttribute(attributes []byte, kind uint16) []byte {
	parsed, _ := nl.ParseRouteAttr(attributes) // what cannot be read has no such attribute
	for _, attribute := range parsed {
		if attribute.Attr.Type&nl.NLA_TYPE_MASK == kind {
			return attribute.Value
		}
	}
	return nil
}

func (h host) members(master netdev) ([]netdev, error) {
	// A bond lists its members. For other masters the kernel must search all links.
	status, err := os.ReadFile("/proc/thread-self/net/bonding/" + master.name)
	if err != nil {
		all, err := queryLinks(unix.NLM_F_DUMP, nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(master.index))))
		if err != nil {
			return nil, fmt.Errorf("list the members of %q: %w", master.name, err)
		}
		return all, nil
	}
	var members []netdev
	for line := range strings.SplitSeq(string(status), "\n") {
		name, ok := strings.CutPrefix(line, "Slave Interface: ")
		if !ok {
			continue
		}
		member, err := h.byName(name)
		switch {
		case err == nil:
			members = append(members, member)
		case !errors.Is(err, ErrNotFound):
			return nil, err
		}
	}
	return members, nil
}

func (host) driver(link netdev) (name, bus string) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return "", ""
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, link.name)
	if err != nil {
		return "", ""
	}
	return unix.ByteSliceToString(info.Driver[:]), unix.ByteSliceToString(info.Bus_info[:])
}

func (host) rdmaPorts(device string) (map[int]rdmanl.Port, error) {
	return rdmanl.Host.Ports(device)
}

func (host) exclusiveRDMA() bool {
	exclusive, _ := rdmanl.Host.Exclusive() // a kernel that cannot say shares its devices
	return exclusive
}
