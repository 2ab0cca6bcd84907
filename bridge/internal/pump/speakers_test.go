package pump

import (
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

func TestTheLastToSpeakHasAMAC(t *testing.T) {
	virtual, other := mlx5.MAC{0, 0, 0x5e, 0, 1, 1}, mlx5.MAC{2, 0, 0, 0, 0, 9}
	moves := 0
	s := (*Speakers)(nil).For([]mlx5.MAC{virtual}, func() { moves++ })
	sp := s.byMAC[virtual]
	pass := func(d time.Duration) {
		sp.sent.Add(-int64(d))
		sp.heard.Add(-int64(d))
	}
	expect := func(step string, elsewhere bool, wantMoves int) {
		t.Helper()
		if got := s.Elsewhere(); slices.Contains(got, virtual) != elsewhere || moves != wantMoves {
			t.Fatalf("%s: %x are elsewhere, after %d moves", step, got, moves)
		}
	}

	s.Heard(other)
	s.sent(slices.Concat([]byte{1, 0, 0x5e, 0, 0, 18}, virtual[:]))
	s.Heard(virtual)
	expect("an echo", false, 0)
	sp.sent.Add(-int64(time.Second))
	s.Heard(virtual)
	s.Heard(virtual)
	s = s.For([]mlx5.MAC{virtual, other}, s.moved)
	expect("another master", true, 1)
	s.sent(slices.Concat(other[:], virtual[:]))
	expect("a frame of ours", false, 2)

	pass(10 * time.Second)
	s.Heard(virtual)
	pass(29 * time.Second)
	expect("a slow master", true, 3)
	pass(2 * time.Second)
	expect("its silence", false, 3)
}
