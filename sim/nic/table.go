package nic

import (
	"cmp"
	"encoding/binary"
	"net"
	"slices"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// FlowTable is one step of steering. At most one of its entries hits.
type FlowTable struct {
	// Groups are searched in this order.
	Groups []*Group
	// Miss gets the frames that hit no entry. Without it they are dropped.
	Miss *FlowTable
	// Demultiplexes sends a frame of a bond's second port to that function's root, not to Miss.
	Demultiplexes bool
	// Skip, if set, picks frames that miss whatever the entries say.
	Skip func(frame []byte) bool
}

// Entry says what becomes of the frames that equal Value under its group's mask.
type Entry struct {
	// Index ranks entries of equal value: the lowest hits.
	Index uint32
	Value Match
	// TIRs and Tables each get a copy, and with Continue so does the table's Miss.
	TIRs     []*TIR
	Tables   []*FlowTable
	Continue bool
	// Drop gives TIRs and Tables nothing.
	Drop bool
	// Counter may be nil. The card has no room for a second.
	Counter *FlowCounter
	// Tag is reported in the frame's CQE.
	Tag  uint32
	Hits uint64

	group *Group
}

// Group is the entries of a table that share a mask. They are hashed, so a
// search costs the same however many there are.
type Group struct {
	mask Match
	// words are the offsets of the mask's 8-byte words that are not zero.
	words   []uint8
	buckets map[uint64][]*Entry
	size    int
}

// NewGroup makes an empty group.
func NewGroup(mask Match) *Group {
	g := &Group{mask: mask, buckets: map[uint64][]*Entry{}}
	for at := 0; at < len(mask); at += 8 {
		if word(mask[at:]) != 0 {
			g.words = append(g.words, uint8(at))
		}
	}
	return g
}

func word(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

func (g *Group) hash(m *Match) (hash uint64) {
	const mixer = 0x9e3779b97f4a7c15 // 2^64 divided by the golden ratio
	for _, at := range g.words {
		hash = (hash^hash>>32)*mixer + word(m[at:])&word(g.mask[at:])
	}
	return hash
}

func (g *Group) equal(a, b *Match) bool {
	for _, at := range g.words {
		if (word(a[at:])^word(b[at:]))&word(g.mask[at:]) != 0 {
			return false
		}
	}
	return true
}

// Len returns the number of entries.
func (g *Group) Len() int { return g.size }

// Add adds an entry, whose Index and Value must then stay as they are.
func (g *Group) Add(e *Entry) {
	hash := g.hash(&e.Value)
	bucket := append(g.buckets[hash], e)
	slices.SortStableFunc(bucket, func(a, b *Entry) int { return cmp.Compare(a.Index, b.Index) })
	g.buckets[hash], e.group = bucket, g
	g.size++
}

// Remove undoes Add.
func (g *Group) Remove(e *Entry) {
	hash := g.hash(&e.Value)
	at := slices.Index(g.buckets[hash], e)
	if at < 0 {
		return
	}
	g.buckets[hash] = slices.Delete(g.buckets[hash], at, at+1)
	if len(g.buckets[hash]) == 0 {
		delete(g.buckets, hash)
	}
	g.size--
}

// Find returns the entry that a frame with these fields hits, or nil.
func (g *Group) Find(m *Match) *Entry {
	for _, e := range g.buckets[g.hash(m)] {
		if g.equal(m, &e.Value) {
			return e
		}
	}
	return nil
}

func (t *FlowTable) find(m *Match, frame []byte) *Entry {
	for _, g := range t.Groups {
		e := g.Find(m)
		if e == nil {
			continue
		}
		if t.Skip != nil && t.Skip(frame) {
			return nil
		}
		return e
	}
	return nil
}

// Describe returns what the card knows of an entry that has been added, as a
// rule that leads to one TIR.
func (e *Entry) Describe(t *TIR) simctl.Rule {
	value, mask := &e.Value, &e.group.mask
	rule := simctl.Rule{
		PID:    t.Owner.PID,
		DstMAC: net.HardwareAddr(value[MatchDstMAC:][:6]).String(), DstMask: net.HardwareAddr(mask[MatchDstMAC:][:6]).String(),
		EtherType: be.Uint16(value[MatchEtherType:]), VLAN: be.Uint16(value[MatchTCI:]) & 0xfff,
		IPVersion: value.IPVersion(0), IPProto: value[MatchProto],
		DstPort: be.Uint16(value[MatchTCPPorts+2:]) | be.Uint16(value[MatchUDPPorts+2:]),
		Inner:   mask.HasInner(), QP: t.Number, HashFields: uint64(t.Fields), Hits: e.Hits, Drops: true,
		DropAction: e.Drop, Counts: e.Counter != nil,
	}
	queues := []*RQ{t.RQ}
	if t.RQT != nil {
		queues, rule.HashKey = t.RQT.Queues, slices.Clone(t.HashKey[:])
	}
	for _, q := range queues {
		rule.Queues = append(rule.Queues, q.Number)
		rule.Drops = rule.Drops && (e.Drop || q.state != Ready)
	}
	return rule
}
