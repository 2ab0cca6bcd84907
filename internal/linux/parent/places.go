package parent

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The card has only so many places for the parent's unicast list, and an entry too many may
// evict any other. So a claim is listed only while there is a place. Otherwise it waits, behind
// a marker. All processes follow the same rules, by which a NIC's own MAC comes before any extra
// one, and the host's entries before both.

// DefaultPlaces is the default of devlink's max_macs.
const DefaultPlaces = 128

// places is a Parent's part of the list.
type places struct {
	count int
	// order has the claims, oldest first, and waiting the markers of those without a place.
	order   [][6]byte
	waiting map[[6]byte]marker
	// overfilledAt is zero unless the latest sharing has left the list too long.
	overfilledAt time.Time
}

// Grace is how long other processes get to give up their extra MACs, before a NIC's own yields to
// the host. It serves those that the same event wakes. To wait for their polls would leave it
// to the kernel, for that long, whom to evict.
const Grace = 100 * time.Millisecond

// Room is the state of the list.
type Room struct {
	// Spare is the places that are free, less those that a NIC is waiting for. Others counts
	// the entries that are not this Parent's.
	Spare, Others int
	// Again asks for another sharing after [Grace].
	Again bool
}

// Load tells one loading of the card's driver from those around it.
type Load uint16

// AgreeOnPlaces takes the length of the card's list, in which the parent's own MAC has a place,
// and returns the one to go by. That is another process's, if one has begun during
// the same load: a length that differs has been asked for since, and is not in force yet.
func (p *Parent) AgreeOnPlaces(count int, load Load) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	const most = 1<<24 - 1
	count, own := min(count, most), marker{byte(length), byte(load >> 8), byte(load)}
	c, _ := readCensus(p.conn, p.index) // the next claim tells of a failure, here and below
	for m := range c.markers[length] {
		if [3]byte(m[:3]) == [3]byte(own[:3]) {
			count = int(m[3])<<16 | int(m[4])<<8 | int(m[5])
		}
	}
	own[3], own[4], own[5] = byte(count>>16), byte(count>>8), byte(count)
	_ = p.setMarker(own, true)
	p.places.count = count
	return count
}

// Placeless returns the claimed MACs that have no place. It costs no system call.
func (p *Parent) Placeless() map[[6]byte]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	macs := make(map[[6]byte]bool, len(p.places.waiting))
	for mac := range p.places.waiting {
		macs[mac] = true
	}
	return macs
}

func (p *Parent) free(s *stack, c census) int {
	free := p.places.count - len(c.unicast)
	if !c.unicast[s.parent().MAC] {
		free--
	}
	return free
}

// fits reports whether a MAC may be listed.
func (p *Parent) fits(s *stack, c census, mac [6]byte, isOwn bool) bool {
	free := p.free(s, c)
	return c.unicast[mac] || mac == s.parent().MAC || free > 0 && (isOwn || free > len(c.markers[ownWaiting]))
}

// enter lists a new claim, or has it wait as an extra one until SharePlaces knows better.
func (p *Parent) enter(s *stack, c census, mac [6]byte) (err error) {
	if p.fits(s, c, mac, false) {
		err = p.setMembership(unix.PACKET_MR_UNICAST, mac[:], true)
	} else {
		err = p.wait(mac, extraWaiting)
	}
	if err == nil {
		p.places.order = append(p.places.order, mac)
	}
	return err
}

// leave is the reverse of enter.
func (p *Parent) leave(mac [6]byte) (err error) {
	if p.places.isPlaced(mac) {
		err = p.setMembership(unix.PACKET_MR_UNICAST, mac[:], false)
	} else {
		err = p.endWait(mac)
	}
	if err == nil {
		p.places.order = slices.DeleteFunc(p.places.order, func(other [6]byte) bool { return other == mac })
	}
	return err
}

// wait puts up a MAC's marker, in place of any other.
func (p *Parent) wait(mac [6]byte, kind markerKind) error {
	former, waits := p.places.waiting[mac]
	if former.kind() == kind {
		return nil
	}
	if err := p.setMarker(kind.of(mac), true); err != nil {
		return err
	}
	if p.places.waiting[mac] = kind.of(mac); waits {
		return p.setMarker(former, false)
	}
	return nil
}

func (p *Parent) endWait(mac [6]byte) error {
	err := p.setMarker(p.places.waiting[mac], false)
	if err == nil {
		delete(p.places.waiting, mac)
	}
	return err
}

// SharePlaces gives up the places that others have a better right to, and takes those that
// have become free. own has the claims that are NICs' own MACs, the best right first.
//
// No event tells of either, so it must be polled.
func (p *Parent) SharePlaces(own [][6]byte) (room Room, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return room, err
	}
	own, extra, err := p.rank(s, own)
	c, readErr := readCensus(p.conn, p.index)
	if readErr != nil {
		return room, readErr
	}
	if err = errors.Join(err, p.yield(s, c, extra, extraWaiting, len(c.markers[ownWaiting]))); p.free(s, c) >= 0 {
		p.places.overfilledAt = time.Time{}
	} else if slices.ContainsFunc(own, p.places.isPlaced) {
		p.places.overfilledAt = cmp.Or(p.places.overfilledAt, time.Now())
		if room.Again = time.Since(p.places.overfilledAt) < Grace; !room.Again {
			// Or each process would give one up.
			err = errors.Join(err, p.underLock(s, &c, s.parent().MAC, func() error { return p.yield(s, c, own, ownWaiting, 0) }))
		}
	}
	err = errors.Join(err, p.seat(s, &c, own, true), p.seat(s, &c, extra, false))
	room.Spare, room.Others = p.free(s, c)-len(c.markers[ownWaiting]), len(c.unicast)-len(p.places.order)+len(p.places.waiting)
	return room, err
}

func (p *places) isPlaced(mac [6]byte) bool { return p.waiting[mac] == marker{} }

// rank returns the claims that need a place, and has the markers of those that wait say which kind they are.
func (p *Parent) rank(s *stack, named [][6]byte) (own, extra [][6]byte, err error) {
	isOwn := make(map[[6]byte]bool, len(named))
	for _, mac := range named {
		if isOwn[mac] = true; p.claims[mac] != 0 && mac != s.parent().MAC {
			own = append(own, mac)
		}
	}
	for _, mac := range p.places.order {
		kind := ownWaiting
		if !isOwn[mac] {
			kind, extra = extraWaiting, append(extra, mac)
		}
		if !p.places.isPlaced(mac) {
			err = errors.Join(err, p.wait(mac, kind))
		}
	}
	return own, extra, err
}

// yield gives up the places of the last of some claims, until so many are free.
func (p *Parent) yield(s *stack, c census, claims [][6]byte, kind markerKind, wantFree int) error {
	// One that has been given up is still listed while another process holds it too, as in a hand-over.
	for mac := range p.places.waiting {
		if c.unicast[mac] {
			wantFree--
		}
	}
	for _, mac := range slices.Backward(claims) {
		if !p.places.isPlaced(mac) || p.free(s, c) >= wantFree {
			continue
		}
		if err := p.wait(mac, kind); err != nil {
			return err
		}
		if err := p.setMembership(unix.PACKET_MR_UNICAST, mac[:], false); err != nil {
			return err
		}
		delete(c.unicast, mac)
		c.markers[kind][kind.of(mac)] = true
	}
	return nil
}

// seat lists the first of some claims that wait, as far as they fit.
func (p *Parent) seat(s *stack, c *census, claims [][6]byte, areOwn bool) error {
	for _, mac := range claims {
		// One that somebody else lists stays given up for as long as its place is wanted.
		isWanted := p.free(s, *c) < 0 || !areOwn && p.free(s, *c) < len(c.markers[ownWaiting])
		if p.places.isPlaced(mac) || isWanted || !p.fits(s, *c, mac, areOwn) {
			continue
		}
		err := p.underLock(s, c, mac, func() error {
			if !p.fits(s, *c, mac, areOwn) {
				return nil
			}
			if err := p.setMembership(unix.PACKET_MR_UNICAST, mac[:], true); err != nil {
				return err
			}
			c.unicast[mac] = true
			delete(c.markers[ownWaiting], ownWaiting.of(mac))
			return p.endWait(mac)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// underLock reads the census again, and does work before any rival can.
func (p *Parent) underLock(s *stack, c *census, mac [6]byte, work func() error) error {
	unlock, err := p.lock(s, mac)
	if err != nil {
		return err
	}
	defer unlock()
	now, err := readCensus(p.conn, p.index)
	if err != nil {
		return err
	}
	*c = now
	return work()
}
