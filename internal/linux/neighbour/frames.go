// Package neighbour makes and reads the frames of ARP and neighbour discovery, and sends
// them through a link of the kernel.
package neighbour

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Offsets in an untagged frame.
const (
	sourceAt    = 6
	etherTypeAt = 12

	arpSenderMACAt = 22
	arpSenderAt    = 28
	arpTargetAt    = 38

	nextHeaderAt = 20
	icmpTypeAt   = 54
	icmpTargetAt = 62
)

// Types of ICMPv6.
const solicitation, advertisement = 135, 136

// ARPRequest announces an address if that is both sender and target (RFC 5227, 2.3).
func ARPRequest(mac net.HardwareAddr, sender, target netip.Addr) []byte {
	broadcast, unknown := []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, make([]byte, 6)
	etherType := []byte{0x08, 0x06}
	request := []byte{0, 1, 0x08, 0x00, 6, 4, 0, 1} // for Ethernet and IPv4
	return slices.Concat(broadcast, mac, etherType, request, mac, sender.AsSlice(), unknown, target.AsSlice())
}

// ReverseRequest asks for a MAC's IPv4 address (RFC 903). Nobody answers, but the switches
// learn where the MAC is, which is why hypervisors send one after a migration.
func ReverseRequest(mac net.HardwareAddr) []byte {
	broadcast, unknown := []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, make([]byte, 4)
	etherType := []byte{0x80, 0x35}
	request := []byte{0, 1, 0x08, 0x00, 6, 4, 0, 3}
	return slices.Concat(broadcast, mac, etherType, request, mac, unknown, mac, unknown)
}

// Advertisement is an unsolicited one, to all nodes (RFC 4861, 7.2.6). A
// router must say that it is one, or its neighbours drop their routes through it.
func Advertisement(mac net.HardwareAddr, ip netip.Addr, router bool) []byte {
	const routerFlag, overrideFlag, targetMACOption = 0x80, 0x20, 2
	flags := byte(overrideFlag)
	if router {
		flags |= routerFlag
	}
	message := slices.Concat([]byte{advertisement, 0, 0, 0, flags, 0, 0, 0}, ip.AsSlice(), []byte{targetMACOption, 1}, mac)
	return icmpv6Frame(mac, ip, netip.IPv6LinkLocalAllNodes(), message)
}

// DuplicateSolicitation goes from no address to the solicited-node group of one.
func DuplicateSolicitation(mac net.HardwareAddr, ip netip.Addr) []byte {
	target := ip.As16()
	group := netip.AddrFrom16([16]byte{0xff, 0x02, 11: 0x01, 0xff, target[13], target[14], target[15]})
	return icmpv6Frame(mac, netip.IPv6Unspecified(), group, slices.Concat([]byte{solicitation, 0, 0, 0, 0, 0, 0, 0}, target[:]))
}

// icmpv6Frame fills in the message's checksum.
func icmpv6Frame(mac net.HardwareAddr, from, group netip.Addr, message []byte) []byte {
	addresses := slices.Concat(from.AsSlice(), group.AsSlice())
	setChecksum(message[2:], addresses, []byte{0, byte(len(message)), 0, unix.IPPROTO_ICMPV6}, message)

	const hopLimit = 255
	groupMAC, etherType := append([]byte{0x33, 0x33}, group.AsSlice()[12:]...), []byte{0x86, 0xdd}
	header := []byte{6 << 4, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, hopLimit}
	return slices.Concat(groupMAC, mac, etherType, header, addresses, message)
}

func setChecksum(field []byte, covered ...[]byte) {
	sum := 0
	for word := range slices.Chunk(slices.Concat(covered...), 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(field, uint16(0xffff-sum%0xffff))
}

// Claim is a machine's word that it has an address or, if Probing, is about to take it.
type Claim struct {
	Address netip.Addr
	MAC     net.HardwareAddr
	Probing bool
}

// ReadClaim reads an ARP packet or a neighbour advertisement. The MAC points into the frame.
func ReadClaim(frame []byte) (c Claim, ok bool) {
	if len(frame) < arpTargetAt+4 {
		return c, false
	}
	switch binary.BigEndian.Uint16(frame[etherTypeAt:]) {
	case unix.ETH_P_ARP:
		c = Claim{Address: netip.AddrFrom4([4]byte(frame[arpSenderAt:])), MAC: frame[arpSenderMACAt:arpSenderAt]}
		if c.Address.IsUnspecified() {
			c.Address, c.Probing = netip.AddrFrom4([4]byte(frame[arpTargetAt:])), true
		}
		return c, true
	case unix.ETH_P_IPV6:
		if len(frame) >= icmpTargetAt+16 && frame[nextHeaderAt] == unix.IPPROTO_ICMPV6 && frame[icmpTypeAt] == advertisement {
			return Claim{Address: netip.AddrFrom16([16]byte(frame[icmpTargetAt:])), MAC: frame[sourceAt:etherTypeAt]}, true
		}
	}
	return c, false
}

// LinkLocal returns the IPv6 address that Linux derives from a MAC (RFC 4291, appendix A).
func LinkLocal(mac [6]byte) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}
