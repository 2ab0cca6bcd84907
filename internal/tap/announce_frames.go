package tap

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// arpAnnouncement is a request for the sender's own address (RFC 5227, 2.3).
func arpAnnouncement(mac net.HardwareAddr, ip netip.Addr) []byte {
	broadcast, unknown := []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, make([]byte, 6)
	etherType := []byte{0x08, 0x06}
	request := []byte{0, 1, 0x08, 0x00, 6, 4, 0, 1} // for Ethernet and IPv4
	return slices.Concat(broadcast, mac, etherType, request, mac, ip.AsSlice(), unknown, ip.AsSlice())
}

// neighbourAdvertisement is an unsolicited one, to all nodes (RFC 4861, 7.2.6). A
// router must say that it is one, or its neighbours drop their routes through it.
func neighbourAdvertisement(mac net.HardwareAddr, ip netip.Addr, router bool) []byte {
	const advertisement, routerFlag, overrideFlag, targetMACOption, hopLimit = 136, 0x80, 0x20, 2, 255
	flags := byte(overrideFlag)
	if router {
		flags |= routerFlag
	}
	message := slices.Concat([]byte{advertisement, 0, 0, 0, flags, 0, 0, 0}, ip.AsSlice(), []byte{targetMACOption, 1}, mac)
	addresses := slices.Concat(ip.AsSlice(), netip.IPv6LinkLocalAllNodes().AsSlice())

	sum := len(message) + unix.IPPROTO_ICMPV6
	for word := range slices.Chunk(slices.Concat(addresses, message), 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(message[2:], uint16(0xffff-sum%0xffff))

	allNodes, etherType := []byte{0x33, 0x33, 0, 0, 0, 1}, []byte{0x86, 0xdd}
	header := []byte{6 << 4, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, hopLimit}
	return slices.Concat(allNodes, mac, etherType, header, addresses, message)
}
