package bridge

import (
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Received frames pass from one set of rings to another, in this process or the next, in
// three steps: the new set stands by, the old one yields, and the new one takes. Two rules
// that take never both hit, so unicast is neither lost nor doubled. What is copied, such as
// multicast, is doubled from the first step to the second.

// inFlightTime is how long after its rules are gone a ring may still get a
// frame that the card had already steered to it.
const inFlightTime = time.Millisecond

// standBy has the set catch the frames that other rules let go of, and hold them back.
func (s *queueSet) standBy(filter mlx5.Filter) error {
	s.hold()
	filter.Standby = true
	return s.Steer(filter)
}

// yield removes the set's rules, and delivers all that those have brought.
func (s *queueSet) yield() error {
	err := s.Steer(mlx5.Filter{})
	time.Sleep(inFlightTime)
	s.awaitGuest((*pump.Ring).Settle)
	s.onEachRing((*pump.Ring).Drain)
	s.holds = false
	return err
}

// take gives the set its usual rules, and lets its frames go. If it has stood by, it gets
// all of them even after an error.
func (s *queueSet) take(filter mlx5.Filter) error {
	if len(s.rings) == 1 || !s.holds {
		s.open()
		return s.Steer(filter)
	}
	// These rules move flows from the first ring to the others, so that one opens first.
	defer s.open()
	defer time.Sleep(inFlightTime)
	return s.Steer(filter)
}

func (s *queueSet) hold() {
	s.onEachRing((*pump.Ring).Hold)
	s.holds = true
}

func (s *queueSet) open() {
	if s.holds && !s.awaitGuest((*pump.Ring).OpenGently) {
		s.onEachRing((*pump.Ring).Open)
	}
	s.holds = false
}

// awaitGuest lets a guest take the frames at its own pace, for a while. The workers go on meanwhile.
func (s *queueSet) awaitGuest(done func(*pump.Ring) bool) (hasGuest bool) {
	const patience = 500 * time.Millisecond
	deadline := time.Now().Add(patience)
	for i, ring := range s.rings {
		if ring.IsForGuest() {
			hasGuest = true
			s.thread(i).await(time.Until(deadline), func() bool { return done(ring) })
		}
	}
	return hasGuest
}

func (s *queueSet) onEachRing(step func(*pump.Ring)) {
	for i, ring := range s.rings {
		s.thread(i).Do(func() { step(ring) })
	}
}
