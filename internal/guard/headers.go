package guard

import "encoding/binary"

// Ethernet (IEEE 802.3, 802.1Q), and LLC with SNAP (RFC 1042).
const (
	sourceMAC   = 6
	etherTypeAt = 12
	ethernetLen = 14
	tagLen      = 4
	// maxTags bounds the work. No switch looks through as many.
	maxTags = 8

	// Below firstEtherType the field is a length, and LLC follows.
	firstEtherType = 0x0600
	snapLen        = 8
	snapType       = 6

	etherTypeIPv4 = 0x0800
	etherTypeARP  = 0x0806
	etherTypeIPv6 = 0x86dd
)

// ARP for IPv4 over Ethernet (RFC 826).
const (
	arpProtocol  = 2
	arpSenderMAC = 8
	arpSender    = 14
	arpLen       = 28
	// arpForIPv4 is the protocol, and the lengths of a MAC and of an address.
	arpForIPv4 = etherTypeIPv4<<16 | 6<<8 | 4
)

// IPv4 (RFC 791) and IPv6 (RFC 8200).
const (
	ipv4TotalLen   = 2
	ipv4Fragment   = 6
	ipv4Protocol   = 9
	ipv4Source     = 12
	ipv4Len        = 20
	ipv4OffsetMask = 0x1fff

	ipv6PayloadLen = 4
	ipv6NextHeader = 6
	ipv6Source     = 8
	ipv6Len        = 40
	ipv6OffsetMask = 0xfff8

	// unit is the least length of an extension header, and of an option of neighbour discovery.
	unit = 8
	// maxExtensions bounds the work. RFC 8200, 4.1, lets a packet have each kind once.
	maxExtensions = 16
)

// IP protocols, from IANA's "Protocol Numbers" and "IPv6 Extension Header Types".
const (
	protoICMP     = 1
	protoIGMP     = 2
	protoUDP      = 17
	protoFragment = 44
	protoAH       = 51
	protoICMPv6   = 58
)

// countsInUnits is true of the extension headers that give their length in units of 8 bytes.
var countsInUnits = [256]bool{0: true, 43: true, 60: true, 135: true, 139: true, 140: true, 253: true, 254: true}

// UDP (RFC 768), and the ports of DHCP (RFC 2131, RFC 8415).
const (
	udpDestination = 2
	portsLen       = 4

	dhcpServerPort, dhcpClientPort     = 67, 68
	dhcpv6ServerPort, dhcpv6ClientPort = 547, 546
)

// ICMP (RFC 792, RFC 1256), and neighbour discovery (RFC 4861).
const (
	icmpChecksum = 2

	icmpRedirect, icmpRouterAdvertisement = 5, 9

	ndRouterSolicitation  = 133
	ndRouterAdvertisement = 134
	ndSolicitation        = 135
	ndAdvertisement       = 136
	ndRedirect            = 137

	ndTarget = 8

	optionSourceMAC, optionTargetMAC = 1, 2
	optionMAC                        = 2
)

// ndLen is the length of each message before its options, from ndRouterSolicitation on.
var ndLen = [...]int{8, 16, 24, 24, 40}

func isND(icmpType byte) bool { return icmpType >= ndRouterSolicitation && icmpType <= ndRedirect }

func get16(b []byte, at int) uint16 { return binary.BigEndian.Uint16(b[at : at+2]) }

// isTag includes 0x9100, which switches used for an outer tag before 802.1ad.
func isTag(etherType uint16) bool {
	return etherType == 0x8100 || etherType == 0x88a8 || etherType == 0x9100
}

// tagAt returns the VLAN of the tag whose EtherType is at an offset.
func tagAt(frame []byte, at int) VLAN { return VLAN(get16(frame, at+2) % vlans) }

// Tags is what a frame's tags say.
type Tags struct {
	// EtherType is the one behind them, and Start is where its packet begins.
	EtherType uint16
	Start     int
	// VLAN is that of the first tag which has one, and Count the number of such tags.
	VLAN  VLAN
	Count int
}

// ReadTags reads a frame of at least an Ethernet header. If the tags are cut short or too
// many, EtherType is still that of a tag.
func ReadTags(frame []byte) (t Tags) {
	t.read(frame)
	return t
}

func (t *Tags) read(frame []byte) {
	t.EtherType, t.Start = get16(frame, etherTypeAt), ethernetLen
	for isTag(t.EtherType) && t.Start+tagLen <= min(len(frame), ethernetLen+maxTags*tagLen) {
		if id := tagAt(frame, t.Start-2); id != 0 {
			if t.Count++; t.Count == 1 {
				t.VLAN = id
			}
		}
		t.EtherType, t.Start = get16(frame, t.Start+2), t.Start+tagLen
	}
}

// isSwitchProtocol is true of those that a port obeys also when they are sent to its own address.
func isSwitchProtocol(etherType uint16) bool {
	const macControl, slowProtocols, portAccess, lldp, mvrp = 0x8808, 0x8809, 0x888e, 0x88cc, 0x88f5
	switch etherType {
	case macControl, slowProtocols, portAccess, lldp, mvrp:
		return true
	}
	return false
}

// isForSwitch reports whether a frame speaks to the switch's port rather than through it.
func isForSwitch(frame []byte, etherType uint16) bool {
	const (
		// IEEE 802.1Q, tables 8-1 and 10-1: STP, PAUSE, LACP, 802.1X and LLDP, then the registration of VLANs.
		reserved, registration = 0x0180c200000, 0x0180c200002
		// Cisco's block has CDP, PVST+, VTP, and DTP, by which a port becomes a trunk.
		cisco = 0x01000c
	)
	to := numberOf(frame)
	return isSwitchProtocol(etherType) || to>>4 == reserved || to>>4 == registration || to>>24 == cisco
}

// hidesInSNAP reports whether an LLC packet wraps one that the guard would check. Some
// stacks and switches unwrap those (CVE-2021-27853), and nothing sends them on Ethernet.
func hidesInSNAP(llc []byte) bool {
	const snap, responseBit, control, unnumbered = 0xaa, 1, 2, 3
	if len(llc) == 0 || llc[0]&^responseBit != snap {
		return false
	} else if len(llc) < snapLen || llc[control] != unnumbered { // another control field may be longer
		return true
	}
	inner := get16(llc, snapType)
	return inner == etherTypeIPv4 || inner == etherTypeARP || inner == etherTypeIPv6 || isTag(inner) || isSwitchProtocol(inner)
}
