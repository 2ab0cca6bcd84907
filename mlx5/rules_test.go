package mlx5

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/verbs"
)

var (
	hostMAC   = MAC{2, 0, 0, 0, 0, 1}
	farMAC    = MAC{2, 0, 0, 0, 0, 2}
	ourMAC    = MAC{2, 0, 0, 0, 0, 0x10}
	broadcast = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

	ourAddresses = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
)

// probe is what steering sees of a frame.
type probe struct {
	destination  MAC
	vlan         uint16
	outer, inner verbs.Match
}

// allPackets has one packet of each kind that a rule can tell apart.
func allPackets() (packets []probe) {
	packets = []probe{{}}
	for i, ip := range ipVersions {
		for _, address := range []netip.Addr{ourAddresses[i], ourAddresses[i].Next()} {
			for _, protocol := range []verbs.Protocol{1, verbs.TCP, verbs.UDP} {
				packets = append(packets, probe{outer: verbs.Match{IP: ip, Address: address, Protocol: protocol, Port: 80}})
			}
			vxlan := verbs.Match{IP: ip, Address: address, Protocol: verbs.UDP, Port: 4789}
			for _, inner := range []verbs.Match{{}, {IP: 4, Protocol: 6}, {IP: 4, Protocol: 17}, {IP: 6, Protocol: 6}, {IP: 6, Protocol: 17}, {IP: 6, Protocol: 58}} {
				packets = append(packets, probe{outer: vxlan, inner: inner})
			}
		}
	}
	return packets
}

func covers(m, packet verbs.Match) bool {
	return (m.IP == 0 || m.IP == packet.IP) && (!m.Address.IsValid() || m.Address == packet.Address) &&
		(m.Protocol == 0 || m.Protocol == packet.Protocol) && (m.Port == 0 || m.Port == packet.Port)
}

func (p probe) matches(r rule) bool {
	for i, mask := range r.DestinationMask {
		if (p.destination[i]^r.Destination[i])&mask != 0 {
			return false
		}
	}
	return (r.VLAN == 0 || r.VLAN == p.vlan) && covers(r.Outer, p.outer) && covers(r.Inner, p.inner)
}

// tenant is one port among several on a card.
type tenant struct {
	steering
	filter Filter
}

type ownedRule struct {
	rule
	owner int
}

// search returns the rules that a frame hits, and whether it reaches the host.
// The tables are those of get_flow_table in Linux. Identical rules share an
// entry; which of two different ones in a table hits is left to chance.
func search(t *rapid.T, rules []ownedRule, p probe) (hits []ownedRule, toHost bool) {
	var tables [16][]ownedRule
	for _, r := range rules {
		if table := 2*r.Priority + 1; p.matches(r.rule) {
			if r.Copy {
				table--
			}
			tables[table] = append(tables[table], r)
		}
	}
	for _, table := range tables {
		for _, r := range table {
			if r.Rule != table[0].Rule {
				t.Fatalf("%+v matches both %q and %q", p, r, table[0])
			}
		}
		hits = append(hits, table...)
		if len(table) != 0 && !table[0].Copy {
			return hits, false
		}
	}
	return hits, true
}

func drawTenant(t *rapid.T, number int) tenant {
	n := tenant{steering{vlan: rapid.SampledFrom([]uint16{0, 5, 6}).Draw(t, "vlan")}, Filter{
		Multicast: rapid.Bool().Draw(t, "multicast"), Promiscuous: rapid.Bool().Draw(t, "promiscuous"),
		OnlyTo: rapid.SampledFrom(append(make([]netip.Addr, 4), ourAddresses...)).Draw(t, "only to"),
	}}
	if rapid.IntRange(0, 3).Draw(t, "queues") != 1 {
		n.rss = RSS(rapid.IntRange(0, 63).Draw(t, "rss")).withDefaults()
		if rapid.Bool().Draw(t, "inner") {
			n.rss |= RSSInner
		}
	}
	for i := range 2 {
		list := rapid.SampledFrom([]*[]MAC{&n.filter.Unicast, &n.filter.Drop, new([]MAC)}).Draw(t, "use")
		*list = append(*list, MAC{2, 0, 0, 0, byte(1 + number), byte(i)})
	}
	return n
}

// fate is what a filter's documentation promises for a frame.
func (n tenant) fate(p probe) (takes, drops, copies bool) {
	if n.vlan != 0 && n.vlan != p.vlan {
		return false, false, false
	}
	takes = slices.Contains(n.filter.Unicast, p.destination) && (!n.filter.OnlyTo.IsValid() || n.filter.OnlyTo == p.outer.Address)
	if p.destination[0]&1 != 0 {
		return takes, false, n.filter.Multicast
	}
	return takes, slices.Contains(n.filter.Drop, p.destination), n.filter.Promiscuous
}

// wantHash is the hash that the RSS choices promise for a packet.
func (n tenant) wantHash(p probe) verbs.Hash {
	byPorts := func(m verbs.Match) RSS {
		return map[[2]uint8]RSS{{4, 6}: RSSIPv4TCP, {4, 17}: RSSIPv4UDP, {6, 6}: RSSIPv6TCP, {6, 17}: RSSIPv6UDP}[[2]uint8{uint8(m.IP), uint8(m.Protocol)}]
	}
	switch tunnel := n.rss&RSSInner != 0 && p.outer.Port == 4789; {
	case n.rss == 0:
		return verbs.Hash{}
	case tunnel && byPorts(p.inner) != 0:
		return verbs.Hash{IP: p.inner.IP, Protocol: p.inner.Protocol, Inner: true}
	case tunnel:
		return verbs.Hash{IP: verbs.IPv4, Protocol: verbs.TCP, Inner: true}
	case n.rss&byPorts(p.outer) != 0:
		return verbs.Hash{IP: p.outer.IP, Protocol: p.outer.Protocol}
	}
	return verbs.Hash{IP: max(p.outer.IP, verbs.IPv4)}
}

func checkFrame(t *rapid.T, tenants []tenant, rules []ownedRule, p probe) {
	hits, toHost := search(t, rules, p)
	claimed := slices.ContainsFunc(tenants, func(n tenant) bool { takes, drops, _ := n.fate(p); return takes || drops })
	if toHost == claimed {
		t.Fatalf("%+v: claimed by a port %v, reaches the host %v", p, claimed, toHost)
	}
	for i, n := range tenants {
		own := slices.DeleteFunc(slices.Clone(hits), func(r ownedRule) bool { return r.owner != i })
		var right bool
		switch takes, drops, copies := n.fate(p); {
		case takes:
			right = len(own) == 1 && own[0].target == target{hash: n.wantHash(p)}
		case drops:
			right = len(own) == 1 && own[0].target.drop
		case copies: // a frame that a sibling takes may be gone by then
			right = len(own) == 1 && !own[0].target.drop || len(own) == 0 && claimed
		default:
			right = len(own) == 0
		}
		if !right {
			t.Fatalf("%+v hits %q of the port %+v", p, own, n)
		}
	}
}

func TestRulesDeliverEachFrameOnceAndSpareTheHost(t *testing.T) {
	packets := allPackets()
	rapid.Check(t, func(t *rapid.T) {
		var tenants []tenant
		var rules []ownedRule
		destinations := []MAC{hostMAC, broadcast, {0x33, 0x33, 0, 0, 0, 1}}
		for i := range rapid.IntRange(1, 3).Draw(t, "ports") {
			n := drawTenant(t, i)
			tenants, destinations = append(tenants, n), slices.Concat(destinations, n.filter.Unicast, n.filter.Drop)
			built := append(n.unicast(MAC{}, netip.Addr{}), rule{target: dropTarget})
			for _, r := range n.rules(n.filter) {
				if r.Priority > 7 || !slices.ContainsFunc(built, func(b rule) bool { return b.target == r.target }) {
					t.Fatalf("%q is beyond an old kernel's priorities, or has no queue pair", r)
				}
				rules = append(rules, ownedRule{r, i})
			}
		}
		for _, p := range packets {
			for _, p.destination = range destinations {
				for _, p.vlan = range []uint16{0, 5, 6} {
					checkFrame(t, tenants, rules, p)
				}
			}
		}
	})
}

// The old port's rules go one by one, as Steer removes them.
func TestAStandbyRuleGetsEachFlowOnceItsLastRuleHasGone(t *testing.T) {
	packets := allPackets()
	rapid.Check(t, func(t *rapid.T) {
		old, fresh, sibling := drawTenant(t, 0), drawTenant(t, 0), drawTenant(t, 1)
		old.filter = Filter{Unicast: []MAC{ourMAC}}
		fresh.vlan, fresh.filter = old.vlan, Filter{Unicast: []MAC{ourMAC}, Standby: true}
		var rules []ownedRule
		flows := map[rule]*verbs.Flow{}
		for i, n := range []tenant{old, fresh, sibling} {
			for _, r := range n.rules(n.filter) {
				if rules = append(rules, ownedRule{r, i}); i == 0 {
					flows[r] = nil
				}
			}
		}
		new(device).destroyRules(flows, func(gone rule, _ *verbs.Flow) {
			rules = slices.DeleteFunc(rules, func(r ownedRule) bool { return r == ownedRule{gone, 0} })
			for _, p := range packets {
				p.destination, p.vlan = ourMAC, old.vlan
				hits, _ := search(t, rules, p)
				stays := len(hits) == 1 && hits[0].owner == 0 && hits[0].target == target{hash: old.wantHash(p)}
				if moved := len(hits) == 1 && hits[0].owner == 1 && hits[0].target == (target{}); !stays && !moved {
					t.Fatalf("without %q, %+v hits %q", gone, p, hits)
				}
			}
		})
	})
}

func TestOnABondNoRuleCopiesWhatIsForItsMembers(t *testing.T) {
	rules := steering{bond: true}.rules(Filter{Multicast: true, Promiscuous: true})
	isCopied := func(group MAC) bool { return slices.ContainsFunc(rules, probe{destination: group}.matches) }
	for last := range byte(0x40) {
		if group := (MAC{0x01, 0x80, 0xc2, 5: last}); isCopied(group) != (last == 0 || last >= 0x10) {
			t.Errorf("%x is copied: %v", group, isCopied(group))
		}
	}
	ptp, isis := MAC{0x01, 0x1b, 0x19}, MAC{0x09, 0, 0x2b, 5: 5}
	for _, group := range []MAC{broadcast, {0x33, 0x33, 0xff, 0x80, 0xc2, 2}, {0x01, 0, 0x5e, 5: 2}, ptp, isis} {
		if !isCopied(group) {
			t.Errorf("%x is not copied", group)
		}
	}
}

func TestARuleThatDropsNeverEqualsOneThatTakes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after, standby := drawTenant(t, 0), drawTenant(t, 0), rapid.Bool()
		for _, takes := range before.rules(Filter{Unicast: []MAC{ourMAC}, Standby: standby.Draw(t, "before")}) {
			for _, drops := range after.rules(Filter{Drop: []MAC{ourMAC}, Standby: standby.Draw(t, "after")}) {
				if takes.Drop = true; takes.Rule == drops.Rule {
					t.Fatalf("the kernel refuses %q beside %q", drops, takes)
				}
			}
		}
	})
}

func TestRulesInWords(t *testing.T) {
	s := steering{rss: RSSIPv4UDP | RSSIPv6, vlan: 5}
	var got []string
	for _, r := range s.rules(Filter{Unicast: []MAC{ourMAC}, Drop: []MAC{farMAC}, Multicast: true, Promiscuous: true}) {
		got = append(got, r.String())
	}
	if want := []string{
		"priority 0: take IPv4 UDP for 02:00:00:00:00:10 on VLAN 5, spread by IPv4 addresses and ports",
		"priority 1: take IPv6 for 02:00:00:00:00:10 on VLAN 5, spread by IPv6 addresses",
		"priority 2: take frames for 02:00:00:00:00:10 on VLAN 5, spread by IPv4 addresses",
		"priority 3: drop frames for 02:00:00:00:00:02 on VLAN 5",
		"priority 7: copy all other unicast on VLAN 5, spread by IPv4 addresses",
		"priority 7: copy multicast and broadcast on VLAN 5, spread by IPv4 addresses",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
