package worker

import (
	"testing"
	"time"
)

func TestOnlyDenseSleepsAreNaps(t *testing.T) {
	var n napper
	var now time.Duration
	for _, test := range []struct {
		name string
		gaps []time.Duration
		want int // naps in 100 times those gaps
	}{
		{"a ping-pong", []time.Duration{50 * time.Microsecond}, 100},
		{"50 pings a second", []time.Duration{20 * time.Millisecond, 100 * time.Microsecond}, 0},
		{"a rate limit's rests", []time.Duration{time.Millisecond}, 100},
		{"a burst each second", []time.Duration{time.Second, 0, 0, 0, 0, 0}, 0},
	} {
		napsIn := func() (naps int) {
			for range 100 {
				for _, gap := range test.gaps {
					if now += gap; n.naps(now) {
						naps++
					}
				}
			}
			return naps
		}
		napsIn() // what came before must wear off
		if naps := napsIn(); naps != test.want {
			t.Errorf("%s: %d naps", test.name, naps)
		}
	}
}
