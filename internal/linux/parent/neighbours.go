package parent

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Neighbour is an entry of the host's table for ARP or IPv6.
type Neighbour struct {
	OnLink
	MAC [6]byte
	// Learned is set if the kernel has made it by itself, and is not checking it now.
	Learned bool
}

// Neighbours reads the entries that have a MAC, of all the host's links.
func (p *Parent) Neighbours() (all []Neighbour, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries, err := p.conn.Neighbours(rtnl.AllLinks)
	for _, entry := range entries {
		if ip, valid := netip.AddrFromSlice(entry.IP); valid && len(entry.HardwareAddr) == 6 {
			learned := entry.State&(unix.NUD_REACHABLE|unix.NUD_STALE) != 0 && entry.Flags&^unix.NTF_ROUTER == 0 && entry.FlagsExt == 0
			all = append(all, Neighbour{OnLink{entry.LinkIndex, ip.Unmap()}, [6]byte(entry.HardwareAddr), learned})
		}
	}
	return all, err
}

// ProbeNeighbour has the host forget a learned entry in some seconds, unless its machine answers.
func (p *Parent) ProbeNeighbour(entry OnLink) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn.ProbeNeighbour(entry.Link, entry.Address)
}
