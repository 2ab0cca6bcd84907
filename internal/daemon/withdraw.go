package daemon

import (
	"context"
	"errors"

	"github.com/rdmatap/rdmatap/internal/control"
)

// withdraw leaves all to the predecessor, and returns the cause. But after a mere signal, if
// nobody is left to go on, it finishes the hand-over instead.
func (s *successor) withdraw(ctx context.Context, cause error) error {
	listens := s.process.PassesFrames && !errors.Is(cause, errSilent) && !isClosed(s.predecessor.refused)
	if s.hasFrames && listens {
		s.giveFramesBack()
	}
	if s.hasFrames && errors.Is(cause, errInterrupted) && s.predecessor.hasDied() {
		_ = sharesOf(s.transfers, s.launcher.engine).seize() // The rounds try again.
		if cause = s.finishAlone(ctx); cause == nil {
			return nil
		}
	}
	_ = forEach(s.transfers, func(t *transfer) error {
		defer s.predecessor.advance()
		if t.nic != nil {
			t.nic.giveUp()
		}
		return nil
	})
	s.seat.leave()
	s.leave(cause)
	return cause
}

// giveFramesBack loses none, if the predecessor listens.
func (s *successor) giveFramesBack() {
	s.predecessor.say(stepBack)
	m, err := s.predecessor.next(context.Background())
	for err == nil && m.Step != stepJoined { // It had not heard of it yet.
		m, err = s.predecessor.next(context.Background())
	}
	if err == nil {
		_ = sharesOf(s.transfers, s.launcher.engine).give(s.predecessor) // It seizes the rest.
	}
}

// leave closes all that the predecessor has sent, and then the connection.
func (s *successor) leave(cause error) {
	closeFiles(s.seatFiles...)
	for _, t := range s.transfers {
		closeFiles(t.files...)
	}
	if errors.Is(cause, errInterrupted) {
		cause = errors.New("the new process was interrupted")
	} else if errors.Is(cause, errSilent) {
		cause = errors.New("the new process has given up waiting for this one")
	}
	_ = s.predecessor.send(message{Reply: control.Failure(cause)}) // Hanging up says the same.
	s.predecessor.close()
	s.disarm()
	s.awaitExit(0)
}
