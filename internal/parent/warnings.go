package parent

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/quote"
	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// TAP describes a NIC's link in the parent's namespace.
type TAP struct {
	Addresses []netip.Prefix
	MAC       [6]byte
	VLAN      uint16 // 0 for none
}

// Warnings says, with the cure, how a TAP's traffic could end up on the parent.
func (p *Parent) Warnings(tap TAP) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.currentStack()
	if err != nil {
		return nil, err
	}
	var warnings []string
	i := slices.IndexFunc(tap.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })
	if link := s.arpSpeaker(tap.VLAN); i >= 0 && link != nil && link.MAC != tap.MAC {
		answers, err := answersForOthers(link)
		if err != nil {
			return nil, err
		}
		if name := link.Name; answers {
			// With slashes, sysctl keeps the dots in a name like eth0.5.
			warnings = append(warnings, fmt.Sprintf(
				"%q also answers ARP for the TAP's address %s, so traffic may bypass the TAP: run `sysctl -w %s`, or give the TAP a network namespace of its own",
				name, tap.Addresses[i].Addr(), quote.ForShell("net/ipv4/conf/"+name+"/arp_ignore=1")))
		}
	}
	if len(tap.Addresses) == 0 {
		return warnings, nil
	}
	for _, link := range s.links {
		own, err := p.globalAddresses(link.Index)
		if err != nil {
			return nil, err
		}
		for _, address := range tap.Addresses {
			if i := slices.IndexFunc(own, address.Overlaps); i >= 0 && !address.Addr().IsLinkLocalUnicast() {
				warnings = append(warnings, fmt.Sprintf(
					"the TAP's %s overlaps %s on %q, so the routing table sends both through one of them: give the TAP a network namespace of its own, use another subnet, or route by source with `ip rule`",
					address, own[i], link.Name))
			}
		}
	}
	return warnings, nil
}

// arpSpeaker returns the link on which the ARP requests of a VLAN, or with 0 the
// untagged ones, arrive; nil if the host is not in that VLAN.
func (s *stack) arpSpeaker(vlan uint16) *rtnl.Summary {
	i := 0
	if vlan != 0 {
		i = slices.IndexFunc(s.links, func(link rtnl.Summary) bool { return link.VLAN == vlan })
	}
	if i < 0 {
		return nil
	}
	link := &s.links[i]
	for range s.links {
		master := s.byIndex[link.Master]
		if master == nil || master.Kind == "vrf" {
			break
		}
		link = master
	}
	return link
}

// answersForOthers reports whether a link answers ARP for the addresses of other
// links, following arp_ignore in net/ipv4/arp.c.
func answersForOthers(link *rtnl.Summary) (bool, error) {
	effective := 0
	for _, scope := range []string{"all", link.Name} {
		text, err := os.ReadFile(filepath.Join("/proc/sys/net/ipv4/conf", scope, "arp_ignore"))
		if err != nil {
			return false, err
		}
		value, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return false, fmt.Errorf("read arp_ignore of %q: %w", scope, err)
		}
		effective = max(effective, value)
	}
	ignores := effective == 1 || effective == 2 || effective == 8
	return !ignores && link.Flags&unix.IFF_NOARP == 0, nil
}
