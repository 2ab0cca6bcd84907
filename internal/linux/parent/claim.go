package parent

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"golang.org/x/sys/unix"
)

var (
	// ErrInUse means that the host, one of its guests or another NIC has the MAC.
	ErrInUse = errors.New("in use")
	// ErrListed is the kind of ErrInUse for a MAC that is only in a unicast list, as another process's NIC's is.
	ErrListed = fmt.Errorf("%w by another rdmatap, a macvlan or some other entry in the unicast list", ErrInUse)
	// ErrHostDepends means that the host needs the parent's own MAC.
	ErrHostDepends = errors.New("the host depends on the parent's MAC")
)

type claimKind int

const (
	claimed claimKind = iota + 1
	takenOver
)

// ifListed says what a claim does if the MAC is in the unicast list already.
type ifListed int

const (
	failIfListed ifListed = iota
	shareIfListed
)

func inUse(mac [6]byte, user string) error {
	return fmt.Errorf("MAC %s is %w by %s", net.HardwareAddr(mac[:]), ErrInUse, user)
}

// Claim enters a MAC in the parent's unicast list, unless this Parent has done so already,
// or leaves it [Parent.Placeless] if that is full. It fails with ErrInUse, saying by whom, if the MAC belongs to the
// parent, to a device above it, to a guest of a bridge above it, or to anyone
// else in their unicast lists. Of several processes that claim a MAC at once,
// one wins.
func (p *Parent) Claim(mac [6]byte) error { return p.claim(mac, failIfListed) }

// Inherit is Claim for a MAC that the process we take over from still lists.
func (p *Parent) Inherit(mac [6]byte) error { return p.claim(mac, shareIfListed) }

func (p *Parent) claim(mac [6]byte, listed ifListed) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims[mac] != 0 && !p.closed {
		return nil
	}
	if mac[0]&1 != 0 || mac == [6]byte{} {
		return fmt.Errorf("MAC %s is not a unicast address: %w", net.HardwareAddr(mac[:]), unix.EINVAL)
	}
	s, err := p.stackWithout(mac)
	if err != nil {
		return err
	}
	return p.register(s, mac, claimed, listed)
}

// CheckFree fails as the [Parent.Claim] of a MAC that this Parent does not hold would, and claims nothing.
func (p *Parent) CheckFree(mac [6]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.stackWithout(mac)
	if err != nil {
		return err
	}
	_, err = p.checkUnlisted(s, mac)
	return err
}

// stackWithout returns the current stack, unless the host uses a MAC.
func (p *Parent) stackWithout(mac [6]byte) (*stack, error) {
	s, err := p.currentStack()
	if err != nil {
		return nil, err
	}
	if user, err := p.hostUser(s, mac); err != nil {
		return nil, err
	} else if user != "" {
		return nil, inUse(mac, user)
	}
	return s, nil
}

// hostUser says which of the host's links or guests has a MAC, or returns "".
func (p *Parent) hostUser(s *stack, mac [6]byte) (string, error) {
	if user := s.users[mac]; user != "" {
		return user, nil
	}
	return p.guestUser(s, mac)
}

func (p *Parent) register(s *stack, mac [6]byte, kind claimKind, listed ifListed) error {
	read := func() (census, error) {
		if listed == shareIfListed {
			return readCensus(p.conn, p.index)
		}
		return p.checkUnlisted(s, mac)
	}
	// A refused MAC is tried again and again, and locking changes the card's filter.
	c, err := read()
	if err != nil {
		return err
	}
	if !c.has(mac) {
		unlock, err := p.lock(s, mac)
		if err != nil {
			return err
		}
		defer unlock()
		if c, err = read(); err != nil {
			return err
		}
	}
	if err := p.enter(s, c, mac); err != nil {
		return err
	}
	p.claims[mac] = kind
	p.host.setClaimed(mac, true)
	return nil
}

// checkUnlisted reads every list in the stack: a bridge does not pass its own
// down, nor does a device that is down. It returns the parent's, which it reads last.
func (p *Parent) checkUnlisted(s *stack, mac [6]byte) (c census, err error) {
	for _, link := range slices.Backward(s.links) {
		if c, err = readCensus(p.conn, link.Index); err != nil {
			return c, err
		}
		if c.has(mac) {
			return c, fmt.Errorf("MAC %s is %w of %q (see `bridge fdb show`)", net.HardwareAddr(mac[:]), ErrListed, link.Name)
		}
	}
	return c, nil
}

// Release gives up a MAC. One that is not claimed is no error.
func (p *Parent) Release(mac [6]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims[mac] == 0 {
		return nil
	}
	if err := p.leave(mac); err != nil {
		return err
	}
	delete(p.claims, mac)
	delete(p.conflicts, mac)
	p.host.setClaimed(mac, false)
	return nil
}

// Conflicts returns the claimed MACs that the parent, a device above it or a
// guest has taken since, each with an ErrInUse. They stay claimed until
// released. While nothing changes it costs one system call. With an error it
// returns its last good answer.
//
// It cannot see a macvlan in another namespace take a claimed MAC: the kernel
// shows one list entry for both.
func (p *Parent) Conflicts() (map[[6]byte]error, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.findConflicts()
	conflicts := make(map[[6]byte]error, len(p.conflicts))
	maps.Copy(conflicts, p.conflicts)
	return conflicts, err
}

func (p *Parent) findConflicts() error {
	s, err := p.currentStack()
	if err != nil {
		return err
	}
	version := p.host.currentVersion()
	if version == p.conflictsVersion {
		return nil
	}
	conflicts := make(map[[6]byte]error)
	for mac, kind := range p.claims {
		if kind == takenOver {
			continue
		}
		user, err := p.hostUser(s, mac)
		if err != nil {
			return err
		}
		if user != "" {
			conflicts[mac] = inUse(mac, user)
		}
	}
	p.conflicts, p.conflictsVersion = conflicts, version
	return nil
}
