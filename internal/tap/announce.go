package tap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rtnl"
)

const (
	// activationLimit bounds the wait for the kernel to act on a new carrier.
	activationLimit = 50 * time.Millisecond
	// detectionLimit bounds the wait for a tentative address. Linux needs up to 2 s.
	detectionLimit = 10 * time.Second
	// maxAnnounced bounds the work that the TAP's user can cause, in addresses
	// and in neighbours.
	maxAnnounced = 256
)

// Announce gets traffic flowing after the carrier has risen. It tells the
// neighbours the MAC for each of the TAP's addresses, and asks again for those
// neighbours that were asked in vain meanwhile, for which the kernel would wait
// up to a second. A tentative address is announced later, when it is usable.
func (d *Device) Announce() error {
	var tentative []netip.Addr
	err := d.set("announce the TAP", func(conn *rtnl.Conn, link netlink.Link) error {
		link, err := awaitActivation(conn, link)
		if err != nil || !speaksARP(link) {
			return err
		}
		tentative, err = d.announce(conn, link, func(netip.Addr) bool { return true })
		return errors.Join(err, restartResolution(conn, link))
	})
	round := d.announcements.Add(1)
	if len(tentative) != 0 {
		d.inBackground(func() { d.announceLater(tentative, round) })
	}
	return err
}

// awaitActivation waits for the kernel's link watch, until which the TAP's qdisc
// drops everything. Reading the link makes newer kernels run it at once.
func awaitActivation(conn *rtnl.Conn, link netlink.Link) (_ netlink.Link, err error) {
	for deadline := time.Now().Add(activationLimit); err == nil && time.Now().Before(deadline); {
		if attrs := link.Attrs(); attrs.RawFlags&unix.IFF_LOWER_UP == 0 || attrs.OperState != netlink.OperDown {
			break
		}
		time.Sleep(200 * time.Microsecond)
		link, err = conn.LinkByIndex(link.Attrs().Index)
	}
	return link, err
}

func speaksARP(link netlink.Link) bool {
	attrs := link.Attrs()
	return attrs.RawFlags&(unix.IFF_LOWER_UP|unix.IFF_NOARP) == unix.IFF_LOWER_UP && len(attrs.HardwareAddr) == 6
}

// announceLater announces tentative addresses as they become usable. It stops if
// Announce is called again.
func (d *Device) announceLater(tentative []netip.Addr, round uint64) {
	deadline := time.Now().Add(detectionLimit)
	for len(tentative) != 0 && time.Now().Before(deadline) && d.pause(detectionPoll) && d.announcements.Load() == round {
		// After a failure, the neighbours still find out by asking.
		_ = d.configure(func(conn *rtnl.Conn, link netlink.Link) (err error) {
			waiting := tentative
			tentative = nil
			if speaksARP(link) {
				tentative, err = d.announce(conn, link, func(ip netip.Addr) bool { return slices.Contains(waiting, ip) })
			}
			return err
		})
	}
}

// announce sends a frame for each chosen address, and returns those that must wait.
func (d *Device) announce(conn *rtnl.Conn, link netlink.Link, chosen func(netip.Addr) bool) (tentative []netip.Addr, err error) {
	attrs := link.Attrs()
	addresses, err := conn.IPAddresses(attrs.Index)
	if err != nil {
		return nil, err
	}
	var frames [][]byte
	for _, address := range addresses[:min(len(addresses), maxAnnounced)] {
		switch ip := address.Addr(); {
		case !chosen(ip), address.Duplicate, ip.IsLoopback(), ip.IsMulticast(), ip == linkLocalOf(attrs.HardwareAddr):
		case address.Tentative:
			tentative = append(tentative, ip)
		case ip.Is4():
			frames = append(frames, arpAnnouncement(attrs.HardwareAddr, ip))
		default:
			forwarding, _ := readSysctl("ipv6", attrs.Name, "forwarding")
			frames = append(frames, neighbourAdvertisement(attrs.HardwareAddr, ip, forwarding > 0))
		}
	}
	return tentative, d.send(attrs.Index, frames)
}

// linkLocalOf returns the address that the kernel derives from a MAC (RFC 4291,
// appendix A). No neighbour can have another MAC for it.
func linkLocalOf(mac net.HardwareAddr) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

// closers bounds the threads that are closing packet sockets.
var closers = make(chan struct{}, 4)

// send transmits frames as the TAP's own stack would, through its qdisc and filters.
func (d *Device) send(index int, frames [][]byte) error {
	if len(frames) == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a packet socket, which needs CAP_NET_RAW: %w", err)
	}
	for _, frame := range frames {
		// The user's filter or a full queue may refuse a frame, as they may any other.
		if sendErr := unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: index}); !errors.Is(sendErr, unix.ENOBUFS) {
			err = cmp.Or(err, sendErr)
		}
	}
	// Closing a packet socket waits for an RCU grace period, some tens of milliseconds.
	closeSocket := func() {
		closers <- struct{}{}
		unix.Close(fd)
		<-closers
	}
	if !d.inBackground(closeSocket) {
		closeSocket()
	}
	return err
}

// restartResolution asks again for each unresolved neighbour. Its packets keep
// waiting, as they would not if the entry were deleted.
func restartResolution(conn *rtnl.Conn, link netlink.Link) error {
	unresolved, err := conn.UnresolvedNeighbours(link.Attrs().Index)
	for _, neighbour := range unresolved[:min(len(unresolved), maxAnnounced)] {
		// The kernel renews a managed entry by itself, and would forget that it is one.
		if neighbour.FlagsExt != 0 {
			continue
		}
		entry := netlink.Neigh{LinkIndex: neighbour.LinkIndex, Family: neighbour.Family, IP: neighbour.IP, State: unix.NUD_NONE}
		err = cmp.Or(err, netlink.NeighSet(&entry))
		entry.Flags = unix.NTF_USE
		err = cmp.Or(err, netlink.NeighSet(&entry))
	}
	return err
}
