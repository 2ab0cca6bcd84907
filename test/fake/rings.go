package fake

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

// queue is a card.Queue. It sends at once, and has no faults but the loss of the device.
type queue struct {
	set *queueSet
	fd  int

	arrived [][]byte
	// late hides them, as if the worker did not get a CPU.
	late   bool
	armed  bool
	buffer []byte
	// posted waits for Flush, and completed for Reclaim.
	posted    [][]byte
	completed int
}

func newEventFD() int {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	must(err)
	return fd
}

func (q *queue) interrupt() {
	q.armed = false
	_, _ = unix.Write(q.fd, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // 2^64 writes would fill it
}

func (q *queue) arrive(frame []byte) {
	if len(q.arrived) < q.set.features.RxQueueSize {
		q.arrived = append(q.arrived, frame)
	} else {
		q.set.p.m.port.outOfBuffer++
	}
	if q.armed {
		q.interrupt()
	}
}

// Lag has some rings show no frames, until catchUp is called.
func (m *Machine) Lag(lags func(set QueueSet, queue int) bool) (catchUp func()) {
	defer m.lock()()
	var lagging []*queue
	for _, s := range m.sets {
		for i, q := range s.queues {
			if q.late = lags(QueueSet{s.p, s.config, s.filter}, i); q.late {
				lagging = append(lagging, q)
			}
		}
	}
	return func() {
		defer m.lock()()
		for _, q := range lagging {
			if q.late = false; !q.set.closed {
				q.interrupt()
			}
		}
	}
}

// use runs a call of the data path. For a killed process nothing happens, and nothing fails.
func (q *queue) use(kind string, work func() error) error {
	defer q.set.p.m.lock()()
	if q.set.usable(kind) != nil {
		return nil //nolint:nilerr // A use after Close has failed the test.
	}
	return work()
}

func (q *queue) Receive(frames []mlx5.Frame) (n int, err error) {
	err = q.use("queue.Receive", func() error {
		for ; !q.late && n < len(frames) && len(q.arrived) != 0; n++ {
			frames[n], q.arrived = mlx5.Frame{Data: q.arrived[0]}, q.arrived[1:]
		}
		return nil
	})
	return n, err
}

func (q *queue) Release() error { return q.use("queue.Release", nothing) }

func (q *queue) ResetReceive() (lost int, err error) {
	err = q.use("queue.ResetReceive", func() error {
		lost, q.arrived = len(q.arrived), nil
		return q.set.err
	})
	return lost, err
}

func (q *queue) Buffer(size int) []byte {
	q.buffer = slices.Grow(q.buffer[:0], size)
	return q.buffer[:size]
}

func (q *queue) Send(p *mlx5.Packet) error {
	return q.use("queue.Send", func() error {
		switch {
		case q.set.isBranch:
			return errors.New("a branch has no send rings")
		case p.MSS != 0 || p.Checksum:
			return mlx5.ErrBadPacket
		case len(q.posted)+q.completed == q.set.features.TxQueueSize:
			return mlx5.ErrFull
		}
		q.posted = append(q.posted, slices.Concat(p.Header, p.Payload))
		return nil
	})
}

func (q *queue) Flush() error {
	return q.use("queue.Flush", func() error {
		if m := q.set.p.m; q.set.err == nil {
			m.sent, q.completed, q.posted = append(m.sent, q.posted...), q.completed+len(q.posted), nil
		}
		return nil
	})
}

func (q *queue) Reclaim() (sent int, err error) {
	err = q.use("queue.Reclaim", func() error {
		sent, q.completed = q.completed, 0
		return nil
	})
	return sent, err
}

func (q *queue) Pending() (pending int) {
	_ = q.use("queue.Pending", func() error {
		pending = len(q.posted) + q.completed
		return nil
	})
	return pending
}

func (q *queue) ResetSend() error {
	return q.use("queue.ResetSend", func() error {
		q.posted, q.completed = nil, 0
		return q.set.err
	})
}

func (q *queue) FD() int { return q.fd }

// Arm raises no interrupt for what has arrived before it, as on some cards.
func (q *queue) Arm(bool) (changed bool, err error) {
	err = q.use("queue.Arm", func() error {
		changed, q.armed = !q.armed, true
		return nil
	})
	return changed, err
}

func (q *queue) Wake() error {
	_, _ = unix.Read(q.fd, make([]byte, 8)) // There may be no event.
	return q.use("queue.Wake", func() error { return q.set.err })
}
