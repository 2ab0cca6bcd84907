package offload

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// withoutLength sets the IP length in one of p's frames to 0.
func (p spec) withoutLength(frame []byte) []byte {
	field := 14 + 4*len(p.vlans) + 2
	if p.ipv6 {
		field += 2
	}
	put16(frame, field, 0)
	return frame
}

func TestGSOFrameWithoutAnIPLength(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawAny(t), 1)
		h, frame := p.fromTAP(mss)
		wire, _ := toWire(t, rapid.SampledFrom(allCards).Draw(t, "card"), h, p.withoutLength(frame))
		wantFrames(t, wire, framesOf(p.split(mss)))
	})
}

func TestGSOFrameTooLongForItsIPLength(t *testing.T) {
	for _, p := range []spec{{}, {ipv6: true}} {
		const payloadLen = 65600
		h, frame := p.fromTAP(1400)
		field := h.ChecksumStart() + h.ChecksumOffset()
		put16(frame, int(field), add(get16(frame, int(field)), fold(payloadLen)))
		p = p.with(payloadLen)
		for _, card := range allCards {
			wire, _ := toWire(t, card, h, p.withoutLength(slices.Concat(frame, p.payload)))
			wantFrames(t, wire, framesOf(p.split(1400)))
		}
	}
}

func TestNoChecksumInTheEthernetHeaderOrATag(t *testing.T) {
	for tags := range 3 {
		for start := range 30 {
			h, frame := spec{vlans: make([]uint16, tags)}.with(100).fromTAP(0)
			h.SetChecksumStart(uint16(start))
			h.SetChecksumOffset(0)
			want := Accepted
			if start < 14+4*tags {
				want = BadOffload
			}
			if _, _, got := Measure(h, frame, 1500); got != want {
				t.Errorf("%d tags, csum_start %d: %v, want %v", tags, start, got, want)
			}
			frame = append(make([]byte, tagLen), frame...)
			InsertVLAN(&h, frame, 10)
			if got := NewSegmenter(fullCard).Start(h, frame, 1500); got != want {
				t.Errorf("%d tags and ours, csum_start %d: %v, want %v", tags, start, got, want)
			}
		}
	}
}

func TestRemoveTagUndoesInsertVLAN(t *testing.T) {
	partial, frame := spec{}.with(100).fromTAP(10)
	partial.SetHeaderLen(54)
	for _, before := range []VirtioHeader{{}, partial} {
		h, tagged := before, append(make([]byte, tagLen), frame...)
		InsertVLAN(&h, tagged, 4094)
		if id, ok := OuterVLAN(tagged); id != 4094 || !ok {
			t.Errorf("OuterVLAN = %d, %v", id, ok)
		}
		h.RemoveTag()
		if h != before {
			t.Errorf("%x became %x", before, h)
		}
	}
	for _, other := range [][]byte{frame, spec{vlans: []uint16{1, 2}}.frame(), spec{vlans: []uint16{1}}.frame()[:17]} {
		if _, ok := OuterVLAN(other); ok {
			t.Errorf("%.20x counts as 802.1Q", other)
		}
	}
}
