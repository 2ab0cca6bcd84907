// Package tap makes the simulator's links: the far end of the cable, and the
// stand-in for a port's kernel netdev.
package tap

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// queueLength is how many frames a TAP holds while the card is not scheduled.
const queueLength = 16384

// HeaderBytes is the size of struct virtio_net_hdr_v1_hash_tunnel. Linux before
// 6.17 uses only the first 10.
const HeaderBytes = 24

const (
	tcpOffloads    = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6
	tunnelOffloads = 0x080 | 0x100 // TUN_F_UDP_TUNNEL_GSO and TUN_F_UDP_TUNNEL_GSO_CSUM
)

// Link is a TAP. Its user must keep Close apart from other calls.
type Link struct {
	// FD is -1 once the link is gone.
	FD    int
	Index int
	// Tunnels says that large TCP frames may be inside a UDP tunnel.
	Tunnels bool
	// Datagrams is how many UDP datagrams a frame that is written may hold, or 0.
	Datagrams int
	carrier   bool
}

// Setup is how a link starts out.
type Setup struct {
	Name, MAC string
	Addresses []netip.Prefix
	// MTU is 0 for the kernel's default.
	MTU    int
	NoIPv6 bool
	// Persistent keeps the link, and all set on it, when the simulator dies.
	Persistent bool
	// Offloads puts a virtio header before each frame, and allows large TCP frames.
	Offloads bool
}

// Open creates a link in the calling thread's namespace, or takes it over.
func Open(links *netlink.Handle, s Setup) (*Link, error) {
	_, missing := links.LinkByName(s.Name)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun (load the tun module, and run as a user whom its mode admits): %w", err)
	}
	link, err := attach(fd, links, s)
	if err == nil && missing != nil {
		err = configure(links, link, s)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("create %s: %w", s.Name, err)
	}
	l := &Link{FD: fd, Index: link.Attrs().Index, carrier: true}
	if s.Offloads {
		if err := l.findOffloads(); err != nil {
			l.Close()
			return nil, fmt.Errorf("set the offloads of %s: %w", s.Name, err)
		}
	}
	return l, nil
}

// findOffloads learns what the kernel has beyond TCP. Large UDP frames stay off, since
// they can be written without that, and none is to be read.
func (l *Link) findOffloads() error {
	// UDP_MAX_SEGMENTS was doubled in Linux 6.9, before TAPs had tunnels.
	const datagrams, laterDatagrams = 64, 128
	offer := func(more int) error { return unix.IoctlSetInt(l.FD, unix.TUNSETOFFLOAD, tcpOffloads|more) }
	if offer(unix.TUN_F_USO4|unix.TUN_F_USO6) == nil {
		l.Datagrams = datagrams
	}
	if offer(tunnelOffloads) == nil {
		l.Tunnels, l.Datagrams = true, laterDatagrams
		return nil
	}
	return offer(0)
}

func attach(fd int, links *netlink.Handle, s Setup) (netlink.Link, error) {
	request, err := unix.NewIfreq(s.Name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if s.Offloads {
		request.SetUint16(request.Uint16() | unix.IFF_VNET_HDR)
	}
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	if err == nil && s.Offloads {
		err = errors.Join(unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, HeaderBytes), unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcpOffloads))
	}
	if err == nil && s.Persistent {
		err = unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
	}
	if err != nil {
		return nil, err
	}
	return links.LinkByName(s.Name)
}

func configure(links *netlink.Handle, link netlink.Link, s Setup) error {
	// A kernel without IPv6 has neither file.
	ipv6 := "/proc/sys/net/ipv6/conf/" + s.Name
	hasIPv6 := os.WriteFile(ipv6+"/accept_dad", []byte("0"), 0) == nil
	address, err := net.ParseMAC(s.MAC)
	if s.NoIPv6 && hasIPv6 {
		err = errors.Join(err, os.WriteFile(ipv6+"/disable_ipv6", []byte("1"), 0))
	}
	if s.MTU != 0 {
		err = errors.Join(err, links.LinkSetMTU(link, s.MTU))
	}
	err = errors.Join(err, links.LinkSetHardwareAddr(link, address), links.LinkSetTxQLen(link, queueLength), links.LinkSetUp(link))
	for _, prefix := range s.Addresses {
		if ip := prefix.Addr(); ip.Is4() || hasIPv6 {
			network := &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), ip.BitLen())}
			err = errors.Join(err, links.AddrAdd(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD}))
		}
	}
	return err
}

// Close lets go of the link. A second call is harmless.
func (l *Link) Close() {
	if l.FD >= 0 {
		unix.Close(l.FD)
		l.FD = -1
	}
}

// SetCarrier sets the link's carrier.
func (l *Link) SetCarrier(on bool) {
	if l.carrier == on {
		return
	}
	l.carrier = on
	value := 0
	if on {
		value = 1
	}
	_ = unix.IoctlSetPointerInt(l.FD, unix.TUNSETCARRIER, value)
}
