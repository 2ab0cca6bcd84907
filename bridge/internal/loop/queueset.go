package loop

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// inFlightTime is how long after its rules are gone a ring may still get a
	// frame that the card had already steered to it.
	inFlightTime = time.Millisecond
	// finishLimit is how long old send rings get to send what they hold.
	finishLimit = 500 * time.Millisecond
	// destroyPatience is how long the loop waits for queues to be destroyed. That
	// keeps memory and threads from piling up, and is all that a stuck destroy costs.
	destroyPatience = 100 * time.Millisecond
)

// queueSet is hardware queues that are made and destroyed together, and their
// tasks. A base has a device context and send rings. A branch has only receive
// rings, in the context of a base.
type queueSet struct {
	port   *mlx5.Port
	base   *queueSet // nil for a base
	opened time.Time
	log    *eventlog.Log

	// threads has the worker of each queue. They end with the set if they are its own.
	threads    []*thread
	ownThreads bool
	rings      []*pump.Ring
	senders    []*pump.Sender

	// workerErr is the first error that a worker could not cure.
	workerErr atomic.Pointer[error]
	// failed is set once the loop has seen an error of the workers or of the card.
	failed bool
	// retired is closed when the set goes out of use.
	retired chan struct{}
}

// newRing makes the task that empties one of a set's receive rings.
type newRing func(*pump.Hardware, *pump.Scratch) *pump.Ring

func newQueueSet(port *mlx5.Port, base *queueSet, log *eventlog.Log) *queueSet {
	return &queueSet{port: port, base: base, opened: time.Now(), log: log, retired: make(chan struct{})}
}

// makeTasks makes the rings' tasks and a base's senders. wake is called when a queue fails.
func (s *queueSet) makeTasks(ring newRing, wake func()) {
	failed := func(err error) {
		s.workerErr.CompareAndSwap(nil, &err)
		wake()
	}
	for i, queue := range s.port.Queues() {
		t := s.threads[i]
		hardware := &pump.Hardware{Card: queue, Features: s.port.Features(), Index: i, Log: s.log, Heart: &t.Heart, Failed: failed}
		if s.base == nil {
			s.senders = append(s.senders, pump.NewSender(hardware))
		}
		s.rings = append(s.rings, ring(hardware, t.scratch))
	}
}

// run has the workers empty the receive rings.
func (s *queueSet) run() error {
	for i, ring := range s.rings {
		if err := s.threads[i].Add(ring); err != nil {
			return err
		}
	}
	return nil
}

// start runs the rings, and then installs the rules.
func (s *queueSet) start(filter mlx5.Filter) error {
	if err := s.run(); err != nil {
		return err
	}
	return s.port.Steer(filter)
}

// markSends marks what each of a base's senders has taken, once its worker has ended its round.
func (s *queueSet) markSends() []pump.Mark {
	marks := make([]pump.Mark, len(s.senders))
	for i, sender := range s.senders {
		s.threads[i].Do(func() { marks[i] = sender.Mark() })
	}
	return marks
}

// sendsPassed reports whether the card is done with all that markSends has marked.
func (s *queueSet) sendsPassed(marks []pump.Mark) bool {
	passed := true
	for i, sender := range s.senders {
		s.threads[i].Do(func() { passed = passed && sender.Passed(marks[i]) })
	}
	return passed
}

// forwardEvents calls changed for each event of a base's device, until it is retired.
func (s *queueSet) forwardEvents(changed func()) {
	events := s.port.Changed()
	go func() {
		for {
			select {
			case <-events:
				changed()
			case <-s.retired:
				return
			}
		}
	}()
}

// err returns the failure that only new queues can cure, or nil.
func (s *queueSet) err() error {
	cardErr := s.port.Err()
	if workerErr := s.workerErr.Load(); workerErr != nil && (cardErr == nil || errors.Is(*workerErr, mlx5.ErrGone)) {
		return *workerErr
	}
	return cardErr
}

// retirement says whether other queues have taken over the rules of those that are
// retired. If so, the frames still on their way to the old ones are waited for.
type retirement bool

const (
	toSuccessor retirement = true
	toNobody    retirement = false
)

// retire removes the rules of a set of queues, delivers what its rings hold, and
// destroys it. No reader may be sending through it. The channel gets the outcome,
// perhaps after retire has returned. stuck is called if the kernel does not finish
// destroying.
func (l *Loop) retire(s *queueSet, successor retirement, stuck func(error)) <-chan error {
	close(s.retired)
	_ = s.port.Steer(mlx5.Filter{}) // if a rule stays, closing tries again and tells of it
	if successor {
		time.Sleep(inFlightTime)
	}
	for i, ring := range s.rings {
		s.threads[i].Remove(ring, ring.Drain)
	}
	if s.ownThreads {
		l.threads.stop(s.threads)
	}

	deadline := time.Now()
	if s.err() == nil {
		deadline = deadline.Add(finishLimit)
	}
	result, destroyed := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(destroyed)
		for _, sender := range s.senders {
			sender.Finish(deadline)
		}
		err := s.port.Close()
		if errors.Is(err, mlx5.ErrStuck) {
			stuck(fmt.Errorf("old queues cannot be destroyed, and keep their memory until the machine restarts: %w", err))
		} else if err != nil {
			s.log.Warn("the old queues did not close cleanly", zap.Error(err))
		}
		result <- err
	}()
	patience := time.NewTimer(destroyPatience)
	defer patience.Stop()
	select {
	case <-destroyed:
	case <-patience.C:
	}
	return result
}
