package fake

import (
	"cmp"
	"hash/crc32"
	"net/netip"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// TAP is a TAP as its user sees it. Its name is unique on the machine.
type TAP struct {
	Name string
	// Namespace is a name that nothing else knows, or empty for the processes' own.
	Namespace string
	Index     int
	MAC       mlx5.MAC
	MTU       int
	// Master is only for a TAP in another namespace.
	Master int

	Up, Carrier, Promiscuous         bool
	Persistent, SingleQueue, Offload bool
	// Ours stands for the alias that rdmatap gives the TAPs that it makes.
	Ours bool
	Mark endpoint.Mark

	Addresses []netip.Prefix
	Gateways  []netip.Addr
	// Routed says that the routing rules for its addresses are in place.
	Routed bool
}

func (t TAP) clone() TAP {
	// An empty list becomes nil, so that tests can compare TAPs.
	t.Addresses, t.Gateways = append([]netip.Prefix(nil), t.Addresses...), append([]netip.Addr(nil), t.Gateways...)
	return t
}

func (t TAP) reaches(gateway netip.Addr) bool {
	inSubnet := func(p netip.Prefix) bool { return p.Contains(gateway) }
	return t.Up && (gateway.IsLinkLocalUnicast() || slices.ContainsFunc(t.Addresses, inSubnet))
}

// link is a TAP in the kernel.
type link struct {
	TAP
	gone bool
	// Each queue is a socket pair, and this has the kernel's ends. So the real kernel tells
	// when the last descriptor has gone, also of those that are on their way to a process.
	queues []kernelEnd
	// These lists change without an event.
	unicast, groups []mlx5.MAC
	// lateGroups get into groups after the next reading.
	lateGroups []mlx5.MAC
	sends      int
	received   [][]byte
	history    []string
}

// kernelEnd is a queue's socket, and the inode of the processes' end.
type kernelEnd struct {
	fd    int
	inode uint64
}

func inodeOf(fd int) uint64 {
	var stat unix.Stat_t
	must(unix.Fstat(fd, &stat))
	return stat.Ino
}

// attach adds a queue, and returns its descriptor.
func (l *link) attach() int {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(err)
	l.queues = append(l.queues, kernelEnd{ends[0], inodeOf(ends[1])})
	return ends[1]
}

func (k kernelEnd) closeIfAbandoned() bool {
	events := []unix.PollFd{{Fd: int32(k.fd)}}
	for _, err := unix.Poll(events, 0); err != nil; _, err = unix.Poll(events, 0) { // A signal has come.
	}
	return events[0].Revents&unix.POLLHUP != 0 && unix.Close(k.fd) == nil
}

// reap drops the queues that nobody has open, and with the last one a TAP that is not persistent.
func (m *Machine) reap() {
	m.links = slices.DeleteFunc(m.links, func(l *link) bool {
		if l.queues = slices.DeleteFunc(l.queues, kernelEnd.closeIfAbandoned); len(l.queues) == 0 {
			l.Carrier, l.gone = false, l.gone || !l.Persistent
		}
		return l.gone && len(l.queues) == 0
	})
}

func (m *Machine) findLink(fits func(*link) bool) *link {
	m.reap()
	if i := slices.IndexFunc(m.links, func(l *link) bool { return !l.gone && fits(l) }); i >= 0 {
		return m.links[i]
	}
	return nil
}

func (m *Machine) linkNamed(name string) *link {
	return m.findLink(func(l *link) bool { return l.Name == name })
}

func (m *Machine) addLink(tap TAP) *link {
	tap.Index = m.newIndex()
	tap.MAC, tap.MTU = cmp.Or(tap.MAC, mlx5.MAC{2, 0x7a, 0, 0, byte(tap.Index >> 8), byte(tap.Index)}), cmp.Or(tap.MTU, 1500)
	l := &link{TAP: tap.clone()}
	m.links = append(m.links, l)
	return l
}

func (m *Machine) namespaceOf(l *link) namespace.ID {
	if l.Namespace == "" {
		return m.home
	}
	return namespace.ID(crc32.ChecksumIEEE([]byte(l.Namespace)))
}

// edit changes a TAP, and reports whether that made a difference.
func (m *Machine) edit(l *link, change func(*TAP)) bool {
	before := l.clone()
	change(&l.TAP)
	// Linux drops the routes of a link that goes down, or loses its last address.
	if !l.Up || len(l.Addresses) == 0 && len(before.Addresses) != 0 {
		l.Gateways = nil
	}
	if reflect.DeepEqual(before, l.clone()) {
		return false
	}
	m.tellEndpoints(l)
	return true
}

func (m *Machine) tellEndpoints(l *link) {
	for _, e := range m.endpoints {
		if e.link == l && e.changed != nil {
			e.changed()
		}
	}
}

// withLink fails the test if there is no such TAP.
func (m *Machine) withLink(name string, use func(*link)) {
	m.t.Helper()
	defer m.lock()()
	if l := m.linkNamed(name); l != nil {
		use(l)
	} else {
		m.t.Errorf("there is no TAP %q", name)
	}
}

// AddTAP is `ip tuntap add`. The MAC and the MTU have defaults.
func (m *Machine) AddTAP(tap TAP) {
	defer m.lock()()
	tap.Persistent = true
	m.addLink(tap)
}

// EditTAP changes a TAP as its user would.
func (m *Machine) EditTAP(name string, change func(*TAP)) {
	m.withLink(name, func(l *link) { m.edit(l, change) })
}

// SetLists gives a TAP its extra MACs and its groups, as a macvlan and a socket do.
func (m *Machine) SetLists(name string, unicast, groups []mlx5.MAC) {
	m.withLink(name, func(l *link) { l.unicast, l.groups = unicast, groups })
}

// JoinLate is a join on a link above the TAP, which Linux 7.3 passes down only after a while.
func (m *Machine) JoinLate(name string, group mlx5.MAC) {
	m.withLink(name, func(l *link) { l.lateGroups = append(l.lateGroups, group) })
}

// DeleteTAP is `ip link del`.
func (m *Machine) DeleteTAP(name string) {
	m.withLink(name, func(l *link) {
		l.gone = true
		m.tellEndpoints(l)
	})
}

// TAPs returns all that exist, by name.
func (m *Machine) TAPs() map[string]TAP {
	defer m.lock()()
	m.reap()
	all := map[string]TAP{}
	for _, l := range m.links {
		if !l.gone {
			all[l.Name] = l.clone()
		}
	}
	return all
}

// History lists what processes have changed on a TAP, such as "SetMTU 1400".
func (m *Machine) History(name string) (history []string) {
	m.withLink(name, func(l *link) { history = slices.Clone(l.history) })
	return history
}

// Send has a TAP's user send a frame. Without carrier it is dropped.
func (m *Machine) Send(name string, frame []byte) {
	m.withLink(name, func(l *link) {
		if l.sends++; l.Up && l.Carrier && len(frame) <= l.MTU+headerLength+tagLength {
			// A full queue drops too.
			_ = unix.Send(l.queues[queueOf(frame, l.sends, len(l.queues))].fd, append(make([]byte, offload.VirtioHeaderLen), frame...), unix.MSG_NOSIGNAL)
		}
	})
}

// Received returns all the frames that a TAP's user has got.
func (m *Machine) Received(name string) (frames [][]byte) {
	m.withLink(name, func(l *link) { frames = slices.Clone(l.received) })
	return frames
}
