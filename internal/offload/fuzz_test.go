package offload

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

func seedSpecs() (specs []spec) {
	for _, name := range []string{"TCPv4", "TCPv6", "UDPv4", "UDPv6"} {
		plain := kinds[name].with(25)
		tagged, extended := plain, plain
		tagged.vlans, tagged.flags, tagged.tcpOption = []uint16{1, 2}, tcpPSH, noise(10)
		tagged.id, tagged.seq = 0xffff, 0xfffffff8
		extended.ipOptions, extended.routed, extended.flags = 1, true, tcpCWR
		specs = append(specs, plain, tagged, extended)
	}
	return specs
}

func FuzzSegment(f *testing.F) {
	f.Add(bytes.Repeat([]byte{byte(GSOTunnelIPv4)}, VirtioHeaderLen+1), uint8(0), uint16(1500), false)
	for i, p := range seedSpecs() {
		for _, mss := range []int{0, 1, 10} {
			h, frame := p.fromTAP(mss)
			f.Add(slices.Concat(h[:], frame), uint8(i+mss), uint16(1500), mss == 1)
		}
		for start := range uint16(24) {
			h, frame := p.fromTAP(0)
			h.SetChecksumStart(start)
			h.SetChecksumOffset(0)
			f.Add(slices.Concat(h[:], frame), uint8(i), uint16(1500), start%3 != 0)
		}
		h, frame := tunnelSpec{outer: spec{ipv6: i%2 == 0}, inner: p, kind: VXLAN, noChecksum: i%4 == 0}.fromTAP(10)
		f.Add(slices.Concat(h[:], frame), uint8(i), uint16(1500), i%3 == 0)
		for _, kind := range []TunnelKind{VXLAN, Geneve} {
			for _, mss := range []int{0, 10} {
				h, frame = tunnelSpec{outer: spec{ipv6: i%2 == 0}, inner: p, kind: kind, optionWords: i}.onItsPort().fromSocket(mss)
				f.Add(slices.Concat(h[:], frame), uint8(slices.Index(allCards, fullCard)), uint16(1500), i%2 == 0)
			}
		}
		h, frame = p.with(100).fromTAP(30)
		f.Add(slices.Concat(h[:], frame), uint8(slices.Index(allCards, fullCard)), uint16(1500), false)
		h, frame = p.fromTAP(10)
		f.Add(slices.Concat(h[:], p.withoutLength(frame)), uint8(i), uint16(1500), false)
		h, frame, _ = tunnelled(p)
		f.Add(slices.Concat(h[:], frame), uint8(i), uint16(1500), false)
	}
	f.Fuzz(func(t *testing.T, read []byte, cardIndex uint8, mtu uint16, addTag bool) {
		if len(read) < VirtioHeaderLen {
			return
		}
		h, frame := VirtioHeader(read), slices.Clone(read[VirtioHeaderLen:])
		if addTag && len(frame) >= ethernetLen {
			frame = append(make([]byte, tagLen), frame...)
			InsertVLAN(&h, frame, 7)
		}
		before := slices.Clone(frame)
		s := NewSegmenter(allCards[int(cardIndex)%len(allCards)])
		measured, measuredBytes, verdict := Measure(h, frame, int(mtu))
		mergeAll.Admits(h, frame)
		everyTunnel(VXLAN).Admits(h, frame)
		wantFrames(t, [][]byte{frame}, [][]byte{before})
		if s.Start(h, frame, int(mtu)) != verdict || s.Segments() != measured || s.WireBytes() != measuredBytes {
			t.Fatal("Measure and Start disagree")
		}
		if verdict != Accepted {
			if s.Pending() {
				t.Fatal("a refused frame has sends")
			}
			return
		}
		linkHeader := before[:linkHeaderLen(before)]

		segments, total := 0, 0
		sends := drain(t, s, frame)
		if isPartial(sends[0]) {
			wantAsInSoftware(t, s.card, h, before)
		}
		for _, send := range sends {
			if !bytes.HasPrefix(slices.Concat(send.Header, send.Payload), linkHeader) {
				t.Fatal("the Ethernet header or a tag was changed")
			}
			size := len(send.Payload)
			if send.MSS != 0 {
				size = int(send.MSS)
			}
			for payload := range slices.Chunk(send.Payload, size) {
				length := len(send.Header) + len(payload)
				if length > int(mtu)+18 {
					t.Fatalf("sent %d bytes at MTU %d", length, mtu)
				}
				segments, total = segments+1, total+length
			}
		}
		if segments != s.Segments() || total != s.WireBytes() {
			t.Fatalf("counted %d frames and %d bytes, sent %d and %d", s.Segments(), s.WireBytes(), segments, total)
		}
		if l := &s.layout; h.GSOType() != GSONone && get16(before, l.lengthField()) == 0 && l.lengthFits() {
			l.setLengths(before, l.end)
		}
		if first := firstDifference(before, frame); first < len(frame)-2 && !bytes.Equal(before[first+2:], frame[first+2:]) {
			t.Fatal("more than one checksum was written")
		}
	})
}

// linkHeaderLen is the length of the Ethernet header and all whole tags.
func linkHeaderLen(frame []byte) int {
	n := 14
	for n+4 <= len(frame) && (string(frame[n-2:n]) == "\x81\x00" || string(frame[n-2:n]) == "\x88\xa8") {
		n += 4
	}
	return n
}

func firstDifference(a, b []byte) (i int) {
	for i < len(a) && a[i] == b[i] {
		i++
	}
	return i
}

// repair gives a frame good checksums, which a fuzzer would seldom hit by itself.
func repair(frame []byte) {
	var l layout
	if len(frame) < ethernetLen || l.parse(frame) != transport {
		return
	}
	l.setLengths(frame, l.end)
	put16(frame, l.checksumField(), l.pseudoSum(frame, l.end))
	checksum := ^naiveSum(frame[l.l4:l.end])
	if l.proto == protoUDP {
		checksum = nonzero(checksum)
	}
	put16(frame, l.checksumField(), checksum)
}

// The input is a batch of frames, each after its length.
func FuzzCoalesce(f *testing.F) {
	for _, p := range seedSpecs() {
		var input []byte
		for _, frame := range framesOf(p.split(10)) {
			input = append(binary.BigEndian.AppendUint16(input, uint16(len(frame))), frame...)
		}
		f.Add(input, false)
		f.Add(slices.Concat(input, input), true)
		for _, kind := range []TunnelKind{VXLAN, Geneve} {
			input = nil
			for _, frame := range (tunnelSpec{outer: spec{ipv6: p.udp}, inner: spec{ipv6: p.ipv6}.with(25), kind: kind, noChecksum: p.routed}).split(10) {
				input = append(binary.BigEndian.AppendUint16(input, uint16(len(frame))), frame...)
			}
			f.Add(input, p.flags != 0)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, repaired bool) {
		var frames [][]byte
		for len(input) >= 2 {
			end := min(2+int(binary.BigEndian.Uint16(input)), len(input))
			frame := slices.Clone(input[2:end])
			if repaired {
				repair(frame)
			}
			frames, input = append(frames, frame), input[end:]
		}
		for _, m := range []Merging{mergeAll, everyTunnel(VXLAN), everyTunnel(Geneve)} {
			coalesce(t, m, false, frames)

			// A card that vouches for nonsense must not cause a panic or a loss either.
			delivered := 0
			for _, p := range batch(NewCoalescer(4), m, true, frames) {
				delivered += len(p.Frames)
			}
			if delivered != len(frames) {
				t.Fatalf("%d of %d frames delivered", delivered, len(frames))
			}
		}
	})
}
