package nic

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

const otherPort = 8472

// flow is a kind of traffic. Without an outer IP version it is in no tunnel.
type flow struct {
	tagged, udp      bool
	outer, inner     int
	port             uint16
	outerSum, hinted bool
	// options is how many bytes the tunnel's header has beyond 8.
	options int
}

func ipLayer(version, id int, protocol layers.IPProtocol) (ip interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}, kind layers.EthernetType, size int) {
	if version == 6 {
		return &layers.IPv6{Version: 6, NextHeader: protocol, SrcIP: net.ParseIP("2001:db8::1"), DstIP: net.ParseIP("2001:db8::2")}, layers.EthernetTypeIPv6, 40
	}
	return &layers.IPv4{Version: 4, Id: uint16(id), Protocol: protocol, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}}, layers.EthernetTypeIPv4, 20
}

// segment is built by another project's encoder. It comes with the places of its headers.
func (f flow) segment(t *testing.T, index int, last bool, payload []byte) (frame []byte, at hints) {
	var all []gopacket.SerializableLayer
	link := func(kind layers.EthernetType, tagged bool) int {
		ethernet := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: kind}
		if all = append(all, ethernet); !tagged {
			return 14
		}
		ethernet.EthernetType, all = layers.EthernetTypeDot1Q, append(all, &layers.Dot1Q{VLANIdentifier: 10, Type: kind})
		return 18
	}
	if f.outer != 0 {
		ip, kind, size := ipLayer(f.outer, 0xfffe+index, layers.IPProtocolUDP)
		udp := &layers.UDP{SrcPort: 50000, DstPort: layers.UDPPort(f.port)}
		_ = udp.SetNetworkLayerForChecksum(ip)
		at.outerL3 = link(kind, f.tagged)
		at.outerL4, at.innerL3 = at.outerL3+size, at.outerL3+size+16+f.options
		all = append(all, ip, udp, gopacket.Payload(counting(8+f.options)))
	}
	tcp := &layers.TCP{SrcPort: 1, DstPort: 2, Seq: uint32(index * testMSS), ACK: true, PSH: last}
	udp := &layers.UDP{SrcPort: 1, DstPort: 2}
	protocol, transport := layers.IPProtocolTCP, gopacket.SerializableLayer(tcp)
	if f.udp {
		protocol, transport = layers.IPProtocolUDP, udp
	}
	ip, kind, size := ipLayer(f.inner, 500+index, protocol)
	_, _ = tcp.SetNetworkLayerForChecksum(ip), udp.SetNetworkLayerForChecksum(ip)
	at.innerL3 += link(kind, f.tagged && f.outer == 0)
	at.innerL4 = at.innerL3 + size
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, append(all, ip, transport, gopacket.Payload(payload))...); err != nil {
		t.Fatal(err)
	}
	if f.outer != 0 && !f.outerSum {
		clear(buffer.Bytes()[at.outerL4+6:][:2])
	}
	return buffer.Bytes(), at
}

// request is a WQE before it is written.
type request struct {
	// segment is its Ethernet segment, up to the inline bytes.
	segment          [wqeInline]byte
	headers, payload []byte
	at               hints
	// checksum is where the inner TCP or UDP checksum is.
	checksum int
	// want is what a cable should carry.
	want [][]byte
}

// request asks for size bytes of payload as mlx5e would, with LSO if that is several
// segments. What the card must fill in is spoiled.
func (f flow) request(t *testing.T, size int) *request {
	r := &request{payload: counting(size)}
	for piece := range slices.Chunk(r.payload, testMSS) {
		frame, _ := f.segment(t, len(r.want), (len(r.want)+1)*testMSS >= size, piece)
		r.want = append(r.want, frame)
	}
	first := r.payload[:min(size, testMSS)]
	r.headers, r.at = f.segment(t, 0, true, first)
	r.headers, r.checksum = r.headers[:len(r.headers)-len(first)], r.at.innerL4+16
	if f.udp {
		r.checksum = r.at.innerL4 + 6
	}
	r.headers[r.checksum]++
	r.segment[wqeOpcode], r.segment[wqeChecksum] = opcodeSend, 0xc0
	if size > testMSS {
		r.segment[wqeOpcode], r.segment[wqeMSS+1] = opcodeLSO, testMSS
	}
	if f.inner == 4 {
		r.headers[r.at.innerL3+ipChecksum]++
	}
	if f.outer == 4 {
		r.headers[r.at.outerL3+ipChecksum]++
	}
	if f.outer != 0 {
		r.segment[wqeChecksum] = 0x70
	}
	if f.outer != 0 && size > testMSS {
		r.headers[r.at.outerL4+udpLength]++
	}
	if f.hinted {
		copy(r.segment[16:], []byte{byte(r.at.outerL4 / 2), byte(r.at.outerL3 / 2), byte(r.at.innerL4 / 2), byte(r.at.innerL3 / 2)})
		for flag, set := range map[byte]bool{0x01: f.inner == 6, 0x02: f.udp, 0x10: f.outer == 6, 0x20: true} {
			if set {
				r.segment[21] |= flag
			}
		}
	}
	return r
}

// sender is a card with one send queue.
type sender struct {
	*Card
	q      *SQ
	wire   *keptWire
	memory Memory
}

func newSender(t *testing.T, config simctl.Config) *sender {
	c, wire, cq, memory := newCard(t)
	c.Config, c.Features = config, featuresOf(config)
	c.port.takesTunnels, c.port.takesDatagrams = config.FastWire, 4
	q := &SQ{Owner: cq.Owner, CQ: cq, InsertsVLAN: true, TakesHints: c.Features.SoftwareParser}
	return &sender{c, q, wire, memory}
}

// send returns what the far end gets.
func (s *sender) send(r *request) [][]byte {
	wqe := slices.Concat(r.segment[:], r.headers)
	be.PutUint16(wqe[wqeInlineSize:], uint16(len(r.headers)))
	return s.post(wqe, r.payload)
}

func (s *sender) post(wqe, data []byte) [][]byte {
	wqe = append(wqe, make([]byte, -len(wqe)&15+SegmentBytes)...)
	putSegment(wqe[len(wqe)-SegmentBytes:], len(data), 0)
	s.memory.Write(0, data)
	wqe[wqeSize], s.wire.sent = byte(len(wqe)/SegmentBytes), nil
	s.executeWQE(s.q, wqe, true)
	s.sendTunnelRun()
	return s.wire.sent
}

func sameFrames(a, b [][]byte) bool { return slices.EqualFunc(a, b, bytes.Equal) }

func allFlows() (flows []flow) {
	for bits := range 16 {
		f := flow{tagged: bits&1 != 0, udp: bits&2 != 0, inner: 4 + bits&4/2}
		if f.outerSum = bits&8 != 0; !f.outerSum {
			flows = append(flows, f)
		}
		for _, f.outer = range []int{4, 6} {
			for _, f.port = range []uint16{packet.VXLANPort, packet.GenevePort} {
				f.options, f.hinted = 0, f.port != packet.VXLANPort
				if f.hinted {
					f.options = 200
				}
				flows = append(flows, f)
			}
		}
	}
	return flows
}

func TestCardCutsAndSumsAsAnEncoderWould(t *testing.T) {
	for _, f := range allFlows() {
		sizes := []int{testMSS - 1, 4 * testMSS}
		if !f.udp && !f.outerSum {
			sizes = append(sizes, 3*testMSS+33)
		}
		s := newSender(t, simctl.Config{})
		for _, size := range sizes {
			if r := f.request(t, size); !sameFrames(s.send(r), r.want) {
				t.Fatalf("%+v, %d bytes: sent\n%x, want\n%x", f, size, s.wire.sent, r.want)
			}
		}
		var udp, tunnelled uint64
		if f.udp {
			udp = 1
		}
		if f.outer != 0 {
			tunnelled = 1
		}
		if q := s.q; q.LSORequests != uint64(len(sizes)-1) || q.UDPLSORequests != udp || q.TunnelLSORequests != tunnelled*q.LSORequests || q.InnerChecksumRequests != tunnelled {
			t.Errorf("%+v: counted %+v", f, q.SendCounters)
		}
	}
}

func TestOffsetsLeaveOutAnInsertedTag(t *testing.T) {
	f := flow{outer: 4, inner: 6, port: otherPort, hinted: true}
	r := f.request(t, testMSS)
	f.tagged = true
	wqe := append(r.segment[:wqeInlineSize], insertTag>>8, 0, 0, 10)
	if got, want := newSender(t, simctl.Config{}).post(wqe, slices.Concat(r.headers, r.payload)), f.request(t, testMSS).want; !sameFrames(got, want) {
		t.Errorf("sent\n%x, want\n%x", got, want)
	}
}

func TestRequestsThatNoDriverMakes(t *testing.T) {
	udp := flow{udp: true, inner: 4}
	vxlan := flow{outer: 4, inner: 4, port: packet.VXLANPort, outerSum: true}
	hinted := flow{outer: 6, inner: 4, port: otherPort, hinted: true}
	type mistake struct {
		card   simctl.Config
		flow   flow
		change func(*request)
		want   simctl.ViolationKind
	}
	shorten, keep := func(r *request) { r.payload = r.payload[1:] }, func(*request) {}
	flags := func(to byte) func(*request) { return func(r *request) { r.segment[wqeChecksum] = to } }
	mistakes := map[string]mistake{
		"a short datagram":         {flow: udp, change: shorten, want: simctl.BadLSO},
		"another UDP length":       {flow: udp, change: func(r *request) { r.headers[r.at.innerL4+udpLength]++ }, want: simctl.BadLSO},
		"another IP length":        {flow: udp, change: func(r *request) { r.headers[r.at.innerL3+ipLength]++ }, want: simctl.BadLSO},
		"a tail under a checksum":  {flow: vxlan, change: shorten, want: simctl.BadLSO},
		"no inner flags":           {flow: vxlan, change: flags(0xc0), want: simctl.BadLSO},
		"no inner IP checksum":     {flow: vxlan, change: flags(0x60), want: simctl.BadLSO},
		"no outer IP checksum":     {flow: vxlan, change: flags(0x30), want: simctl.BadLSO},
		"both L4 checksums":        {flow: vxlan, change: flags(0xf0), want: simctl.BadTunnel},
		"an unknown port":          {flow: flow{outer: 4, inner: 4, port: otherPort}, change: keep, want: simctl.BadTunnel},
		"Geneve without offsets":   {flow: flow{outer: 4, inner: 4, port: packet.GenevePort}, change: keep, want: simctl.BadTunnel},
		"offsets on a ConnectX-4":  {simctl.Config{Profile: simctl.Old}, hinted, keep, simctl.BadTunnel},
		"offsets without a parser": {simctl.Config{NoSoftwareParser: true}, hinted, keep, simctl.BadTunnel},
	}
	for _, at := range []int{16, 17, 18, 19, 21} {
		for bit := range 8 {
			mistakes[fmt.Sprintf("bit %d of byte %d", bit, at)] = mistake{flow: hinted, change: func(r *request) { r.segment[at] ^= 1 << bit }, want: simctl.BadTunnel}
		}
	}
	for name, m := range mistakes {
		s, r := newSender(t, m.card), m.flow.request(t, 3*testMSS)
		m.change(r)
		if sent := s.send(r); len(sent) != 0 || len(s.violations) != 1 || s.violations[0].Kind != m.want {
			t.Errorf("%s: %d frames, and violations %v", name, len(sent), s.violations)
		}
		s.violations = nil
	}
}

func TestAddedPortIsVXLAN(t *testing.T) {
	s, r := newSender(t, simctl.Config{Profile: simctl.Old}), flow{outer: 6, inner: 4, port: otherPort}.request(t, 2*testMSS+33)
	if s.VXLANPorts = []uint16{otherPort}; !sameFrames(s.send(r), r.want) {
		t.Errorf("sent\n%x, want\n%x", s.wire.sent, r.want)
	}
}

// seed puts the pseudo-header of the first segment in the checksum field.
func (r *request) seed() *request {
	h := packet.ParseIP(r.want[0], r.at.innerL3)
	be.PutUint16(r.headers[r.checksum:], h.PseudoSum(r.want[0]))
	return r
}

func TestL4OnlyChecksumsNeedASeed(t *testing.T) {
	s := newSender(t, simctl.Config{L4OnlyChecksums: true})
	for port, needsSeed := range map[uint16]bool{otherPort: true, packet.VXLANPort: false, packet.GenevePort: false} {
		for _, size := range []int{testMSS - 1, 2*testMSS + 33} {
			r := flow{outer: 4, inner: 6, port: port, hinted: true}.request(t, size)
			if right := sameFrames(s.send(r), r.want); right == needsSeed {
				t.Errorf("port %d, %d bytes, no seed: right is %t", port, size, right)
			}
			if !sameFrames(s.send(r.seed()), r.want) {
				t.Errorf("port %d, %d bytes: sent\n%x, want\n%x", port, size, s.wire.sent, r.want)
			}
		}
	}
}

func TestEachLSOFaultSpoilsItsOwnKind(t *testing.T) {
	flows := map[simctl.Fault]flow{
		simctl.WrongLSO: {inner: 4}, simctl.WrongUDPLSO: {inner: 6, udp: true},
		simctl.WrongTunnelLSO: {outer: 4, inner: 4, port: packet.VXLANPort, outerSum: true},
	}
	for fault := range flows {
		for own, f := range flows {
			s, r := newSender(t, simctl.Config{}), f.request(t, 2*testMSS)
			_ = s.inject(fault, 0)
			sent := s.send(r)
			outer, inner := packet.Parse(sent[1]), packet.ParseIP(sent[1], r.at.innerL3)
			if sameFrames(sent, r.want) == (own == fault) || !outer.L4OK(sent[1]) || !inner.L4OK(sent[1]) {
				t.Errorf("%v on %+v: sent\n%x for\n%x", fault, f, sent, r.want)
			}
		}
	}
}

func TestFastWireCarriesRequestsWhole(t *testing.T) {
	for _, f := range allFlows() {
		s, r := newSender(t, simctl.Config{FastWire: true}), f.request(t, 4*testMSS)
		sent := s.send(r)
		if f.udp && f.outer != 0 {
			if len(sent) != len(r.want) {
				t.Errorf("%+v: the far end got %d frames", f, len(sent))
			}
			continue
		}
		if len(sent) != 1 || binary.NativeEndian.Uint16(sent[0][virtioGSOSize:]) != testMSS || s.Counters.Port.ToWire != 4 {
			t.Fatalf("%+v: the far end got %x", f, sent)
		}
		virtio, frame := sent[0][:virtioBytes], sent[0][virtioBytes:]
		if f.udp {
			whole, _ := f.segment(t, 0, true, r.payload)
			packet.FinishChecksum(frame, r.at.innerL4, 6)
			if virtio[virtioGSOType] != unix.VIRTIO_NET_HDR_GSO_UDP_L4 || !bytes.Equal(frame, whole) {
				t.Errorf("%+v: the far end got\n%x, want\n%x", f, sent[0], whole)
			}
			continue
		}
		var in ingress
		var cut [][]byte
		for in.frame = in.undoOffloads(virtio, frame); in.waiting(); in.advance() {
			cut = append(cut, slices.Clone(in.frame))
		}
		if !sameFrames(cut, r.want) || (virtio[virtioGSOType]&virtioTunnelIPv6 != 0) != (f.outer == 6) {
			t.Errorf("%+v: under %x it is cut into\n%x, want\n%x", f, virtio, cut, r.want)
		}
	}
}

func TestFastWireHidesNoWrongRequest(t *testing.T) {
	f := flow{outer: 6, inner: 6, port: otherPort, hinted: true, outerSum: true}
	wrongOuter := f.request(t, 3*testMSS).seed()
	wrongOuter.headers[wrongOuter.at.outerL4+6]++
	for name, r := range map[string]*request{
		"a wrong outer checksum": wrongOuter, "a wrong seed": f.request(t, 3*testMSS),
		"more datagrams than the far end takes": flow{inner: 4, udp: true}.request(t, 5*testMSS),
	} {
		want := newSender(t, simctl.Config{L4OnlyChecksums: true}).send(r)
		for i := range want {
			want[i] = slices.Concat(plainVirtio[:], want[i])
		}
		if got := newSender(t, simctl.Config{L4OnlyChecksums: true, FastWire: true}).send(r); len(got) < 3 || !sameFrames(got, want) {
			t.Errorf("%s: the far end got\n%x, want\n%x", name, got, want)
		}
	}
}

func TestSpoiledRequestsCrashNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i, f := range allFlows() {
		s := newSender(t, simctl.Config{FastWire: i%3 == 0, L4OnlyChecksums: true})
		for range 200 {
			r := f.request(t, []int{testMSS, 2 * testMSS}[random.IntN(2)])
			for _, part := range [][]byte{r.segment[wqeHints:wqeInlineSize], r.headers, r.headers} {
				part[random.IntN(len(part))] ^= byte(random.IntN(2) << random.IntN(8))
			}
			s.send(r)
		}
		if s.q.LSORequests == 0 || len(s.violations) == 0 {
			t.Errorf("%+v: %d requests were cut, with violations %v", f, s.q.LSORequests, s.violations)
		}
		s.violations = nil
	}
}
