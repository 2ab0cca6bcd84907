package pump

import (
	"time"

	"github.com/rdmatap/rdmatap/internal/guard"
)

// fewListeners is how many get a multicast frame at once. A frame for more waits in the [Spreader].
const fewListeners = 8

// listeners finds the members that may get a multicast frame, without looking at the others.
type listeners struct {
	all       []*Member
	bySubject map[subject][]*Member
	// byVLAN has those who overhear, by their own VLAN. Those without one who take tags are in trunks too.
	byVLAN map[guard.VLAN]*audience
	trunks audience
}

type audience [reaches][]*Member

func newListeners(members int) listeners {
	const usualSubjects = 3 // an IPv4 address, and two solicited-node groups
	return listeners{all: make([]*Member, 0, members), bySubject: make(map[subject][]*Member, usualSubjects*members), byVLAN: map[guard.VLAN]*audience{}}
}

func (l *listeners) add(m *Member) {
	l.all = append(l.all, m)
	vlan := guard.VLAN(m.VLAN)
	if l.byVLAN[vlan] == nil {
		l.byVLAN[vlan] = new(audience)
	}
	l.byVLAN[vlan].add(m)
	if vlan == 0 && m.Interest.mayUseTags() {
		l.trunks.add(m)
	}
	if m.Interest == nil {
		return
	}
	for _, s := range m.Interest.subjects {
		if l.bySubject[s] == nil {
			last := len(l.all)
			l.bySubject[s] = l.all[last-1 : last : last] // most have one listener, and need no list of their own
		} else {
			l.bySubject[s] = append(l.bySubject[s], m)
		}
	}
}

func (a *audience) add(m *Member) {
	for reach := range reaches {
		if m.Interest == nil || m.Interest.overhears[reach] {
			a[reach] = append(a[reach], m)
		}
	}
}

// overhearing returns those who may get a frame whatever its subject, in two lists.
func (l *listeners) overhearing(t *topic) (lists [2][]*Member) {
	if t.tags != 0 {
		lists[1] = l.trunks[t.reach]
	}
	if a := l.byVLAN[t.outer]; a != nil && (t.tags == 0 || t.outer != 0) {
		lists[0] = a[t.reach]
	}
	return lists
}

// parts says which of a frame's listeners are meant.
type parts uint8

const (
	// concerned are those who have its subject, and others those who get it anyway.
	concerned parts = 1 << iota
	others
	everybody = concerned | others
)

// letter is a multicast frame on its way to its listeners.
type letter struct {
	passing
	topic
	// from is nil for a frame of the card. index is that of the queue on which it came.
	from  *NIC
	index int
	// The rest is set in a copy that is kept. table is the one under which it came.
	of    *Switch
	table generation
	came  time.Duration
}

// keep makes l a copy of another, in some memory if that has room.
func (l *letter) keep(other *letter, t *table, memory []byte) {
	*l = *other
	l.frame, l.came = append(memory[:0], other.frame...), clock()
	if t != nil {
		l.of, l.table = t.of, t.generation
	}
}

// gets reports whether a member with an Interest is among some of a frame's listeners.
func (m *Member) gets(i *Interest, t *topic, from *NIC, meant parts) bool {
	tags := int(t.tags)
	switch {
	case from == m.nic(), from == nil && m.OwnMulticast:
		return false
	case m.VLAN != 0:
		if tags--; t.outer != guard.VLAN(m.VLAN) {
			return false
		}
	case tags != 0 && !i.mayTag(t.vlan):
		return false
	}
	if i.concerns(t) {
		return meant&concerned != 0
	}
	return meant&others != 0 && i.getsAnyway(t, tags != 0)
}

// spread gives a multicast frame to its listeners, and returns how many writes that took.
// Where they are many, or with wait, it leaves them to the worker's Spreader. So an ARP
// request, or a frame to a small group, overtakes the broadcasts that wait there.
func (t *table) spread(scratch *Scratch, l *letter, wait bool) (writes int) {
	t.catchUp(scratch)
	t.of.noteTopic(&l.topic)
	if l.reach == toMembers || l.reach == toNeighbours {
		scratch.recent.keep(l, t, nil)
	}
	var later parts
	give := func(part parts, lists ...[]*Member) {
		count := 0
		for _, list := range lists {
			count += len(list)
		}
		if count > fewListeners || wait && count != 0 {
			later |= part
			return
		}
		for _, list := range lists {
			for _, m := range list {
				if m.gets(m.Interest, &l.topic, l.from, part) {
					writes += scratch.pass(m.queue(l.index), m.VLAN, &l.passing)
				}
			}
		}
	}
	overhearing := t.overhearing(&l.topic)
	give(concerned, t.bySubject[l.subject])
	give(others, overhearing[:]...)
	if later != 0 {
		scratch.Spreader.add(l, t, later)
	}
	return writes
}

// catchUp gives the member whose Interest has changed what it would have got, had that
// been known sooner. It does so once, and before any later frame.
func (t *table) catchUp(scratch *Scratch) {
	m := t.changed.Load()
	if m == nil {
		return
	}
	for l := range scratch.recent.unseenUnder(t) {
		if m.hasMissed(l) {
			scratch.pass(m.queue(l.index), m.VLAN, &l.passing)
		}
	}
}

func (m *Member) hasMissed(l *letter) bool {
	if l.came < m.Interest.since || !m.gets(m.Interest, &l.topic, l.from, everybody) {
		return false
	}
	past := m.Interest.pastFrom(l.table)
	for i := range past {
		if m.gets(&past[i], &l.topic, l.from, everybody) {
			return false
		}
	}
	return true
}
