package offload

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/rings"
)

var mergeAll = Merging{TCP: true, UDP: true}

func batch(c *Coalescer, m Merging, cardVerified bool, frames [][]byte) []Packet {
	c.Reset(m)
	var buffer [256]rings.Frame
	received := buffer[:0]
	for _, frame := range frames {
		if received = append(received, rings.Frame{Data: frame}); cardVerified {
			received[len(received)-1].Flags = rings.ChecksumGood
		}
	}
	// The short way is taken wherever it can be, as in the pump.
	for len(received) != 0 {
		c.Add(received[0].Data, cardVerified)
		received = received[1+c.Follow(received[1:]):]
	}
	return c.Packets()
}

// written returns a packet as the TAP gets it.
func written(p Packet) (VirtioHeader, []byte) {
	all := slices.Concat(p.Pieces...)
	return VirtioHeader(all), all[VirtioHeaderLen:]
}

// coalesce runs one batch and checks what must hold for any: the frames are not
// changed, each is in one packet, and each packet gives its frames back.
func coalesce(t failer, m Merging, cardVerified bool, frames [][]byte) []Packet {
	t.Helper()
	copies := make([][]byte, len(frames))
	for i, frame := range frames {
		copies[i] = slices.Clone(frame)
	}
	packets := batch(NewCoalescer(len(frames)), m, cardVerified, copies)
	wantFrames(t, copies, frames)

	for _, p := range packets {
		var want [][]byte
		for _, i := range p.Frames {
			if copies[i] == nil && frames[i] != nil {
				t.Fatalf("frame %d is there twice", i)
			}
			want, copies[i] = append(want, frames[i]), nil
		}
		if bytes := len(slices.Concat(want...)); p.Bytes != bytes {
			t.Fatalf("a packet stands for %d bytes, want %d", p.Bytes, bytes)
		}
		h, frame := written(p)
		if len(want) == 1 {
			if h != (VirtioHeader{}) && h != (VirtioHeader{byte(DataValid)}) {
				t.Fatalf("a single frame has header %x", h)
			}
			wantFrames(t, [][]byte{frame}, want)
			continue
		}
		if big := len(frame) > 65535; big != p.IsBig() || big && !m.IsBig() || len(p.Pieces) > 1024 || h.Flags()&^TunnelChecksum != NeedsChecksum {
			t.Fatalf("merged %d bytes in %d pieces, with header %x", len(frame), len(p.Pieces), h)
		}
		wire, _ := toWire(t, noOffloads, h, frame)
		for i := range min(len(wire), len(want)) {
			adoptNegativeZero(wire[i], want[i])
			if h.GSOType().InTunnel() && len(wire[i]) == len(want[i]) {
				adoptInnerNegativeZero(wire[i], want[i], &h)
			}
		}
		wantFrames(t, wire, want)
	}
	if i := slices.IndexFunc(copies, func(frame []byte) bool { return frame != nil }); i >= 0 {
		t.Fatalf("frame %d is lost", i)
	}
	return packets
}

// adoptNegativeZero hides the one difference that merging may make, here as in
// Linux: an IPv4 or TCP checksum sent as 0xffff comes back as its equal, 0.
func adoptNegativeZero(got, want []byte) {
	var l layout
	if l.parse(got) != transport || len(got) != len(want) {
		return
	}
	adopt := func(field int) {
		if get16(got, field) == 0 && get16(want, field) == 0xffff {
			put16(got, field, 0xffff)
		}
	}
	if !l.ipv6 {
		adopt(l.ip + ipv4Checksum)
	}
	if l.proto == protoTCP {
		adopt(l.checksumField())
	}
}

func adoptInnerNegativeZero(got, want []byte, h *VirtioHeader) {
	for _, field := range []int{int(h.InnerNetworkStart()) + ipv4Checksum, int(h.ChecksumStart()) + tcpChecksum} {
		if get16(got, field) == 0 && get16(want, field) == 0xffff {
			put16(got, field, 0xffff)
		}
	}
}

func wantGroups(t failer, packets []Packet, want string) {
	t.Helper()
	var groups [][]int
	for _, p := range packets {
		groups = append(groups, p.Frames)
	}
	if got := fmt.Sprint(groups); got != want {
		t.Fatalf("frames are grouped as %s, want %s", got, want)
	}
}

func TestMergingUndoesSegmentation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawPlain(t), minTCPSegment)
		segments := p.split(mss)
		packets := coalesce(t, mergeAll, rapid.Bool().Draw(t, "cardVerified"), framesOf(segments))
		if len(packets) != 1 {
			t.Fatalf("%d packets, want 1", len(packets))
		}
		if len(segments) == 1 {
			return
		}
		wantHeader, want := p.fromTAP(mss)
		wantHeader.SetHeaderLen(uint16(p.headerLen()))
		h, frame := written(packets[0])
		wantFrames(t, [][]byte{h[:], frame}, [][]byte{wantHeader[:], want})
	})
}

func TestTroubledFlowsStayWholeAndInOrder(t *testing.T) {
	type arrival struct {
		frame   []byte
		flow    int
		damaged bool
	}
	rapid.Check(t, func(t *rapid.T) {
		var flows [][]spec
		for port := range rapid.Uint16Range(1, 4).Draw(t, "flows") {
			p, mss := drawPayload(t, drawAny(t), 1)
			p.port = port
			flows = append(flows, p.split(mss))
		}
		var arrivals []arrival
		var frames [][]byte
		for _, flow := range rapid.SliceOfN(rapid.IntRange(0, len(flows)-1), 20, 80).Draw(t, "order") {
			if len(flows[flow]) == 0 {
				continue
			}
			p := flows[flow][0]
			a, advance := arrival{frame: p.frame(), flow: flow}, 1
			switch rapid.IntRange(0, 24).Draw(t, "trouble") {
			case 10: // a duplicate follows
				advance = 0
			case 11: // the next one is lost
				advance = min(2, len(flows[flow]))
			case 12:
				a.frame[len(a.frame)-1-rapid.IntRange(0, len(p.payload)-1).Draw(t, "byte")] ^= 0x10
				a.damaged = true
			case 13:
				a.frame = append(a.frame, 0, 0, 0)
			case 14:
				p.payload = nil
				a.frame, advance = p.frame(), 0
			case 15:
				p.ipFlags, advance = layers.IPv4MoreFragments, 0
				a.frame = p.frame()
			}
			arrivals, frames, flows[flow] = append(arrivals, a), append(frames, a.frame), flows[flow][advance:]
		}

		latest := map[int]int{}
		for _, p := range coalesce(t, mergeAll, false, frames) {
			h, _ := written(p)
			for _, i := range p.Frames {
				a := arrivals[i]
				if i < latest[a.flow] {
					t.Fatalf("frame %d overtook frame %d", latest[a.flow], i)
				}
				latest[a.flow] = i
				if a.damaged && h.Flags() != 0 {
					t.Fatalf("damaged frame %d is vouched for by %x", i, h)
				}
			}
		}
	})
}

// Each change is made to the middle one of five segments.
func TestWhatEndsARun(t *testing.T) {
	const (
		alone  = "[[0 1] [2] [3 4]]"
		isLast = "[[0 1 2] [3 4]]"
	)
	tcpKinds := []string{"TCPv4", "TCPv6"}
	for name, tc := range map[string]struct {
		kinds  []string
		change func(p *spec)
		want   string
	}{
		"nothing":         {nil, func(*spec) {}, "[[0 1 2 3 4]]"},
		"MAC":             {nil, func(p *spec) { p.dstMAC = net.HardwareAddr{2, 0, 0, 0, 0, 9} }, alone},
		"VLAN":            {nil, func(p *spec) { p.vlans = []uint16{6} }, alone},
		"no VLAN":         {nil, func(p *spec) { p.vlans = nil }, alone},
		"address":         {[]string{"TCPv4", "TCPv6", "UDPv4"}, func(p *spec) { p.host++ }, alone},
		"address, no gap": {[]string{"UDPv6"}, func(p *spec) { p.host++ }, "[[0 1 3 4] [2]]"},
		"congestion mark": {nil, func(p *spec) { p.class = 3 }, alone},
		"hop limit":       {nil, func(p *spec) { p.hops++ }, alone},
		"IP options":      {nil, func(p *spec) { p.ipOptions = 1 }, alone},
		"no payload":      {nil, func(p *spec) { p.payload = nil }, alone},
		"ID":              {[]string{"TCPv4", "UDPv4"}, func(p *spec) { p.id += 9 }, alone},
		"DF":              {[]string{"TCPv4", "UDPv4"}, func(p *spec) { p.ipFlags = layers.IPv4DontFragment }, alone},
		"flow label":      {[]string{"TCPv6", "UDPv6"}, func(p *spec) { p.flowLabel++ }, alone},
		"shorter":         {nil, func(p *spec) { p.payload = p.payload[1:] }, isLast},
		"longer TCP":      {tcpKinds, func(p *spec) { *p = p.with(101) }, alone},
		"longer UDP":      {[]string{"UDPv4", "UDPv6"}, func(p *spec) { *p = p.with(101) }, "[[0 1] [2 3] [4]]"},
		"sequence":        {tcpKinds, func(p *spec) { p.seq++ }, alone},
		"acknowledgement": {tcpKinds, func(p *spec) { p.ack++ }, alone},
		"window":          {tcpKinds, func(p *spec) { p.window++ }, alone},
		"urgent pointer":  {tcpKinds, func(p *spec) { p.urgent++ }, alone},
		"option value":    {tcpKinds, func(p *spec) { p.tcpOption = []byte{0, 1} }, alone},
		"option length":   {tcpKinds, func(p *spec) { p.tcpOption = nil }, alone},
		"ECE":             {tcpKinds, func(p *spec) { p.flags = tcpECE }, alone},
		"CWR":             {tcpKinds, func(p *spec) { p.flags = tcpCWR }, alone},
		"PSH":             {tcpKinds, func(p *spec) { p.flags = tcpPSH }, isLast},
		"FIN":             {tcpKinds, func(p *spec) { p.flags = tcpFIN }, isLast},
	} {
		for kind, p := range kinds {
			if tc.kinds != nil && !slices.Contains(tc.kinds, kind) {
				continue
			}
			t.Run(name+"/"+kind, func(t *testing.T) {
				p.vlans, p.tcpOption = []uint16{5}, []byte{0, 0}
				segments := p.with(500).split(100)
				tc.change(&segments[2])
				wantGroups(t, coalesce(t, mergeAll, true, framesOf(segments)), tc.want)
			})
		}
	}
}

func TestWhatIsNeverMerged(t *testing.T) {
	// each returns three consecutive segments of p, after a change to every one.
	each := func(p spec, change func(p *spec)) [][]byte {
		segments := p.with(24).split(8)
		for i := range segments {
			change(&segments[i])
		}
		return framesOf(segments)
	}
	three := func(p spec) [][]byte { return each(p, func(*spec) {}) }
	flagged := func(flags uint8) [][]byte { return each(spec{}, func(p *spec) { p.flags = flags }) }
	padded, zeroUDP := three(spec{udp: true}), three(spec{udp: true})
	for i := range 3 {
		padded[i] = append(padded[i], make([]byte, 60-len(padded[i]))...)
		clear(zeroUDP[i][40:42])
	}
	for name, frames := range map[string][][]byte{
		"padding":           padded,
		"no UDP checksum":   zeroUDP,
		"multicast UDP":     three(spec{udp: true, dstMAC: net.HardwareAddr{1, 0, 0x5e, 0, 0, 1}}),
		"IPv4 options":      three(spec{ipOptions: 1}),
		"extension headers": three(spec{ipv6: true, ipOptions: 1}),
		"fragments":         three(spec{ipFlags: layers.IPv4MoreFragments}),
		"reserved flag":     three(spec{ipFlags: layers.IPv4EvilBit}),
		"three tags":        three(spec{vlans: []uint16{1, 2, 3}}),
		"fixed ID":          each(spec{ipFlags: layers.IPv4DontFragment}, func(p *spec) { p.id = 0 }),
		"duplicate ACKs":    each(spec{}, func(p *spec) { p.seq, p.payload = 0, nil }),
		"SYN":               flagged(tcpSYN),
		"RST":               flagged(tcpRST),
		"URG":               flagged(tcpURG),
		"CWR":               flagged(tcpCWR),
		"PSH":               flagged(tcpPSH),
		"tiny TCP segments": framesOf(spec{}.with(21).split(7)),
		"runts":             {{}, noise(13), noise(14)},
	} {
		t.Run(name, func(t *testing.T) { wantGroups(t, coalesce(t, mergeAll, true, frames), "[[0] [1] [2]]") })
	}
}

func TestMergingIsChosenByProtocol(t *testing.T) {
	frames := framesOf(slices.Concat(spec{}.with(20).split(10), spec{udp: true}.with(20).split(10)))
	wantGroups(t, coalesce(t, Merging{}, true, frames), "[[0] [1] [2] [3]]")
	wantGroups(t, coalesce(t, Merging{TCP: true}, true, frames), "[[0 1] [2] [3]]")
	wantGroups(t, coalesce(t, Merging{UDP: true}, true, frames), "[[0] [1] [2 3]]")
}

func TestOnlyAFragmentHoldsOtherFlowsApart(t *testing.T) {
	p := spec{ipv6: true, udp: true}.with(50)
	fragment := spec{ipv6: true, udp: true, ipOptions: 1}.with(50).frame()
	fragment[20], fragment[57] = byte(layers.IPProtocolIPv6Fragment), 8
	arp := append(p.frame()[:12:12], 8, 6, 0, 1)
	wantGroups(t, coalesce(t, mergeAll, false, [][]byte{p.frame(), arp, p.frame()}), "[[0 2] [1]]")
	wantGroups(t, coalesce(t, mergeAll, false, [][]byte{p.frame(), fragment, p.frame()}), "[[0] [1] [2]]")
}

func TestNoFlippedBitIsVouchedFor(t *testing.T) {
	for name, p := range kinds {
		good := framesOf(p.with(27).split(9))
		for victim := range good {
			for bit := 14 * 8; bit < len(good[victim])*8; bit++ {
				frames := slices.Clone(good)
				frames[victim] = slices.Clone(good[victim])
				frames[victim][bit/8] ^= 1 << (bit % 8)
				for _, packet := range coalesce(t, mergeAll, false, frames) {
					if h, _ := written(packet); slices.Contains(packet.Frames, victim) && h.Flags() != 0 {
						t.Fatalf("%s: frame %d with bit %d flipped is vouched for by %x", name, victim, bit, h)
					}
				}
			}
		}
	}
}

func TestBothFormsOfAZeroTCPChecksumAreGood(t *testing.T) {
	for _, form := range []uint16{0, 0xffff} {
		segments := spec{}.with(40).split(20)
		segments[1] = segments[1].summingToZero()
		frames := framesOf(segments)
		put16(frames[1], 50, form)
		wantGroups(t, coalesce(t, mergeAll, false, frames), "[[0 1]]")
	}
}

func TestDataValid(t *testing.T) {
	good, zeroUDP := spec{udp: true}.with(30).frame(), spec{udp: true}.with(30).frame()
	clear(zeroUDP[40:42])
	for name, tc := range map[string]struct {
		frame        []byte
		cardVerified bool
		want         VirtioFlags
	}{
		"verified by the card": {good, true, DataValid},
		"and padded":           {append(spec{}.frame(), make([]byte, 6)...), true, DataValid},
		"left to the kernel":   {good, false, 0},
		"no UDP checksum":      {zeroUDP, true, 0},
		"truncated":            {good[:60], true, 0},
	} {
		if h, _ := written(coalesce(t, mergeAll, tc.cardVerified, [][]byte{tc.frame})[0]); h.Flags() != tc.want {
			t.Errorf("%s: flags %d, want %d", name, h.Flags(), tc.want)
		}
	}
}

func TestMergingLimits(t *testing.T) {
	for name, tc := range map[string]struct {
		segments []spec
		want     []int
	}{
		"UDP segments":   {spec{udp: true}.with(1300).split(10), []int{64, 64, 2}},
		"writev pieces":  {spec{}.with(1030 * 8).split(8), []int{1023, 7}},
		"65535 bytes":    {spec{}.with(65535 - 54).split(1460), []int{45}},
		"one byte more":  {spec{}.with(65536 - 54).split(1460), []int{44, 1}},
		"jumbo segments": {spec{ipv6: true}.with(80000).split(8000), []int{8, 2}},
	} {
		var got []int
		for _, p := range coalesce(t, mergeAll, false, framesOf(tc.segments)) {
			got = append(got, len(p.Frames))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: packets of %v frames, want %v", name, got, tc.want)
		}
	}
}

// interleaved returns n frames that take turns among flows.
func interleaved(p spec, flows, n int) (frames [][]byte) {
	for i := range n {
		p.port, p.id, p.seq = uint16(i%flows), uint16(i/flows), uint32(i/flows*len(p.payload))
		frames = append(frames, p.frame())
	}
	return frames
}

func TestManyFlowsAllMerge(t *testing.T) {
	for name, p := range kinds {
		if got := len(coalesce(t, mergeAll, false, interleaved(p.with(50), 128, 256))); got != 128 {
			t.Errorf("%s: %d packets for 128 flows", name, got)
		}
	}
}

func TestBatchesAreSeparate(t *testing.T) {
	c := NewCoalescer(2)
	frames := interleaved(spec{}.with(50), 1, 3)
	wantGroups(t, batch(c, mergeAll, true, frames[:2]), "[[0 1]]")
	wantGroups(t, batch(c, mergeAll, true, frames[2:]), "[[0]]")
	wantGroups(t, batch(c, mergeAll, true, nil), "[]")
	if got := len(batch(c, mergeAll, true, interleaved(spec{}.with(50), 100, 100))); got != 100 {
		t.Errorf("a batch above maxFrames gave %d packets, want 100", got)
	}
}

func TestCoalescerDoesNotAllocate(t *testing.T) {
	longestHeaders := spec{ipv6: true, vlans: []uint16{1, 2}, tcpOption: noise(38)}.with(200)
	for _, flows := range []int{1, 128, 256} {
		c, frames := NewCoalescer(256), interleaved(longestHeaders, flows, 256)
		if n := testing.AllocsPerRun(10, func() { batch(c, mergeAll, false, frames) }); n != 0 {
			t.Errorf("%d flows: %v allocations", flows, n)
		}
	}
}

func BenchmarkCoalesce(b *testing.B) {
	const batchLen, batches = 256, 4
	for _, bc := range []struct {
		name         string
		p            spec
		cardVerified bool
	}{
		{"64 bytes", spec{udp: true}.with(22), true},
		{"64 bytes, unverified", spec{udp: true}.with(22), false},
		{"1514 bytes", spec{}.with(1460), true},
		{"1514 bytes, unverified", spec{}.with(1460), false},
	} {
		for _, flows := range []int{1, 10, 1000} {
			b.Run(fmt.Sprintf("%s/%d flows", bc.name, flows), func(b *testing.B) {
				c, frames := NewCoalescer(batchLen), interleaved(bc.p, flows, batches*batchLen)
				for b.Loop() {
					for part := range slices.Chunk(frames, batchLen) {
						batch(c, mergeAll, bc.cardVerified, part)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(frames)), "ns/frame")
			})
		}
	}
}

func TestAZeroUDPChecksumInALongRunIsNotVouchedFor(t *testing.T) {
	frames := framesOf(spec{udp: true}.with(400).split(100))
	put16(frames[3], ethernetLen+ipv4Len+udpChecksum, 0)
	packets := batch(NewCoalescer(len(frames)), mergeAll, true, frames)
	if h, _ := written(packets[len(packets)-1]); len(packets) != 2 || h.Flags() != 0 {
		t.Errorf("got %d packets, the last with flags %d; want it apart, with none", len(packets), h.Flags())
	}
}
