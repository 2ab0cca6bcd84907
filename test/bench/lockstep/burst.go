package lockstep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// Burst counts one burst, from its sending until it has been read. Going out, the
// ACKs that the near end handles in it are those of the burst before.
func (t *Turns) Burst(ctx context.Context, s *traffic.Stream) (Count, error) {
	// A burst takes one turn, but for the first few, while TCP's windows open.
	const mostTurns = 100
	step := t.stepOut
	if s.Inbound {
		step = t.stepIn
	}
	return t.count(func() error {
		for turn := range mostTurns {
			if err := step(ctx, s, turn == 0); err != nil {
				return err
			}
			if s.Arrived() {
				return s.Verify()
			}
		}
		segments, err := s.Segments()
		return errors.Join(fmt.Errorf("a burst has not arrived after %d turns: %+v", mostTurns, segments), err)
	})
}

func (t *Turns) stepIn(ctx context.Context, s *traffic.Stream, first bool) error {
	if first {
		if err := s.Send(); err != nil {
			return err
		}
	}
	if err := t.awaitCard(ctx, s); err != nil {
		return err
	}
	return errors.Join(t.nearTurn(), t.atSocket(s.Receive), t.releaseFarEnd())
}

func (t *Turns) stepOut(ctx context.Context, s *traffic.Stream, first bool) error {
	// The cable's time for a byte. It passes as the filler spins, and so is longer on a busy host.
	const byteTime = 25 * time.Nanosecond
	if first {
		if err := t.atSocket(s.Send); err != nil {
			return err
		}
	}
	err := t.nearTurn()
	// A far end that finds the whole burst always merges it alike, and so sends as many ACKs.
	time.Sleep(time.Duration(s.BurstBytes()) * byteTime)
	if err := errors.Join(err, t.releaseFarEnd()); err != nil {
		return err
	}
	// What is still missing after this needs another turn of the near end.
	for start := time.Now(); time.Since(start) < 100*time.Millisecond; time.Sleep(time.Millisecond) {
		if segments, err := s.Segments(); err != nil || segments.UnderWay == 0 {
			break
		}
	}
	return errors.Join(s.Receive(), t.awaitCard(ctx, s))
}

// awaitCard waits until the card has put all that the far end has sent into the near end's ring.
func (t *Turns) awaitCard(ctx context.Context, s *traffic.Stream) error {
	for {
		card, cardErr := t.Card.Counters()
		segments, err := s.Segments()
		if err := errors.Join(cardErr, err, context.Cause(ctx)); err != nil {
			return err
		}
		if now := (cable{uint64(segments.FromFar), card.Port.FromWire}); now.emptySince(t.empty) {
			t.empty = now
			return nil
		}
		time.Sleep(time.Millisecond)
	}
}

// cable counts the frames toward the card.
type cable struct{ sent, arrived uint64 }

func (c cable) emptySince(empty cable) bool { return c.arrived-empty.arrived >= c.sent-empty.sent }

// Begin comes before the first burst of a stream.
func (t *Turns) Begin(s *traffic.Stream) error {
	card, cardErr := t.Card.Counters()
	segments, err := s.Segments()
	t.empty = cable{uint64(segments.FromFar), card.Port.FromWire}
	return errors.Join(cardErr, err)
}
