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
	ipv4Fragment, ipv4Addresses, ipv4OffsetMask = 6, 12, 0x1fff
	ipv6Addresses                               = 8
	fragmentOffset, fragmentLen                 = 2, 8
)

// classifier finds the line of each read of one queue. The zero value is ready for use.
type classifier struct {
	// Only a datagram's first fragment has its ports. The others come right behind it.
	latest lineIndex
}

func (c *classifier) lineOf(read []byte) lineIndex {
	if len(read) < offload.VirtioHeaderLen+ethernetHeader {
		return 0
	}
	key, laterFragment := keyOf(read[offload.VirtioHeaderLen:])
	if laterFragment {
		return c.latest
	}
	c.latest = lineIndex(maphash.Comparable(lineSeed, key) % linesPerKind)
	if key.protocol == unix.IPPROTO_TCP {
		c.latest += linesPerKind
	}
	return c.latest
}

// keyOf takes a frame of at least an Ethernet header.
func keyOf(frame []byte) (key flowKey, laterFragment bool) {
	tags := guard.ReadTags(frame)
	key.etherType = tags.EtherType
	var transport []byte
	switch packet := frame[tags.Start:]; {
	case tags.EtherType == unix.ETH_P_IP && len(packet) >= ipv4Len:
		copy(key.addresses[:], packet[ipv4Addresses:ipv4Len])
		key.protocol, transport = uint16(packet[ipv4Protocol]), packet[min(4*int(packet[0]&0x0f), len(packet)):]
		laterFragment = binary.BigEndian.Uint16(packet[ipv4Fragment:])&ipv4OffsetMask != 0
	case tags.EtherType == unix.ETH_P_IPV6 && len(packet) >= ipv6Len:
		copy(key.addresses[:], packet[ipv6Addresses:ipv6Len])
		key.protocol, transport = uint16(packet[ipv6NextHeader]), packet[ipv6Len:]
		if key.protocol == unix.IPPROTO_FRAGMENT && len(transport) >= fragmentLen {
			laterFragment = binary.BigEndian.Uint16(transport[fragmentOffset:])>>3 != 0
			key.protocol, transport = uint16(transport[0]), transport[fragmentLen:]
		}
	default:
		copy(key.addresses[:], frame[:etherTypeAt])
	}
	if key.protocol == unix.IPPROTO_TCP || key.protocol == unix.IPPROTO_UDP {
		copy(key.ports[:], transport)
	}
	return key, laterFragment
}
