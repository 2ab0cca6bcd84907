package parent

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// A Segment is one of the networks on a port, named by the tags that its frames have
// on the wire. The zero value is the untagged one.
type Segment string

// Within returns the segment of a VLAN inside this one, or this one for 0.
func (s Segment) Within(vlan uint16) Segment {
	if vlan == 0 {
		return s
	}
	return s + Segment(fmt.Sprint(".", vlan))
}

// VLAN is the innermost, or 0 for the untagged segment.
func (s Segment) VLAN() uint16 {
	id, _ := strconv.ParseUint(string(s[strings.LastIndexByte(string(s), '.')+1:]), 10, 16)
	return uint16(id)
}

// passesFrames is false for a link that wraps or routes them, such as a tunnel, MACsec or a VRF.
func passesFrames(link *rtnl.Summary) bool {
	return isBond(link) || slices.Contains([]string{"bridge", "vlan", "macvlan", "macvtap", "ipvlan", "ipvtap"}, link.Kind)
}

// segments returns the segment of each link that exchanges frames with the lowest one.
func (s *stack) segments(lowest Segment) map[int]Segment {
	segments := map[int]Segment{s.parent().Index: lowest}
	// Each link comes after one that is directly below it.
	for i := range s.links {
		link := &s.links[i]
		if below, found := segments[link.Below()]; found && i > 0 && passesFrames(link) {
			segments[link.Index] = below.Within(link.VLAN)
		}
		_, masterIsKnown := segments[link.Master]
		if own, found := segments[link.Index]; found && !masterIsKnown && s.carries(link.Master) && passesFrames(s.byIndex[link.Master]) {
			segments[link.Master] = own
		}
	}
	return segments
}

// Segments returns the segment of the parent, and of each of the host's links above it.
func (p *Parent) Segments() (map[int]Segment, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return nil, err
	}
	return s.segments(""), nil
}

// Upper is a link above a TAP.
type Upper struct {
	Index   int
	Kind    string
	Segment Segment
	// Hosts is set for a bridge that has a real port too, and for the links above that.
	Hosts bool
}

// Uppers lists the links of this namespace that exchange frames with a TAP, which is on
// some segment. The Parent notifies when the answer, or such a bridge's table, may change.
func (p *Parent) Uppers(tap int, segment Segment) (uppers []Upper, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	hosts, err := p.currentStack()
	above := p.host.aboveTAP(tap)
	if err != nil || len(above) == 1 {
		return nil, err
	}
	s, err := newStack(above, p.host.portsOf, func(index int) (rtnl.Summary, error) { return p.conn.Summary(rtnl.Query{Index: index}) })
	if err != nil {
		return nil, err
	}
	segments, isHosts := s.segments(segment), map[int]bool{}
	for _, link := range s.links[1:] {
		isHosts[link.Index] = hosts.carries(link.Index) || isHosts[link.Below()] || p.host.hasRealPort(link.Index, s)
		if segment, found := segments[link.Index]; found {
			uppers = append(uppers, Upper{link.Index, link.Kind, segment, isHosts[link.Index]})
		}
	}
	return uppers, nil
}

// CheckAddress fails if one of the host's links on a segment has an IP address.
func (p *Parent) CheckAddress(ip netip.Addr, segment Segment) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return err
	}
	for index, own := range s.segments("") {
		if own != segment {
			continue
		}
		addresses, err := p.globalAddresses(index)
		if err != nil {
			return err
		}
		if link := s.byIndex[index]; slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return a.Addr() == ip }) {
			return fmt.Errorf("%s is %w by %s, the host's %q", ip, ErrInUse, net.HardwareAddr(link.MAC[:]), link.Name)
		}
	}
	return nil
}
