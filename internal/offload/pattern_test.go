package offload

import (
	"fmt"
	"slices"
	"testing"
)

// A frame of no flow between any two keeps the coalescer from its short way,
// and must change nothing else.
func TestTheShortWayMergesWhatTheLongWayDoes(t *testing.T) {
	const segments, mss = 5, 24
	var runs [][][]byte
	for _, p := range seedSpecs() {
		runs = append(runs, framesOf(p.with(segments*mss).split(mss)))
	}
	for _, ipv6 := range []bool{false, true} {
		for _, p := range []tunnelSpec{{kind: VXLAN}, {kind: VXLAN, noChecksum: true}} {
			p.outer.ipv6, p.inner = ipv6, spec{ipv6: !ipv6}.with(segments*mss)
			runs = append(runs, p.split(mss))
		}
	}

	c, ofNoFlow := NewCoalescer(2*segments), make([]byte, 60)
	groups := func(frames [][]byte, cardVerified bool, spacing int) string {
		var spaced [][]byte
		for _, frame := range frames {
			spaced = append(spaced, [][]byte{frame, ofNoFlow}[:spacing]...)
		}
		var sizes []int
		for _, p := range batch(c, everyTunnel(VXLAN), cardVerified, spaced) {
			if p.Frames[0]%spacing == 0 {
				sizes = append(sizes, len(p.Frames))
			}
		}
		return fmt.Sprint(sizes)
	}
	for i, run := range runs {
		for bit := range 8 * len(run[3]) {
			frames := slices.Clone(run)
			frames[3] = slices.Clone(run[3])
			frames[3][bit/8] ^= 1 << (bit % 8)
			for _, repaired := range []bool{false, true} {
				if repaired {
					repair(frames[3])
				}
				for _, cardVerified := range []bool{false, true} {
					if short, long := groups(frames, cardVerified, 1), groups(frames, cardVerified, 2); short != long {
						t.Fatalf("run %d, with bit %d of byte %d flipped: %s in place of %s", i, bit%8, bit/8, short, long)
					}
				}
			}
		}
	}
}
