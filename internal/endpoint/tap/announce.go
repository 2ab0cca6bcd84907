package tap

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/linux/sysctl"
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
// neighbours that could not be asked meanwhile, for which the kernel would wait
// up to a second. A tentative address is announced later, when it is usable.
func (d *Device) Announce() error {
	d.announcements.Add(1)
	defer d.startIntroducing(true)
	return d.announceSome(d.mayAnnounce)
}

func (d *Device) announceSome(chosen func(netip.Addr) bool) error {
	var tentative []netip.Addr
	round := d.announcements.Load()
	err := d.set("announce the TAP", func(conn *rtnl.Conn, link rtnl.Summary) error {
		link, err := awaitActivation(conn, link)
		if err != nil || !speaksARP(link) {
			return err
		}
		tentative, err = d.announce(conn, link, chosen)
		return errors.Join(err, restartResolution(conn, link))
	})
	if len(tentative) != 0 {
		d.inBackground(func() { d.announceLater(tentative, round) })
	}
	return err
}

// awaitActivation waits for the kernel's link watch, until which the TAP's qdisc
// drops everything. Reading the link makes newer kernels run it at once.
func awaitActivation(conn *rtnl.Conn, link rtnl.Summary) (_ rtnl.Summary, err error) {
	for deadline := time.Now().Add(activationLimit); err == nil && time.Now().Before(deadline); {
		if link.Flags&unix.IFF_LOWER_UP == 0 || !link.OperDown {
			break
		}
		time.Sleep(200 * time.Microsecond)
		link, err = conn.Summary(rtnl.Query{Index: link.Index})
	}
	return link, err
}

func speaksARP(link rtnl.Summary) bool {
	return link.Flags&(unix.IFF_LOWER_UP|unix.IFF_NOARP) == unix.IFF_LOWER_UP
}

// announceLater announces tentative addresses as they become usable. It stops if
// Announce is called again.
func (d *Device) announceLater(tentative []netip.Addr, round uint64) {
	deadline := time.Now().Add(detectionLimit)
	for len(tentative) != 0 && time.Now().Before(deadline) && d.pause(detectionPoll) && d.announcements.Load() == round {
		// After a failure, the neighbours still find out by asking.
		_ = d.configure(func(conn *rtnl.Conn, link rtnl.Summary) (err error) {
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
func (d *Device) announce(conn *rtnl.Conn, link rtnl.Summary, chosen func(netip.Addr) bool) ([]netip.Addr, error) {
	frames, tentative, err := announcementsOf(conn, link, chosen)
	if len(frames) == 0 {
		return tentative, err
	}
	socket, err := neighbour.Open(link.Index, nil)
	if err != nil {
		return nil, err
	}
	defer d.closePacketSocket(socket)
	return tentative, neighbour.Send(socket, frames)
}

func announcementsOf(conn *rtnl.Conn, link rtnl.Summary, chosen func(netip.Addr) bool) (frames [][]byte, tentative []netip.Addr, err error) {
	addresses, err := conn.IPAddresses(link.Index)
	if err != nil {
		return nil, nil, err
	}
	addresses = slices.DeleteFunc(addresses, func(a rtnl.IPAddress) bool { return !chosen(a.Addr()) })
	for _, address := range addresses[:min(len(addresses), maxAnnounced)] {
		// No neighbour can have another MAC for the link-local address that follows from ours.
		switch ip := address.Addr(); {
		case address.Duplicate, ip.IsLoopback(), ip.IsMulticast(), ip == neighbour.LinkLocal(link.MAC):
		case address.Tentative:
			tentative = append(tentative, ip)
		case ip.Is4():
			frames = append(frames, neighbour.ARPRequest(link.MAC[:], ip, ip))
		default:
			forwarding, _ := sysctl.IPv6("forwarding").Read(link.Name)
			frames = append(frames, neighbour.Advertisement(link.MAC[:], ip, forwarding > 0))
		}
	}
	return frames, tentative, nil
}

// restartResolution asks again for each unresolved neighbour. Its packets keep
// waiting, as they would not if the entry were deleted.
func restartResolution(conn *rtnl.Conn, link rtnl.Summary) error {
	neighbours, err := conn.Neighbours(link.Index)
	unresolved := slices.DeleteFunc(neighbours, func(n netlink.Neigh) bool { return n.State != unix.NUD_INCOMPLETE })
	for _, waiting := range unresolved[:min(len(unresolved), maxAnnounced)] {
		// The kernel renews a managed entry by itself, and would forget that it is one.
		if waiting.FlagsExt != 0 {
			continue
		}
		entry := netlink.Neigh{LinkIndex: waiting.LinkIndex, Family: waiting.Family, IP: waiting.IP, State: unix.NUD_NONE}
		err = cmp.Or(err, netlink.NeighSet(&entry))
		entry.Flags = unix.NTF_USE
		err = cmp.Or(err, netlink.NeighSet(&entry))
	}
	return err
}

// closers bounds the threads that are closing packet sockets.
var closers = make(chan struct{}, 4)

// closePacketSocket spares the caller an RCU grace period, some tens of milliseconds.
func (d *Device) closePacketSocket(socket *os.File) {
	closeSocket := func() {
		closers <- struct{}{}
		socket.Close()
		<-closers
	}
	if !d.inBackground(closeSocket) {
		closeSocket()
	}
}
