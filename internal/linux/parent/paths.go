package parent

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Path is a link by which the host's frames enter the card: the parent, or a member of it.
type Path struct {
	Name  string
	Index int
	// Idle is set if the host sends nothing that way, as without a carrier or on a bond's backup.
	Idle bool
	// Source is the MAC to send from on that link. It is all zeros where a frame that leaves
	// by one member could return by another, since switches discard such frames.
	Source [6]byte
}

// Paths reads the parent's paths.
func (p *Parent) Paths() (paths []Path, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return nil, err
	}
	parent, links := s.parent(), []int{p.index}
	if parent.Kind == "bond" {
		links = p.host.portsOf(p.index)
	}
	for _, index := range links {
		link, err := p.conn.Summary(rtnl.Query{Index: index})
		if errors.Is(err, unix.ENODEV) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read link %d, of the parent %q: %w", index, parent.Name, err)
		}
		path := Path{Name: link.Name, Index: index, Idle: link.Backup || link.Flags&unix.IFF_RUNNING == 0}
		if !isBond(&parent) || parent.BondMode == rtnl.LACP {
			path.Source = parent.MAC
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// Send sends a frame as the host would. It never waits.
func (p *Parent) Send(path Path, frame []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.openSocket(); err != nil {
		return err
	}
	if err := unix.Sendto(p.socket, frame, unix.MSG_DONTWAIT, &unix.SockaddrLinklayer{Ifindex: path.Index}); err != nil {
		return fmt.Errorf("send a frame through %q: %w", path.Name, err)
	}
	return nil
}

// Moves counts the times that the kernel has asked for the network to be told where the
// parent's addresses are, as after a bond's failover. The Parent notifies of each.
func (p *Parent) Moves() uint64 {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.host.moves
}
