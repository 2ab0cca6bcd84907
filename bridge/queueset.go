package bridge

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/mlx5"
)

// queueSet is hardware queues that are made and destroyed together, and their tasks.
// It is either a device context with its send rings, or receive rings in such a context.
type queueSet struct {
	card.Queues
	opened time.Time
	// context is the set whose device context this one is in, which may be itself.
	context *queueSet
	crew    *crew
	// firstWorker has queue 0. The other queues follow round the crew.
	firstWorker int
	rings       []*pump.Ring
	senders     []*pump.Sender
	// drops is nil unless the rings are a NIC's.
	drops *dropAccount

	// workerErr is the first error that a worker could not cure.
	workerErr atomic.Pointer[error]
	// running is set once the workers have its tasks, and failed once the loop has seen
	// an error of theirs or of the card.
	running, failed bool
	// holds is set while its rings keep their frames back.
	holds bool
	// stalledAt is when a wait for its senders was last in vain.
	stalledAt time.Time
	// retired is closed when the set goes out of use.
	retired chan struct{}
}

func newQueueSet(queues card.Queues, crew *crew, firstWorker int) *queueSet {
	s := &queueSet{Queues: queues, opened: time.Now(), crew: crew, firstWorker: firstWorker, retired: make(chan struct{})}
	s.context = s
	return s
}

func (s *queueSet) thread(queue int) *thread { return s.crew.thread(s.firstWorker + queue) }

// hardware describes each queue for its task. wake is called when one fails.
func (s *queueSet) hardware(log *eventlog.Log, wake func()) (all []*pump.Hardware) {
	failed := func(err error) {
		s.workerErr.CompareAndSwap(nil, &err)
		wake()
	}
	for i, queue := range s.Queues.Queues() {
		all = append(all, &pump.Hardware{Card: queue, Features: s.Features(), Index: i, Log: log, Heart: &s.thread(i).Heart, Failed: failed})
	}
	return all
}

// run gives the tasks to the workers, unless they have them. Until then frames wait in the rings.
func (s *queueSet) run() (err error) {
	if s.running {
		return nil
	}
	s.running = true
	for i, ring := range s.rings {
		err = errors.Join(err, s.thread(i).Add(ring))
	}
	for i, sender := range s.senders {
		err = errors.Join(err, s.thread(i).Add(sender))
	}
	return s.failOn(err)
}

// failOn has the set replaced if err, which it returns, is not nil.
func (s *queueSet) failOn(err error) error {
	if err != nil {
		s.workerErr.CompareAndSwap(nil, &err)
	}
	return err
}

// err returns the failure that only new queues can cure, or nil.
func (s *queueSet) err() error {
	cardErr := s.Err()
	if workerErr := s.workerErr.Load(); workerErr != nil && (cardErr == nil || errors.Is(*workerErr, mlx5.ErrGone)) {
		return *workerErr
	}
	return cardErr
}

// forwardEvents calls changed for each event of the device, until the set is retired.
func (s *queueSet) forwardEvents(changed func()) {
	for events := s.Changed(); ; {
		select {
		case <-events:
			changed()
		case <-s.retired:
			return
		}
	}
}
