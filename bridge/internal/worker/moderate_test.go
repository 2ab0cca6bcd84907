package worker

import "testing"

func TestOnlySteadyBulkTrafficIsHeldBack(t *testing.T) {
	nothing, ping, large, burst := Load{}, Load{1, 100}, Load{1, 65536}, Load{30, 1800}
	for _, test := range []struct {
		name        string
		spells      []Load
		least, most int // holds in 100 times those spells
	}{
		{"a TCP stream", []Load{large}, 100, 100},
		{"a flood of short frames", []Load{burst}, 100, 100},
		{"a stream with a lone ACK now and then", []Load{large, large, large, ping}, 300, 300},
		{"pings", []Load{ping}, 0, 0},
		{"short requests with long replies", []Load{ping, large}, 0, 0},
		{"large frames that come too seldom to gather", []Load{large, nothing}, 1, 15},
	} {
		var m moderator
		holdsIn := func(spells []Load) (holds int) {
			for range 100 {
				for _, spell := range spells {
					m.worked(spell)
					if m.holds() {
						holds++
					}
				}
			}
			return holds
		}
		holdsIn([]Load{large})
		holdsIn(test.spells) // what came before must wear off
		if holds := holdsIn(test.spells); holds < test.least || holds > test.most {
			t.Errorf("%s: %d holds", test.name, holds)
		}
	}
}
