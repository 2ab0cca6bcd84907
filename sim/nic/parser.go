package nic

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// This file finds the headers that a send request's offloads are for. The card's
// own parser knows VXLAN. For other tunnels a request says where the headers are,
// which is called the software parser (SWP).

// checksumFlags is cs_flags of struct mlx5_wqe_eth_seg, in Linux's mlx5/qp.h.
type checksumFlags byte

const (
	checksumInnerL3 checksumFlags = 0x10
	checksumInnerL4 checksumFlags = 0x20
	checksumL3      checksumFlags = 0x40
	checksumL4      checksumFlags = 0x80
)

// hintFlags is swp_flags of that struct.
type hintFlags byte

const (
	hintInnerIPv6 hintFlags = 0x01
	hintInnerUDP  hintFlags = 0x02
	hintOuterIPv6 hintFlags = 0x10
	hintOuterUDP  hintFlags = 0x20
)

// hints are what a request tells the software parser. The offsets are in bytes,
// and 0 for a header that is not named.
type hints struct {
	outerL4, outerL3, innerL4, innerL3 int
	flags                              hintFlags
}

// offloads are what a request asks of the card for each of its frames.
type offloads struct {
	checksums checksumFlags
	hints     hints
}

// readOffloads reads a WQE's Ethernet segment. Its offsets count 2-byte words, and
// not the bytes of a tag that the card inserts (mlx5e_tx_tunnel_accel).
func readOffloads(wqe []byte, inserted int) offloads {
	offset := func(i int) int {
		if words := int(wqe[wqeHints+i]); words != 0 {
			return 2*words + inserted
		}
		return 0
	}
	return offloads{checksumFlags(wqe[wqeChecksum]), hints{offset(0), offset(1), offset(2), offset(3), hintFlags(wqe[wqeHintFlags])}}
}

func (o *offloads) count(q *SQ) {
	if o.checksums&(checksumL4|checksumInnerL4) != 0 {
		q.ChecksumRequests++
	}
	if o.checksums&checksumInnerL4 != 0 {
		q.InnerChecksumRequests++
	}
}

// layout is where the headers of a request's frame are.
type layout struct {
	// Headers are those of the packet to cut or to sum: the inner one, if tunnelled.
	packet.Headers
	outer     packet.Headers
	tunnelled bool
	// reached says that a parser gets to that packet's TCP or UDP header.
	reached bool
	// byHints says that only the software parser does.
	byHints bool
	// seeded says that the card adds no pseudo-header to that checksum, and starts
	// from what its field holds.
	seeded bool
}

// offloadable reports whether the card's parser gets to a packet's TCP or UDP header.
func (c *Card) offloadable(h *packet.Headers) bool {
	return h.HasPorts() && (c.Config.Lenient.DeepParse || h.Tags < 2 && (h.Version == 4 || !h.Options))
}

// knowsVXLAN reports whether the card's own parser takes a packet for VXLAN. IANA's
// port needs no command (mlx5_vxlan_create).
func (c *Card) knowsVXLAN(frame []byte, h *packet.Headers) bool {
	port := h.UDPPort(frame)
	return c.Features.ParsesVXLAN && port != 0 && (port == packet.VXLANPort || slices.Contains(c.VXLANPorts, port))
}

// locate finds the headers that o is for, or rejects the request.
func (c *Card) locate(q *SQ, frame []byte, o *offloads) (layout, Syndrome) {
	outer := packet.Parse(frame)
	l := layout{Headers: outer, outer: outer, tunnelled: o.checksums&(checksumInnerL3|checksumInnerL4) != 0, reached: c.offloadable(&outer)}
	hinted := o.hints != hints{}
	var mistake string
	switch {
	case hinted && !q.TakesHints:
		mistake = "offsets for a software parser, which this queue lacks"
	case l.tunnelled && o.checksums&checksumL4 != 0:
		mistake = "the outer L4 checksum together with an inner checksum"
	case hinted:
		mistake = c.followHints(&l, frame, o)
	case l.tunnelled && !c.knowsVXLAN(frame, &outer):
		mistake = "an inner checksum without offsets, in a frame that is not VXLAN to a port that the card knows"
	case l.tunnelled:
		l.Headers = outer.InVXLAN(frame)
		l.reached = l.reached && c.offloadable(&l.Headers)
	}
	if mistake != "" {
		return l, c.Reject(q, SyndromeOperation, simctl.BadTunnel, "%s", mistake)
	}
	return l, 0
}

// followHints is the software parser. It returns what is wrong with the hints, if
// anything: a card would believe them, and spoil the frame.
func (c *Card) followHints(l *layout, frame []byte, o *offloads) string {
	given, outer := o.hints, &l.outer
	actual := hints{outerL3: outer.L3}
	if outer.Version == 6 {
		actual.flags |= hintOuterIPv6
	}
	if outer.Proto == packet.UDP {
		actual.outerL4, actual.flags = outer.L4, actual.flags|hintOuterUDP
	}
	var inner packet.Headers
	if given.innerL3 >= max(outer.L4, outer.Payload) {
		inner = packet.ParseIP(frame, given.innerL3)
	}
	if inner.Version != 0 {
		actual.innerL3 = inner.L3
	}
	if inner.Version == 6 {
		actual.flags |= hintInnerIPv6
	}
	// DPDK names the inner L4 header only for its checksum, and mlx5e not behind
	// extension headers, where a VLAN tag still adds its size.
	named := given.innerL4 > packet.TagBytes
	switch {
	case !named && (o.checksums&checksumInnerL4 == 0 || inner.Version == 6 && inner.Options):
		actual.innerL4 = given.innerL4
	case inner.Proto == packet.UDP:
		actual.innerL4, actual.flags = inner.L4, actual.flags|hintInnerUDP
	default:
		actual.innerL4 = inner.L4
	}
	switch {
	case outer.Version == 0 || outer.Fragment || l.tunnelled && inner.Version == 0:
		return fmt.Sprintf("offsets %+v, which lead to no whole IP packet", given)
	case given != actual:
		return fmt.Sprintf("offsets %+v for a frame that has %+v", given, actual)
	case !l.tunnelled:
		return ""
	}
	l.Headers, l.reached = inner, (named || c.Config.Lenient.DeepParse) && inner.HasPorts()
	// The software parser acts only where the card's own gets no further (DPDK's
	// txq_mbuf_to_swp). A card with this mode must know Geneve too, since mlx5e seeds no
	// checksum for it.
	l.byHints = !c.knowsVXLAN(frame, outer) && outer.UDPPort(frame) != packet.GenevePort
	l.seeded = l.byHints && c.Config.L4OnlyChecksums
	return ""
}
