package fake

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// parentLink is a card.Parent. The host has no link above the parent.
type parentLink struct {
	handle
	index  int
	notify func()

	claims                    []mlx5.MAC
	allMulticast, promiscuous bool
}

// Held describes all that processes hold on the port: claims, modes and rules.
func (m *Machine) Held() (held []string) {
	defer m.lock()()
	for _, l := range m.parents {
		if l.exists() {
			for _, text := range rulesOf(mlx5.Filter{Unicast: l.claims, Multicast: l.allMulticast, Promiscuous: l.promiscuous}) {
				held = append(held, "parent: "+text)
			}
		}
	}
	for _, s := range m.sets {
		for _, rule := range rulesOf(s.filter) {
			held = append(held, "rule: "+rule)
		}
	}
	slices.Sort(held)
	return held
}

func (m *Machine) tellParents() {
	for _, l := range m.parents {
		l.notify()
	}
}

func (l *parentLink) exists() bool { return l.index == l.p.m.port.index }

func (l *parentLink) holds(mac mlx5.MAC) bool { return l.exists() && slices.Contains(l.claims, mac) }

// do fails with ENODEV once the parent is gone.
func (l *parentLink) do(kind string, work func() error) error {
	return l.handle.do(kind, func() error {
		if err := l.p.m.checkParent(l.index); err != nil {
			return err
		}
		return work()
	})
}

// read gives the state also beside an error, as the last good one.
func (l *parentLink) read(kind string) (netlinkwatch.State, error) {
	err := l.handle.do(kind, nothing)
	m := l.p.m
	defer m.lock()()
	if !l.exists() {
		return netlinkwatch.State{Gone: true}, err
	}
	return netlinkwatch.State{Namespace: uint64(m.home), Name: Parent, Index: l.index, MAC: ParentMAC, MTU: m.port.mtu, Up: true, Carrier: true}, err
}

func (l *parentLink) State() (netlinkwatch.State, error) { return l.read("parent.State") }
func (l *parentLink) Read() (netlinkwatch.State, error)  { return l.read("parent.Read") }

func (l *parentLink) PermanentMAC() ([6]byte, error) {
	return ParentMAC, l.do("parent.PermanentMAC", nothing)
}

func (l *parentLink) Segments() (map[int]parent.Segment, error) {
	return map[int]parent.Segment{l.index: ""}, l.do("parent.Segments", nothing)
}

func (l *parentLink) Uppers(int, parent.Segment) ([]parent.Upper, error) {
	return nil, l.do("parent.Uppers", nothing)
}

func (l *parentLink) LoopsWith(int) (bool, error) { return false, l.do("parent.LoopsWith", nothing) }

func (l *parentLink) Presence() (*parent.Presence, error) {
	return get(l, "parent.Presence", func() (*parent.Presence, error) { return l.p.m.presence, nil })
}

func (l *parentLink) EndPresence() {}

func (l *parentLink) Neighbours() ([]parent.Neighbour, error) {
	return get(l, "parent.Neighbours", func() ([]parent.Neighbour, error) { return slices.Clone(l.p.m.hostNeighbours), nil })
}

// ProbeNeighbour finds nobody there.
func (l *parentLink) ProbeNeighbour(entry parent.OnLink) error {
	return l.do("parent.ProbeNeighbour", func() error {
		l.p.m.hostNeighbours = slices.DeleteFunc(l.p.m.hostNeighbours, func(n parent.Neighbour) bool { return n.OnLink == entry })
		return nil
	})
}

// ConfigureAtHome does what a DHCP client does on a link of the host's namespace.
func (m *Machine) ConfigureAtHome(link int, address, gateway netip.Addr) {
	m.editPresence(func(p *parent.Presence) {
		p.Addresses[parent.OnLink{Link: link, Address: address}] = true
		p.NextHops[parent.OnLink{Link: link, Address: gateway}] = true
	})
}

// AddHostAddress gives the parent an address.
func (m *Machine) AddHostAddress(ip netip.Addr) {
	m.editPresence(func(p *parent.Presence) { p.Addresses[parent.OnLink{Link: m.port.index, Address: ip}] = true })
}

// AddHostRoute has the host route through a gateway on the parent.
func (m *Machine) AddHostRoute(gateway netip.Addr) {
	m.editPresence(func(p *parent.Presence) { p.NextHops[parent.OnLink{Link: m.port.index, Address: gateway}] = true })
}

func (m *Machine) editPresence(change func(*parent.Presence)) {
	defer m.lock()()
	m.presence = &parent.Presence{Addresses: maps.Clone(m.presence.Addresses), NextHops: maps.Clone(m.presence.NextHops)}
	change(m.presence)
	m.tellParents()
}

// AddHostNeighbour makes a permanent entry in the host's table, which causes no event.
func (m *Machine) AddHostNeighbour(ip netip.Addr, mac mlx5.MAC) { m.addNeighbour(ip, mac, false) }

// AddFormerNeighbour makes the entry of a machine that has gone.
func (m *Machine) AddFormerNeighbour(ip netip.Addr, mac mlx5.MAC) { m.addNeighbour(ip, mac, true) }

func (m *Machine) addNeighbour(ip netip.Addr, mac mlx5.MAC, learned bool) {
	defer m.lock()()
	m.hostNeighbours = append(m.hostNeighbours, parent.Neighbour{OnLink: parent.OnLink{Link: m.port.index, Address: ip}, MAC: mac, Learned: learned})
}

func (l *parentLink) CheckAddress(netip.Addr, parent.Segment) error {
	return l.do("parent.CheckAddress", nothing)
}

func (l *parentLink) Conflicts() (map[[6]byte]error, error) {
	return nil, l.do("parent.Conflicts", nothing)
}

func (l *parentLink) Claim(mac [6]byte) error   { return l.claim("parent.Claim", mac, false, false) }
func (l *parentLink) Inherit(mac [6]byte) error { return l.claim("parent.Inherit", mac, true, false) }

func (l *parentLink) TakeOver() ([6]byte, error) {
	return ParentMAC, l.claim("parent.TakeOver", ParentMAC, false, true)
}

func (l *parentLink) InheritTakeOver() ([6]byte, error) {
	return ParentMAC, l.claim("parent.InheritTakeOver", ParentMAC, true, true)
}

func (l *parentLink) claim(kind string, mac mlx5.MAC, mayShare, takesOver bool) error {
	return l.do(kind, func() error {
		listErr := l.checkUnlisted(mac)
		switch {
		case l.holds(mac):
		case !isUnicast(mac):
			return syscall.EINVAL
		case mac == ParentMAC && !takesOver:
			return fmt.Errorf("MAC %s is %w by the host", nic.MACString(mac), parent.ErrInUse)
		case listErr != nil && !mayShare:
			return listErr
		default:
			l.claims = append(l.claims, mac)
		}
		return nil
	})
}

func (l *parentLink) CheckFree(mac [6]byte) error {
	return l.do("parent.CheckFree", func() error { return l.checkUnlisted(mac) })
}

func (l *parentLink) checkUnlisted(mac mlx5.MAC) error {
	if slices.ContainsFunc(l.p.m.parents, func(other *parentLink) bool { return other.holds(mac) }) {
		return fmt.Errorf("MAC %s is %w", nic.MACString(mac), parent.ErrListed)
	}
	return nil
}

// The list is never full: the simulator has that case.

func (l *parentLink) AgreeOnPlaces(count int, _ parent.Load) int { return count }
func (l *parentLink) Placeless() map[[6]byte]bool                { return nil }

func (l *parentLink) SharePlaces([][6]byte) (parent.Room, error) {
	return parent.Room{Spare: math.MaxInt32}, l.do("parent.SharePlaces", nothing)
}

func (l *parentLink) Paths() ([]parent.Path, error) {
	return []parent.Path{{Name: Parent, Index: l.index, Source: ParentMAC}}, l.do("parent.Paths", nothing)
}

func (l *parentLink) Send(_ parent.Path, frame []byte) error {
	return l.do("parent.Send", func() error {
		if !l.p.m.port.noLoopback {
			l.p.m.deliver(frame)
		}
		return nil
	})
}

func (l *parentLink) Moves() uint64 {
	defer l.p.m.lock()()
	return l.p.m.port.moves
}

func isUnicast(mac mlx5.MAC) bool { return mac[0]&1 == 0 && mac != mlx5.MAC{} }

func (l *parentLink) Release(mac [6]byte) error {
	return l.handle.do("parent.Release", func() error {
		remove(&l.claims, mac) // The kernel takes back a membership of a link that is gone, too.
		return nil
	})
}

func (l *parentLink) SetAllMulticast(on bool) error {
	return l.setMode("parent.SetAllMulticast", &l.allMulticast, on)
}

func (l *parentLink) SetPromiscuous(on bool) error {
	return l.setMode("parent.SetPromiscuous", &l.promiscuous, on)
}

func (l *parentLink) setMode(kind string, mode *bool, on bool) error {
	unlock := l.p.m.lock()
	same := *mode == on
	unlock()
	if same { // The real one then makes no system call, and cannot fail.
		return nil
	}
	return l.do(kind, func() error {
		*mode = on
		return nil
	})
}

func (l *parentLink) Close() error {
	defer l.p.m.lock()()
	l.closed = true
	remove(&l.p.m.parents, l)
	return nil
}
