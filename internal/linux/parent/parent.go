// Package parent deals with the port's kernel netdev, in the process's own
// namespace: it registers addresses there so that they reach the PCI function,
// and knows which addresses are the host's. It changes nothing that outlives
// the process.
package parent

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Parent is an open netdev, which serves all NICs of a process. Its methods are
// safe for concurrent use. Once the netdev is gone, so are its memberships, and
// errors wrap ENODEV: open the one that replaces it and claim again.
type Parent struct {
	index         int
	monitor       *netlinkwatch.Monitor
	link          *netlinkwatch.Link
	host          *host
	stopListening func()

	mu     sync.Mutex
	closed bool
	conn   *rtnl.Conn
	// presence is nil until it is first asked for.
	presence *presence
	// socket holds the memberships. It is opened on first use.
	socket                    int
	claims                    map[[6]byte]claimKind
	places                    places
	allMulticast, promiscuous bool
	// conflicts is the last good answer of Conflicts, as of conflictsVersion of the host.
	conflicts        map[[6]byte]error
	conflictsVersion uint64
	// takeOverMAC and hostDepends are the last good findings of TakeOver.
	takeOverMAC [6]byte
	hostDepends error
}

// Open opens the netdev with that index. It lists all links, which no later call
// does. Only memberships need a privilege, CAP_NET_RAW.
//
// Notify is called when the parent changes, or anything that bears on claims
// and loops: the links above it, their addresses, or a bridge's entry for a MAC
// that was claimed or refused. It must not block, or call the Parent or the Monitor.
func Open(monitor *netlinkwatch.Monitor, index int, notify func()) (*Parent, error) {
	if notify == nil {
		notify = func() {}
	}
	link, err := monitor.Watch(index, netlinkwatch.Settings, notify)
	if err != nil {
		return nil, err
	}
	conn, err := rtnl.Dial()
	if err != nil {
		link.Close()
		return nil, err
	}
	p := &Parent{
		index: index, monitor: monitor, link: link, host: newHost(notify),
		conn: conn, socket: -1, claims: make(map[[6]byte]claimKind),
		places: places{count: DefaultPlaces, waiting: make(map[[6]byte]marker)},
	}
	p.stopListening = monitor.Listen(p.host.hear)
	err = p.host.list()
	if err == nil {
		_, err = p.currentStack()
	}
	if err != nil {
		_ = p.Close()
		return nil, err
	}
	return p, nil
}

// Close gives up every membership.
func (p *Parent) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	p.stopListening()
	p.host.close()
	if p.presence != nil {
		p.presence.close()
	}
	p.link.Close()
	p.conn.Close()
	if p.socket < 0 {
		return nil
	}
	return unix.Close(p.socket)
}

// State returns the parent's last known state; see [netlinkwatch.Link.Latest].
func (p *Parent) State() (netlinkwatch.State, error) { return p.link.Latest() }

// Read reads the parent's state now; see [netlinkwatch.Link.Read].
func (p *Parent) Read() (netlinkwatch.State, error) { return p.link.Read() }

// currentStack costs one system call unless there was an event about the stack.
// The kernel announces every change of address, master or existence.
func (p *Parent) currentStack() (*stack, error) {
	if p.closed {
		return nil, os.ErrClosed
	}
	p.monitor.Flush()
	return p.host.refresh(p.conn, p.index)
}

// PermanentMAC returns the address that the port came with or, if it has none,
// as with a bond and some VFs, its current one.
func (p *Parent) PermanentMAC() ([6]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return [6]byte{}, err
	}
	if permanent := s.parent().PermanentMAC; permanent != [6]byte{} {
		return permanent, nil
	}
	return s.parent().MAC, nil
}

// Speed returns the speed of the link with that index in Mbit/s, or 0 if it is
// unknown, as without a carrier. On a card this is a firmware command: ask when
// the carrier rises.
func Speed(index int) (uint32, error) {
	conn, err := rtnl.Dial()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	link, err := conn.Summary(rtnl.Query{Index: index})
	if err != nil {
		return 0, fmt.Errorf("read the parent, link %d: %w", index, err)
	}
	speed, err := conn.Speed(link.Name)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return 0, nil
	}
	return speed, err
}

// SetAllMulticast asks for all multicast frames, or withdraws the request.
func (p *Parent) SetAllMulticast(on bool) error {
	return p.setMode(&p.allMulticast, unix.PACKET_MR_ALLMULTI, on)
}

// SetPromiscuous asks for all frames, or withdraws the request.
func (p *Parent) SetPromiscuous(on bool) error {
	return p.setMode(&p.promiscuous, unix.PACKET_MR_PROMISC, on)
}

// membership is a PACKET_MR_ constant.
type membership uint16

// setMode remembers the state because the kernel counts repeated requests.
func (p *Parent) setMode(state *bool, kind membership, on bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if *state == on {
		return nil
	}
	if err := p.setMembership(kind, nil, on); err != nil {
		return err
	}
	*state = on
	return nil
}

func (p *Parent) openSocket() error {
	if p.closed {
		return os.ErrClosed
	} else if p.socket >= 0 {
		return nil
	}
	// With protocol 0 the socket receives nothing.
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("open a packet socket: %w (run as root, or with CAP_NET_RAW)", err)
	} else if err != nil {
		return fmt.Errorf("open a packet socket: %w", err)
	}
	p.socket = socket
	return nil
}

func (p *Parent) setMembership(kind membership, address []byte, on bool) error {
	if err := p.openSocket(); err != nil {
		return err
	}
	request := unix.PacketMreq{Ifindex: int32(p.index), Type: uint16(kind), Alen: uint16(len(address))}
	copy(request.Address[:], address)
	option := unix.PACKET_DROP_MEMBERSHIP
	if on {
		option = unix.PACKET_ADD_MEMBERSHIP
	}
	if err := unix.SetsockoptPacketMreq(p.socket, unix.SOL_PACKET, option, &request); err != nil {
		return fmt.Errorf("change the parent's receive filter: %w", err)
	}
	return nil
}
