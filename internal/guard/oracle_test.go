package guard_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/test/frames"
)

// gopacket has made up an EtherType for bare IP. IEEE reserves that value, and Linux drops it.
func init() {
	layers.EthernetTypeMetadata[layers.EthernetTypeRaw] = layers.EnumMetadata{DecodeWith: gopacket.DecodePayload, LayerType: gopacket.LayerTypePayload}
}

// offence is the rules again, for the usual tenant, on gopacket's reading of a frame. It
// names the first that is broken. whole says that gopacket has understood all of the frame.
func offence(frame []byte, strict bool) (offence string, whole bool) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
	j := judge{strict: strict}
	for _, layer := range packet.Layers() {
		if j.offence != "" || !j.layer(layer) {
			return j.offence, true
		}
	}
	return j.offence, packet.ErrorLayer() == nil
}

type judge struct {
	strict, sawEthernet, sawIP, ipv6, lacksSource bool
	vlans                                         []uint16
	offence                                       string
}

func (j *judge) forbid(broken bool, what string) {
	if broken && j.offence == "" {
		j.offence = what
	}
}

func (j *judge) mac(mac []byte) {
	j.forbid(!slices.Equal(mac, ownMAC[:]) && !slices.Equal(mac, extraMAC[:]), fmt.Sprintf("the MAC %x", mac))
}

func (j *judge) address(bytes []byte) {
	address, _ := netip.AddrFromSlice(bytes)
	text := address.Unmap().String()
	isOwn := text == own4 || text == own6
	j.forbid(taken[text] != guard.Nobody && !isOwn || text == onVLAN7 && slices.Contains(j.vlans, 7), "the address "+text)
	j.forbid(j.strict && address.Unmap().Is4() && !isOwn, "the unlisted "+text)
}

func (j *judge) options(options layers.ICMPv6Options) {
	for _, option := range options {
		if option.Type == layers.ICMPv6OptSourceAddress || option.Type == layers.ICMPv6OptTargetAddress {
			j.mac(option.Data[:6])
		}
	}
}

// layer reports whether the next layer counts too. What a tunnel carries does not.
func (j *judge) layer(layer gopacket.Layer) bool {
	switch l := layer.(type) {
	case *layers.Ethernet:
		if j.sawEthernet {
			return false
		}
		j.sawEthernet = true
		j.mac(l.SrcMAC)
		j.forbid(slices.Equal(l.DstMAC[:5], []byte{1, 0x80, 0xc2, 0, 0}) && l.DstMAC[5] < 16, "a reserved group")
		j.forbid(slices.Equal(l.DstMAC[:3], []byte{1, 0, 0x0c}), "a group of Cisco's")
	case *layers.Dot1Q:
		j.forbid(j.strict, "a tag")
		j.vlans = append(j.vlans, l.VLANIdentifier)
	case *layers.ARP:
		j.mac(l.SourceHwAddress)
		if !slices.Equal(l.SourceProtAddress, make([]byte, 4)) {
			j.address(l.SourceProtAddress)
		}
		return false
	case *layers.IPv4:
		if j.sawIP {
			return false
		}
		if j.sawIP, j.lacksSource = true, l.SrcIP.IsUnspecified(); !j.lacksSource {
			j.address(l.SrcIP)
		}
		j.forbid(j.lacksSource && l.Protocol != layers.IPProtocolUDP && l.Protocol != layers.IPProtocolIGMP, "no source")
		return l.Protocol == layers.IPProtocolUDP || l.Protocol == layers.IPProtocolICMPv4
	case *layers.IPv6:
		if j.sawIP {
			return false
		}
		j.sawIP, j.ipv6 = true, true
		j.address(l.SrcIP)
	case *layers.UDP:
		if j.ipv6 {
			j.forbid(l.DstPort == 546 || l.SrcPort == 547 && l.DstPort == 547, "DHCPv6")
		} else {
			j.forbid(l.DstPort == 68 || l.SrcPort == 67 && l.DstPort == 67, "DHCP")
			j.forbid(j.lacksSource && l.DstPort != 67, "no source")
		}
		return false
	case *layers.ICMPv4:
		j.forbid(!j.ipv6 && (l.TypeCode.Type() == 5 || l.TypeCode.Type() == 9), "an ICMP router message")
		return false
	case *layers.ICMPv6:
		j.forbid(l.TypeCode.Type() == 134 || l.TypeCode.Type() == 137, "a router's message")
	case *layers.ICMPv6RouterSolicitation:
		j.options(l.Options)
	case *layers.ICMPv6NeighborSolicitation:
		j.options(l.Options)
	case *layers.ICMPv6NeighborAdvertisement:
		j.options(l.Options)
		j.address(l.TargetAddress)
	case *layers.LinkLayerDiscovery, *layers.EAPOL:
		j.forbid(!j.sawIP, "a frame for the switch")
	case *layers.LLC, *layers.SNAP, *layers.IPv6HopByHop, *layers.IPv6Destination, *layers.IPv6Routing, *layers.IPSecAH:
	default:
		return false
	}
	return true
}

// checkAgainstGopacket fails if a frame passes that breaks a rule, also once a checksum is in it.
func checkAgainstGopacket(t *testing.T, frame []byte, strict bool, checksumAt int, checksum [2]byte) (passed bool) {
	t.Helper()
	rules, port, before := rulesOf(strict), usualPort(), slices.Clone(frame)
	verdict := rules.Check(port, frame, checksumAt)
	verdict.Refusal(frame).Describe()
	if len(frame) >= 14 {
		_, _, found := guard.ReadBinding(frame)
		rules.CheckReceived(frame, 12)
		if found && !guard.MayBind(frame) {
			t.Errorf("%x has a binding that the quick test misses", frame)
		}
	}
	if !slices.Equal(frame, before) {
		t.Fatalf("%x was changed", before)
	}
	if verdict.Refused() {
		return false
	}
	if checksumAt <= len(frame)-2 {
		frame = edited(frame, checksumAt, checksum[:]...)
	}
	if what, _ := offence(frame, strict); what != "" || rules.Check(port, frame, noChecksum).Refused() {
		t.Errorf("strict %t, a checksum at %d: %x has passed with %q", strict, checksumAt, frame, what)
	}
	return true
}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

// wellFormed returns a frame that gopacket understands, and that may break any rule.
func wellFormed(r *rand.Rand) (frame []byte) {
	mac := func() guard.MAC { return pick(r, ownMAC, ownMAC, ownMAC, ownMAC, ownMAC, extraMAC, otherMAC) }
	v4 := func() string { return pick(r, own4, own4, own4, free4, host4, router4, sibling4, onVLAN7, "0.0.0.0") }
	v6 := func() string { return pick(r, own6, own6, free6, free6, host6, router6, sibling6, "::") }
	port := func() uint16 { return pick[uint16](r, 67, 68, 546, 547, 1000, 2000) }
	s := frames.Sender{From: mac(), To: pick(r, frames.Broadcast, otherMAC, otherMAC, otherMAC, guard.MAC{1, 0x80, 0xc2, 0, 0, 3})}
	switch r.IntN(8) {
	case 0:
		frame = s.ARP(pick[uint16](r, 1, 2), mac(), v4(), v4())
	case 1:
		frame = s.UDP(v4(), v4(), port(), port(), "")
	case 2:
		frame = s.ICMP(v4(), v4(), pick[uint8](r, 0, 3, 5, 8, 9, 10))
	case 3:
		frame = s.UDP(v6(), v6(), port(), port(), "")
	case 4:
		frame = s.Solicitation(v6(), v6(), mac())
	case 5:
		frame = s.Advertisement(v6(), v6(), mac())
	case 6:
		frame = s.RouterAdvertisement(v6())
	case 7:
		frame = s.ICMP(v6(), v6(), 128, 0, 0, 0, 0)
	}
	for frame[12] == 0x86 && r.IntN(3) == 0 {
		frame = frames.WithOptions(frame, layers.IPProtocolIPv6Destination)
	}
	for tags := 0; tags < 3 && r.IntN(4) == 0; tags++ {
		frame = frames.Tag(frame, pick[uint16](r, frames.CustomerTag, frames.ServiceTag), pick[uint16](r, 0, 7, 8))
	}
	return frame
}

func TestWellFormedFramesPassIfGopacketFindsNoOffence(t *testing.T) {
	r, passed := rand.New(rand.NewPCG(1, 2)), 0
	const count = 20_000
	for range count {
		frame, strict := wellFormed(r), r.IntN(2) == 0
		what, whole := offence(frame, strict)
		got := outcome(rulesOf(strict), frame, noChecksum)
		if !whole || (got == pass) != (what == "") {
			t.Fatalf("strict %t: %x gives %s, and gopacket finds %q, having read all: %t", strict, frame, got, what, whole)
		} else if got == pass {
			passed++
		}
	}
	if passed < count/10 || passed > count*9/10 {
		t.Errorf("%d of %d have passed", passed, count)
	}
}

func TestNoDamagedFramePassesWithAnOffence(t *testing.T) {
	r, passed := rand.New(rand.NewPCG(3, 4)), 0
	const count = 60_000
	for range count {
		frame := wellFormed(r)
		for range r.IntN(3) {
			frame[r.IntN(len(frame))] = pick(r, 0, 1, 2, 17, 44, 58, 60, 68, 134, 136, byte(r.Uint32()))
		}
		frame = frame[:pick(r, len(frame), len(frame), r.IntN(len(frame)))]
		if checkAgainstGopacket(t, frame, r.IntN(2) == 0, pick(r, noChecksum, r.IntN(100)), pick(r, [2]byte{2, 1}, [2]byte{0, 68}, [2]byte{134, 0})) {
			passed++
		}
	}
	if passed < count/20 {
		t.Errorf("only %d of %d have passed", passed, count)
	}
}

func FuzzCheck(f *testing.F) {
	for _, name := range slices.Sorted(maps.Keys(untagged)) {
		f.Add(untagged[name].frame, false, uint16(1000), uint16(0))
		f.Add(frames.Tag(untagged[name].frame, frames.CustomerTag, 7), false, uint16(44), uint16(68))
	}
	f.Fuzz(func(t *testing.T, frame []byte, strict bool, checksumAt, checksum uint16) {
		checkAgainstGopacket(t, frame, strict, int(checksumAt), [2]byte{byte(checksum >> 8), byte(checksum)})
	})
}
