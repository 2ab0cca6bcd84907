package pump

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// reach says who gets a multicast frame beside those whom its subject concerns.
type reach uint8

const (
	// toAll is broadcast, ARP's announcements, the groups of the local link, which a switch
	// floods too (RFC 4541), and the groups that are not IP's.
	toAll reach = iota
	// toMembers is an IP group, and toNeighbours a solicited-node group of IPv6. They go to
	// those who ask for all groups.
	toMembers
	toNeighbours
	// toHolders is an ARP request. It goes to those whose addresses are unknown.
	toHolders
	reaches
)

// subject is a group's MAC, or an IPv4 address with a bit that no MAC has. 0 is none.
type subject uint64

func groupSubject(mac mlx5.MAC) subject {
	return subject(binary.BigEndian.Uint32(mac[:]))<<16 | subject(binary.BigEndian.Uint16(mac[4:]))
}

func addressSubject(ip [4]byte) subject { return 1<<63 | subject(binary.BigEndian.Uint32(ip[:])) }

func (s subject) address() (ip [4]byte) {
	binary.BigEndian.PutUint32(ip[:], uint32(s))
	return ip
}

// topic is all that decides who gets a multicast frame.
type topic struct {
	subject subject
	reach   reach
	isARP   bool
	// vlan is that of the first tag which has one, and tags the number of such tags.
	// outer is the VLAN whose access ports get the frame, or 0.
	tags        uint8
	vlan, outer guard.VLAN
}

// Offsets in ARP, IPv4 and IPv6 packets.
const (
	arpOperation, arpSender, arpTarget, arpLen = 6, 14, 24, 28

	ipv4Protocol, ipv4Destination, ipv4Len   = 9, 16, 20
	ipv6NextHeader, ipv6Destination, ipv6Len = 6, 24, 40
)

// topicOf takes a multicast frame of at least an Ethernet header.
func topicOf(frame []byte) topic {
	tags := guard.ReadTags(frame)
	outer, _ := offload.OuterVLAN(frame)
	t := topic{tags: uint8(tags.Count), vlan: tags.VLAN, outer: guard.VLAN(outer)}
	packet, group := frame[tags.Start:], groupSubject(destinationOf(frame))
	switch {
	case group != broadcastGroup:
		t.subject, t.reach = group, reachOf(group, tags.EtherType, packet)
	case tags.EtherType == unix.ETH_P_ARP && len(packet) >= arpLen:
		const request = 1
		sender, target := [4]byte(packet[arpSender:]), [4]byte(packet[arpTarget:])
		t.subject, t.isARP = addressSubject(sender), true
		if binary.BigEndian.Uint16(packet[arpOperation:]) == request && sender != target {
			t.subject, t.reach = addressSubject(target), toHolders
		}
	}
	return t
}

// The MACs of IP's groups (RFC 1112, RFC 2464).
const (
	broadcastGroup subject = 0xffff_ffff_ffff
	ipv4Groups     subject = 0x0100_5e00_0000
	ipv6Groups     subject = 0x3333_0000_0000
	solicitedNodes subject = 0x3333_ff00_0000

	// Each NIC sends to these as it starts, and only routers listen.
	igmpRouters = ipv4Groups + 22
	mldRouters  = ipv6Groups + 22
	ipv6Routers = ipv6Groups + 2
)

func reachOf(group subject, etherType uint16, packet []byte) reach {
	switch {
	case group>>24 == solicitedNodes>>24:
		return toNeighbours
	case group>>23 != ipv4Groups>>23 && group>>32 != ipv6Groups>>32:
		return toAll
	case group == igmpRouters || group == mldRouters || group == ipv6Routers:
		return toMembers
	case group>>8 != ipv4Groups>>8 && group>>8 != ipv6Groups>>8:
		return toMembers
	// Groups of a wider scope have the same MACs as the link's.
	case etherType == unix.ETH_P_IP && len(packet) >= ipv4Len && binary.BigEndian.Uint16(packet[ipv4Destination:]) != 224<<8:
		return toMembers
	case etherType == unix.ETH_P_IPV6 && len(packet) >= ipv6Len && packet[ipv6Destination+1]&0x0f > 2:
		return toMembers
	}
	return toAll
}

// mayReportGroups is true of IGMP, and of MLD, which has hop-by-hop options (RFC 3810, 5).
// It takes a multicast frame of at least an Ethernet header.
func mayReportGroups(frame []byte) bool {
	tags := guard.ReadTags(frame)
	packet := frame[tags.Start:]
	return tags.EtherType == unix.ETH_P_IP && len(packet) >= ipv4Len && packet[ipv4Protocol] == unix.IPPROTO_IGMP ||
		tags.EtherType == unix.ETH_P_IPV6 && len(packet) >= ipv6Len && packet[ipv6NextHeader] == unix.IPPROTO_HOPOPTS
}
