package offload

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"
)

// tunnelSpec describes a packet in a tunnel. Of outer, only the headers count.
type tunnelSpec struct {
	outer, inner spec
	kind         TunnelKind
	id           byte
	optionWords  int // of Geneve
	noChecksum   bool
}

// everyTunnel has tunnels of one kind on the port that specs send to.
func everyTunnel(kind TunnelKind) Merging {
	return Merging{TCP: true, UDP: true, Tunnels: &Tunnels{{kind, 30000, false}, {kind, 30000, true}}}
}

// onItsPort gives the tunnel the port that is assigned to its kind.
func (p tunnelSpec) onItsPort() tunnelSpec {
	p.outer.dstPort = map[TunnelKind]uint16{VXLAN: 4789, Geneve: 6081}[p.kind]
	return p
}

func (p tunnelSpec) around(inner []byte) spec {
	p.outer.udp = true
	if p.kind == VXLAN {
		p.outer.payload = encode(finished, &layers.VXLAN{ValidIDFlag: true, VNI: uint32(p.id)}, gopacket.Payload(inner))
	} else {
		p.outer.payload = slices.Concat([]byte{byte(p.optionWords), 0, 0x65, 0x58, 0, 0, p.id, 0}, noise(4*p.optionWords), inner)
	}
	return p.outer
}

func (p tunnelSpec) frame() []byte {
	outer := p.around(p.inner.frame())
	frame := outer.frame()
	if p.noChecksum {
		put16(frame, outer.headerLen()-2, 0)
	}
	return frame
}

// fromTAP returns the packet as Linux hands it to a TAP with tunnel offloads.
func (p tunnelSpec) fromTAP(mss int) (VirtioHeader, []byte) {
	h, inner := p.inner.fromTAP(mss)
	outerHeader, frame := p.around(inner).fromTAP(0)
	wrapping := uint16(len(frame) - len(inner))
	h.SetChecksumStart(h.ChecksumStart() + wrapping)
	binary.LittleEndian.PutUint16(h[20:], outerHeader.ChecksumStart())
	binary.LittleEndian.PutUint16(h[22:], wrapping+uint16(14+4*len(p.inner.vlans)))
	h[1] |= map[bool]byte{false: 0x20, true: 0x40}[p.outer.ipv6]
	if p.noChecksum {
		put16(frame, int(outerHeader.ChecksumStart())+6, 0)
	} else {
		h[0] |= 8
	}
	return h, frame
}

// split returns the frames that the packet should make.
func (p tunnelSpec) split(mss int) (frames [][]byte) {
	for _, p.inner = range p.inner.split(mss) {
		frames = append(frames, p.frame())
		p.outer.id++
	}
	return frames
}

// drawTunnel draws a packet of at least two segments.
func drawTunnel(t *rapid.T, inner spec) (p tunnelSpec, mss int) {
	p = tunnelSpec{
		outer:       drawPlain(t),
		kind:        rapid.SampledFrom([]TunnelKind{VXLAN, Geneve}).Draw(t, "kind"),
		optionWords: rapid.IntRange(0, 20).Draw(t, "options"),
		noChecksum:  rapid.Bool().Draw(t, "no checksum"),
	}
	mss = rapid.IntRange(minTCPSegment, 1300).Draw(t, "mss")
	p.inner = inner.with(rapid.IntRange(mss+1, min(64*mss, 64000)).Draw(t, "payload"))
	return p, mss
}

func drawTunnelledTCP(t *rapid.T) (tunnelSpec, int) {
	inner := drawPlain(t)
	inner.udp = false
	return drawTunnel(t, inner)
}

func TestTunnelledSegmentsAreWhatGopacketEncodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawTunnel(t, drawAny(t))
		if !rarely(t, "another port") {
			p = p.onItsPort()
		}
		h, frame := p.fromTAP(mss)
		if len(p.outer.vlans) == 0 && rapid.Bool().Draw(t, "our tag") {
			frame, p.outer.vlans = append(make([]byte, tagLen), frame...), []uint16{7}
			before := h
			InsertVLAN(&h, frame, 7)
			after := h
			after.RemoveTag()
			if after != before {
				t.Fatalf("%x became %x", before, after)
			}
		} else if len(p.outer.vlans) != 0 && rapid.Bool().Draw(t, "a tag that Linux does not count") {
			h.SetTunnelOffsets(h.OuterTransportStart()-tagLen, h.InnerNetworkStart()-tagLen)
		}
		wire, _ := toWire(t, rapid.SampledFrom(allCards).Draw(t, "card"), h, frame)
		wantFrames(t, wire, p.split(mss))
	})
}

func TestATunnelsFamilyIsTheFrames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawTunnelledTCP(t)
		h, frame := p.fromTAP(mss)
		h.SetGSOType(h.GSOType() ^ gsoTunnel)
		var outer layout
		outer.parse(frame)
		sibling := Merging{TCP: true, Tunnels: &Tunnels{{p.kind, get16(frame, outer.l4+udpDestination), outer.ipv6}}}
		if sibling.Admits(h, frame) {
			t.Fatal("a sibling gets the frame whole, under the other family's name")
		}
		wire, _ := toWire(t, rapid.SampledFrom(allCards).Draw(t, "card"), h, frame)
		wantFrames(t, wire, p.split(mss))
	})
}

func TestTunnelRefusals(t *testing.T) {
	p := tunnelSpec{kind: VXLAN, inner: spec{}.with(3000)}
	for name, lie := range map[string]func(h *VirtioHeader){
		"both families":        func(h *VirtioHeader) { h.SetGSOType(GSOTCPv4 | gsoTunnel) },
		"no inner type":        func(h *VirtioHeader) { h.SetGSOType(GSOTunnelIPv4) },
		"no checksum request":  func(h *VirtioHeader) { h.SetFlags(TunnelChecksum) },
		"the outer checksum":   func(h *VirtioHeader) { h.SetChecksumStart(34); h.SetChecksumOffset(6) },
		"UDP header misplaced": func(h *VirtioHeader) { h.SetTunnelOffsets(36, 66) },
		"inner is the outer":   func(h *VirtioHeader) { h.SetTunnelOffsets(34, 14) },
		"inner past the end":   func(h *VirtioHeader) { h.SetTunnelOffsets(34, 0xfffe) },
		"one segment":          func(h *VirtioHeader) { h.SetGSOSize(3000) },
		"gso_size 0":           func(h *VirtioHeader) { h.SetGSOSize(0) },
	} {
		h, frame := p.fromTAP(1000)
		lie(&h)
		if got := NewSegmenter(fullCard).Start(h, frame, 9000); got != BadOffload {
			t.Errorf("%s: %v", name, got)
		}
	}
	for mss, want := range map[int]Verdict{1410: Accepted, 1411: Oversize} {
		h, frame := p.fromTAP(mss)
		if _, _, got := Measure(h, frame, 1500); got != want {
			t.Errorf("mss %d: %v, want %v", mss, got, want)
		}
	}
}

func TestMergingInATunnelUndoesSegmentation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawTunnelledTCP(t)
		m := everyTunnel(p.kind)
		packets := coalesce(t, m, rapid.Bool().Draw(t, "cardVerified"), p.split(mss))
		if len(packets) != 1 {
			t.Fatalf("%d packets, want 1", len(packets))
		}
		h, frame := written(packets[0])
		h.SetHeaderLen(0)
		wantHeader, want := p.fromTAP(mss)
		wantFrames(t, [][]byte{h[:], frame}, [][]byte{wantHeader[:], want})

		small := m
		small.MaxSize = len(frame) - 14
		if !m.Admits(h, frame) || small.Admits(h, frame) || mergeAll.Admits(h, frame) || (Merging{Tunnels: m.Tunnels}).Admits(h, frame) {
			t.Fatal("Admits disagrees with merging")
		}
		if len(coalesce(t, small, false, p.split(mss))) != 2 {
			t.Fatal("the link's limit is ignored")
		}
	})
}

func TestMergingInATunnelNeedsItsSocket(t *testing.T) {
	for _, kind := range []TunnelKind{VXLAN, Geneve} {
		frames := tunnelSpec{kind: kind, inner: spec{}.with(200)}.split(100)
		for _, tc := range []struct {
			tunnels *Tunnels
			want    string
			unknown bool
		}{
			{&Tunnels{{kind, 30000, false}}, "[[0 1]]", false},
			{nil, "[[0] [1]]", true},
			{&Tunnels{{kind, 30001, false}, {kind, 20000, false}, {kind, 30000, true}}, "[[0] [1]]", true},
			{&Tunnels{{VXLAN + Geneve - kind, 30000, false}}, "[[0] [1]]", false},
		} {
			c := NewCoalescer(2)
			wantGroups(t, batch(c, Merging{TCP: true, Tunnels: tc.tunnels}, false, frames), tc.want)
			if c.SawUnknownTunnel() != tc.unknown {
				t.Errorf("kind %d, %v: an unknown tunnel was seen: %v", kind, tc.tunnels, !tc.unknown)
			}
		}
		// A tunnel would take merged datagrams for one.
		wantGroups(t, coalesce(t, everyTunnel(kind), false, framesOf(spec{udp: true}.with(200).split(100))), "[[0] [1]]")
	}
}

// With an outer checksum, a change to any byte that it covers is damage too.
func TestAnyChangeEndsARunInATunnel(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		for _, p := range []tunnelSpec{{kind: VXLAN}, {kind: Geneve, optionWords: 2, noChecksum: true}} {
			p.outer.ipv6, p.inner = ipv6, spec{ipv6: !ipv6}.with(40)
			for at := range p.split(20)[1] {
				frames := p.split(20)
				frames[1][at] ^= 0x10
				wantGroups(t, coalesce(t, everyTunnel(p.kind), false, frames), "[[0] [1]]")
			}
		}
	}
}

func TestSoundFramesThatDifferEndARunInATunnel(t *testing.T) {
	for name, change := range map[string]func(p *tunnelSpec){
		"nothing":        func(*tunnelSpec) {},
		"network id":     func(p *tunnelSpec) { p.id++ },
		"outer ECN":      func(p *tunnelSpec) { p.outer.class = 3 },
		"outer ID":       func(p *tunnelSpec) { p.outer.id++ },
		"outer checksum": func(p *tunnelSpec) { p.noChecksum = true },
		"inner MAC":      func(p *tunnelSpec) { p.inner.dstMAC = senderMAC },
		"inner port":     func(p *tunnelSpec) { p.inner.port++ },
	} {
		p, want := tunnelSpec{kind: VXLAN, inner: spec{}.with(200)}, "[[0] [1]]"
		first := p.split(100)[0]
		change(&p)
		if name == "nothing" {
			want = "[[0 1]]"
		}
		t.Run(name, func(t *testing.T) {
			wantGroups(t, coalesce(t, everyTunnel(VXLAN), true, [][]byte{first, p.split(100)[1]}), want)
		})
	}
}

func TestCardsVerdictDoesNotCoverDamageInsideATunnel(t *testing.T) {
	for _, noChecksum := range []bool{false, true} {
		for _, at := range []int{14 + ipv4Checksum, 60} {
			p := tunnelSpec{kind: VXLAN, inner: spec{}.with(200), noChecksum: noChecksum}
			frames, inner := p.split(100), p.inner.split(100)[1].frame()
			inner[at]++
			p.outer.id++
			frames[1] = p.around(inner).frame()
			if noChecksum {
				put16(frames[1], 40, 0)
			}
			wantGroups(t, coalesce(t, everyTunnel(VXLAN), true, frames), "[[0] [1]]")
		}
	}
}

func TestKernelSegmentsTunnelsAlike(t *testing.T) {
	k := newKernelBridge(t)
	if !k.knowsTunnels() {
		t.Skip("a TAP takes GSO frames in tunnels from Linux 6.17")
	}
	rapid.Check(t, func(t *rapid.T) {
		inner := drawPlain(t)
		inner.ipv6 = inner.ipv6 && !inner.udp // Linux takes UDP in a tunnel to be IPv4.
		p, mss := drawTunnel(t, inner)
		h, frame := p.onItsPort().fromTAP(mss)
		k.agrees(t, h, frame, fullCard, noOffloads)
		if !inner.udp {
			frames := p.split(mss)
			wantFrames(t, k.forward(t, batch(NewCoalescer(len(frames)), everyTunnel(p.kind), false, frames)[0].Pieces...), frames)
		}
	})
}

func TestTunnelsDoNotAllocate(t *testing.T) {
	p := tunnelSpec{kind: Geneve, optionWords: 63, outer: spec{ipv6: true}, inner: spec{ipv6: true}.with(200)}
	s, c, m, frames := NewSegmenter(fullCard), NewCoalescer(2), everyTunnel(Geneve), p.split(100)
	h, frame := p.fromTAP(100)
	if n := testing.AllocsPerRun(10, func() {
		if segmentAll(s, h, frame) != 2 || len(batch(c, m, false, frames)) != 1 || !m.Admits(h, frame) {
			t.Error("the tunnel was not cut and merged")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkTunnel(b *testing.B) {
	const mss = 1398
	p := tunnelSpec{kind: VXLAN, inner: spec{tcpOption: noise(10)}.with(45 * mss)}
	b.Run("cut", func(b *testing.B) {
		s := NewSegmenter(fullCard)
		h, frame := p.fromTAP(mss)
		for b.Loop() {
			segmentAll(s, h, frame)
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*s.Segments()), "ns/segment")
	})
	b.Run("merge", func(b *testing.B) {
		frames, merging := p.split(mss), everyTunnel(VXLAN)
		c := NewCoalescer(len(frames))
		for b.Loop() {
			batch(c, merging, true, frames)
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(frames)), "ns/frame")
	})
}
