package pump

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/guard"
)

const (
	// A lobby is full at either limit.
	lobbyFrames = 64
	lobbyBytes  = 64 << 10
	// lobbyTime is the longest wait for a control loop that is busy.
	lobbyTime = 5 * time.Second
	// suspicionTime is for how long after a frame has waited in vain a full lobby drops
	// further ones. At other times the TAP is not read until there is room.
	suspicionTime = time.Second
)

// lobby holds the frames of a tenant that come from an unknown MAC, until the control loop
// has looked whether the TAP has it now. Its other frames pass meanwhile.
type lobby struct {
	waiting []waiter
	// reads has them one behind the other, each with its virtio header.
	reads           []byte
	suspiciousUntil time.Duration
	// judgedBy and judgedAfter are the rules and the look under which none could leave.
	judgedBy    *guard.Rules
	judgedAfter Look
}

type waiter struct {
	length int
	look   Look
	since  time.Duration
}

func (l *lobby) full() bool { return len(l.waiting) >= lobbyFrames || len(l.reads) >= lobbyBytes }

// blocks reports whether the TAP should be left alone.
func (l *lobby) blocks() bool { return l.full() && clock() > l.suspiciousUntil }

// admit keeps a copy of a read, if there is room.
func (l *lobby) admit(read []byte, look Look) bool {
	if l.full() {
		return false
	}
	l.waiting, l.reads = append(l.waiting, waiter{len(read), look, clock()}), append(l.reads, read...)
	return true
}

// release moves into a buffer the first read that is to be judged for good: its MAC is
// known now, or its look is over. It returns 0 if there is none.
func (l *lobby) release(buffer []byte, rules *guard.Rules, finished Look, isUnknown func(read []byte) bool) int {
	overdue := clock()-l.waiting[0].since > lobbyTime
	if rules == l.judgedBy && finished == l.judgedAfter && !overdue {
		return 0
	}
	at := 0
	for i, w := range l.waiting {
		unknown := isUnknown(l.reads[at:][:w.length])
		if unknown && w.look > finished && !overdue {
			at += w.length
			continue
		}
		if unknown {
			l.suspiciousUntil = clock() + suspicionTime
		}
		copy(buffer, l.reads[at:][:w.length])
		l.waiting, l.reads, l.judgedBy = slices.Delete(l.waiting, i, i+1), slices.Delete(l.reads, at, at+w.length), nil
		return w.length
	}
	l.judgedBy, l.judgedAfter = rules, finished
	return 0
}

// rest is how long to sleep before the next try. It grows with the wait.
func (l *lobby) rest() time.Duration {
	return min(max((clock()-l.waiting[0].since)/2, time.Millisecond), pendingSleepLimit)
}

// abandon forgets all frames, and returns their number.
func (l *lobby) abandon() (frames int) {
	frames, l.waiting, l.reads = len(l.waiting), nil, nil
	return frames
}
