package guard

import (
	"encoding/binary"
	"net/netip"
)

// Binding is an address and its MAC, as an entry of a neighbour table has them.
type Binding struct {
	Address netip.Addr
	MAC     MAC
}

// Hash is seldom the same for two bindings.
func (b Binding) Hash() uint64 { return mix(addressOf(b.Address), uint64(numberOf(b.MAC[:]))) }

// MayBind is a quick test that is true of each frame in which [ReadBinding] finds one.
// The frame has at least an Ethernet header.
func MayBind(frame []byte) bool {
	etherType := get16(frame, etherTypeAt)
	if etherType == etherTypeIPv6 {
		return len(frame) > ethernetLen+ipv6Len && frame[ethernetLen+ipv6NextHeader] == protoICMPv6
	}
	return etherType != etherTypeIPv4
}

// ReadBinding returns what a frame of ARP or neighbour discovery says of its sender, and
// on which VLAN. It reads only the plain forms that network stacks send.
func ReadBinding(frame []byte) (b Binding, vlan VLAN, found bool) {
	tags := ReadTags(frame)
	packet := frame[tags.Start:]
	switch {
	case tags.EtherType == etherTypeARP && len(packet) >= arpLen && binary.BigEndian.Uint32(packet[arpProtocol:]) == arpForIPv4:
		b = Binding{netip.AddrFrom4([4]byte(packet[arpSender:])), MAC(packet[arpSenderMAC:])}
	case tags.EtherType == etherTypeIPv6 && len(packet) > ipv6Len && packet[ipv6NextHeader] == protoICMPv6 && isND(packet[ipv6Len]):
		icmp := packet[ipv6Len:]
		options := ndLen[icmp[0]-ndRouterSolicitation]
		if len(icmp) < options || icmp[0] == ndRedirect {
			return b, 0, false
		}
		b = Binding{netip.AddrFrom16([16]byte(packet[ipv6Source:])), MAC(frame[sourceMAC:])}
		if icmp[0] == ndAdvertisement {
			b.Address = netip.AddrFrom16([16]byte(icmp[ndTarget:]))
		}
		if len(icmp) >= options+unit && (icmp[options] == optionSourceMAC || icmp[options] == optionTargetMAC) {
			b.MAC = MAC(icmp[options+optionMAC:])
		}
	default:
		return b, 0, false
	}
	return b, tags.VLAN, !b.Address.IsUnspecified()
}
