package mlx5

import (
	"fmt"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

const (
	verbsSendPieces = 2 // header and payload
	verbsPollBatch  = 256
)

// verbsCompletions is a completion queue that libibverbs reads and arms.
type verbsCompletions struct {
	cq     *verbs.CQ
	polled [verbsPollBatch]verbs.Completion
}

func (c *verbsCompletions) next(limit int) ([]verbs.Completion, error) {
	n, err := c.cq.Poll(c.polled[:min(limit, len(c.polled))])
	return c.polled[:n], err
}

func (c *verbsCompletions) arm() error { return c.cq.Arm() }
func (c *verbsCompletions) notified()  {}

// verbsSender collects a batch and posts it in one call. Its positions count
// requests.
type verbsSender struct {
	verbsCompletions
	qp  *verbs.QP
	key rings.LocalKey

	batch         []verbs.Send // with room for a full ring
	flushed, done rings.Position
}

func (s *verbsSender) inlineLimit() int { return 0 }

func (s *verbsSender) post(header []byte, p *Packet) error {
	s.batch = s.batch[:len(s.batch)+1]
	s.batch[len(s.batch)-1].Set(header, p.Payload, p.Checksum)
	return nil
}

func (s *verbsSender) flush() (rings.Position, error) {
	s.flushed += rings.Position(len(s.batch))
	err := s.qp.PostSends(s.batch, s.key, uint64(s.flushed))
	s.batch = s.batch[:0]
	if err != nil {
		return 0, err // libmlx5 refuses the request itself, which a reset would not change
	}
	return s.flushed, nil
}

func (s *verbsSender) poll() (rings.Position, error) {
	completions, err := s.next(verbsPollBatch)
	for i := range completions {
		c := &completions[i]
		if c.Status() != verbs.Success {
			return s.done, stopped(c.Status())
		}
		end := rings.Position(c.ID())
		if end == s.done || end-s.done > s.flushed-s.done {
			return s.done, fmt.Errorf("%w: no batch ends at send %d", rings.ErrCorrupt, end)
		}
		s.done = end
	}
	return s.done, err
}

// reset leaves the old completions to libmlx5, which removes them.
func (s *verbsSender) reset() error {
	if err := s.qp.Reset(); err != nil {
		return err
	}
	s.batch, s.done = s.batch[:0], s.flushed
	return s.qp.Start()
}

// receiveQueue is a work queue or, on a card without those, a queue pair.
type receiveQueue interface {
	Start() error
	Reset() error
	PostReceives(buffers []byte, layout rings.Layout, key rings.LocalKey) error
}

// verbsReceiver polls a batch in one call. It has no checksum verdicts:
// libmlx5 gives none for a work queue (handle_responder in rdma-core).
type verbsReceiver struct {
	verbsCompletions
	queue   receiveQueue
	key     rings.LocalKey
	layout  rings.Layout
	buffers []byte
	entries int

	current, posted int // run freely
	lost            int // frames polled behind an error
}

func (r *verbsReceiver) entryBuffers(first, count int) []byte {
	size := r.layout.EntryBytes()
	return r.buffers[first&(r.entries-1)*size:][:count*size]
}

func (r *verbsReceiver) poll(frames []Frame) (int, error) {
	completions, err := r.next(len(frames))
	for i := range completions {
		c, buffer := &completions[i], r.entryBuffers(r.current, 1)
		switch {
		case c.Status() == verbs.LengthError:
			frames[i] = Frame{Flags: rings.TooLong}
		case c.Status() != verbs.Success:
			r.countLost(completions[i:])
			return i, stopped(c.Status())
		case !c.Fills(buffer) || c.Length() > len(buffer):
			return i, fmt.Errorf("%w: %d bytes in buffer %#x", rings.ErrCorrupt, c.Length(), c.ID())
		default:
			frames[i] = Frame{Data: buffer[:c.Length():c.Length()]}
		}
		r.current++
	}
	return len(completions), err
}

func (r *verbsReceiver) release() error {
	for all := r.current + r.entries; r.posted != all; {
		count := min(all-r.posted, r.entries-r.posted&(r.entries-1))
		if err := r.queue.PostReceives(r.entryBuffers(r.posted, count), r.layout, r.key); err != nil {
			return stopped(err)
		}
		r.posted += count
	}
	return nil
}

func (r *verbsReceiver) countLost(completions []verbs.Completion) {
	for i := range completions {
		if completions[i].Status() != verbs.Flushed {
			r.lost++
		}
	}
}

// drain counts the completions that libmlx5 would remove unseen: a queue pair's
// when it is reset, and a work queue's when it is started again.
func (r *verbsReceiver) drain() {
	for {
		completions, _ := r.next(verbsPollBatch) // an error gives none
		if len(completions) == 0 {
			return
		}
		r.countLost(completions)
	}
}

func (r *verbsReceiver) reset() (lost int, err error) {
	r.drain()
	err = r.queue.Reset()
	r.drain()
	lost, r.lost = r.lost, 0
	if err != nil {
		return lost, err
	}
	r.current, r.posted = 0, 0
	if err := r.queue.Start(); err != nil {
		return lost, err
	}
	return lost, r.release()
}
