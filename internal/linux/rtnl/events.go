package rtnl

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// EventKind says what an Event is about.
type EventKind int

// The kinds of Event.
const (
	// LinkChanged and LinkRemoved fill in Link. A move is a removal.
	LinkChanged EventKind = iota
	LinkRemoved
	// EntryChanged and EntryRemoved fill in Entry.
	EntryChanged
	EntryRemoved
	// AddressChanged and AddressRemoved fill in Address.
	AddressChanged
	AddressRemoved
	// RouteChanged fills in Route, which may have been removed.
	RouteChanged
	// RuleChanged fills in Rule, which may have been removed.
	RuleChanged
	// NextHopRemoved is the end of a next hop object. Its IPv4 routes have gone
	// without events of their own.
	NextHopRemoved
	// SysctlChanged says that a setting for routing has changed, for Link.Index or,
	// if that is negative, for all links.
	SysctlChanged
	// PeerDied is the end of the namespace Peer.
	PeerDied
	// EventsLost follows the last event that came before an overflow.
	EventsLost
)

// Event is a notice from the kernel.
type Event struct {
	Kind EventKind
	// Peer is the namespace that the event is about, or NoPeer for our own.
	Peer    PeerID
	Origin  Origin
	Link    Summary
	Entry   ForwardingEntry
	Address IPAddress
	Route   Route
	Rule    Rule
	// NotifyPeers says that a link's frames now take another way, as after a bond's failover.
	NotifyPeers bool
}

const (
	// eventQueueSize is doubled by the kernel, and then holds about 1,800 link events.
	eventQueueSize = 2 << 20
	// longEventSize holds a link with 64 KiB of alternative names. shortEventSize
	// holds an ordinary one, so that a container cannot make us copy more.
	longEventSize  = 72 << 10
	shortEventSize = 4 << 10
	// drainLimit keeps a storm of events from holding up the reader for good.
	drainLimit = 4096
)

// Events is a subscription. Its methods are safe for concurrent use.
type Events struct {
	// poller is an epoll descriptor that holds the socket as a one-shot. Go's own
	// poller would wake a thread for every event, even while nobody waits.
	poller *os.File
	raw    syscall.RawConn
	peers  bool

	mu sync.Mutex
	fd int // -1 once closed
	// buffer takes one datagram, and cuts off what does not fit.
	buffer []byte
}

// Subscribe listens to the links, forwarding entries and IP addresses of the
// calling thread's namespace, and for the death of its peers.
func Subscribe() (*Events, error) {
	return subscribe(linksAndAddresses|unix.RTMGRP_NEIGH|1<<(unix.RTNLGRP_NSID-1), longEventSize, false)
}

// SubscribeToRouting listens to the links, IP addresses, routes, routing rules and
// routing sysctls of the calling thread's namespace.
func SubscribeToRouting() (*Events, error) {
	const routes = unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | 1<<(unix.RTNLGRP_NEXTHOP-1)
	const rules = unix.RTMGRP_IPV4_RULE | 1<<(unix.RTNLGRP_IPV6_RULE-1)
	const sysctls = 1<<(unix.RTNLGRP_IPV4_NETCONF-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1)
	return subscribe(linksAndAddresses|routes|rules|sysctls, shortEventSize, false)
}

const linksAndAddresses = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR

// PreparePeerEvents makes a subscription that is silent until HearPeers.
func PreparePeerEvents() (*Events, error) { return subscribe(0, shortEventSize, true) }

// HearPeers listens to the links and forwarding entries of all namespaces that
// have a PeerID. It needs CAP_NET_BROADCAST. Of a link with a very long message,
// an event may tell no more than the index.
func (e *Events) HearPeers() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := unix.SetsockoptInt(e.fd, unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1); err != nil {
		return err
	}
	return errors.Join(unix.SetsockoptInt(e.fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, unix.RTNLGRP_LINK),
		unix.SetsockoptInt(e.fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, unix.RTNLGRP_NEIGH))
}

func subscribe(groups uint32, eventSize int, peers bool) (*Events, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	e := &Events{fd: fd, peers: peers, buffer: make([]byte, eventSize)}
	if err := e.setUp(groups); err != nil {
		e.Close()
		return nil, fmt.Errorf("subscribe to link events: %w", err)
	}
	return e, nil
}

func (e *Events) setUp(groups uint32) error {
	// Without privilege net.core.rmem_max limits the size, and overflows come sooner.
	if unix.SetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, eventQueueSize) != nil {
		_ = unix.SetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, eventQueueSize)
	}
	if err := ignoreIPNeighbours(e.fd); err != nil {
		return err
	}
	if err := unix.Bind(e.fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return err
	}
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	err = errors.Join(unix.SetNonblock(poller, true),
		unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, e.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT}))
	e.poller = os.NewFile(uintptr(poller), "netlink events")
	if err != nil {
		return err
	}
	e.raw, err = e.poller.SyscallConn()
	return err
}

// ignoreIPNeighbours keeps a busy host's ARP and ND churn from waking us.
func ignoreIPNeighbours(fd int) error {
	const typeOffset = 4 // of nlmsg_type, whose low byte comes first on the machines that we run on
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: typeOffset},
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: unix.RTM_NEWNEIGH, Jf: 3},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: unix.RTM_GETNEIGH, Jt: 2},
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: unix.SizeofNlMsghdr + familyOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.AF_BRIDGE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// Wait returns once there may be events to drain. It fails only when the
// subscription is closed.
func (e *Events) Wait() error {
	armed := false
	return e.raw.Read(func(poller uintptr) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !armed {
			armed = true
			_ = unix.EpollCtl(int(poller), unix.EPOLL_CTL_MOD, e.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT})
		}
		var ready [1]unix.EpollEvent
		n, _ := unix.EpollWait(int(poller), ready[:], 0)
		return n > 0
	})
}

// Drain passes the waiting events to each, in order, and returns their number.
// Once it returns, so has any call that took earlier events.
func (e *Events) Drain(each func(*Event)) (count int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var event Event
	lost := false
	for ; e.fd >= 0 && count < drainLimit; count++ {
		datagram, peer, err := e.receive()
		if errors.Is(err, unix.ENOBUFS) {
			lost = true
		} else if err != nil {
			break
		} else if e.peers && peer == NoPeer {
			continue
		}
		for m := range messages(datagram) {
			event = Event{Peer: peer, Origin: m.origin}
			if event.decode(m) {
				each(&event)
			}
		}
	}
	if lost {
		each(&Event{Kind: EventsLost, Peer: NoPeer})
	}
	return count
}

// receive returns the next datagram, and the namespace that it is about.
func (e *Events) receive() (datagram []byte, peer PeerID, err error) {
	var control [unix.SizeofCmsghdr + 8]byte
	n, controlLength, _, _, err := unix.Recvmsg(e.fd, e.buffer, control[:], 0)
	if err != nil || controlLength == 0 { // No other control message than NETLINK_LISTEN_ALL_NSID is asked for.
		return e.buffer[:max(n, 0)], NoPeer, err
	}
	return e.buffer[:n], PeerID(number(control[unix.SizeofCmsghdr:][:4])), nil
}

// Close ends the subscription and any Wait.
func (e *Events) Close() {
	if e.poller != nil {
		_ = e.poller.Close()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.fd >= 0 {
		_ = unix.Close(e.fd)
		e.fd = -1
	}
}

func (e *Event) decode(m message) (ok bool) {
	switch m.kind {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		// Messages of other families describe a link in part, and a bridge sends
		// RTM_DELLINK for a port that merely leaves it.
		if len(m.body) < unix.SizeofIfInfomsg || m.body[familyOffset] != unix.AF_UNSPEC {
			return false
		}
		e.Kind, e.Link = LinkChanged, summarize(m.body)
		if m.kind == unix.RTM_DELLINK {
			e.Kind = LinkRemoved
		}
		const bondingFailover, notifyPeers = 3, 4 // of IFLA_EVENT, in Linux's include/uapi/linux/if_link.h
		cause := number(AttributeValue(m.body, unix.SizeofIfInfomsg, unix.IFLA_EVENT))
		e.NotifyPeers = cause == bondingFailover || cause == notifyPeers
		return true
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		e.Kind = EntryChanged
		if m.kind == unix.RTM_DELNEIGH {
			e.Kind = EntryRemoved
		}
		e.Entry, ok = decodeForwarding(m.body)
		return ok
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		e.Kind = AddressChanged
		if m.kind == unix.RTM_DELADDR {
			e.Kind = AddressRemoved
		}
		e.Address, ok = decodeAddress(m.body)
		return ok
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		e.Kind = RouteChanged
		return e.Route.decode(m.body)
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		e.Kind = RuleChanged
		e.Rule, ok = decodeRule(m.body)
		return ok
	case unix.RTM_DELNEXTHOP:
		e.Kind = NextHopRemoved
		return true
	case unix.RTM_NEWNETCONF:
		const headerSize, indexAttribute = 4, 1 // struct netconfmsg, and NETCONFA_IFINDEX
		index, ok := Uint32Attribute(m.body, headerSize, indexAttribute)
		e.Kind, e.Link.Index = SysctlChanged, int(int32(index))
		return ok
	case unix.RTM_DELNSID:
		id, ok := Uint32Attribute(m.body, peerHeaderSize, netlink.NETNSA_NSID)
		e.Kind, e.Peer = PeerDied, PeerID(id)
		return ok
	}
	return false
}
