package offload

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"
)

func TestSegmentsAreWhatGopacketEncodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawAny(t), 1)
		if rarely(t, "checksum only") {
			mss = 0
		}
		h, frame := p.fromTAP(mss)
		h.SetHeaderLen(rapid.Uint16().Draw(t, "hdr_len"))
		wire, _ := toWire(t, rapid.SampledFrom(allCards).Draw(t, "card"), h, frame)
		wantFrames(t, wire, framesOf(p.split(mss)))
	})
}

// work is what a frame's sends ask of the card.
type work struct {
	sends         int
	lso, checksum bool
}

func TestWhatIsLeftToTheCard(t *testing.T) {
	lso, checksums, nothing := work{1, true, true}, work{3, false, true}, work{3, false, false}
	limited := func(payload, header int) Card {
		return Card{Checksum: true, MaxLSOPayload: payload, MaxLSOHeader: header}
	}
	for name, tc := range map[string]struct {
		card Card
		p    spec
		mss  int
		want work
	}{
		"TCPv4":                 {fullCard, spec{}, 1000, lso},
		"TCPv6":                 {fullCard, spec{ipv6: true}, 1000, lso},
		"one tag":               {fullCard, spec{vlans: []uint16{1}}, 1000, lso},
		"IPv4 options":          {fullCard, spec{ipOptions: 10}, 1000, lso},
		"FIN, PSH and ECE":      {fullCard, spec{flags: tcpFIN | tcpPSH | tcpECE}, 1000, lso},
		"at the card's limits":  {limited(3000, 54), spec{}, 1000, lso},
		"payload beyond them":   {limited(2999, 54), spec{}, 1000, checksums},
		"header beyond them":    {limited(3000, 53), spec{}, 1000, checksums},
		"no LSO":                {checksumCard, spec{}, 1000, checksums},
		"UDP":                   {fullCard, spec{udp: true}, 1000, lso},
		"UDP with a tail":       {fullCard, spec{udp: true, ipv6: true, vlans: []uint16{1}}, 700, work{2, true, true}},
		"one whole datagram":    {fullCard, spec{udp: true}, 2000, work{2, false, true}},
		"125 datagrams":         {fullCard, spec{udp: true}, 24, work{1, true, true}},
		"130 datagrams":         {fullCard, spec{udp: true}, 23, work{131, false, true}},
		"no LSO for UDP":        {tcpCard, spec{udp: true}, 1000, checksums},
		"UDP, two tags":         {fullCard, spec{udp: true, vlans: []uint16{1, 2}}, 1000, nothing},
		"CWR":                   {fullCard, spec{flags: tcpCWR}, 1000, checksums},
		"SYN":                   {fullCard, spec{flags: tcpSYN}, 1000, checksums},
		"RST":                   {fullCard, spec{flags: tcpRST}, 1000, checksums},
		"URG":                   {fullCard, spec{flags: tcpURG}, 1000, checksums},
		"LSO without checksums": {Card{MaxLSOPayload: 3000, MaxLSOHeader: 54}, spec{}, 1000, nothing},
		"two tags":              {fullCard, spec{vlans: []uint16{1, 2}}, 1000, nothing},
		"three tags":            {fullCard, spec{vlans: []uint16{1, 2, 3}}, 1000, nothing},
		"extension header":      {fullCard, spec{ipv6: true, ipOptions: 1}, 1000, nothing},
		"source route":          {fullCard, spec{routed: true}, 1000, nothing},
		"one segment":           {fullCard, spec{}, 3000, work{1, false, true}},
		"checksum only":         {fullCard, spec{udp: true}, 0, work{1, false, true}},
		"checksum, two tags":    {fullCard, spec{vlans: []uint16{1, 2}}, 0, work{1, false, false}},
	} {
		t.Run(name, func(t *testing.T) {
			p := tc.p.with(3000)
			h, frame := p.fromTAP(tc.mss)
			wire, sends := toWire(t, tc.card, h, frame)
			wantFrames(t, wire, framesOf(p.split(tc.mss)))
			if got := (work{len(sends), sends[0].MSS != 0, sends[0].Checksum}); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if len(wire) == 1 && len(sends[0].Header) != 0 {
				t.Error("a frame that goes out whole has a Header")
			}
		})
	}
}

func TestFinishedFramesGoOutUntouched(t *testing.T) {
	wrongChecksum := spec{}.with(100).frame()
	wrongChecksum[99]++
	for _, frame := range [][]byte{wrongChecksum, noise(14), noise(1514)} {
		for _, flags := range []VirtioFlags{0, DataValid} {
			wire, _ := toWire(t, fullCard, VirtioHeader{byte(flags)}, frame)
			wantFrames(t, wire, [][]byte{frame})
		}
	}
}

func TestLargestFrames(t *testing.T) {
	for name, p := range kinds {
		largest := 14 + 65535 - p.headerLen()
		if p.ipv6 {
			largest += 40
		}
		sizes := []int{1399, 8900}
		if name == "TCPv4" {
			sizes = append(sizes, 1)
		}
		for _, mss := range sizes {
			t.Run(fmt.Sprint(name, "/", mss), func(t *testing.T) {
				p := p.with(largest)
				h, frame := p.fromTAP(mss)
				wire, _ := toWire(t, noOffloads, h, frame)
				wantFrames(t, wire, framesOf(p.split(mss)))
			})
		}
	}
}

func TestUDPChecksumIsNeverZero(t *testing.T) {
	for _, mss := range []int{0, 100} {
		p := spec{udp: true}.with(100).summingToZero()
		if mss != 0 {
			p.payload = append(p.payload, 1, 2, 3)
		}
		h, frame := p.fromTAP(mss)
		wire, _ := toWire(t, noOffloads, h, frame)
		if got := must(decode(wire[0])).l4.(*layers.UDP).Checksum; got != 0xffff {
			t.Errorf("mss %d: checksum %#x, want 0xffff", mss, got)
		}
	}
}

func TestSegmentingWithoutASeed(t *testing.T) {
	for _, card := range allCards {
		for _, mss := range []int{1000, 3000} {
			p := spec{}.with(2500)
			h, _ := p.fromTAP(mss)
			h.SetFlags(DataValid)
			h.SetChecksumStart(0)
			h.SetChecksumOffset(0)
			wire, _ := toWire(t, card, h, p.frame())
			wantFrames(t, wire, framesOf(p.split(mss)))
		}
	}
}

// tunnelled wraps inner in VXLAN as Linux does. The outer checksum is final: it
// counts on the inner one being finished later.
func tunnelled(inner spec) (h VirtioHeader, frame, want []byte) {
	h, partial := inner.fromTAP(0)
	outer := spec{udp: true, payload: encode(finished, &layers.VXLAN{ValidIDFlag: true, VNI: 7}, gopacket.Payload(inner.frame()))}
	want = outer.frame()
	wrapping := len(want) - len(partial)
	h.SetChecksumStart(h.ChecksumStart() + uint16(wrapping))
	return h, slices.Concat(want[:wrapping], partial), want
}

func TestInnerChecksumOfATunnel(t *testing.T) {
	for name, inner := range kinds {
		t.Run(name, func(t *testing.T) {
			h, frame, want := tunnelled(inner.with(333))
			wire, _ := toWire(t, fullCard, h, frame)
			wantFrames(t, wire, [][]byte{want})
		})
	}
}

func TestMTU(t *testing.T) {
	s := NewSegmenter(fullCard)
	for tags, largest := range []int{1514, 1518, 1518, 1518} {
		p := spec{vlans: make([]uint16, tags)}
		fits := largest - p.headerLen()
		for over, want := range []Verdict{Accepted, Oversize} {
			for _, size := range []struct{ payload, mss int }{{fits + over, 0}, {fits + over, 9000}, {9000, fits + over}} {
				h, frame := p.with(size.payload).fromTAP(size.mss)
				if got := s.Start(h, frame, 1500); got != want {
					t.Errorf("%d tags, %+v: %v, want %v", tags, size, got, want)
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	type lie func(h *VirtioHeader, frame []byte) []byte
	header := func(change func(h *VirtioHeader)) lie {
		return func(h *VirtioHeader, frame []byte) []byte { change(h); return frame }
	}
	gso := func(t GSOType) lie { return header(func(h *VirtioHeader) { h.SetGSOType(t) }) }
	start := func(n uint16) lie { return header(func(h *VirtioHeader) { h.SetChecksumStart(n) }) }
	offset := func(n uint16) lie { return header(func(h *VirtioHeader) { h.SetChecksumOffset(n) }) }
	cut := func(n int) lie { return func(_ *VirtioHeader, frame []byte) []byte { return frame[:n] } }
	poke := func(at int, b ...byte) lie {
		return func(_ *VirtioHeader, frame []byte) []byte { copy(frame[at:], b); return frame }
	}
	for name, tc := range map[string]struct {
		p    spec
		mss  int
		lie  lie
		want Verdict
	}{
		"empty":                    {spec{}, 0, cut(0), Runt},
		"13 bytes":                 {spec{}, 10, cut(13), Runt},
		"csum_start in the MACs":   {spec{}, 0, start(13), BadOffload},
		"csum_start past the end":  {spec{}, 0, start(0xffff), BadOffload},
		"field half past the end":  {spec{}, 0, offset(119), BadOffload},
		"offsets wrap 16 bits":     {spec{}, 0, offset(0xffff), BadOffload},
		"gso_size 0":               {spec{}, 10, header(func(h *VirtioHeader) { h.SetGSOSize(0) }), BadOffload},
		"UDP fragmentation":        {spec{udp: true}, 10, gso(3), BadOffload},
		"unknown type":             {spec{}, 10, gso(0x21), BadOffload},
		"ECN alone":                {spec{}, 10, gso(GSOECN), BadOffload},
		"ECN with UDP":             {spec{udp: true}, 10, gso(GSOUDPL4 | GSOECN), BadOffload},
		"IPv4 called IPv6":         {spec{}, 10, gso(GSOTCPv6), BadOffload},
		"IPv6 called IPv4":         {spec{ipv6: true}, 10, gso(GSOTCPv4), BadOffload},
		"TCP called UDP":           {spec{}, 10, gso(GSOUDPL4), BadOffload},
		"UDP called TCP":           {spec{udp: true}, 10, gso(GSOTCPv4), BadOffload},
		"inner csum_start":         {spec{}, 10, start(84), BadOffload},
		"wrong csum_offset":        {spec{}, 10, offset(6), BadOffload},
		"not IP":                   {spec{}, 10, poke(12, 8, 6), BadOffload},
		"wrong IP version":         {spec{}, 10, poke(14, 0x65), BadOffload},
		"short IP header":          {spec{}, 10, poke(14, 0x44), BadOffload},
		"IP length too short":      {spec{}, 10, poke(16, 0, 139), BadOffload},
		"truncated":                {spec{ipv6: true}, 10, cut(100), BadOffload},
		"fragment":                 {spec{}, 10, poke(20, 0x20), BadOffload},
		"short TCP header":         {spec{}, 10, poke(46, 0x40), BadOffload},
		"wrong UDP length":         {spec{udp: true}, 10, poke(38, 0, 18), BadOffload},
		"extension past the end":   {spec{ipv6: true, ipOptions: 1}, 10, poke(55, 255), BadOffload},
		"headers beyond the bound": {spec{ipv6: true, ipOptions: MaxHeaderLen / 8}, 10, poke(0), BadOffload},
	} {
		t.Run(name, func(t *testing.T) {
			s := NewSegmenter(fullCard)
			h, frame := tc.p.with(100).fromTAP(tc.mss)
			s.Start(h, slices.Clone(frame), 1500)
			frame = tc.lie(&h, frame)
			if got := s.Start(h, frame, 1500); got != tc.want || s.Pending() || s.Segments() != 0 {
				t.Errorf("%v with %d segments, want %v", got, s.Segments(), tc.want)
			}
		})
	}
}

func segmentAll(s *Segmenter, h VirtioHeader, frame []byte) (sends int) {
	s.Start(h, frame, 1500)
	for ; s.Pending(); sends++ {
		s.Next()
	}
	return sends
}

func TestSegmenterDoesNotAllocate(t *testing.T) {
	for name, p := range kinds {
		for _, card := range allCards {
			for _, mss := range []int{0, 100} {
				s := NewSegmenter(card)
				h, frame := p.with(1000).fromTAP(mss)
				sends := 0
				if n := testing.AllocsPerRun(10, func() { sends = segmentAll(s, h, frame) }); n != 0 || sends == 0 {
					t.Errorf("%s, %+v, mss %d: %v allocations for %d sends", name, card, mss, n, sends)
				}
			}
		}
	}
}

func BenchmarkSegment(b *testing.B) {
	for _, bc := range []struct {
		name string
		card Card
		p    spec
		mss  int
	}{
		{"64 bytes", fullCard, spec{udp: true}.with(22), 0},
		{"LSO", fullCard, spec{}.with(44 * 1460), 1460},
		{"UDP", fullCard, spec{udp: true}.with(44*1460 - 1), 1460},
		{"card checksums", checksumCard, spec{}.with(44 * 1460), 1460},
		{"all in software", noOffloads, spec{}.with(44 * 1460), 1460},
	} {
		b.Run(bc.name, func(b *testing.B) {
			s := NewSegmenter(bc.card)
			h, frame := bc.p.fromTAP(bc.mss)
			for b.Loop() {
				segmentAll(s, h, frame)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*s.Segments()), "ns/segment")
		})
	}
}
