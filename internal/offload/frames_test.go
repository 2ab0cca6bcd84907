package offload

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/test/proptest"
)

func TestMain(m *testing.M) {
	check(proptest.SetDefaults(500))
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// noise returns the same n random bytes every time.
func noise(n int) []byte {
	b := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

var (
	senderMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	receiverMAC = net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

// spec describes a TCP or UDP packet for gopacket to encode. No code of the
// package under test takes part in that.
type spec struct {
	ipv6, udp bool
	dstMAC    net.HardwareAddr
	vlans     []uint16
	host      byte // sets the source address
	port      uint16
	dstPort   uint16 // of UDP; 0 stands for 30000

	class, hops uint8
	id          uint16
	ipFlags     layers.IPv4Flag
	flowLabel   uint32
	ipOptions   int  // 4-byte words in IPv4; 8-byte units of destination options in IPv6
	routed      bool // has a source route, so the IP header names only the next hop

	seq, ack       uint32
	window, urgent uint16
	flags          uint8  // besides ACK
	tcpOption      []byte // data of one option; its length is 2 modulo 4
	payload        []byte
}

const tcpECE = 0x40

func (p spec) addresses() (src, dst, nextHop net.IP) {
	if p.ipv6 {
		src, dst, nextHop = net.ParseIP("2001:db8::"), net.ParseIP("2001:db8:1::2"), net.ParseIP("2001:db8:2::3")
	} else {
		src, dst, nextHop = net.IP{192, 0, 2, 0}, net.IP{198, 51, 100, 2}, net.IP{198, 18, 0, 3}
	}
	src[len(src)-1] = 1 + p.host
	if !p.routed {
		nextHop = dst
	}
	return src, dst, nextHop
}

func (p spec) protocol() layers.IPProtocol {
	if p.udp {
		return layers.IPProtocolUDP
	}
	return layers.IPProtocolTCP
}

func encode(options gopacket.SerializeOptions, stack ...gopacket.SerializableLayer) []byte {
	buf := gopacket.NewSerializeBuffer()
	check(gopacket.SerializeLayers(buf, options, stack...))
	return buf.Bytes()
}

var finished = gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}

// transportBytes returns the TCP or UDP header and the payload.
func (p spec) transportBytes() []byte {
	src, dst, _ := p.addresses()
	var pseudo gopacket.NetworkLayer = &layers.IPv4{SrcIP: src, DstIP: dst}
	if p.ipv6 {
		pseudo = &layers.IPv6{SrcIP: src, DstIP: dst}
	}
	if p.udp {
		udp := &layers.UDP{SrcPort: layers.UDPPort(20000 + p.port), DstPort: layers.UDPPort(cmp.Or(p.dstPort, 30000))}
		check(udp.SetNetworkLayerForChecksum(pseudo))
		return encode(finished, udp, gopacket.Payload(p.payload))
	}
	has := func(flag uint8) bool { return p.flags&flag != 0 }
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(20000 + p.port), DstPort: 30000, Seq: p.seq, Ack: p.ack, Window: p.window, Urgent: p.urgent,
		ACK: true, FIN: has(tcpFIN), SYN: has(tcpSYN), RST: has(tcpRST), PSH: has(tcpPSH), URG: has(tcpURG), ECE: has(tcpECE), CWR: has(tcpCWR),
	}
	if p.tcpOption != nil {
		tcp.Options = []layers.TCPOption{{OptionType: 253, OptionData: p.tcpOption}}
	}
	check(tcp.SetNetworkLayerForChecksum(pseudo))
	return encode(finished, tcp, gopacket.Payload(p.payload))
}

func (p spec) ipBytes() []byte {
	src, dst, nextHop := p.addresses()
	body, next := p.transportBytes(), p.protocol()
	if !p.ipv6 {
		ip := &layers.IPv4{Version: 4, TOS: p.class, Id: p.id, Flags: p.ipFlags, TTL: 64 - p.hops, Protocol: next, SrcIP: src, DstIP: nextHop}
		nop := layers.IPv4Option{OptionType: 1, OptionLength: 1}
		ip.Options = slices.Repeat([]layers.IPv4Option{nop}, 4*p.ipOptions)
		if p.routed {
			ip.Options = append(ip.Options, nop, layers.IPv4Option{OptionType: 131, OptionLength: 7, OptionData: append([]byte{4}, dst...)})
		}
		return encode(finished, ip, gopacket.Payload(body))
	}
	if p.ipOptions > 0 {
		options := make([]byte, 8*p.ipOptions)
		options[0], options[1] = byte(next), byte(p.ipOptions-1)
		body, next = append(options, body...), layers.IPProtocolIPv6Destination
	}
	if p.routed {
		hopByHop := []byte{byte(layers.IPProtocolIPv6Routing), 0, 1, 4, 0, 0, 0, 0}
		body, next = slices.Concat(hopByHop, []byte{byte(next), 2, 2, 1, 0, 0, 0, 0}, dst, body), layers.IPProtocolIPv6HopByHop
	}
	ip := &layers.IPv6{Version: 6, TrafficClass: p.class, FlowLabel: p.flowLabel, HopLimit: 64 - p.hops, NextHeader: next, SrcIP: src, DstIP: nextHop}
	return encode(finished, ip, gopacket.Payload(body))
}

// frame returns the packet as it is on the wire, without padding.
func (p spec) frame() []byte {
	body, next := p.ipBytes(), layers.EthernetTypeIPv4
	if p.ipv6 {
		next = layers.EthernetTypeIPv6
	}
	for i, id := range slices.Backward(p.vlans) {
		body = encode(finished, &layers.Dot1Q{VLANIdentifier: id, Type: next}, gopacket.Payload(body))
		next = layers.EthernetTypeDot1Q
		if i < len(p.vlans)-1 {
			next = layers.EthernetTypeQinQ
		}
	}
	eth := &layers.Ethernet{SrcMAC: senderMAC, DstMAC: receiverMAC, EthernetType: next}
	if p.dstMAC != nil {
		eth.DstMAC = p.dstMAC
	}
	return encode(finished, eth, gopacket.Payload(body))[:14+len(body)]
}

func (p spec) headerLen() int {
	p.payload = nil
	return len(p.frame())
}

// fromTAP returns the packet as Linux hands it to a TAP with offloads: a seed in
// place of the checksum and, unless mss is 0, a request to segment it.
func (p spec) fromTAP(mss int) (VirtioHeader, []byte) {
	frame, length := p.frame(), len(p.transportBytes())
	start, offset, gso := len(frame)-length, 16, GSOTCPv4
	if p.udp {
		offset, gso = 6, GSOUDPL4
	} else if p.ipv6 {
		gso = GSOTCPv6
	}
	if !p.udp && p.flags&tcpCWR != 0 {
		gso |= GSOECN
	}
	src, dst, _ := p.addresses()
	pseudo := slices.Concat(src, dst, []byte{0, byte(p.protocol()), byte(length >> 8), byte(length)})
	binary.BigEndian.PutUint16(frame[start+offset:], naiveSum(pseudo))

	var h VirtioHeader
	h.SetFlags(NeedsChecksum)
	h.SetChecksumStart(uint16(start))
	h.SetChecksumOffset(uint16(offset))
	if mss != 0 {
		h.SetGSOType(gso)
		h.SetGSOSize(uint16(mss))
	}
	return h, frame
}

// split returns the segments that the packet should make.
func (p spec) split(mss int) []spec {
	if mss == 0 || len(p.payload) <= mss {
		return []spec{p}
	}
	var segments []spec
	next := p
	for payload := range slices.Chunk(p.payload, mss) {
		next.payload, next.flags = payload, next.flags&^(tcpFIN|tcpPSH)
		segments = append(segments, next)
		next.id, next.seq, next.flags = next.id+1, next.seq+uint32(mss), next.flags&^tcpCWR
	}
	segments[len(segments)-1].flags |= p.flags & (tcpFIN | tcpPSH)
	return segments
}

func framesOf(specs []spec) (frames [][]byte) {
	for _, p := range specs {
		frames = append(frames, p.frame())
	}
	return frames
}

// summingToZero changes the payload's first word so that the checksum comes out as 0.
func (p spec) summingToZero() spec {
	p.payload = append([]byte{0, 0}, p.payload[2:]...)
	at := 16
	if p.udp {
		at = 6
	}
	copy(p.payload, p.transportBytes()[at:at+2])
	return p
}

// kinds are the four plain packets.
var kinds = map[string]spec{"TCPv4": {}, "TCPv6": {ipv6: true}, "UDPv4": {udp: true}, "UDPv6": {ipv6: true, udp: true}}

func (p spec) with(payloadLen int) spec {
	p.payload = noise(payloadLen)
	return p
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 7).Draw(t, label) == 5 }

// drawPlain draws the headers of a flow that can be merged. Counters start near their wrap.
func drawPlain(t *rapid.T) spec {
	p := spec{
		ipv6:      rapid.Bool().Draw(t, "ipv6"),
		udp:       rapid.Bool().Draw(t, "udp"),
		vlans:     rapid.SliceOfN(rapid.Uint16Range(1, 4094), 0, 2).Draw(t, "vlans"),
		class:     rapid.Uint8().Draw(t, "class"),
		id:        -rapid.Uint16().Draw(t, "id"),
		ipFlags:   rapid.SampledFrom([]layers.IPv4Flag{0, layers.IPv4DontFragment}).Draw(t, "ipFlags"),
		flowLabel: rapid.Uint32Range(0, 1<<20-1).Draw(t, "flowLabel"),
		seq:       -rapid.Uint32().Draw(t, "seq"),
		ack:       rapid.Uint32().Draw(t, "ack"),
		window:    rapid.Uint16().Draw(t, "window"),
		flags:     rapid.Uint8().Draw(t, "flags") & (tcpFIN | tcpPSH | tcpECE),
	}
	if words := rapid.IntRange(0, 10).Draw(t, "tcpOptions"); words > 0 {
		p.tcpOption = noise(4*words - 2)
	}
	return p
}

// drawAny draws headers that may have any rare feature.
func drawAny(t *rapid.T) spec {
	p := drawPlain(t)
	p.routed = rarely(t, "routed")
	if rarely(t, "extended") {
		p.ipOptions = rapid.IntRange(1, 8).Draw(t, "ipOptions")
	}
	if rarely(t, "irregular") {
		p.flags |= rapid.SampledFrom([]uint8{tcpCWR, tcpSYN, tcpRST, tcpURG}).Draw(t, "flag")
		p.urgent = rapid.Uint16().Draw(t, "urgent")
	}
	return p
}

// drawPayload gives p up to 64 segments' worth of payload.
func drawPayload(t *rapid.T, p spec, smallestTCP int) (_ spec, mss int) {
	smallest := smallestTCP
	if p.udp {
		smallest = 1
	}
	mss = rapid.IntRange(smallest, 1300).Draw(t, "mss")
	full := rapid.IntRange(0, min(63, 64000/mss)).Draw(t, "full segments")
	return p.with(full*mss + rapid.IntRange(1, mss).Draw(t, "tail")), mss
}

func wantFrames(t failer, got, want [][]byte) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d frames, want %d", len(got), len(want))
	}
	for i := range want {
		if !bytes.Equal(got[i], want[i]) {
			t.Fatalf("frame %d of %d differs; its start:\n got (%d) %.160x\nwant (%d) %.160x", i, len(want), len(got[i]), got[i], len(want[i]), want[i])
		}
	}
}
