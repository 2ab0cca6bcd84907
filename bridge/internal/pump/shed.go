package pump

import (
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// What is shed is counted against its listeners at these intervals.
	settleInterval = 100 * time.Millisecond
	// kindsPerPrecision bounds that work, which is a look at every member for each kind.
	kindsPerPrecision = 16
)

// shedFrames gathers the frames that a [Spreader] has given up, until they are counted.
// Where they are of too many kinds, some count against a NIC that would not have got them.
type shedFrames struct {
	kinds     map[shedKind]uint64
	settledAt time.Duration
}

// shedKind is frames that had the same listeners, to some precision.
type shedKind struct {
	of *Switch
	topic
	from      *NIC
	meant     parts
	precision precision
}

type precision uint8

const (
	exact precision = iota
	anySubject
	anyVLAN
)

// note takes a time that does not grow with the members.
func (s *shedFrames) note(l *letter, of *Switch, meant parts) {
	t := of.table.Load()
	if t == nil {
		return
	}
	if few := t.bySubject[l.subject]; len(few) <= fewListeners {
		for _, m := range few {
			if m.gets(m.Interest, &l.topic, l.from, meant&concerned) {
				m.queue(0).shed(1)
			}
		}
		if meant &^= concerned; meant == 0 {
			return
		}
	}
	kind := shedKind{of: of, topic: l.topic, from: l.from, meant: meant}
	if s.kinds[kind] == 0 && len(s.kinds) >= kindsPerPrecision {
		kind.subject, kind.precision = 0, anySubject
	}
	if s.kinds[kind] == 0 && len(s.kinds) >= 2*kindsPerPrecision {
		kind = shedKind{of: of, topic: topic{reach: l.reach}, meant: meant, precision: anyVLAN}
	}
	s.kinds[kind]++
}

// settle counts all that has been noted, if that is due or nothing more is to come.
func (s *shedFrames) settle(now time.Duration, last bool) {
	if len(s.kinds) == 0 || !last && now-s.settledAt < settleInterval {
		return
	}
	for kind, frames := range s.kinds {
		t := kind.of.table.Load()
		for i := 0; t != nil && i < len(t.all); i++ {
			if kind.wasFor(t.all[i]) {
				t.all[i].queue(0).shed(frames)
			}
		}
	}
	clear(s.kinds)
	s.settledAt = now
}

func (k *shedKind) wasFor(m *Member) bool {
	if k.precision == exact {
		return m.gets(m.Interest, &k.topic, k.from, k.meant)
	}
	mayListen := k.meant&concerned != 0 || m.Interest == nil || m.Interest.overhears[k.reach]
	return mayListen && (k.precision == anyVLAN || m.gets(nil, &k.topic, k.from, others))
}

func (q *Queue) shed(frames uint64) {
	q.Counters.rx.drops[DropShed].Add(frames)
	if tracer := q.NIC.tracer.Load(); tracer != nil {
		tracer.received(q, &mlx5.Frame{}, 0, 1, DropShed)
	}
}
