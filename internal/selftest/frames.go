package selftest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

var be = binary.BigEndian

const (
	ethernetLength = 14
	minFrame       = 60
	discardPort    = 9

	ipv4Checksum = 10

	tcpPush = 0x08
	tcpAck  = 0x10
)

// family is an IP version.
type family int

const (
	ipv4 family = 4
	ipv6 family = 6
)

// transport is an IP protocol number.
type transport uint8

const (
	tcp transport = unix.IPPROTO_TCP
	udp transport = unix.IPPROTO_UDP
)

// kind is the headers of a frame.
type kind struct {
	family    family
	transport transport
}

var (
	tcp4, udp4 = kind{ipv4, tcp}, kind{ipv4, udp}
	tcp6, udp6 = kind{ipv6, tcp}, kind{ipv6, udp}
	allKinds   = []kind{tcp4, udp4, tcp6, udp6}
)

func (k kind) String() string {
	return fmt.Sprintf("%s over IPv%d", map[transport]string{tcp: "TCP", udp: "UDP"}[k.transport], k.family)
}

func (k kind) transportStart() int {
	if k.family == ipv4 {
		return ethernetLength + 20
	}
	return ethernetLength + 40
}

// headerLength includes, for TCP, the timestamp option that Linux sends.
func (k kind) headerLength() int {
	if k.transport == tcp {
		return k.transportStart() + 32
	}
	return k.transportStart() + 8
}

func (k kind) checksumAt() int {
	if k.transport == tcp {
		return k.transportStart() + 16
	}
	return k.transportStart() + 6
}

// endpoints are the IP addresses of the frames of one family.
type endpoints struct{ from, to netip.Addr }

func hostAddresses() ([]netip.Addr, error) {
	prefixes, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	var addresses []netip.Addr
	for _, text := range prefixes {
		if prefix, err := netip.ParsePrefix(text.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses, nil
}

// privateEndpoints draws from the ranges for benchmarks (RFC 2544) and for
// documentation (RFC 3849). Being random, they also keep two runs apart.
func privateEndpoints(avoid []netip.Addr) map[family]endpoints {
	draw := func(within string) netip.Addr {
		prefix := netip.MustParsePrefix(within)
		for {
			bytes := prefix.Addr().AsSlice()
			for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
				bytes[bit/8] |= byte(rand.N(2)) << (7 - bit%8)
			}
			if address, _ := netip.AddrFromSlice(bytes); !slices.Contains(avoid, address) {
				return address
			}
		}
	}
	return map[family]endpoints{
		ipv4: {draw("198.18.0.0/16"), draw("198.19.0.0/16")},
		ipv6: {draw("2001:db8:18::/48"), draw("2001:db8:19::/48")},
	}
}

// packet describes a frame from a MAC to itself.
type packet struct {
	kind
	endpoints
	mac        mlx5.MAC
	sourcePort uint16
	// destinationPort is that of the discard service unless it is set.
	destinationPort uint16
	id              uint16 // IPv4 only
	sequence        uint32 // TCP only
	push            bool   // TCP only
	payload         []byte
}

// unfinished is the frame as a TAP hands it over for offload: the TCP or UDP
// checksum field holds the sum of the pseudo-header.
func (p packet) unfinished() []byte {
	frame := make([]byte, p.headerLength(), p.headerLength()+len(p.payload))
	frame = append(frame, p.payload...)
	copy(frame, p.mac[:])
	copy(frame[6:], p.mac[:])
	ip, l4 := frame[ethernetLength:p.transportStart()], frame[p.transportStart():]
	addresses := slices.Concat(p.from.AsSlice(), p.to.AsSlice())
	// No router would forward a frame that went astray.
	const hopLimit, dontFragment = 1, 0x40
	if p.family == ipv4 {
		be.PutUint16(frame[12:], unix.ETH_P_IP)
		ip[0], ip[6], ip[8], ip[9] = 0x45, dontFragment, hopLimit, byte(p.transport)
		be.PutUint16(ip[2:], uint16(len(ip)+len(l4)))
		be.PutUint16(ip[4:], p.id)
		copy(ip[12:], addresses)
		be.PutUint16(ip[ipv4Checksum:], ^sum(0, ip))
	} else {
		be.PutUint16(frame[12:], unix.ETH_P_IPV6)
		ip[0], ip[6], ip[7] = 0x60, byte(p.transport), hopLimit
		be.PutUint16(ip[4:], uint16(len(l4)))
		copy(ip[8:], addresses)
	}

	be.PutUint16(l4, p.sourcePort)
	be.PutUint16(l4[2:], cmp.Or(p.destinationPort, discardPort))
	if p.transport == udp {
		be.PutUint16(l4[4:], uint16(len(l4)))
	} else {
		const words, window = 8, 512
		be.PutUint32(l4[4:], p.sequence)
		l4[12], l4[13] = words<<4, tcpAck
		if p.push {
			l4[13] |= tcpPush
		}
		be.PutUint16(l4[14:], window)
		copy(l4[20:], []byte{1, 1, 8, 10, 0, 0, 0, 2, 0, 0, 0, 1}) // two pads and the timestamps
	}
	be.PutUint16(frame[p.checksumAt():], sum(uint32(p.transport)+uint32(len(l4)), addresses))
	return frame
}

// finished is the frame as it belongs on a wire, before any padding.
func (p packet) finished() []byte {
	frame := p.unfinished()
	checksum := ^sum(0, frame[p.transportStart():])
	if checksum == 0 && p.transport == udp {
		checksum = 0xffff // zero would mean none
	}
	be.PutUint16(frame[p.checksumAt():], checksum)
	return frame
}

// segments is what segmentation makes of the packet.
func (p packet) segments(mss int) (frames [][]byte) {
	segment, left := p, len(p.payload)
	for segment.payload = range slices.Chunk(p.payload, mss) {
		left -= len(segment.payload)
		segment.push = p.push && left == 0
		frames = append(frames, segment.finished())
		segment.id++
		segment.sequence += uint32(mss)
	}
	return frames
}

// sum is the ones'-complement sum of RFC 1071. The card is checked against this
// plain form rather than against the data path's own.
func sum(total uint32, data []byte) uint16 {
	for i, b := range data {
		total += uint32(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}

func padded(frame []byte) []byte {
	return append(slices.Clip(frame), make([]byte, max(0, minFrame-len(frame)))...)
}
