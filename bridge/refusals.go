package bridge

import (
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// refusalLasts is for how long after a tenant's frame was refused that counts as a problem.
const refusalLasts = 5 * time.Second

// refusals remembers what a NIC's guard has dropped. It is safe for concurrent use.
type refusals struct {
	workers *pump.Refusals
	log     *eventlog.Log

	mu sync.Mutex
	// latest has the newest last.
	latest []refusal
}

type refusal struct {
	guard.Refusal
	sent bool
	time time.Time
}

// flagFor is the flag that gives a setting some values beside what a Spec allows, since
// `set --allow` replaces the whole list.
func flagFor(s nic.Spec, key nic.Key, values ...string) string {
	switch key {
	case nic.KeyAllow:
		return "--" + key.Flag() + " " + s.AllowAlso(values...)
	case nic.KeyPrivate: // a switch takes its value in the same word
		return "--" + key.Flag() + "=" + values[0]
	}
	return "--" + key.Flag() + " " + values[0]
}

func (r refusal) reason() string { return pump.DropOf(r.Refusal).String() }

// collect takes the workers' news, and does the logging that they must not do.
func (r *refusals) collect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers.Take(func(refused guard.Refusal, sent bool) {
		fresh := refusal{refused, sent, time.Now()}
		r.latest = slices.DeleteFunc(r.latest, func(old refusal) bool { return old.Refusal == refused })
		alike := 0
		for i, old := range slices.Backward(r.latest) {
			if old.Reason != refused.Reason {
				continue
			}
			if alike++; alike == pump.RefusalsPerReason {
				r.latest = slices.Delete(r.latest, i, i+1)
				break
			}
		}
		r.latest = append(r.latest, fresh)
		// The tenant chooses the text, so that is no part of the message, whose repeats are limited.
		frames, key, value := fresh.Describe()
		r.log.Warn("the guard is dropping frames as "+fresh.reason(), zap.String("frames", frames), zap.String("lacks", flagFor(nic.Spec{}, key, value)))
	})
}

// forget is for a change of the settings. What is still refused returns.
func (r *refusals) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.workers.Take(func(guard.Refusal, bool) {})
	r.latest = nil
}

// addTo lists the refusals in a status, and gives that a problem while the TAP goes on sending such frames.
func (r *refusals) addTo(s *nic.Status, spec nic.Spec) {
	r.collect()
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Refusals = []nic.Refusal{}
	var flags, lacking []string
	for _, refused := range r.latest {
		frames, key, value := refused.Describe()
		flag := flagFor(spec, key, value)
		s.Refusals = append(s.Refusals, nic.Refusal{Reason: refused.reason(), Text: frames, Flag: flag, Time: refused.time})
		switch {
		case !refused.sent || key == nic.KeyPrivate || time.Since(refused.time) > refusalLasts:
		case key == nic.KeyAllow:
			lacking = append(lacking, value)
		default:
			flags = append(flags, flag)
		}
	}
	if slices.Sort(lacking); len(lacking) != 0 {
		flags = append(flags, flagFor(spec, nic.KeyAllow, lacking...))
	}
	if slices.Sort(flags); len(flags) != 0 {
		sender := "TAP"
		if spec.IsSocket() {
			sender = "guest"
		}
		s.Problems = append(s.Problems, "the guard is dropping frames that the "+sender+" sends ("+strings.Join(slices.Compact(flags), ", ")+")")
	}
}
