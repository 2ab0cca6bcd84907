package vhostuser

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/test/rig"
)

// family is an IP version, named by its kind of large frame.
type family = frontend.GSO

const ipv4, ipv6 = frontend.GSOTCP4, frontend.GSOTCP6

var families = []family{ipv4, ipv6}

const (
	mss           = 1400
	tcpHeaderLen  = 20
	tcpChecksumAt = 16
)

// tcpData is some bytes of a TCP stream, which can be framed whole or in segments.
type tcpData struct {
	from, to string
	family   family
	payload  []byte
}

// newTCPData returns so many whole segments, and a short one.
func newTCPData(from, to string, f family, segments int) tcpData {
	payload := make([]byte, segments*mss+333)
	_, _ = rand.NewChaCha8([32]byte{byte(segments)}).Read(payload)
	return tcpData{from, to, f, payload}
}

func (d tcpData) tcpAt() int {
	if d.family == ipv4 {
		return 14 + 20
	}
	return 14 + 40
}

// frame has a part of the payload, and finished checksums.
func (d tcpData) frame(offset, length int) []byte {
	ethernet := &layers.Ethernet{SrcMAC: rig.MAC(d.from), DstMAC: rig.MAC(d.to), EthernetType: layers.EthernetTypeIPv6}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolTCP, SrcIP: net.ParseIP("fd00::1"), DstIP: net.ParseIP("fd00::2")}
	if d.family == ipv4 {
		ethernet.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{
			Version: 4, TTL: 64, Id: uint16(offset / mss), Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolTCP,
			SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{10, 0, 0, 2},
		}
	}
	tcp := &layers.TCP{SrcPort: 4000, DstPort: 5000, Seq: uint32(offset), Ack: 1, ACK: true, Window: 1000}
	_ = tcp.SetNetworkLayerForChecksum(ip) // it is IP
	buffer, options := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, ethernet, ip, tcp, gopacket.Payload(d.payload[offset:][:length])); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

// segments are what a wire carries.
func (d tcpData) segments() (all [][]byte) {
	for offset := 0; offset < len(d.payload); offset += mss {
		all = append(all, d.frame(offset, min(mss, len(d.payload)-offset)))
	}
	return all
}

// offloaded is a part of the payload as Linux leaves it to a NIC: its checksum is that of the pseudo-header.
func (d tcpData) offloaded(offset, length int) (frontend.Header, []byte) {
	frame, at := d.frame(offset, length), d.tcpAt()
	addresses := frame[at-2*net.IPv6len : at]
	if d.family == ipv4 {
		addresses = frame[at-2*net.IPv4len : at]
	}
	sum := uint32(layers.IPProtocolTCP) + uint32(len(frame)-at)
	for ; len(addresses) != 0; addresses = addresses[2:] {
		sum += uint32(binary.BigEndian.Uint16(addresses))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	binary.BigEndian.PutUint16(frame[at+tcpChecksumAt:], uint16(sum))
	header := frontend.Header{Flags: frontend.NeedsChecksum, ChecksumStart: uint16(at), ChecksumOffset: tcpChecksumAt}
	if length > mss {
		header.GSO, header.SegmentSize, header.HeaderLength = d.family, mss, uint16(at+tcpHeaderLen)
	}
	return header, frame
}

// sendOffloaded sends the data as one frame.
func (g *guest) sendOffloaded(d tcpData) {
	g.site.t.Helper()
	header, frame := d.offloaded(0, len(d.payload))
	g.site.Must(g.sendOn(0, header, frame))
}

// expectData fails unless the data comes next, in right frames of any size. It returns how many those are.
func (g *guest) expectData(d tcpData) (frames int) {
	t := g.site.t
	t.Helper()
	for offset := 0; offset < len(d.payload); frames++ {
		got := g.next("all of the TCP data")
		length := min(max(len(got.Frame)-d.tcpAt()-tcpHeaderLen, 0), len(d.payload)-offset)
		header, frame := d.offloaded(offset, length)
		if got.Header.Flags&frontend.NeedsChecksum == 0 && length <= mss {
			header, frame = frontend.Header{Flags: got.Header.Flags}, d.frame(offset, length)
		}
		if header.NumBuffers = got.Header.NumBuffers; length <= mss {
			header.HeaderLength = got.Header.HeaderLength // it means nothing then
		}
		if got.Header != header || !bytes.Equal(got.Frame, frame) {
			t.Fatalf("%s, at byte %d:\n got %+v, %d bytes, %.80x\nwant %+v, %d bytes, %.80x", g.name, offset, got.Header, len(got.Frame), got.Frame, header, len(frame), frame)
		}
		offset += length
	}
	return frames
}
