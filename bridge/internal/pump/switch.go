package pump

import (
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Member is a NIC as its siblings and the port's multicast reach it.
type Member struct {
	// Queues are the NIC's, at least one.
	Queues []Queue
	// Filter and VLAN say which frames it gets, as they do in the card. Interest narrows the multicast.
	Filter   mlx5.Filter
	VLAN     uint16
	Interest *Interest
	// OwnMulticast is set if the NIC's own rings get the wire's multicast.
	OwnMulticast bool
}

func (m *Member) nic() *NIC { return m.Queues[0].NIC }

// queue picks one queue for all the frames of a sender's queue, which keeps them in order.
func (m *Member) queue(index int) *Queue { return &m.Queues[index%len(m.Queues)] }

// hears reports whether a frame is on the member's VLAN. One without a VLAN hears all.
func (m *Member) hears(frame []byte) bool {
	if m.VLAN == 0 {
		return true
	}
	id, tagged := offload.OuterVLAN(frame)
	return tagged && id == m.VLAN
}

// Switch does in software what the card does not do for the NICs that share a
// device context: the card gives none of them the frames that another has sent.
// It also copies the port's multicast, which comes in once for all of them.
type Switch struct {
	Neighbours
	table      atomic.Pointer[table] // nil if there is nothing to pass
	generation generation
	// sawGroups is set by each frame to an IP group.
	sawGroups atomic.Bool
	// Echoes is set while a member may be sending through another device context than that
	// of some rings. The card then brings those the frames that a switch has passed already.
	Echoes atomic.Bool
	// Returns is nil unless the port is a bond, and Probes unless one may be on its way.
	Returns atomic.Pointer[Returns]
	Probes  atomic.Pointer[Probes]
	// memoryAhead is that of all the frames that wait for a rate.
	memoryAhead atomic.Int64
}

// generation numbers the tables of a switch.
type generation uint64

// table is never changed once a worker may see it.
type table struct {
	of          *Switch
	generation  generation
	unicast     map[mlx5.MAC]addressee
	promiscuous []*Member
	listeners
	// changed, unless nil, is the member that has another Interest than in the table before.
	// It is the one field that changes: to nil, when all workers have caught up.
	changed atomic.Pointer[Member]
}

type addressee struct {
	*Member
	// down is set if the member's frames are to be dropped.
	down bool
}

// Set replaces the members, which are in the order in which their NICs were made. Workers
// may use the former ones until their round ends. If a member has a new Interest, it has
// onEachWorker run a step, and waits for that.
func (s *Switch) Set(members []*Member, onEachWorker func(step func(*Scratch))) {
	// A lone NIC with multicast of its own needs no switch, and is spared its cost.
	if len(members) == 1 && members[0].OwnMulticast {
		s.table.Store(nil)
		return
	}
	s.generation++
	t := &table{of: s, generation: s.generation, unicast: make(map[mlx5.MAC]addressee, len(members)), listeners: newListeners(len(members))}
	for _, m := range members {
		for _, mac := range m.Filter.Unicast {
			t.unicast[mac] = addressee{Member: m}
		}
		for _, mac := range m.Filter.Drop {
			t.unicast[mac] = addressee{Member: m, down: true}
		}
		if m.Filter.Promiscuous {
			t.promiscuous = append(t.promiscuous, m)
		}
		if !m.Filter.Multicast {
			continue
		}
		t.add(m)
		if i := m.Interest; i != nil && len(i.past) != 0 && i.table == 0 {
			i.table = t.generation
			t.changed.Store(m)
		}
	}
	s.table.Store(t)
	if t.changed.Load() != nil {
		onEachWorker(t.catchUp)
		t.changed.Store(nil)
	}
}

// SawGroups reports whether a frame to an IP group has come since the last call.
func (s *Switch) SawGroups() bool { return s.sawGroups.Swap(false) }

func (s *Switch) noteTopic(t *topic) {
	if (t.reach == toMembers || t.reach == toNeighbours) && !s.sawGroups.Load() {
		s.sawGroups.Store(true)
	}
}

// whileEchoing returns the table if Echoes is set, and otherwise nil.
func (s *Switch) whileEchoing() *table {
	if !s.Echoes.Load() {
		return nil
	}
	return s.table.Load()
}

// isEcho reports whether a frame is a member's, and has come by a copying rule.
func (t *table) isEcho(frame []byte) bool {
	_, fromMember := t.unicast[sourceOf(frame)]
	_, toMember := t.unicast[destinationOf(frame)]
	return fromMember && !toMember
}

// concerns reports whether some member may get a frame that a NIC sends.
func (t *table) concerns(frame []byte) bool {
	if isMulticast(frame) || len(t.promiscuous) != 0 {
		return true
	}
	_, known := t.unicast[destinationOf(frame)]
	return known
}

// forward gives a frame that a NIC sends to the siblings that get it. It returns
// how many writes that took, and whether the frame is for nobody else.
func (t *table) forward(scratch *Scratch, from *Queue, p *passing) (writes int, taken bool) {
	if isMulticast(p.frame) {
		l := &scratch.letter
		*l = letter{passing: *p, topic: topicOf(p.frame), from: from.NIC, index: from.Index}
		writes = t.spread(scratch, l, false)
		p.header = l.header // its checksum may have been finished
		return writes, false
	}
	to, known := t.unicast[destinationOf(p.frame)]
	if known && to.nic() != from.NIC && to.hears(p.frame) {
		if to.down {
			p.drop(to.queue(from.Index), to.VLAN, DropTAPDown)
			return 1, true
		}
		return scratch.pass(to.queue(from.Index), to.VLAN, p), true
	}
	// The address may be that of a guest behind a sibling's bridge.
	for _, to := range t.promiscuous {
		if to.nic() != from.NIC && to.hears(p.frame) {
			writes += scratch.pass(to.queue(from.Index), to.VLAN, p)
		}
	}
	return writes, false
}
