package worker

import "testing"

func TestOnlySteadyBulkTrafficIsHeldBack(t *testing.T) {
	nothing, ping, large, burst := Load{}, Load{Frames: 1, Bytes: 100}, Load{Frames: 1, Bytes: 65536}, Load{Frames: 30, Bytes: 1800}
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

func TestOnlySteadyBulkTrafficIsHeldBackAtOnce(t *testing.T) {
	var m moderator
	large := Load{Frames: 1, Bytes: 65536}
	for range creditToHold {
		if m.worked(large); m.holdsAtOnce() {
			t.Fatal("a hold before the traffic is steady")
		}
		m.holds()
	}
	if m.worked(large); !m.holdsAtOnce() {
		t.Error("steady traffic is not held back")
	}
	if m.worked(Load{Frames: 1, Bytes: 100}); m.holdsAtOnce() {
		t.Error("a ping is held back")
	}
}

func TestARoundIsOverOnlyIfNoStepHasLeftWorkOrReplies(t *testing.T) {
	idle, emptyTAP := Load{}, Load{Sequel: Nothing}
	behind, received, sent := Load{Frames: 1}, Load{Frames: 1, Sequel: Replies}, Load{Frames: 1, Sequel: Nothing}
	for name, test := range map[string]struct {
		steps []Load
		over  bool
	}{
		"replies are sent":          {[]Load{idle, received, sent, idle}, true},
		"there are no replies":      {[]Load{received, idle, emptyTAP}, true},
		"only sending":              {[]Load{{Sequel: Replies}, sent}, true},
		"the TAP was read too soon": {[]Load{sent, received, idle}, false},
		"the ring is behind":        {[]Load{behind, sent}, false},
		"the TAP is behind":         {[]Load{received, behind, emptyTAP}, false},
	} {
		var round Load
		for _, step := range test.steps {
			round = round.then(step)
		}
		if over := round.Sequel == Nothing; over != test.over {
			t.Errorf("%s: the round is over: %v", name, over)
		}
	}
}
