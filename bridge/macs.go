package bridge

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// macTable says whose each address on a port is.
//
// Three things keep two NICs from one address, each where the others cannot see. This
// table serves the NICs of one process. A claim on the parent shows an address to the
// host and to other processes, for as long as the NIC has its device. An
// [engine.Registry] keeps a NIC's own address also while it is stopped.
type macTable struct {
	// claims maps each address to the NIC that holds it on the parent, and pinned to
	// the NICs whose own address it is. Those are several only if they may share it.
	claims map[mlx5.MAC]*macs
	pinned map[mlx5.MAC][]*macs
	// conflicts are the claimed ones that the host has taken since.
	conflicts map[mlx5.MAC]error
}

func newMACTable() macTable {
	return macTable{claims: map[mlx5.MAC]*macs{}, pinned: map[mlx5.MAC][]*macs{}}
}

// forgetClaims is for a parent that is gone. Each address must be claimed again before it is steered.
func (t *macTable) forgetClaims() {
	for _, holder := range t.claims {
		holder.claimed = nil
	}
	// Nor does the other process of a hand-over hold any, and it may have to claim them.
	for _, owners := range t.pinned {
		for _, owner := range owners {
			owner.inherited = nil
		}
	}
	clear(t.claims)
	t.conflicts = nil
}

// macs owns the addresses that one NIC holds on its port.
type macs struct {
	name     string
	since    time.Time
	port     *port
	link     *link
	tenant   *tenant
	registry engine.Registry
	// mayShare is set for a vhost-user NIC, whose guest may migrate to another of the same port.
	mayShare bool
	// takesParents is set if the parent's own address is taken on purpose.
	takesParents bool
	// yield runs a round of the NIC, in which it gives up what it may no longer hold.
	// wake asks for one.
	yield, wake func()

	// pinned is the NIC's own address. A joining NIC's TAP still has its predecessor's.
	pinned mlx5.MAC
	// claimed are the addresses that the NIC holds on the parent, and inherited those
	// that its predecessor holds. refused says why the latest round could not have others.
	claimed, inherited []mlx5.MAC
	refused            map[mlx5.MAC]error
	// aside leaves new addresses to the other process of a hand-over.
	aside bool
}

func usedBy(mac mlx5.MAC, name string) error {
	return fmt.Errorf("MAC %s is %w by another rdmatap NIC, %q", nic.MACString(mac), parent.ErrInUse, name)
}

// heldBySibling marks the refusal of an address that a sibling has chosen.
type heldBySibling struct{ error }

func (e heldBySibling) Unwrap() error { return e.error }

// contested lists the addresses that are refused only because another NIC has chosen them too.
func (m *macs) contested() (contested []mlx5.MAC) {
	for mac, why := range m.refused {
		if _, isSiblings := errors.AsType[heldBySibling](why); isSiblings || errors.Is(why, parent.ErrListed) {
			contested = append(contested, mac)
		}
	}
	slices.SortFunc(contested, func(a, b mlx5.MAC) int { return slices.Compare(a[:], b[:]) })
	return contested
}

var errLostAtStart = fmt.Errorf("%w: it went during the start", mlx5.ErrGone)

// pin makes an address the NIC's own and, with claim, claims it.
func (m *macs) pin(mac mlx5.MAC, claim bool) error {
	table := &m.port.macs
	if owners := table.pinned[mac]; !slices.Contains(owners, m) {
		if len(owners) != 0 && (!m.mayShare || !owners[0].mayShare) {
			return usedBy(mac, owners[0].name)
		}
		table.pinned[mac], m.pinned = append(owners, m), mac
	}
	if holder := table.claims[mac]; claim && holder != nil && holder != m {
		holder.yield()
	}
	switch {
	case !m.port.attached():
		return errLostAtStart
	case !claim:
		return nil
	}
	return m.claim(mac)
}

// claim enters an address in the parent's list for this NIC.
func (m *macs) claim(mac mlx5.MAC) error {
	table := &m.port.macs
	holder := table.claims[mac]
	if holder == m {
		return nil
	}
	if err := m.checkUnreserved(mac); err != nil {
		return err
	}
	if err := m.tenant.checkNewMAC(mac); err != nil {
		return err
	}
	if holder != nil {
		return heldBySibling{usedBy(mac, holder.name)}
	}
	if m.needsPlace(mac) && m.port.places.room.Spare <= 0 && !slices.Contains(m.inherited, mac) {
		return m.noPlace(mac)
	}
	if err := m.claimOnParent(mac); err != nil {
		return err
	}
	table.claims[mac] = m
	m.claimed = append(m.claimed, mac)
	m.findPlace(mac)
	for _, n := range m.port.nics {
		n.macClaimed()
	}
	return nil
}

func (m *macs) claimOnParent(mac mlx5.MAC) (err error) {
	netdev, inherited := m.port.parent, slices.Contains(m.inherited, mac)
	switch {
	case m.takesOver(mac) && inherited:
		_, err = netdev.InheritTakeOver()
	case m.takesOver(mac):
		_, err = netdev.TakeOver()
	case inherited:
		err = netdev.Inherit(mac)
	default:
		err = netdev.Claim(mac)
	}
	return err
}

func (m *macs) takesOver(mac mlx5.MAC) bool { return m.takesParents && mac == m.port.parentLink.MAC }

// checkUnreserved refuses another NIC's own address, even while that NIC is stopped or
// has no device. Only the host's administrator may give one to another TAP, by setting
// it as that TAP's address.
func (m *macs) checkUnreserved(mac mlx5.MAC) error {
	if mac == m.pinned || mac == m.link.given.MAC || slices.Contains(m.inherited, mac) || mac == m.link.MAC && !m.link.Foreign {
		return nil
	}
	if owners := m.port.macs.pinned[mac]; len(owners) != 0 {
		return usedBy(mac, owners[0].name)
	}
	if m.registry != nil {
		if owner := m.registry.Owner(mac); owner != "" {
			return usedBy(mac, owner)
		}
	}
	return nil
}

// needPolling is true while a claim may have to be made or given up without an event:
// one that a tenant chose must go if another NIC reserves it.
func (m *macs) needPolling() bool {
	chosenByTenant := (m.link.Foreign || m.tenant.guarded()) && slices.ContainsFunc(m.claimed, func(mac mlx5.MAC) bool { return mac != m.pinned })
	return len(m.refused) != 0 || m.takesParents || chosenByTenant
}

// recheck finds the claimed addresses that the host or another NIC has taken since.
func (m *macs) recheck() {
	m.refused = map[mlx5.MAC]error{}
	for _, mac := range m.claimed {
		err := m.port.macs.conflicts[mac]
		if m.takesOver(mac) {
			_, err = m.port.parent.TakeOver()
		} else if err == nil && m.link.Foreign {
			err = m.checkUnreserved(mac)
		}
		if err == nil && m.tenant.guarded() {
			err = m.tenant.checkMAC(mac)
		}
		if err == nil && m.needsPlace(mac) && m.port.places.placeless[mac] {
			err = m.noPlace(mac)
		}
		if err != nil {
			m.refused[mac] = err
		}
	}
}

// release takes an address out of the parent's list.
func (m *macs) release(mac mlx5.MAC) error {
	if err := m.port.parent.Release(mac); err != nil {
		return err
	}
	delete(m.port.macs.claims, mac)
	delete(m.port.macs.conflicts, mac)
	m.claimed = slices.DeleteFunc(m.claimed, func(other mlx5.MAC) bool { return other == mac })
	if m.port.places.areScarce() { // another may be waiting for the place
		m.port.wake()
	}
	return nil
}

// close gives back all the addresses of a NIC that has no rules.
func (m *macs) close() (err error) {
	pinned := m.port.macs.pinned
	if pinned[m.pinned] = slices.DeleteFunc(pinned[m.pinned], func(owner *macs) bool { return owner == m }); len(pinned[m.pinned]) == 0 {
		delete(pinned, m.pinned)
	}
	for _, mac := range slices.Clone(m.claimed) {
		err = errors.Join(err, m.release(mac))
		delete(m.port.macs.claims, mac)
	}
	return err
}
