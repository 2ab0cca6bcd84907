package netlinkwatch

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

const (
	// In a storm the events are drained every drainGap, after a burst of drainBurst.
	drainGap   = 25 * time.Millisecond
	drainBurst = 128
	// Each event adds eventCost to the gap, since waking costs far more than an
	// event does. At longestDrainGap the socket may overflow, which costs nothing.
	eventCost       = 500 * time.Microsecond
	longestDrainGap = 500 * time.Millisecond
)

// address names a link as its events do: by namespace and index. The zero value
// names none.
type address struct {
	peer  rtnl.PeerID
	index int
}

type listener struct{ hear func(*rtnl.Event) }

// Listen passes every event of the process's own namespace to hear, in order,
// until stop is called. Hear must not block, keep the event or call the Monitor.
// It serves rdmatap's own packages: other programs cannot name the event's type.
func (m *Monitor) Listen(hear func(*rtnl.Event)) (stop func()) {
	l := &listener{hear}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[l] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.listeners, l)
	}
}

// Flush returns once the listeners have heard all that happened before the call.
func (m *Monitor) Flush() {
	m.homeEvents.Drain(func(event *rtnl.Event) { m.handleHomeEvent(event) })
}

// listen drains a subscription until it is closed, and pauses between drains during
// a storm. A drain in which handle reports an urgent event causes no pause.
func (m *Monitor) listen(events *rtnl.Events, handle func(*rtnl.Event) (urgent bool)) {
	drains := pace.Pacer{Credit: drainBurst * drainGap}
	for events.Wait() == nil {
		urgent := false
		count := events.Drain(func(event *rtnl.Event) { urgent = handle(event) || urgent })
		if urgent || count == 0 {
			continue
		}
		drains.Charge(min(drainGap+time.Duration(count)*eventCost, longestDrainGap))
		if pause := time.Until(drains.Next()); pause > 0 {
			select {
			case <-time.After(pause):
			case <-m.closing:
			}
		}
	}
}

func (m *Monitor) handleHomeEvent(event *rtnl.Event) (urgent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for l := range m.listeners {
		l.hear(event)
	}
	return m.dispatch(event)
}

func (m *Monitor) handlePeerEvent(event *rtnl.Event) (urgent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.dispatch(event)
}

// dispatch schedules a reading of each link that an event is about. The event is
// urgent if one of them is trusted and not in a storm.
func (m *Monitor) dispatch(event *rtnl.Event) (urgent bool) {
	var changed, listChanged []*Link
	switch event.Kind {
	case rtnl.EventsLost:
		m.markAllDirty()
	case rtnl.PeerDied:
		for _, links := range m.links[event.Peer] {
			for _, l := range links {
				m.readSoon(l)
			}
		}
	case rtnl.LinkChanged, rtnl.LinkRemoved:
		changed = m.links[event.Peer][event.Link.Index]
		// A macvlan changes the list of the link below it. If that is in another
		// namespace, our own is the only guess; a poll finds the rest.
		lowerPeer := event.Peer
		if event.Link.LowerElsewhere {
			lowerPeer = rtnl.NoPeer
		}
		if event.Link.Kind != "veth" {
			listChanged = m.links[lowerPeer][event.Link.Lower]
		}
	case rtnl.EntryChanged, rtnl.EntryRemoved:
		if event.Entry.Listed {
			listChanged = m.links[event.Peer][event.Entry.Link]
		}
	}
	wake := func(l *Link) {
		m.readSoon(l)
		urgent = urgent || l.trusted() && l.events <= fewEvents && l.pace.Next().Before(time.Now())
	}
	for _, l := range changed {
		wake(l)
	}
	for _, l := range listChanged {
		// Under Settings a TAP's list still shows as promiscuity.
		if l.detail == Everything || l.locator != nil {
			wake(l)
		}
	}
	return urgent
}

// place files a link under the address that its events now come from.
func (m *Monitor) place(l *Link, to address) {
	from := l.address
	if from == to {
		return
	}
	if byIndex := m.links[from.peer]; from.index != 0 {
		byIndex[from.index] = slices.DeleteFunc(byIndex[from.index], func(other *Link) bool { return other == l })
		if len(byIndex[from.index]) == 0 {
			delete(byIndex, from.index)
		}
		if len(byIndex) == 0 {
			delete(m.links, from.peer)
		}
	}
	l.address = to
	if to.index != 0 {
		if m.links[to.peer] == nil {
			m.links[to.peer] = make(map[int][]*Link)
		}
		m.links[to.peer][to.index] = append(m.links[to.peer][to.index], l)
	}
}
