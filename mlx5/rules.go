package mlx5

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/rdmatap/rdmatap/verbs"
)

// MAC is an Ethernet address.
type MAC = [6]byte

// Filter says which frames a [Port] gets.
type Filter struct {
	// Unicast frames for these addresses are taken away from the host, so it
	// must not be using any of them.
	Unicast []MAC
	// OnlyTo, if set, narrows Unicast to the IP packets for that address.
	OnlyTo netip.Addr
	// Drop has the card drop the frames for these addresses.
	Drop []MAC
	// Multicast adds a copy of all multicast and broadcast frames. On a bond it leaves out
	// those for the members themselves, such as LACP's, and a few other groups.
	Multicast bool
	// Promiscuous adds a copy of the unicast frames for everyone else.
	Promiscuous bool
	// Standby puts Unicast and Drop behind all other rules that take frames, in any process.
	// The port then gets a frame only once no such rule is left for it, and on its first queue.
	Standby bool
}

// rule is one entry of the card's steering table.
type rule struct {
	verbs.Rule
	target target
}

// steering is what the rules depend on beside the filter.
type steering struct {
	rss  RSS // none for one queue
	vlan uint16
	bond bool
}

func (p *plan) steering() steering {
	return steering{rss: p.RSS, vlan: p.config.VLAN, bond: p.config.bond}
}

// Rules that overlap must differ in priority: within one, the card picks by
// the order of creation, over all processes, and not by how specific they are
// (alloc_auto_flow_group in Linux). Old kernels have only 0 to 7.
const (
	priorityPorts = iota
	priorityIPv6
	priorityDefault
	takingPriorities
)

// The rules for VXLAN go in front, and move those back.
const (
	priorityInner = iota
	priorityVXLAN
	tunnelPriorities
)

// The kernel refuses a rule that drops beside an equal one that takes (check_conflicting_actions
// in Linux), and the two meet while a filter changes. No rule that takes all of a MAC's frames has
// this priority, with or without those for VXLAN.
const priorityDrop = takingPriorities

const (
	priorityStandby = tunnelPriorities + takingPriorities + iota
	// Copying rules come behind all that take, or a frame would arrive twice.
	priorityCopy
	// Those for one VLAN overlap those of a sibling that takes any.
	priorityCopyVLAN
)

const vxlanPort = 4789

var (
	wholeMAC = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	groupBit = MAC{0x01}

	ipVersions = [...]verbs.IPVersion{verbs.IPv4, verbs.IPv6}

	portHashes = [...]struct {
		choice RSS
		hash   verbs.Hash
	}{
		{RSSIPv4TCP, verbs.Hash{IP: verbs.IPv4, Protocol: verbs.TCP}},
		{RSSIPv4UDP, verbs.Hash{IP: verbs.IPv4, Protocol: verbs.UDP}},
		{RSSIPv6TCP, verbs.Hash{IP: verbs.IPv6, Protocol: verbs.TCP}},
		{RSSIPv6UDP, verbs.Hash{IP: verbs.IPv6, Protocol: verbs.UDP}},
	}
)

func (s steering) priority(p uint16) uint16 {
	if s.rss&RSSInner != 0 {
		return p + tunnelPriorities
	}
	return p
}

// defaultTarget is the target of the rules that match no protocol. It hashes IPv4
// addresses, and also takes the frames that have nothing to hash.
func (s steering) defaultTarget() target {
	if s.rss == 0 {
		return target{}
	}
	return target{hash: verbs.Hash{IP: verbs.IPv4}}
}

// rules is the whole table for a filter.
func (s steering) rules(f Filter) []rule {
	var rules []rule
	for _, mac := range f.Unicast {
		if !f.Standby {
			rules = append(rules, s.unicast(mac, f.OnlyTo)...)
			continue
		}
		r := steering{vlan: s.vlan}.unicast(mac, f.OnlyTo)[0]
		r.Priority = priorityStandby
		rules = append(rules, r)
	}
	for _, mac := range f.Drop {
		r := verbs.Rule{Priority: priorityDrop, Drop: true, Destination: mac, DestinationMask: wholeMAC, VLAN: s.vlan}
		if f.Standby { // it is short-lived, and may meet a standby rule that takes
			r.Priority, r.Drop = priorityStandby, false
		}
		rules = append(rules, rule{r, dropTarget})
	}
	// The host must lose no frame to these two, which between them match all.
	copying := verbs.Rule{Priority: priorityCopy, Copy: true, DestinationMask: groupBit, VLAN: s.vlan}
	if s.vlan != 0 {
		copying.Priority = priorityCopyVLAN
	}
	if f.Promiscuous {
		rules = append(rules, rule{copying, s.defaultTarget()})
	}
	for _, groups := range s.multicast() {
		if f.Multicast {
			copying.Destination, copying.DestinationMask = groups.address, groups.mask
			rules = append(rules, rule{copying, s.defaultTarget()})
		}
	}
	return rules
}

// groups are the addresses that agree with one in the bits of a mask.
type groups struct{ address, mask MAC }

// multicast says which groups are copied.
//
// No source shows that a copied frame still goes to the member by which it came, and a
// bond falls apart without each member's LACP frames. So on a bond no rule may match
// the groups 01:80:c2:00:00:01 to 0f, which are untagged. A rule cannot exclude, and each further mask is a
// further lookup for all the host's frames, so these five match what is known to be in use.
func (s steering) multicast() []groups {
	if !s.bond || s.vlan != 0 {
		return []groups{{groupBit, groupBit}}
	}
	return []groups{
		{MAC{0x03}, MAC{0x03}},                   // broadcast, IPv6 and all other local groups
		{MAC{0x01, 0x00}, MAC{0x03, 0x80}},       // IPv4, PTP and most vendors' groups
		{MAC{0x01, 5: 0x10}, MAC{0x01, 5: 0x10}}, // IS-IS, and 802.1ag
		{MAC{0x01, 5: 0x20}, MAC{0x01, 5: 0x20}}, // MRP
		{MAC{0x01, 0x80, 0xc2}, wholeMAC},        // STP, without which a bridge on the TAP would miss a loop
	}
}

// unicast is the rules for one address, the most specific first, so that a
// flow does not change queues while they are installed.
func (s steering) unicast(mac MAC, onlyTo netip.Addr) []rule {
	only := verbs.IPv6
	if onlyTo.Is4() {
		only = verbs.IPv4
	}
	var rules []rule
	add := func(priority uint16, outer, inner verbs.Match, t target) {
		if onlyTo.IsValid() {
			if outer.IP != 0 && outer.IP != only {
				return
			}
			outer.IP, outer.Address = only, onlyTo
		}
		rules = append(rules, rule{verbs.Rule{Priority: priority, Destination: mac, DestinationMask: wholeMAC, VLAN: s.vlan, Outer: outer, Inner: inner}, t})
	}

	for _, ip := range ipVersions {
		if s.rss&RSSInner == 0 {
			break
		}
		// A queue pair hashes one kind of inner packet. The first kind's also
		// takes whatever else is inside, by its IPv4 addresses.
		vxlan := verbs.Match{IP: ip, Protocol: verbs.UDP, Port: vxlanPort}
		for _, kind := range portHashes[1:] {
			add(priorityInner, vxlan, matchOf(kind.hash), innerTarget(kind.hash))
		}
		add(priorityVXLAN, vxlan, verbs.Match{}, innerTarget(portHashes[0].hash))
	}
	for _, kind := range portHashes {
		if s.rss&kind.choice != 0 {
			add(s.priority(priorityPorts), matchOf(kind.hash), verbs.Match{}, target{hash: kind.hash})
		}
	}
	if s.rss != 0 {
		add(s.priority(priorityIPv6), verbs.Match{IP: verbs.IPv6}, verbs.Match{}, target{hash: verbs.Hash{IP: verbs.IPv6}})
	}
	add(s.priority(priorityDefault), verbs.Match{}, verbs.Match{}, s.defaultTarget())
	return rules
}

func matchOf(h verbs.Hash) verbs.Match { return verbs.Match{IP: h.IP, Protocol: h.Protocol} }

func innerTarget(h verbs.Hash) target {
	h.Inner = true
	return target{hash: h}
}

// String puts the rule in words.
func (r rule) String() string {
	var b strings.Builder
	verb := "take"
	if r.Copy {
		verb = "copy"
	} else if r.target.drop {
		verb = "drop"
	}
	fmt.Fprintf(&b, "priority %d: %s ", r.Priority, verb)
	switch {
	case r.DestinationMask == wholeMAC:
		fmt.Fprintf(&b, "%s for %s", describeMatch(r.Outer), net.HardwareAddr(r.Destination[:]))
	case r.Destination == groupBit && r.DestinationMask == groupBit:
		b.WriteString("multicast and broadcast")
	case r.Destination != MAC{}:
		fmt.Fprintf(&b, "groups %s/%s", net.HardwareAddr(r.Destination[:]), net.HardwareAddr(r.DestinationMask[:]))
	default:
		b.WriteString("all other unicast")
	}
	if r.VLAN != 0 {
		fmt.Fprintf(&b, " on VLAN %d", r.VLAN)
	}
	if r.Inner != (verbs.Match{}) {
		fmt.Fprintf(&b, " with %s inside", describeMatch(r.Inner))
	}
	if h := r.target.hash; h.IP != 0 {
		b.WriteString(", spread by ")
		if h.Inner {
			b.WriteString("inner ")
		}
		fmt.Fprintf(&b, "IPv%d addresses", h.IP)
		if h.Protocol != 0 {
			b.WriteString(" and ports")
		}
	}
	return b.String()
}

func describeMatch(m verbs.Match) string {
	if m.IP == 0 {
		return "frames"
	}
	words := fmt.Sprintf("IPv%d", m.IP) + map[verbs.Protocol]string{verbs.TCP: " TCP", verbs.UDP: " UDP"}[m.Protocol]
	if m.Address.IsValid() {
		words += " to " + m.Address.String()
	}
	if m.Port != 0 {
		words += fmt.Sprintf(" port %d", m.Port)
	}
	return words
}
