// Package eventlog is the log of one NIC or port. It limits how often a message
// is repeated, and remembers the latest failure and the lasting problems.
package eventlog

import (
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A message is logged at most once in this time, whatever a peer or a
// container does.
const quietPeriod = 10 * time.Second

// Log is safe for concurrent use.
type Log struct {
	logger *zap.Logger
	cure   func(error) string

	mu            sync.Mutex
	recent        map[string]*repeats
	lastFailure   string
	lastFailureAt time.Time
	problems      []string
}

// repeats counts the uses of one message since its quiet period began.
type repeats struct {
	since           time.Time
	logged, skipped int
}

// New returns a log that writes to a logger that never blocks. If cure is not
// nil, what it says of an error is added to the error's text.
func New(logger *zap.Logger, cure func(error) string) *Log {
	return &Log{logger: logger, cure: cure, recent: map[string]*repeats{}}
}

// Describe returns an error's text with its cure.
func (l *Log) Describe(err error) string {
	if l.cure != nil {
		if advice := l.cure(err); advice != "" {
			return err.Error() + " (" + advice + ")"
		}
	}
	return err.Error()
}

// write logs a message unless it has been logged burst times in this period.
func (l *Log) write(level zapcore.Level, burst int, message string, fields []zap.Field) {
	if !l.logger.Core().Enabled(level) {
		return
	}
	l.mu.Lock()
	r := l.recent[message]
	if r == nil || time.Since(r.since) >= quietPeriod {
		if r != nil && r.skipped != 0 {
			fields = append(fields, zap.Int("repeated", r.skipped))
		}
		maps.DeleteFunc(l.recent, func(_ string, r *repeats) bool { return time.Since(r.since) > 10*quietPeriod })
		r = &repeats{since: time.Now()}
		l.recent[message] = r
	}
	skip := r.logged == burst
	if skip {
		r.skipped++
	} else {
		r.logged++
	}
	l.mu.Unlock()
	if !skip {
		l.logger.Log(level, message, fields...)
	}
}

// Info logs an event.
func (l *Log) Info(message string, fields ...zap.Field) { l.write(zap.InfoLevel, 1, message, fields) }

// Warn logs something that the operator may want to change.
func (l *Log) Warn(message string, fields ...zap.Field) { l.write(zap.WarnLevel, 1, message, fields) }

// State logs a new one. It allows a few flaps, so that the last line tends to be the truth.
func (l *Log) State(message string, fields ...zap.Field) {
	const flaps = 5
	l.write(zap.InfoLevel, flaps, message, fields)
}

// Carrier logs a change of carrier.
func (l *Log) Carrier(on bool, mbps int) {
	if on {
		l.State("carrier on", zap.Int("mbps", mbps))
	} else {
		l.State("carrier off")
	}
}

// Debug logs a step, up to 100 times in a quiet period, which bounds what a storm of
// link events can write. It asks for the fields only if the debug level is on.
func (l *Log) Debug(message string, fields func() []zap.Field) {
	const steps = 100
	if l.logger.Core().Enabled(zap.DebugLevel) {
		l.write(zap.DebugLevel, steps, message, fields())
	}
}

// Failure logs an error, and keeps it for LastFailure.
func (l *Log) Failure(message string, err error, fields ...zap.Field) {
	text := l.Describe(err)
	l.mu.Lock()
	l.lastFailure, l.lastFailureAt = message+": "+text, time.Now()
	l.mu.Unlock()
	l.Warn(message, append(fields, zap.String("error", text))...)
}

// LastFailure returns the latest failure, whether or not it has been cured.
func (l *Log) LastFailure() (string, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastFailure, l.lastFailureAt
}

// Problems takes the conditions that hold now, and logs those that are new.
func (l *Log) Problems(problems []string) {
	l.mu.Lock()
	known := l.problems
	l.problems = problems
	l.mu.Unlock()
	for _, problem := range problems {
		if !slices.Contains(known, problem) {
			l.Warn(problem)
		}
	}
}
