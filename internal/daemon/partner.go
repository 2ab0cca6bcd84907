package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
)

// patience is how long either side of a hand-over waits for a word of the other. Its other
// times follow from that.
type patience time.Duration

const usualPatience = patience(10 * time.Second)

func (p patience) silence() time.Duration  { return time.Duration(p) }
func (p patience) progress() time.Duration { return p.silence() / 10 }

// A process says no more once a worker or its loop has been in one piece of work for
// stuck, or if nothing has been finished for stall.
func (p patience) stuck() time.Duration { return p.silence() / 5 }
func (p patience) stall() time.Duration { return p.silence() * 3 }

// A new process that has been dismissed has cleanUp to do so, and is killed after grace.
func (p patience) cleanUp() time.Duration { return p.silence() / 10 }
func (p patience) grace() time.Duration   { return p.silence() * 3 / 10 }

// admission is the wait for a daemon that is starting, stopping, busy, or being replaced by another process.
func (p patience) admission() time.Duration { return p.silence() * 12 }

var (
	errSilent    = errors.New("the other process has said nothing")
	errGivesBack = errors.New("the new process gives the frames back")
)

// partner is the other process of a hand-over.
type partner struct {
	conn     *control.Conn
	patience patience
	sending  sync.Mutex
	// inbox has all but progress. It is closed after the last message, and readErr says why.
	inbox           chan message
	readErr         error
	heard, advanced pace.Wakeup
	hasSpoken       atomic.Bool
	// refused is closed as soon as an error has come, which is refusal, and hungUp with the inbox.
	refused, hungUp, closing chan struct{}
	refusal                  error
	close                    func()
}

func newPartner(conn *control.Conn, patience patience) *partner {
	const messagesInARow = 4
	p := &partner{
		conn: conn, patience: patience, inbox: make(chan message, messagesInARow), heard: pace.NewWakeup(), advanced: pace.NewWakeup(),
		refused: make(chan struct{}), hungUp: make(chan struct{}), closing: make(chan struct{}),
	}
	p.close = sync.OnceFunc(func() {
		close(p.closing)
		conn.UnixConn.Close()
		for m := range p.inbox {
			closeFiles(m.files...)
		}
		conn.Close()
	})
	go p.listen()
	return p
}

func (p *partner) listen() {
	defer close(p.inbox)
	defer close(p.hungUp)
	for {
		m, err := control.Receive[message](p.conn)
		if err == nil {
			m.files, err = p.conn.TakeFiles(m.Files)
		}
		if p.readErr = err; err != nil {
			return
		}
		p.hasSpoken.Store(true)
		if m.Error != "" && p.refusal == nil {
			p.refusal = m.Err()
			close(p.refused)
		}
		if m.Step == stepProgress {
			p.heard.Raise()
		} else {
			p.inbox <- m
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// hasDied reports whether it has hung up without a word.
func (p *partner) hasDied() bool {
	return isClosed(p.hungUp) && control.HungUp(p.readErr) && !isClosed(p.refused)
}

func (p *partner) send(m message, files ...*os.File) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	m.Files = len(files)
	_ = p.conn.SetWriteDeadline(time.Now().Add(p.patience.silence()))
	return control.Send(p.conn, m, files...)
}

// say leaves it to the answer to show a failure.
func (p *partner) say(s step) { _ = p.send(message{Step: s}) }

// next returns the next message. An error that the other side has sent is an error.
func (p *partner) next(ctx context.Context) (message, error) {
	defer p.advance()
	timer := time.NewTimer(p.patience.silence())
	defer timer.Stop()
	for overdue := false; ; {
		select {
		case m, open := <-p.inbox:
			if !open {
				return m, p.readErr
			}
			return m, m.Err()
		case <-p.heard:
			overdue = false
			timer.Reset(p.patience.silence())
		case <-timer.C:
			if overdue {
				return message{}, fmt.Errorf("%w for %v", errSilent, p.patience.silence())
			}
			// If it was this process that hung, a message has arrived meanwhile.
			overdue = true
			timer.Reset(p.patience.progress() / 2)
		case <-ctx.Done():
			return message{}, errInterrupted
		}
	}
}

// awaiter returns the other side's next message, which must be one of those steps.
type awaiter func(wanted ...step) (message, error)

func (p *partner) expect(wanted ...step) (message, error) {
	return p.expectUntil(context.Background(), wanted...)
}

func (p *partner) expectUntil(ctx context.Context, wanted ...step) (message, error) {
	m, err := p.next(ctx)
	switch {
	case err != nil:
	case slices.Contains(wanted, m.Step):
		return m, nil
	case m.Step == stepBack:
		err = errGivesBack
	default:
		err = fmt.Errorf("the other process says %q in place of %q", m.Step, wanted)
	}
	closeFiles(m.files...)
	return m, err
}

// advance notes that a piece of work is finished.
func (p *partner) advance() { p.advanced.Raise() }

// showProgress tells the other side that this one is busy and not hung, until the connection is closed.
func (p *partner) showProgress(stuckFor func() time.Duration) {
	go func() {
		ticker := time.NewTicker(p.patience.progress())
		defer ticker.Stop()
		for latest := time.Now(); ; {
			select {
			case <-p.closing:
				return
			case <-p.advanced:
				latest = time.Now()
			case <-ticker.C:
				if stuckFor() < p.patience.stuck() && time.Since(latest) < p.patience.stall() {
					p.say(stepProgress)
				}
			}
		}
	}()
}
