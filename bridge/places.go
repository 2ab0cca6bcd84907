package bridge

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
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
	return p.room.Free < few || len(p.placeless) != 0
}

// sharePlaces trades places with the host and with other processes, and wakes the NICs that gain or lose one.
func (p *port) sharePlaces() (err error) {
	if !p.attached() {
		return nil
	}
	if !p.macs.inHandOver() {
		var room parent.Room
		if room, err = p.parent.SharePlaces(p.macs.isOwn); err == nil {
			p.places.room = room
		}
	}
	before, now := p.places.placeless, p.parent.Placeless()
	if maps.Equal(before, now) {
		return err
	}
	p.places.placeless = now
	for mac, holder := range p.macs.claims {
		if before[mac] != now[mac] {
			holder.wake()
		}
	}
	return errors.Join(err, p.syncModes())
}

func (t *macTable) inHandOver() bool {
	for _, m := range t.pinned {
		if m.aside || m.inherited != nil {
			return true
		}
	}
	return false
}

func (t *macTable) isOwn(mac mlx5.MAC) bool { return t.claims[mac] != nil && t.claims[mac].isOwn(mac) }

func (m *macs) isOwn(mac mlx5.MAC) bool { return mac == m.pinned || mac == m.link.MAC }

func (m *macs) noPlace(mac mlx5.MAC) error {
	return m.port.places.NoPlace("MAC "+nic.MACString(mac), m.port.location.Interface)
}

// needsPlace is true of an extra MAC on a VF. Waiting would gain that nothing, and a tenant
// could fill the parent's multicast list with markers.
func (m *macs) needsPlace(mac mlx5.MAC) bool { return m.port.places.Required && !m.isOwn(mac) }

// placeProblem names all the NIC's MACs that have no place.
func (m *macs) placeProblem() error {
	placeless := slices.DeleteFunc(slices.Clone(m.claimed), func(mac mlx5.MAC) bool { return !m.port.places.placeless[mac] })
	switch len(placeless) {
	case 0:
		return nil
	case 1:
		return m.noPlace(placeless[0])
	}
	return m.port.places.NoPlace("each of the MACs "+strings.Join(macStrings(placeless), ", "), m.port.location.Interface)
}
