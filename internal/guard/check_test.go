package guard_test

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/frames"
)

const (
	own4, host4, router4, sibling4, free4 = "192.0.2.10", "192.0.2.1", "192.0.2.2", "192.0.2.11", "192.0.2.99"
	own6, host6, router6, sibling6, free6 = "2001:db8::10", "2001:db8::1", "fe80::2", "2001:db8::11", "fe80::99"
	// onVLAN7 is a sibling's there, and nobody's on the untagged network.
	onVLAN7    = "198.51.100.7"
	noChecksum = math.MaxInt
)

var (
	ownMAC, extraMAC, otherMAC = guard.MAC{2, 0, 0, 0, 1, 0}, guard.MAC{2, 0, 0, 0, 3, 0}, guard.MAC{2, 0, 0, 0, 9, 9}

	tenant = frames.Sender{From: ownMAC, To: frames.Broadcast}
	ip     = netip.MustParseAddr

	taken = map[string]guard.Holder{
		own4: guard.Sibling, own6: guard.Sibling, sibling4: guard.Sibling, sibling6: guard.Sibling,
		host4: guard.Host, host6: guard.Host, router4: guard.Gateway, router6: guard.Gateway,
	}
)

func usualPort() *guard.Port {
	port := new(guard.Port)
	for address, holder := range taken {
		port.Take(0, ip(address), holder)
	}
	port.Take(7, ip(onVLAN7), guard.Sibling)
	return port
}

func rulesOf(strict bool, allow ...string) *guard.Rules {
	return guard.New(guard.Config{
		MACs: []guard.MAC{ownMAC, extraMAC}, Strict: strict, Given: []netip.Addr{ip(own4), ip(own6)}, Allowed: nic.Spec{Allow: allow}.Allowed(),
	})
}

// outcome is "pass", or the value of the setting that the refusal names.
func outcome(rules *guard.Rules, frame []byte, checksumAt int) string {
	verdict := rules.Check(usualPort(), frame, checksumAt)
	if !verdict.Refused() {
		return "pass"
	}
	_, _, value := verdict.Refusal(frame).Describe()
	return value
}

const pass, onlyTrust = "pass", "on"

func to(mac ...byte) frames.Sender { return frames.Sender{From: ownMAC, To: guard.MAC(mac)} }

func edited(frame []byte, at int, bytes ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], bytes)
	return frame
}

var (
	advertisement = tenant.RouterAdvertisement(free6)
	offer         = tenant.UDP(own4, "255.255.255.255", 67, 68, "")
	datagram4     = tenant.UDP(own4, router4, 1000, 2000, "")
	datagram6     = tenant.UDP(own6, host6, 1000, 2000, "")
	neighbourly   = tenant.Advertisement(own6, own6, ownMAC)
)

// untagged has frames, and their outcome under both kinds of rules.
var untagged = map[string]struct {
	frame []byte
	want  string
}{
	"a datagram":             {datagram4, pass},
	"an IPv6 datagram":       {datagram6, pass},
	"from an extra MAC":      {frames.Sender{From: extraMAC}.UDP(own4, router4, 1, 2, ""), pass},
	"an ARP request":         {tenant.Request(own4, host4), pass},
	"ARP for an extra MAC":   {tenant.ARP(2, extraMAC, own4, host4), pass},
	"an ARP probe":           {tenant.Request("0.0.0.0", host4), pass},
	"a DHCP request":         {tenant.UDP("0.0.0.0", "255.255.255.255", 68, 67, ""), pass},
	"a DHCPv6 request":       {tenant.UDP(free6, "ff02::1:2", 546, 547, ""), pass},
	"IGMP from no address":   {tenant.IP("0.0.0.0", "224.0.0.22", layers.IPProtocolIGMP, make([]byte, 8)...), pass},
	"MLD from no address":    {frames.WithOptions(tenant.ICMP("::", "ff02::16", 143, 0, 0, 0, 0), layers.IPProtocolIPv6HopByHop), pass},
	"duplicate detection":    {tenant.Solicitation("::", host6, ownMAC), pass},
	"a solicitation":         {tenant.Solicitation(free6, router6, ownMAC), pass},
	"a router solicitation":  {tenant.ICMP(free6, "ff02::2", 133, 0, 0, 0, 0), pass},
	"an advertisement":       {neighbourly, pass},
	"a privacy address":      {tenant.Advertisement("2001:db8::1234:5678", "2001:db8::1234:5678", ownMAC), pass},
	"VRRP":                   {tenant.IP(own4, "224.0.0.18", layers.IPProtocolVRRP, make([]byte, 12)...), pass},
	"a ping":                 {tenant.ICMP(own4, host4, 8), pass},
	"a ping in fragments":    {frames.AsFragment(tenant.ICMP(own6, host6, 128, 0, 0, 0, 0), 0, true), pass},
	"a later fragment":       {frames.AsFragment(advertisement, 1, false), pass},
	"a later IPv4 fragment":  {edited(offer, 20, 0, 1), pass},
	"another protocol":       {tenant.Raw(0x88b5), pass},
	"IS-IS":                  {to(1, 0x80, 0xc2, 0, 0, 0x14).Raw(3, 0xfe, 0xfe, 3), pass},
	"a large frame":          {edited(datagram4, 16, 0, 0), pass},
	"another's MAC":          {frames.Sender{From: otherMAC}.Raw(0x88b5), "02:00:00:00:09:09"},
	"a group's MAC":          {frames.Sender{From: frames.Broadcast}.Raw(0x88b5), onlyTrust},
	"another's MAC in ARP":   {tenant.ARP(2, otherMAC, own4, host4), "02:00:00:00:09:09"},
	"another's MAC in NS":    {tenant.Solicitation(own6, host6, otherMAC), "02:00:00:00:09:09"},
	"another's MAC in NA":    {tenant.Advertisement(own6, own6, otherMAC), "02:00:00:00:09:09"},
	"ARP as the host":        {tenant.Announce(host4), host4},
	"ARP as the router":      {tenant.ARP(2, ownMAC, router4, host4), router4},
	"ARP as a sibling":       {tenant.Request(sibling4, free4), sibling4},
	"the host's source":      {tenant.UDP(host4, router4, 1, 2, ""), host4},
	"the host's IPv6 source": {tenant.UDP(host6, router6, 1, 2, ""), host6},
	"a mapped source":        {edited(datagram6, 22, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1), host4},
	"a fragment as the host": {frames.AsFragment(tenant.UDP(host6, router6, 1, 2, ""), 1, false), host6},
	"no source":              {tenant.UDP("0.0.0.0", host4, 1, 2, ""), "0.0.0.0"},
	"NA for the router":      {tenant.Advertisement(own6, router6, ownMAC), router6},
	"NA for a sibling":       {frames.WithOptions(tenant.Advertisement(own6, sibling6, ownMAC), layers.IPProtocolIPv6Destination), sibling6},
	"NS as the host":         {tenant.Solicitation(host6, router6, ownMAC), host6},
	"a DHCP offer":           {offer, "dhcp-server"},
	"an offer to a relay":    {tenant.UDP(own4, router4, 67, 67, ""), "dhcp-server"},
	"an offer in fragments":  {edited(offer, 20, 0x20, 0), "dhcp-server"},
	"an offer with options":  {edited(slices.Insert(slices.Clone(offer), 34, 1, 1, 1, 1), 14, 0x46), "dhcp-server"},
	"a DHCPv6 answer":        {frames.AsFragment(tenant.UDP(free6, host6, 547, 546, ""), 0, true), "dhcp-server"},
	"an RA":                  {advertisement, "router"},
	"an RA behind options":   {frames.WithOptions(frames.WithOptions(advertisement, layers.IPProtocolIPv6Destination), layers.IPProtocolIPv6HopByHop), "router"},
	"an RA behind a route":   {frames.Extend(advertisement, layers.IPProtocolIPv6Routing, 0, 0, 0, 0, 0, 0, 0), "router"},
	"an RA behind AH":        {frames.Extend(advertisement, layers.IPProtocolAH, 1, make([]byte, 10)...), "router"},
	"a redirect":             {tenant.ICMP(own4, host4, 5), "router"},
	"an IPv4 RA":             {tenant.ICMP(own4, host4, 9), "router"},
	"an IPv6 redirect":       {tenant.ICMP(free6, host6, 137, make([]byte, 36)...), "router"},
	"STP":                    {to(1, 0x80, 0xc2, 0, 0, 0).Raw(38, 0x42, 0x42, 3), "switch"},
	"PAUSE to the port":      {to(otherMAC[:]...).Raw(0x8808, 0, 1, 0xff, 0xff), "switch"},
	"LACP":                   {to(1, 0x80, 0xc2, 0, 0, 2).Raw(0x8809), "switch"},
	"802.1X to the port":     {to(otherMAC[:]...).Raw(0x888e), "switch"},
	"GVRP":                   {to(1, 0x80, 0xc2, 0, 0, 0x21).Raw(38, 0x42, 0x42, 3), "switch"},
	"DTP":                    {to(1, 0, 0x0c, 0xcc, 0xcc, 0xcc).Raw(38, 0xaa, 0xaa, 3, 0, 0, 0x0c, 0x20, 4), "switch"},
	"NA in a fragment":       {frames.AsFragment(neighbourly, 0, false), onlyTrust},
	// The padding looks like a ping, and the next fragment would bring the real header.
	"headers in two fragments": {edited(frames.AsFragment(frames.WithOptions(tenant.ICMP(own6, host6, 128, 0, 0, 0, 0), layers.IPProtocolIPv6Destination), 0, true), 18, 0, 16), onlyTrust},
	"a tiny first fragment":    {edited(datagram4, 16, 0, 22, 0, 0, 0x20, 0), onlyTrust},
	"an empty option":          {edited(neighbourly, 79, 0), onlyTrust},
	"a short ARP":              {tenant.Request(own4, host4)[:30], onlyTrust},
	"ARP with other lengths":   {edited(tenant.Request(own4, host4), 18, 2), onlyTrust},
	"a short IPv4 header":      {datagram4[:28], onlyTrust},
	"a small header length":    {edited(datagram4, 14, 0x44), onlyTrust},
	"a short IPv6 packet":      {datagram6[:56], onlyTrust},
	"IPv6 called IPv4":         {edited(datagram6, 12, 8, 0), onlyTrust},
	"LLDP in SNAP":             {tenant.Raw(10, 0xaa, 0xaa, 3, 0, 0, 0, 0x88, 0xcc, 0, 0), onlyTrust},
	"an RA in shifted SNAP":    {tenant.Raw(100, slices.Concat([]byte{0xaa, 0xaa, 0, 0, 0, 0, 0}, advertisement[12:])...), onlyTrust},
	"an RA in SNAP":            {tenant.Raw(100, slices.Concat([]byte{0xaa, 0xaa, 3, 0, 0, 0}, advertisement[12:])...), onlyTrust},
}

func TestUntaggedFrames(t *testing.T) {
	for name, c := range untagged {
		for _, strict := range []bool{false, true} {
			if got := outcome(rulesOf(strict), c.frame, noChecksum); got != c.want {
				t.Errorf("%s, strict %t: got %s, want %s", name, strict, got, c.want)
			}
		}
	}
}

func TestWhatARefusalNamesLetsItsFrameAndNoOtherKindPass(t *testing.T) {
	for name, c := range untagged {
		if c.want == pass || c.want == onlyTrust {
			continue
		}
		rules := rulesOf(true, c.want)
		for otherName, other := range untagged {
			want := other.want
			if want == c.want {
				want = pass
			}
			if got := outcome(rules, other.frame, noChecksum); got != want {
				t.Errorf("with what permits %s, %s: got %s, want %s", name, otherName, got, want)
			}
		}
	}
}

func TestTagsAreNoWayRound(t *testing.T) {
	for _, tags := range [][][2]uint16{{{0x8100, 0}}, {{0x8100, 0xe000}}, {{0x8100, 9}}, {{0x88a8, 0}, {0x8100, 0}, {0x9100, 9}}} {
		for name, c := range untagged {
			frame := c.frame
			for _, tag := range tags {
				frame = frames.Tag(frame, tag[0], tag[1])
			}
			for _, rules := range []*guard.Rules{rulesOf(false), rulesOf(true, "vlan:0-9")} {
				if got := outcome(rules, frame, noChecksum); got != c.want {
					t.Errorf("%s behind %x: got %s, want %s", name, tags, got, c.want)
				}
			}
		}
	}
}

func TestAddressesAndTagsByLevel(t *testing.T) {
	from := func(address string, vlans ...uint16) []byte {
		frame := tenant.UDP(address, "203.0.113.1", 1, 2, "")
		for _, vlan := range slices.Backward(vlans) {
			frame = frames.Tag(frame, frames.CustomerTag, vlan)
		}
		return frame
	}
	for i, c := range []struct {
		frame              []byte
		allow, loose, hard string
	}{
		{from(free4), "", pass, free4},
		{tenant.Announce(free4), "", pass, free4},
		{from(free4), "192.0.2.96/30", pass, pass},
		{from(free4), "192.0.2.100/30,192.0.2.0/26,::/0", pass, free4},
		{from(free4), "192.0.0.0/8,192.0.2.0/30", pass, pass},
		{from(host4), "0.0.0.0/0", host4, host4},
		{from(onVLAN7), "", pass, onVLAN7},
		{from(own4, 0), "", pass, "vlan:0"},
		{from(free4, 0), "vlan:0", pass, free4},
		{from(own4, 7), "vlan:8", pass, "vlan:7"},
		{from(free4, 7), "vlan:7", pass, pass},
		{from(free4, 7, 8), "vlan:7", pass, "vlan:8"},
		{from(onVLAN7, 7), "vlan:7", onVLAN7, onVLAN7},
		{from(onVLAN7, 0, 8, 7), "vlan:0-8", onVLAN7, onVLAN7},
		{from(host4, 7), "vlan:7,router", pass, pass},
		{from(host4, 0), "vlan:0,router", host4, host4},
		{from(own4, 4095), "", pass, "auto"},
		{from(own4, slices.Repeat([]uint16{7}, 9)...), "vlan:7", onlyTrust, onlyTrust},
		{tenant.Raw(frames.CustomerTag, 0), "", onlyTrust, onlyTrust},
	} {
		allow := strings.FieldsFunc(c.allow, func(r rune) bool { return r == ',' })
		if loose, hard := outcome(rulesOf(false, allow...), c.frame, noChecksum), outcome(rulesOf(true, allow...), c.frame, noChecksum); loose != c.loose || hard != c.hard {
			t.Errorf("case %d: got %s and %s, want %s and %s", i, loose, hard, c.loose, c.hard)
		}
	}
}

func TestAGivenAddressBeatsAllButTheHosts(t *testing.T) {
	rules := guard.New(guard.Config{MACs: []guard.MAC{ownMAC}, Strict: true, Given: []netip.Addr{ip(host4), ip(router4), ip(sibling4)}})
	for address, want := range map[string]string{host4: host4, router4: pass, sibling4: pass} {
		if got := outcome(rules, tenant.Announce(address), noChecksum); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}

func TestEachVLANHasItsOwnAddresses(t *testing.T) {
	rules := guard.New(guard.Config{MACs: []guard.MAC{ownMAC}, VLAN: 7, Strict: true})
	for address, want := range map[string]string{host4: pass, onVLAN7: onVLAN7} {
		if got := outcome(rules, tenant.Announce(address), noChecksum); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}

func TestATrunkAtHomeMayUseTheAddressesOfItsVLANs(t *testing.T) {
	for own, want := range map[guard.VLAN]string{7: pass, 8: onVLAN7} {
		rules := guard.New(guard.Config{MACs: []guard.MAC{ownMAC}, Own: []guard.OnVLAN{{VLAN: own, Address: ip(onVLAN7)}}})
		if got := outcome(rules, frames.Tag(tenant.Announce(onVLAN7), frames.CustomerTag, 7), noChecksum); got != want {
			t.Errorf("with the address on VLAN %d: got %s, want %s", own, got, want)
		}
	}
}

func TestAChecksumGoesOnlyWhereNothingWasJudged(t *testing.T) {
	for name, c := range map[string]struct {
		frame []byte
		// The checksum may go to own, and to all from free on.
		own, free int
	}{
		"UDP":        {datagram4, 40, 38},
		"IPv6 UDP":   {datagram6, 60, 58},
		"TCP":        {tenant.IP(own4, host4, layers.IPProtocolTCP, make([]byte, 20)...), 50, 34},
		"a ping":     {tenant.ICMP(own4, host4, 8), 36, 36},
		"ARP":        {tenant.Request(own4, host4), 42, 42},
		"NA":         {neighbourly, 56, len(neighbourly)},
		"an old tag": {frames.Tag(tenant.Raw(0x88b5, 1, 2, 3, 4), 0x9100, 0), 18, 18},
		"LLC":        {tenant.Raw(10, make([]byte, 10)...), 22, 22},
	} {
		for at := range len(c.frame) - 1 {
			if passed := outcome(rulesOf(false), c.frame, at) == pass; passed != (at == c.own || at >= c.free) {
				t.Errorf("%s with a checksum at %d: passed is %t", name, at, passed)
			}
		}
	}
}

func TestStrictRulesReceiveOnlyTheirVLANs(t *testing.T) {
	for vlan, want := range map[uint16]bool{0: true, 7: true, 8: false} {
		frame := frames.Tag(datagram4, frames.CustomerTag, vlan)
		for _, frame := range [][]byte{frame, frames.Tag(frame, frames.ServiceTag, 0), frames.Tag(frame, frames.CustomerTag, 7)} {
			if got := !rulesOf(true, "vlan:7").CheckReceived(frame, 12).Refused(); got != want || rulesOf(false).CheckReceived(frame, 12).Refused() {
				t.Errorf("%.22x: passed is %t", frame, got)
			}
		}
	}
}

func TestBindings(t *testing.T) {
	for want, frame := range map[guard.Binding][]byte{
		{ip(own4), extraMAC}:    tenant.ARP(2, extraMAC, own4, host4),
		{ip(own6), extraMAC}:    tenant.Advertisement(free6, own6, extraMAC),
		{ip(host6), otherMAC}:   tenant.Solicitation(host6, own6, otherMAC),
		{ip(free6), ownMAC}:     advertisement,
		{}:                      tenant.Request("0.0.0.0", host4),
		{MAC: frames.Broadcast}: datagram6,
	} {
		got, vlan, found := guard.ReadBinding(frames.Tag(frame, frames.CustomerTag, 7))
		if found != want.Address.IsValid() || found && (got != want || vlan != 7 || !guard.MayBind(frame)) {
			t.Errorf("got %v on VLAN %d, and %t; want %v", got, vlan, found, want)
		}
	}
}
