package uverbs

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The tables besides those of the priorities. The kernel netdev's come between
// the last two.
const (
	snifferTable   = -1
	multicastTable = 32
	leftoversTable = 33
)

// flow is a verbs rule.
type flow struct {
	id                    uint32
	qp                    *queuePair
	port, priority, table int
	dontTrap, drop        bool
	tag                   uint32
	value, mask           nic.Match
	// counters is what the rule's count action names, or nil. counts says that the action has effect.
	counters *counters
	counts   bool

	// Identical rules share an entry, which had hitsBefore hits when this one joined.
	entry      *nic.Entry
	hitsBefore uint64
}

// tablePlace names a table. Only those of the port with the cable see frames.
type tablePlace struct{ port, table int }

type flowTable struct {
	nic.FlowTable
	groups map[nic.Match]*flowGroup
}

type flowGroup struct {
	*nic.Group
	// id is that of the group's first rule.
	id uint32
}

// steering lays verbs rules out in the card's tables as mlx5_ib does.
type steering struct {
	tables map[tablePlace]*flowTable
	// entries holds the rules of each entry, oldest first.
	entries map[*nic.Entry][]*flow
	// netdevTable comes last, and gives the netdev all that no rule has trapped.
	netdevTable nic.FlowTable
	// namedMACs counts the trapping rules on each exact destination.
	namedMACs map[nic.MAC]int
}

func (d *Device) openSteering() {
	d.tables, d.entries, d.namedMACs = map[tablePlace]*flowTable{}, map[*nic.Entry][]*flow{}, map[nic.MAC]int{}
	everything := nic.NewGroup(nic.Match{})
	everything.Add(&nic.Entry{TIRs: []*nic.TIR{{Sink: d.writeToHost}}})
	d.netdevTable.Groups = []*nic.Group{everything}
	d.linkTables()
}

// linkTables chains the tables that have rules.
func (d *Device) linkTables() {
	d.card.Root, d.card.Sniffer = &d.netdevTable, nil
	for number := leftoversTable; number >= 0; number-- {
		if t := d.tables[tablePlace{d.card.Config.Port, number}]; t != nil {
			t.Miss, d.card.Root = d.card.Root, &t.FlowTable
		}
	}
	if t := d.tables[tablePlace{d.card.Config.Port, snifferTable}]; t != nil {
		d.card.Sniffer = &t.FlowTable
	}
}

// findEntry returns the entry that the kernel would merge a rule into, or nil.
func (d *Device) findEntry(f *flow) *nic.Entry {
	if t := d.tables[tablePlace{f.port, f.table}]; t != nil && t.groups[f.mask] != nil {
		return t.groups[f.mask].Find(&f.value)
	}
	return nil
}

// groupFor returns the group of a rule, which it makes if need be. In a table,
// masks rank by the age of their group (alloc_auto_flow_group in Linux), not by
// how specific they are.
func (d *Device) groupFor(f *flow) *flowGroup {
	place := tablePlace{f.port, f.table}
	t := d.tables[place]
	if t == nil {
		t = &flowTable{groups: map[nic.Match]*flowGroup{}}
		if f.table == leftoversTable {
			t.Skip = d.netdevWants
		}
		d.tables[place] = t
		d.linkTables()
	}
	g := t.groups[f.mask]
	if g == nil {
		g = &flowGroup{nic.NewGroup(f.mask), f.id}
		t.groups[f.mask] = g
		if d.card.Config.NewestRuleWins {
			t.Groups = slices.Insert(t.Groups, 0, g.Group)
		} else {
			t.Groups = append(t.Groups, g.Group)
		}
	}
	return g
}

func (d *Device) install(f *flow) {
	f.entry = d.findEntry(f)
	if f.entry == nil {
		// A rule that drops leads to no next table, even with DONT_TRAP (_create_flow_rule).
		f.entry = &nic.Entry{Value: f.value, Continue: f.dontTrap && !f.drop, Drop: f.drop, Tag: f.tag}
		d.groupFor(f).Add(f.entry)
	}
	if f.counts {
		f.entry.Counter = &f.counters.FlowCounter
	}
	f.hitsBefore = f.entry.Hits
	d.entries[f.entry] = append(d.entries[f.entry], f)
	// A QP gets one copy, however many of an entry's rules lead to it.
	if !slices.Contains(f.entry.TIRs, &f.qp.tir) {
		f.entry.TIRs = append(f.entry.TIRs, &f.qp.tir)
	}
	if address, ok := f.namedMAC(); ok {
		d.namedMACs[address]++
	}
	d.filter.expire()
}

func (d *Device) uninstall(f *flow) {
	others := slices.DeleteFunc(d.entries[f.entry], func(other *flow) bool { return other == f })
	d.entries[f.entry] = others
	if !slices.ContainsFunc(others, func(other *flow) bool { return other.qp == f.qp }) {
		f.entry.TIRs = slices.DeleteFunc(f.entry.TIRs, func(tir *nic.TIR) bool { return tir == &f.qp.tir })
	}
	if f.counts {
		f.entry.Counter = nil
	}
	if len(others) == 0 {
		d.removeEntry(f)
	}
	if address, ok := f.namedMAC(); ok {
		d.namedMACs[address]--
		if d.namedMACs[address] == 0 {
			delete(d.namedMACs, address)
		}
	}
	d.filter.expire()
}

// removeEntry removes the entry of a rule, and its group and table if that leaves them empty.
func (d *Device) removeEntry(f *flow) {
	place := tablePlace{f.port, f.table}
	t := d.tables[place]
	g := t.groups[f.mask]
	delete(d.entries, f.entry)
	g.Remove(f.entry)
	if g.Len() == 0 {
		delete(t.groups, f.mask)
		t.Groups = slices.DeleteFunc(t.Groups, func(other *nic.Group) bool { return other == g.Group })
	}
	if len(t.groups) == 0 {
		delete(d.tables, place)
		d.linkTables()
	}
}

func (f *flow) namedMAC() (nic.MAC, bool) {
	return nic.MAC(f.value[nic.MatchDstMAC:]), !f.dontTrap && nic.MAC(f.mask[nic.MatchDstMAC:]) == broadcast
}

// Rules implements nic.FrontEnd.
func (d *Device) Rules() (rules []simctl.Rule) {
	rank := func(f *flow) int64 {
		id := int64(d.tables[tablePlace{f.port, f.table}].groups[f.mask].id)
		if d.card.Config.NewestRuleWins {
			return -id
		}
		return id
	}
	flows := slices.Concat(slices.Collect(maps.Values(d.entries))...)
	slices.SortFunc(flows, func(a, b *flow) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.id, b.id))
	})
	for _, f := range flows {
		rule := f.entry.Describe(&f.qp.tir)
		rule.ID, rule.Port, rule.Priority, rule.Table, rule.DontTrap = f.id, f.port, f.priority, f.table, f.dontTrap
		rule.Hits -= f.hitsBefore
		rules = append(rules, rule)
	}
	return rules
}
