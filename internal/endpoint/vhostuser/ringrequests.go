package vhostuser

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
)

// These are the requests that concern one ring. Front ends send them in any order, so each
// only notes what it says. A ring runs whenever all of that fits together.

// change edits a ring's terms, and applies them.
func (s *session) change(index uint32, edit func(ringNumber, *ringTerms)) error {
	n, ring, err := s.ring(index)
	if err != nil {
		return err
	}
	edit(n, ring)
	return s.apply()
}

func (s *session) setSize(state ringState, _ *message) error {
	if size := state.Value; size == 0 || size > virtq.MaxSize || size&(size-1) != 0 {
		return fmt.Errorf("%d is no power of two up to %d", size, virtq.MaxSize)
	}
	return s.change(state.Index, func(_ ringNumber, ring *ringTerms) { ring.Size = int(state.Value) })
}

func (s *session) setAddresses(a ringAddresses, _ *message) error {
	return s.change(a.Index, func(_ ringNumber, ring *ringTerms) {
		ring.Layout = virtq.Layout{
			Size: ring.Size, Descriptors: a.Descriptors, Available: a.Available, Used: a.Used, UsedInLog: a.UsedInLog, LogsUsed: a.Flags&logsUsedRing != 0,
		}
	})
}

func (s *session) setBase(state ringState, _ *message) error {
	return s.change(state.Index, func(_ ringNumber, ring *ringTerms) { ring.Base = uint16(state.Value) })
}

func (s *session) enable(state ringState, _ *message) error {
	return s.change(state.Index, func(_ ringNumber, ring *ringTerms) { ring.Enabled = new(state.Value != 0) })
}

// replaceFile puts a message's eventfd, or none, in place of a ring's former one.
func (s *session) replaceFile(files *[maxRings]*file, of ringFile, m *message, also func(ringNumber, *ringTerms)) error {
	n, ring, err := s.ring(uint32(of & ringNumberMask))
	if err != nil {
		return err
	}
	var fresh *file
	if of&lacksFile == 0 {
		taken, err := m.takeFiles(1, eventFile)
		if err != nil {
			return err
		}
		fresh = taken[0]
	}
	defer closeFiles(files[n])
	files[n] = fresh
	also(n, ring)
	return s.apply()
}

func (s *session) setCall(of ringFile, m *message) error {
	return s.replaceFile(&s.calls, of, m, func(ringNumber, *ringTerms) {})
}

func (s *session) startRing(of ringFile, m *message) error {
	if of&lacksFile != 0 {
		return errors.New("it wants a ring polled: give that an eventfd")
	}
	return s.replaceFile(&s.kicks, of, m, func(n ringNumber, ring *ringTerms) { ring.Started, s.faults[n] = true, nil })
}

// stopRing replies with the number of the next buffer. From then on nothing touches the ring.
func (s *session) stopRing(m *message) (reply, error) {
	state, err := decode[ringState](m.payload)
	if err != nil {
		return refused, err
	}
	n, ring, err := s.ring(state.Index)
	if err != nil {
		return refused, err
	}
	wasStarted := ring.Started
	if err := s.stop(n); err != nil {
		return refused, err
	}
	if stopped, misfit := s.open(n); wasStarted && misfit == nil {
		err = surviving(func() { ring.Base = stopped.UsedIndex() })
	}
	return reply(state.Index) | reply(ring.Base)<<32, err
}

func (s *session) stop(n ringNumber) error {
	return s.replaceFile(&s.kicks, ringFile(n)|lacksFile, nil, func(_ ringNumber, ring *ringTerms) { ring.Started, s.faults[n] = false, nil })
}

func (s *session) stopAll(*message) (_ reply, err error) {
	for n := range s.Rings {
		err = errors.Join(err, s.stop(ringNumber(n)))
	}
	return 0, err
}
