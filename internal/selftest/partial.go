package selftest

import (
	"fmt"
	"slices"
)

// This file checks the LSO requests that hold only whole segments: those of UDP and of tunnels.

const (
	maxIPPacket = 65535
	// maxDatagrams is the most that a socket of Linux puts into one send.
	maxDatagrams = 128
	// leastDatagram fills a frame of IPv4 that needs no padding.
	leastDatagram = 18

	errNoRoomForTunnel untestable = "the MTU is too small for a tunnel"
)

// cut is the size and the number of the segments of one request.
type cut struct{ mss, count int }

// wholeCuts has the largest request behind so many bytes of headers, one of the most
// segments, and one of the fewest, whose length is odd.
func (l *loopback) wholeCuts(headers int) []cut {
	most := min(l.port.Features().MaxLSOPayload, maxIPPacket+ethernetLength-headers)
	mss := min(l.longest()-headers, most/2)
	return []cut{{mss, min(most/mss, maxDatagrams)}, {leastDatagram, min(most/leastDatagram, maxDatagrams)}, {leastDatagram + 1, 2}}
}

// firstSegment returns the packet with only so much of its payload.
func (p packet) firstSegment(mss int) packet {
	p.payload = p.payload[:mss]
	return p
}

// sumFirstSegmentToZero changes the payload so that a checksum comes out as 0, which UDP
// must send as 0xffff.
func (p packet) sumFirstSegmentToZero(mss int) {
	clear(p.payload[:2])
	copy(p.payload, p.firstSegment(mss).finished()[p.checksumAt():][:2])
}

func (t *Test) udpSegmentation() (string, error) {
	config, err := t.direct()
	if err != nil {
		return "", err
	}
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if !l.port.Features().UDPLSO {
			return "", errLacking
		}
		var requests, datagrams int
		err := l.forEachKind([]kind{udp4, udp6}, func() error {
			var probes []probe
			headers := l.kind.headerLength()
			for _, c := range l.wholeCuts(headers) {
				p := l.packet(headers + c.mss*c.count)
				p.sumFirstSegmentToZero(c.mss)
				frame := slices.Concat(p.firstSegment(c.mss).unfinished(), p.payload[c.mss:])
				probes = append(probes, probe{frame: frame, headerLength: headers, mss: uint16(c.mss), checksum: true, want: p.segments(c.mss)})
			}
			arrivals, err := l.exchange(probes)
			requests, datagrams = requests+len(probes), datagrams+len(arrivals)
			return err
		})
		return fmt.Sprintf("%d sends of UDP over IPv4 and IPv6 became the right %d datagrams", requests, datagrams), err
	})
}

// tunnel is what carries a frame in UDP.
type tunnel struct {
	name     string
	port     uint16
	header   []byte
	checksum bool
}

// tunnels has some that a card may know by their ports, and one that it can find only by
// the request's offsets.
var tunnels = []tunnel{
	{"VXLAN", 4789, vxlanHeader, true},
	{"VXLAN without a checksum", 4789, vxlanHeader, false},
	{"VXLAN to another port", discardPort, vxlanHeader, true},
	{"Geneve", 6081, geneveHeader, true},
	{"Geneve without a checksum", 6081, geneveHeader, false},
}

var (
	vxlanHeader  = []byte{0x08, 0, 0, 0, 0, 0, 1, 0}                                  // RFC 7348
	geneveHeader = []byte{2, 0, 0x65, 0x58, 0, 0, 1, 0, 0xff, 0xff, 0, 1, 0, 0, 0, 0} // RFC 8926, with an experimental option
)

// wrap returns a finished frame in the tunnel.
func (t tunnel) wrap(outer packet, inner []byte) []byte {
	outer.destinationPort, outer.payload = t.port, slices.Concat(t.header, inner)
	frame := outer.finished()
	if !t.checksum {
		be.PutUint16(frame[outer.checksumAt():], 0)
	}
	return frame
}

// probe asks for the inner packet's segments, or for its checksum if it has only one.
func (t tunnel) probe(outer, inner packet, mss int) probe {
	first, wrapping := inner.firstSegment(mss), outer.headerLength()+len(t.header)
	p := probe{
		frame:    slices.Concat(t.wrap(outer, first.finished())[:wrapping], first.unfinished(), inner.payload[mss:]),
		checksum: true, innerIP: uint8(wrapping + ethernetLength),
	}
	if len(inner.payload) > mss {
		p.headerLength, p.mss = wrapping+inner.headerLength(), uint16(mss)
	}
	for _, segment := range inner.segments(mss) {
		p.want = append(p.want, t.wrap(outer, segment))
		outer.id++
	}
	return p
}

// tunnelProbes has the requests for one kind of packet in a tunnel, and two single frames.
func (l *loopback) tunnelProbes(t tunnel, inside kind) (probes []probe, err error) {
	headers := l.kind.headerLength() + len(t.header) + inside.headerLength()
	if l.longest() <= headers+leastDatagram {
		return nil, errNoRoomForTunnel
	}
	cuts := []cut{{min(l.longest()-headers, maxIPPacket/4), 3}}
	if inside == tcp4 { // one kind is enough for the long requests
		cuts = l.wholeCuts(headers)
	}
	for _, c := range append(cuts, cut{l.longest() - headers, 1}, cut{leastDatagram + 1, 1}) {
		inner := l.packetOf(inside, inside.headerLength()+c.mss*c.count)
		inner.push = true
		if inside.transport == udp {
			inner.sumFirstSegmentToZero(c.mss)
		}
		probes = append(probes, t.probe(l.packet(0), inner, c.mss))
	}
	return probes, nil
}

func (t *Test) tunnelSegmentation() (string, error) {
	config, err := t.direct()
	if err != nil {
		return "", err
	}
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if !l.port.Features().TunnelLSO {
			return "", errLacking
		}
		if err := t.need(checkChecksums); err != nil {
			return "", err
		}
		var requests, frames int
		err := l.forEachKind([]kind{udp4, udp6}, func() error {
			for _, tunnel := range tunnels {
				for _, inside := range allKinds {
					probes, err := l.tunnelProbes(tunnel, inside)
					if err != nil {
						return err
					}
					arrivals, err := l.exchange(probes)
					if err != nil {
						return fmt.Errorf("%s inside %s: %w", inside, tunnel.name, err)
					}
					requests, frames = requests+len(probes), frames+len(arrivals)
				}
			}
			return nil
		})
		return fmt.Sprintf("%d sends inside VXLAN and Geneve became the right %d frames", requests, frames), err
	})
}
