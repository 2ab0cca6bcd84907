package fake

import (
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Parent is the name of the port's own interface.
const Parent = "mlx0"

const pciAddress = "0000:7f:00.0"

// ParentMAC is that interface's address. It is the simulator's, so NICs get the same MACs on both.
var ParentMAC = mlx5.MAC{2, 0, 0, 0, 0, 1}

// port is the card's only one. index is its parent's, and 0 while the device is gone.
type port struct {
	index, mtu int
	// outOfBuffer counts the frames that found a ring full, and moves the failovers.
	outOfBuffer, moves uint64
	bond, noLoopback   bool
}

var errGone = fmt.Errorf("%w: %w", mlx5.ErrGone, syscall.ENODEV)

// Unplug removes the device and the parent, with all rules and claims.
func (m *Machine) Unplug() {
	defer m.lock()()
	m.port.index = 0
	for _, s := range m.sets {
		s.lose()
	}
	m.tellParents()
}

// Plug brings them back, under another index. What was open before stays dead.
func (m *Machine) Plug() {
	defer m.lock()()
	if m.port.index == 0 {
		m.port.index = m.newIndex()
	}
}

// SetParentMTU is `ip link set mtu` on the parent.
func (m *Machine) SetParentMTU(mtu int) {
	defer m.lock()()
	m.port.mtu = mtu
	m.tellParents()
}

// MakeBond has the parent be a bond that the card runs. It must come before any process looks for it.
func (m *Machine) MakeBond() {
	defer m.lock()()
	m.port.bond = true
}

// FailOver has the kernel ask for the parent's addresses to be announced.
func (m *Machine) FailOver() {
	defer m.lock()()
	m.port.moves++
	m.tellParents()
}

// SetLoopback says whether the host's frames reach the rules. They do at first.
func (m *Machine) SetLoopback(on bool) {
	defer m.lock()()
	m.port.noLoopback = !on
}

func (m *Machine) find(name string) (mlx5.Location, error) {
	l := mlx5.Location{Interface: Parent, Index: m.port.index, MTU: m.port.mtu, Device: "mlx5_0", Port: 1, PCIAddress: pciAddress, Bond: m.port.bond}
	if l.Index == 0 || !slices.Contains([]string{l.Interface, l.Device, l.PCIAddress}, name) {
		return mlx5.Location{}, fmt.Errorf("%q: %w", name, mlx5.ErrNotFound)
	}
	return l, nil
}

// checkDevice is for calls that reach the device by its PCI function, whatever the parent's index.
func (m *Machine) checkDevice() error {
	if m.port.index == 0 {
		return errGone
	}
	return nil
}

func (m *Machine) checkParent(index int) error {
	if index != m.port.index {
		return fmt.Errorf("link %d: %w", index, syscall.ENODEV)
	}
	return nil
}

var _ card.Card = (*Process)(nil)

func (p *Process) Find(name string) (mlx5.Location, error) {
	return get(p, "card.Find", func() (mlx5.Location, error) { return p.m.find(name) })
}

func (p *Process) Refresh(l mlx5.Location) (mlx5.Location, error) {
	return get(p, "card.Refresh", func() (mlx5.Location, error) { return p.m.find(l.PCIAddress) })
}

func (p *Process) Check(l mlx5.Location) error {
	return p.do("card.Check", func() error { return p.m.checkParent(l.Index) })
}

func (p *Process) Renamed(mlx5.Location) bool      { return false }
func (p *Process) Warnings(mlx5.Location) []string { return nil }

func (p *Process) KeepsFCS(l mlx5.Location) (bool, error) {
	return get(p, "card.KeepsFCS", func() (bool, error) { return true, p.m.checkParent(l.Index) })
}

func (p *Process) OutOfBuffer(mlx5.Location) (uint64, error) {
	return get(p, "card.OutOfBuffer", func() (uint64, error) { return p.m.port.outOfBuffer, p.m.checkDevice() })
}

// AddressList is never full.
func (p *Process) AddressList(mlx5.Location) mlx5.AddressList {
	return mlx5.AddressList{Places: math.MaxInt32}
}

func (p *Process) Probe(l mlx5.Location, config mlx5.Config) (mlx5.Features, error) {
	return get(p, "card.Probe", func() (mlx5.Features, error) {
		if err := p.m.checkDevice(); err != nil {
			return mlx5.Features{}, err
		}
		return featuresOf(config, l.MTU)
	})
}

func (p *Process) Open(l mlx5.Location, config mlx5.Config) (card.Queues, error) {
	return get(p, "card.Open", func() (card.Queues, error) {
		if err := p.m.checkDevice(); err != nil {
			return nil, err
		}
		return p.newSet(config, l.MTU, false)
	})
}

func (p *Process) OpenParent(l mlx5.Location, notify func()) (card.Parent, error) {
	return get(p, "card.OpenParent", func() (card.Parent, error) {
		if err := p.m.checkParent(l.Index); err != nil {
			return nil, err
		}
		opened := &parentLink{handle: handle{p: p}, index: l.Index, notify: notify}
		p.m.parents = append(p.m.parents, opened)
		return opened, nil
	})
}
