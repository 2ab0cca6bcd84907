package firmware

import (
	"cmp"
	"slices"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

type flowTable struct {
	nic.FlowTable
	// level orders the tables. A frame only goes on to a higher one, so no walk loops.
	level, size uint32
	groups      []*flowGroup
	entries     map[uint32]*flowEntry
}

// flowGroup is a range of a table's entries that share a mask.
type flowGroup struct {
	*nic.Group
	table       *flowTable
	mask        nic.Match
	first, last uint32
}

// requireReceiveTable checks the type of table, which all flow commands have in
// the same place.
func requireReceiveTable(r *request) {
	if kind := r.in.Get(ifc.FlowCommandTableType); kind != 0 {
		r.refuse(statusBadParameter, "the model has no flow tables of type %d", kind)
	}
}

func (f *Firmware) findFlowTable(r *request) *item[flowTable] {
	requireReceiveTable(r)
	return f.flowTables.find(r, r.in.Get(ifc.FlowCommandTableID))
}

// useNextTable finds a table to which one of the given level sends frames.
func (f *Firmware) useNextTable(r *request, level, number uint32) *nic.FlowTable {
	next := f.flowTables.use(r, number)
	if next.level <= level {
		r.violate(statusBadParameter, simctl.BadRule, "a table of level %d leads to one of level %d", level, next.level)
	}
	return &next.FlowTable
}

// readMiss returns where frames go that hit no entry, or nil if they are dropped.
// A bond's demultiplexing table names that for the first port, in a field of its own.
func (f *Firmware) readMiss(r *request, context ifc.Struct, level uint32, demultiplexes bool) *nic.FlowTable {
	const forward = 1
	switch {
	case demultiplexes && context.Has(ifc.FlowTableLAGMasterNextTableID):
		return f.useNextTable(r, level, context.Get(ifc.FlowTableLAGMasterNextTableID))
	case !demultiplexes && context.Get(ifc.FlowTableTableMissAction) == forward:
		return f.useNextTable(r, level, context.Get(ifc.FlowTableTableMissID))
	}
	return nil
}

func (f *Firmware) createFlowTable(r *request) {
	const lagDemux = 1
	requireReceiveTable(r)
	context := r.in.At(ifc.CreateFlowTableFlowTableContext)
	level, logSize := context.Get(ifc.FlowTableLevel), context.Get(ifc.FlowTableLogSize)
	r.require(level <= maxFlowLevel && logSize <= logMaxFlowEntries, "2^%d entries at level %d", logSize, level)
	demultiplexes := r.modifier() == lagDemux
	if demultiplexes && !f.findBond(r).SharedSteering {
		r.violate(statusBadState, simctl.BadState, "the vports are not joined")
	}
	miss := f.readMiss(r, context, level, demultiplexes)
	added := f.flowTables.add(r)
	if added == nil {
		return
	}
	t := &added.value
	*t = flowTable{FlowTable: nic.FlowTable{Miss: miss, Demultiplexes: demultiplexes}, level: level, size: 1 << logSize, entries: map[uint32]*flowEntry{}}
	added.release = func() {
		if f.card.Root == &t.FlowTable {
			f.card.Root = nil
		}
	}
}

func (f *Firmware) modifyFlowTable(r *request) {
	const changesMiss, changesLAGNextTable = 1, 1 << 15
	t, allowed := f.findFlowTable(r), uint32(changesMiss)
	if t.value.Demultiplexes {
		allowed = changesLAGNextTable
	}
	r.require(r.in.Get(ifc.ModifyFlowTableModifyFieldSelect) == allowed, "only the next table can change")
	miss := f.readMiss(r, r.in.At(ifc.ModifyFlowTableFlowTableContext), t.value.level, t.value.Demultiplexes)
	if !r.refused() {
		t.value.Miss = miss
		t.setUses(r.uses)
	}
}

func (f *Firmware) destroyFlowTable(r *request) { f.flowTables.remove(r, f.findFlowTable(r)) }

func (f *Firmware) setRootTable(r *request) {
	const disconnect = 1
	var root *nic.FlowTable
	requireReceiveTable(r)
	if r.modifier() != disconnect {
		root = &f.findFlowTable(r).value.FlowTable
	}
	if !r.refused() {
		f.card.Root = root
	}
}

func (f *Firmware) createFlowGroup(r *request) {
	requireReceiveTable(r)
	t := f.flowTables.use(r, r.in.Get(ifc.FlowCommandTableID))
	g := flowGroup{table: t, mask: readMask(r), first: r.in.Get(ifc.CreateFlowGroupStartFlowIndex), last: r.in.Get(ifc.CreateFlowGroupEndFlowIndex)}
	overlaps := slices.ContainsFunc(t.groups, func(other *flowGroup) bool { return g.first <= other.last && other.first <= g.last })
	if g.first > g.last || g.last >= t.size || overlaps {
		r.violate(statusBadIndex, simctl.BadRule, "entries %d to %d are not free in a table of %d", g.first, g.last, t.size)
	}
	added := f.flowGroups.add(r)
	if added == nil {
		return
	}
	g.Group = nic.NewGroup(g.mask)
	added.value = g
	t.setGroups(append(t.groups, &added.value))
	added.release = func() {
		t.setGroups(slices.DeleteFunc(t.groups, func(other *flowGroup) bool { return other == &added.value }))
	}
}

// readMask returns the sections of a group's mask that are switched on.
func readMask(r *request) (mask nic.Match) {
	const sectionBytes = 64
	enabled := r.in.Get(ifc.CreateFlowGroupMatchCriteriaEnable)
	if enabled>>(len(mask)/sectionBytes) != 0 {
		r.refuse(statusBadParameter, "the model matches only headers, and the criteria are %#x", enabled)
	}
	copy(mask[:], r.in.At(ifc.CreateFlowGroupMatchCriteria))
	for section := range len(mask) / sectionBytes {
		if enabled&(1<<section) == 0 {
			clear(mask[section*sectionBytes:][:sectionBytes])
		}
	}
	return mask
}

// setGroups puts the groups in order, since the entry with the lowest index wins.
func (t *flowTable) setGroups(groups []*flowGroup) {
	slices.SortFunc(groups, func(a, b *flowGroup) int { return cmp.Compare(a.first, b.first) })
	t.groups, t.Groups = groups, nil
	for _, g := range groups {
		t.Groups = append(t.Groups, g.Group)
	}
}

func (f *Firmware) destroyFlowGroup(r *request) {
	t, g := f.findFlowTable(r), f.flowGroups.find(r, r.in.Get(ifc.DestroyFlowGroupGroupID))
	r.require(g.value.table == &t.value, "the group is in another table")
	f.flowGroups.remove(r, g)
}
