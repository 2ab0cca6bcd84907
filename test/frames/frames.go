// Package frames builds the frames of ARP, IP and neighbour discovery that tests of the
// guard and of the multicast filter send. The encoder is another project's.
package frames

import (
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// MAC is an Ethernet address.
type MAC = [6]byte

// Broadcast reaches all.
var Broadcast = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// The EtherTypes of tags.
const (
	CustomerTag = 0x8100
	ServiceTag  = 0x88a8
)

// Sender makes frames from one MAC to another.
type Sender struct{ From, To MAC }

// GroupMAC returns the MAC of an IP group.
func GroupMAC(group string) MAC {
	ip := netip.MustParseAddr(group).AsSlice()
	if len(ip) == 4 {
		return MAC{1, 0, 0x5e, ip[1] & 0x7f, ip[2], ip[3]}
	}
	return MAC{0x33, 0x33, ip[12], ip[13], ip[14], ip[15]}
}

// SolicitedNode returns the group to which the solicitations for an address go.
func SolicitedNode(address string) string {
	ip := netip.MustParseAddr(address).As16()
	return netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, ip[13], ip[14], ip[15]}).String()
}

func ipOf(text string) net.IP { return netip.MustParseAddr(text).AsSlice() }

func serialize(all ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

// Raw has any EtherType, and is not padded.
func (s Sender) Raw(etherType uint16, payload ...byte) []byte {
	return slices.Concat(s.To[:], s.From[:], []byte{byte(etherType >> 8), byte(etherType)}, payload)
}

// Tag gives a frame an outer tag.
func Tag(frame []byte, kind, vlan uint16) []byte {
	return slices.Concat(frame[:12], []byte{byte(kind >> 8), byte(kind), byte(vlan >> 8), byte(vlan)}, frame[12:])
}

// ARP is a request or, with the operation 2, a reply.
func (s Sender) ARP(operation uint16, senderMAC MAC, sender, target string) []byte {
	packet := serialize(&layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: senderMAC[:], SourceProtAddress: ipOf(sender), DstHwAddress: make([]byte, 6), DstProtAddress: ipOf(target),
	})
	return s.Raw(uint16(layers.EthernetTypeARP), append(packet, make([]byte, 18)...)...)
}

// Request is the usual ARP request.
func (s Sender) Request(sender, target string) []byte {
	return s.ARP(layers.ARPRequest, s.From, sender, target)
}

// Announce is a gratuitous one.
func (s Sender) Announce(address string) []byte { return s.Request(address, address) }

func network(from, to string, protocol layers.IPProtocol) (layers.EthernetType, interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}) {
	if len(ipOf(from)) == 4 {
		return layers.EthernetTypeIPv4, &layers.IPv4{Version: 4, TTL: 255, Protocol: protocol, SrcIP: ipOf(from), DstIP: ipOf(to)}
	}
	return layers.EthernetTypeIPv6, &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: protocol, SrcIP: ipOf(from), DstIP: ipOf(to)}
}

// IP is a packet of either version with any payload.
func (s Sender) IP(from, to string, protocol layers.IPProtocol, payload ...byte) []byte {
	etherType, ip := network(from, to, protocol)
	return s.Raw(uint16(etherType), serialize(ip, gopacket.Payload(payload))...)
}

// UDP is a datagram, in a frame that needs no padding.
func (s Sender) UDP(from, to string, fromPort, toPort uint16, text string) []byte {
	etherType, ip := network(from, to, layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: layers.UDPPort(fromPort), DstPort: layers.UDPPort(toPort)}
	_ = udp.SetNetworkLayerForChecksum(ip) // it is IP
	return s.Raw(uint16(etherType), serialize(ip, udp, gopacket.Payload(append([]byte(text), make([]byte, 18)...)))...)
}

// ICMP is a message of either version, whose body follows the checksum.
func (s Sender) ICMP(from, to string, kind uint8, body ...byte) []byte {
	if len(ipOf(from)) == 4 {
		return s.IP(from, to, layers.IPProtocolICMPv4, serialize(&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, 0)}, gopacket.Payload(append(body, make([]byte, 18)...)))...)
	}
	etherType, ip := network(from, to, layers.IPProtocolICMPv6)
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	_ = icmp.SetNetworkLayerForChecksum(ip) // it is IP
	return s.Raw(uint16(etherType), serialize(ip, icmp, gopacket.Payload(body))...)
}

// Solicitation asks for an IPv6 address, and gives the sender's MAC unless it comes from none.
func (s Sender) Solicitation(from, target string, mac MAC) []byte {
	body := append(make([]byte, 4), ipOf(target)...)
	if from != "::" {
		body = slices.Concat(body, []byte{1, 1}, mac[:])
	}
	return s.ICMP(from, SolicitedNode(target), layers.ICMPv6TypeNeighborSolicitation, body...)
}

// Advertisement tells all that an IPv6 address is at a MAC.
func (s Sender) Advertisement(from, target string, mac MAC) []byte {
	const override = 0x20
	return s.ICMP(from, "ff02::1", layers.ICMPv6TypeNeighborAdvertisement, slices.Concat([]byte{override, 0, 0, 0}, ipOf(target), []byte{2, 1}, mac[:])...)
}

// RouterAdvertisement offers a default route.
func (s Sender) RouterAdvertisement(from string) []byte {
	return s.ICMP(from, "ff02::1", layers.ICMPv6TypeRouterAdvertisement, slices.Concat([]byte{64, 0, 0x07, 0x08}, make([]byte, 8), []byte{1, 1}, s.From[:])...)
}

// Extend puts an extension header first in an untagged IPv6 packet. body follows the header's first two bytes.
func Extend(frame []byte, kind layers.IPProtocol, length byte, body ...byte) []byte {
	const payloadLength, nextHeader, payload = 18, 20, 54
	extended := slices.Concat(frame[:payload], []byte{frame[nextHeader], length}, body, frame[payload:])
	size := len(extended) - payload
	extended[payloadLength], extended[payloadLength+1], extended[nextHeader] = byte(size>>8), byte(size), byte(kind)
	return extended
}

// WithOptions is Extend with a header of options that holds only padding.
func WithOptions(frame []byte, kind layers.IPProtocol) []byte {
	return Extend(frame, kind, 0, 1, 4, 0, 0, 0, 0)
}

// AsFragment is Extend with a fragment header, for an offset in units of 8 bytes.
func AsFragment(frame []byte, offset byte, more bool) []byte {
	if offset <<= 3; more {
		offset |= 1
	}
	return Extend(frame, layers.IPProtocolIPv6Fragment, 0, 0, offset, 0, 0, 0, 1)
}
