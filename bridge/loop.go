package bridge

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/heartbeat"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// loop is the one goroutine that controls all ports and NICs of a group. Events only
// wake it. Slow steps, such as making a TAP or probing for an address, run on their
// callers' goroutines. All else belongs to the loop, and is reached through [loop.call].
type loop struct {
	heart         heartbeat.Heart
	requests      chan func()
	woken         pace.Wakeup
	stop, stopped chan struct{}
	// lateAt is when a caller last gave up waiting.
	lateAt atomic.Pointer[time.Time]

	mu  sync.Mutex
	due [stages]jobList
}

// stage orders the rounds. The ports go first, because a NIC decides on what its port has observed.
type stage uint8

const (
	portStage stage = iota
	nicStage
	stages
)

// job is the round of one port or NIC.
type job struct {
	loop  *loop
	stage stage
	round func()
	// These are guarded by the loop's mutex.
	due  bool
	next *job
}

// jobList is linked through its jobs, so that a worker can add one without allocating.
type jobList struct{ first, last *job }

func newLoop() *loop {
	return &loop{requests: make(chan func()), woken: pace.NewWakeup(), stop: make(chan struct{}), stopped: make(chan struct{})}
}

func (l *loop) run(tick func()) {
	defer close(l.stopped)
	timer := time.NewTimer(netlinkwatch.UntilPoll())
	defer timer.Stop()
	for {
		l.heart.Rest()
		select {
		case work := <-l.requests:
			l.heart.Beat()
			work()
		case <-l.woken:
			l.runDue()
		case <-timer.C:
			l.heart.Beat()
			tick()
			timer.Reset(netlinkwatch.UntilPoll())
		case <-l.stop:
			return
		}
	}
}

var errEnded = errors.New("the virtual NIC has ended")

// call runs work on the loop's goroutine, and waits for it.
func (l *loop) call(work func() error) error {
	result := make(chan error, 1)
	select {
	case l.requests <- func() { result <- work() }:
		return <-result
	case <-l.stopped:
		return errEnded
	}
}

// callWithin is call for a caller who can do without. The work may still run after it has returned.
func (l *loop) callWithin(limit time.Duration, work func()) {
	// One wait in vain serves for the many NICs whose counters are read in a row.
	if at := l.lateAt.Load(); at != nil && time.Since(*at) < limit {
		return
	}
	done, late := make(chan struct{}), time.After(limit)
	for requests := l.requests; ; requests = nil {
		select {
		case requests <- func() { work(); close(done) }:
			continue
		case <-done:
		case <-late:
			l.lateAt.Store(new(time.Now()))
		case <-l.stopped:
		}
		return
	}
}

// waitFor runs a step in which the loop waits for another process, and so is not stuck.
func (l *loop) waitFor(step func() error) error {
	l.heart.Rest()
	defer l.heart.Beat()
	return step()
}

// wake asks for a round. Any goroutine may call it.
func (j *job) wake() {
	l := j.loop
	l.mu.Lock()
	if !j.due {
		list := &l.due[j.stage]
		if list.first == nil {
			list.first = j
		} else {
			list.last.next = j
		}
		j.due, j.next, list.last = true, nil, j
	}
	l.mu.Unlock()
	l.woken.Raise()
}

func (l *loop) runDue() {
	for stage := range stages {
		l.mu.Lock()
		var jobs []*job
		for j := l.due[stage].first; j != nil; j = j.next {
			jobs, j.due = append(jobs, j), false
		}
		l.due[stage] = jobList{}
		l.mu.Unlock()
		for _, j := range jobs {
			l.heart.Beat()
			j.round()
		}
	}
}

func (l *loop) close() {
	close(l.stop)
	<-l.stopped
}
