package offload

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

var (
	noOffloads   = Card{}
	checksumCard = Card{Checksum: true}
	tcpCard      = Card{Checksum: true, MaxLSOPayload: 256 << 10, MaxLSOHeader: 192}
	fullCard     = Card{Checksum: true, MaxLSOPayload: 256 << 10, MaxLSOHeader: 192, UDP: true, Tunnels: true}
	allCards     = []Card{
		noOffloads, checksumCard, fullCard, {Checksum: true, MaxLSOPayload: 4000, MaxLSOHeader: 66, UDP: true, Tunnels: true},
		tcpCard, {Checksum: true, MaxLSOPayload: 4000, MaxLSOHeader: 130, Tunnels: true},
	}
)

// decoded is a TCP or UDP frame as gopacket reads it.
type decoded struct {
	link []byte // Ethernet header and tags
	ip   interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	l4 interface {
		gopacket.TransportLayer
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}
}

// decode accepts only an unfragmented packet whose TCP or UDP header follows the IP header.
func decode(frame []byte) (d decoded, err error) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	for _, layer := range packet.Layers() {
		switch layer := layer.(type) {
		case *layers.Ethernet, *layers.Dot1Q:
			d.link = append(d.link, layer.LayerContents()...)
			continue
		case *layers.IPv4:
			d.ip = layer
			continue
		case *layers.IPv6:
			d.ip = layer
			continue
		case *layers.TCP:
			d.l4 = layer
		case *layers.UDP:
			d.l4 = layer
		default:
			return d, fmt.Errorf("found %v before TCP or UDP", layer.LayerType())
		}
		return d, d.l4.SetNetworkLayerForChecksum(d.ip)
	}
	return d, errors.New("found no TCP or UDP")
}

// finish encodes the headers around payload, with new lengths and checksums.
func (d decoded) finish(payload []byte) []byte {
	return slices.Concat(d.link, encode(finished, d.ip, d.l4, gopacket.Payload(payload)))
}

// transmit does with a send what a card would, and refuses what a card cannot do.
func transmit(card Card, send Send) (wire [][]byte, err error) {
	frame := slices.Concat(send.Header, send.Payload)
	if !send.Checksum && send.MSS == 0 {
		return [][]byte{frame}, nil
	}
	if isPartial(send) {
		return transmitPartial(card, send)
	}
	d, err := decode(frame)
	switch {
	case err != nil:
		return nil, err
	case !card.Checksum || !send.Checksum || len(d.link) > 18:
		return nil, fmt.Errorf("no checksum offload for %d bytes of link header on %+v", len(d.link), card)
	case send.MSS == 0:
		return [][]byte{d.finish(d.l4.LayerPayload())}, nil
	}

	tcp, ok := d.l4.(*layers.TCP)
	switch {
	case !ok || tcp.CWR || tcp.SYN || tcp.RST || tcp.URG:
		return nil, errors.New("LSO is for plain TCP")
	case !bytes.Equal(tcp.Payload, send.Payload) || len(send.Payload) <= int(send.MSS):
		return nil, errors.New("LSO needs exactly the headers, and more than one segment")
	case len(send.Header) > card.MaxLSOHeader || len(send.Payload) > card.MaxLSOPayload:
		return nil, fmt.Errorf("LSO request beyond %+v", card)
	}
	fin, psh, left := tcp.FIN, tcp.PSH, len(send.Payload)
	for payload := range slices.Chunk(send.Payload, int(send.MSS)) {
		left -= len(payload)
		tcp.FIN, tcp.PSH = fin && left == 0, psh && left == 0
		wire = append(wire, d.finish(payload))
		tcp.Seq += uint32(len(payload))
		if ip, ok := d.ip.(*layers.IPv4); ok {
			ip.Id++
		}
	}
	return wire, nil
}

// drain collects the sends of a started frame, and checks the promises of Send.
func drain(t failer, s *Segmenter, frame []byte) (sends []Send) {
	t.Helper()
	end := 0
	for s.Pending() {
		send := *s.Next()
		at := cap(frame) - cap(send.Payload)
		if len(send.Payload) == 0 || at < end || at >= len(frame) || &frame[at] != &send.Payload[0] {
			t.Fatalf("payload %d is not the next part of the frame", len(sends))
		}
		if len(send.Header) > MaxHeaderLen {
			t.Fatalf("header of %d bytes", len(send.Header))
		}
		end = at + len(send.Payload)
		send.Header = slices.Clone(send.Header)
		sends = append(sends, send)
	}
	if end != len(frame) {
		t.Fatalf("sends end at byte %d of %d", end, len(frame))
	}
	return sends
}

const largestMTU = 65535

// toWire takes a copy of frame through a Segmenter and a card.
func toWire(t failer, card Card, h VirtioHeader, frame []byte) (wire [][]byte, sends []Send) {
	t.Helper()
	frame = slices.Clone(frame)
	s := NewSegmenter(card)
	if v := s.Start(h, frame, largestMTU); v != Accepted {
		t.Fatalf("verdict %v for header %x", v, h)
	}
	sends = drain(t, s, frame)
	for _, send := range sends {
		frames, err := transmit(card, send)
		if err != nil {
			t.Fatalf("the card refuses a send: %v", err)
		}
		wire = append(wire, frames...)
	}
	if total := len(slices.Concat(wire...)); s.Segments() != len(wire) || s.WireBytes() != total {
		t.Fatalf("counted %d frames and %d bytes, sent %d and %d", s.Segments(), s.WireBytes(), len(wire), total)
	}
	return wire, sends
}
