package bridge

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// ending is why a NIC ends.
type ending uint8

const (
	closed ending = iota
	// replaced: another process has it by now.
	replaced
)

// life is what serves a NIC's opening and its end.
type life struct {
	opened, done chan struct{}
	endOnce      sync.Once
	remove       atomic.Bool
	// ended, if set, is called just before done is closed.
	ended  func()
	endErr error
}

// wait returns any error from releasing the NIC, once it has ended.
func (l *life) wait() error {
	<-l.done
	return l.endErr
}

// Close ends the NIC and waits for [Bridge.Done]. The TAP goes with it, unless it is persistent.
func (b *Bridge) Close() error {
	b.end(closed)
	return b.wait()
}

// Remove is like [Bridge.Close], but also deletes a persistent TAP that rdmatap made.
// One that the user made is left in place.
func (b *Bridge) Remove() error {
	b.remove.Store(true)
	return b.Close()
}

// end starts releasing the NIC, unless that has begun. It does not wait, so the loop
// may call it.
func (b *Bridge) end(why ending) {
	b.endOnce.Do(func() {
		go func() {
			<-b.opened
			b.endErr = b.release(why)
			b.group.dismiss(b)
			if b.ended != nil {
				b.ended()
			}
			close(b.done)
		}()
	})
}

// release closes whatever is open, the rules before the addresses that they use.
func (b *Bridge) release(why ending) error {
	var destroyed <-chan error
	err := b.loop.call(func() error {
		b.phase = ended
		b.roundRetry.reset()
		b.frontEnd.awaitMAC(nil)
		if b.port == nil {
			return nil
		}
		b.decideFate(why)
		destroyed = b.queues.close(why)
		b.port.neighbourhood.leave(b.name)
		b.port.leave(b)
		return b.macs.close()
	})
	if b.endpoint != nil {
		if b.counters != nil {
			b.counters.readTAP() // the final counters need a last reading while the TAP is followed
		}
		err = errors.Join(err, b.group.runSlowStep(func() error { return b.endpoint.Close(b.fate) }))
	}
	if destroyed != nil {
		err = errors.Join(err, <-destroyed)
	}
	return err
}

func (b *Bridge) decideFate(why ending) {
	switch {
	case why == replaced || b.fate == endpoint.LeftToAnother:
		b.fate = endpoint.LeftToAnother
	case b.remove.Load():
		b.fate = endpoint.Removed
	case b.link.persistent && !b.link.keep: // it was only to outlive a crash
		b.fate = endpoint.Removed
		last := *b.report.Load()
		last.status.Persistent = false
		b.report.Store(&last)
	}
}
