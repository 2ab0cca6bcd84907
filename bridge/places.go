package bridge

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/mlx5"
)

// places follows which of a port's claims have a place in the card's address list.
type places struct {
	mlx5.AddressList
	// These are as of the latest change or poll.
	room      parent.Room
	placeless map[mlx5.MAC]bool
}

// areScarce is true if the next few entries of the host's may evict somebody.
func (p *places) areScarce() bool {
	const few = 16
	return p.room.Spare < few || len(p.placeless) != 0
}

// areUrgent asks for a poll in each tick. With very many MACs waiting, that would make an idle daemon costly.
func (p *places) areUrgent() bool { return p.areScarce() && len(p.placeless) < p.Places }

// sharePlaces trades places with the host and with other processes.
func (p *port) sharePlaces() (err error) {
	if !p.attached() {
		return nil
	}
	if !p.macs.inHandOver() { // giving up a claim that both processes hold would free nothing
		var room parent.Room
		if room, err = p.parent.SharePlaces(p.macs.own()); err == nil {
			p.places.room = room
		}
		if room.Again {
			time.AfterFunc(parent.Grace, p.wake)
		}
	}
	return errors.Join(err, p.notePlaces())
}

// notePlaces wakes the NICs that have gained or lost one.
func (p *port) notePlaces() error {
	before, now := p.places.placeless, p.parent.Placeless()
	if maps.Equal(before, now) {
		return nil
	}
	p.places.placeless = now
	for mac, holder := range p.macs.claims {
		if before[mac] != now[mac] {
			holder.wake()
		}
	}
	return p.syncModes()
}

// findPlace follows a claim. It trades at once only where that may gain a place or decide on
// the next claim, since each trade reads the whole list. After a failure the next poll does it.
func (m *macs) findPlace(mac mlx5.MAC) {
	p := m.port
	if _ = p.notePlaces(); p.places.Required || m.isOwn(mac) && p.places.placeless[mac] {
		_ = p.sharePlaces()
	}
}

func (t *macTable) inHandOver() bool {
	for _, owners := range t.pinned {
		if slices.ContainsFunc(owners, func(m *macs) bool { return m.aside || m.inherited != nil }) {
			return true
		}
	}
	return false
}

// own lists the NICs' own MACs, the oldest NIC's first. So one that changes its MAC keeps its place.
func (t *macTable) own() (own []mlx5.MAC) {
	for mac, holder := range t.claims {
		if holder.isOwn(mac) {
			own = append(own, mac)
		}
	}
	slices.SortFunc(own, func(a, b mlx5.MAC) int { return t.claims[a].since.Compare(t.claims[b].since) })
	return own
}

func (m *macs) isOwn(mac mlx5.MAC) bool { return mac == m.pinned || mac == m.link.MAC }

func (m *macs) noPlace(macs ...mlx5.MAC) error {
	return m.port.places.NoPlace(strings.Join(macStrings(macs), ", "), m.port.location.Interface)
}

// needsPlace is true of an extra MAC on a VF. Waiting would gain that nothing, and a tenant
// could fill the parent's multicast list with markers.
func (m *macs) needsPlace(mac mlx5.MAC) bool { return m.port.places.Required && !m.isOwn(mac) }

// requirePlace fails if a claim has no place on a VF. It then also reports whether another
// process may still give one up.
func (m *macs) requirePlace(mac mlx5.MAC) (othersHavePlaces bool, err error) {
	places := &m.port.places
	if !places.Required || !places.placeless[mac] {
		return false, nil
	}
	if err := m.port.sharePlaces(); err != nil || !places.placeless[mac] {
		return false, err
	}
	return places.room.Others > 0, m.noPlace(mac)
}

// placeProblem names all the NIC's MACs that have no place.
func (m *macs) placeProblem() error {
	placeless := slices.DeleteFunc(slices.Clone(m.claimed), func(mac mlx5.MAC) bool { return !m.port.places.placeless[mac] })
	if len(placeless) == 0 {
		return nil
	}
	return m.noPlace(placeless...)
}
