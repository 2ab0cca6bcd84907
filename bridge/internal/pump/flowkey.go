package pump

import (
	"encoding/binary"
	"hash/maphash"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// lineIndex says in which line of a [fairQueue] a flow waits. TCP has the upper half, so
// that nothing else shares a line with a bulk transfer.
type lineIndex uint16

const linesPerKind = 256

func (i lineIndex) isTCP() bool { return i >= linesPerKind }

var lineSeed = maphash.MakeSeed()

// flowKey is what the frames of one flow have in common.
type flowKey struct {
	addresses [32]byte
	ports     [4]byte
	protocol  uint16
	etherType uint16
}

// Offsets and fields of IPv4 (RFC 791) and of IPv6's fragment header (RFC 8200).
const (
	ipv4ID, ipv4Fragment, ipv4Addresses        = 4, 6, 12
	ipv4MoreFragments, ipv4OffsetMask          = 0x2000, 0x1fff
	ipv6Addresses                              = 8
	fragmentOffset, fragmentLowID, fragmentLen = 2, 6, 8
)

// fragment says which part of a datagram a frame is. It is zero for a whole one.
type fragment struct {
	first, later bool
	// id is the lower 16 bits of the datagram's.
	id uint16
}

// classifier finds the line of each read of one queue. The zero value is ready for use.
type classifier struct {
	// Only a datagram's first fragment has its ports, so its line is kept by its ID. Other
	// senders' frames may come before the rest, but seldom many.
	datagrams [64]lineIndex
}

func (c *classifier) lineOf(read []byte) lineIndex {
	if len(read) < offload.VirtioHeaderLen+ethernetHeader {
		return 0
	}
	key, part := keyOf(read[offload.VirtioHeaderLen:])
	ofDatagram := &c.datagrams[int(part.id)%len(c.datagrams)]
	if part.later {
		return *ofDatagram
	}
	index := lineIndex(maphash.Comparable(lineSeed, key) % linesPerKind)
	if key.protocol == unix.IPPROTO_TCP {
		index += linesPerKind
	}
	if part.first {
		*ofDatagram = index
	}
	return index
}

// keyOf takes a frame of at least an Ethernet header.
func keyOf(frame []byte) (key flowKey, part fragment) {
	tags := guard.ReadTags(frame)
	key.etherType = tags.EtherType
	var transport []byte
	switch packet := frame[tags.Start:]; {
	case tags.EtherType == unix.ETH_P_IP && len(packet) >= ipv4Len:
		copy(key.addresses[:], packet[ipv4Addresses:ipv4Len])
		key.protocol, transport = uint16(packet[ipv4Protocol]), packet[min(4*int(packet[0]&0x0f), len(packet)):]
		field := binary.BigEndian.Uint16(packet[ipv4Fragment:])
		if later := field&ipv4OffsetMask != 0; later || field&ipv4MoreFragments != 0 {
			part = fragment{!later, later, binary.BigEndian.Uint16(packet[ipv4ID:])}
		}
	case tags.EtherType == unix.ETH_P_IPV6 && len(packet) >= ipv6Len:
		copy(key.addresses[:], packet[ipv6Addresses:ipv6Len])
		key.protocol, transport = uint16(packet[ipv6NextHeader]), packet[ipv6Len:]
		if key.protocol == unix.IPPROTO_FRAGMENT && len(transport) >= fragmentLen {
			later := binary.BigEndian.Uint16(transport[fragmentOffset:])>>3 != 0
			part = fragment{!later, later, binary.BigEndian.Uint16(transport[fragmentLowID:])}
			key.protocol, transport = uint16(transport[0]), transport[fragmentLen:]
		}
	default:
		copy(key.addresses[:], frame[:etherTypeAt])
	}
	if key.protocol == unix.IPPROTO_TCP || key.protocol == unix.IPPROTO_UDP {
		copy(key.ports[:], transport)
	}
	return key, part
}
