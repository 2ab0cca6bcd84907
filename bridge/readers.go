package bridge

import (
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// reader is the task that empties one queue of a TAP, and the send ring that it fills.
type reader struct {
	*pump.Reader
	send   *queueSet
	sender int
	// guest is nil for a TAP.
	guest endpoint.Rings
}

func (r reader) thread() *thread { return r.send.thread(r.sender) }

// run gives it to its worker. A guest must not be able to fail that, and with it a hand-over.
func (r reader) run() error {
	err := r.thread().Add(r.Reader)
	if err != nil && r.guest != nil {
		r.guest.ShedSignals()
		return r.thread().Add(r.Reader)
	}
	return err
}

// sendPatience is how long frames are held up for the sake of their order, while the card
// sends nothing, as when a peer pauses the link. It is then not waited for during stallMemory.
const sendPatience, stallMemory = 200 * time.Millisecond, 5 * time.Second

func (r reader) isStalled() bool { return r.send.failed || time.Since(r.send.stalledAt) < stallMemory }

// awaitSent waits until the card has sent what the reader has given it so far.
func (r reader) awaitSent() {
	if r.isStalled() {
		return
	}
	var mark pump.Mark
	r.thread().Do(func() { mark = r.Mark() })
	if mark != 0 && !r.thread().await(sendPatience, func() bool { return r.Passed(mark) }) {
		r.send.stalledAt = time.Now()
	}
}

// readers are those of one TAP. A flow stays in order when it gets another, since that
// starts only once the frames of the former have left.
type readers struct {
	// all has one for each queue, or none. The first of them are running.
	all      []reader
	running  int
	backlogs []*pump.Backlog
}

func (r *readers) backlog(queue int) *pump.Backlog {
	for len(r.backlogs) <= queue {
		r.backlogs = append(r.backlogs, new(pump.Backlog))
	}
	return r.backlogs[queue]
}

// stopFrom leaves only the first few running.
func (r *readers) stopFrom(first int) {
	for ; r.running > first; r.running-- {
		last := r.all[r.running-1]
		last.thread().Remove(last.Reader, func() {})
	}
}

// start replaces readers that have been stopped. With inTurn, frames may wait in a later
// queue than the earlier ones of their flow.
func (r *readers) start(fresh []reader, inTurn bool) error {
	for i, former := range r.all {
		if inTurn || i >= len(fresh) || fresh[i].send != former.send || fresh[i].sender != former.sender {
			former.awaitSent()
		}
	}
	r.all = fresh
	for ; inTurn && r.running < len(fresh)-1; r.running++ {
		next := fresh[r.running]
		if err := next.run(); err != nil {
			return err
		}
		next.thread().await(sendPatience, next.CaughtUp)
		next.thread().await(sendPatience, next.Flush) // what waits for the rate
		next.awaitSent()
	}
	return r.resume()
}

// resume starts those that are not running.
func (r *readers) resume() error {
	for ; r.running < len(r.all); r.running++ {
		if err := r.all[r.running].run(); err != nil {
			return err
		}
	}
	return nil
}

// flush has stopped readers send what they have read, and counts what finds no room in time.
func (r *readers) flush(limit time.Duration) {
	for _, stopped := range r.all {
		if stopped.isStalled() {
			limit = 0
		}
		if !stopped.thread().await(limit, stopped.Flush) && limit >= sendPatience {
			stopped.send.stalledAt = time.Now()
		}
		stopped.thread().Do(stopped.Abandon)
	}
}

// forget waits for the frames of stopped readers, after which any other may start.
func (r *readers) forget() { _ = r.start(nil, false) }
