package firmware

import (
	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

type flowEntry struct {
	object
	nic.Entry
	group *flowGroup
}

// The actions of an entry, and the types of its destinations.
const (
	actionDrop, actionForward, actionCount = 0x2, 0x4, 0x8
	toTable, toTIR                         = 1, 2
	destinationBytes                       = 8
)

// setFlowEntry creates an entry, or gives one new actions. Linux changes the
// entry of a copying rule whenever the table after it changes.
func (f *Firmware) setFlowEntry(r *request) {
	const modify = 1
	t, index, context := &f.findFlowTable(r).value, r.in.Get(ifc.SetFTEFlowIndex), r.in.At(ifc.SetFTEFlowContext)
	g := f.flowGroups.use(r, context.Get(ifc.FlowGroupID))
	next := nic.Entry{Index: index, Tag: context.Get(ifc.FlowFlowTag)}
	copy(next.Value[:], context.At(ifc.FlowMatchValue))
	for i := range next.Value {
		next.Value[i] &= g.mask[i]
	}
	e := t.entries[index]
	switch {
	case g.table != t || index < g.first || index > g.last:
		r.violate(statusBadIndex, simctl.BadRule, "entry %d is not in its group", index)
	case (e != nil) != (r.modifier() == modify):
		r.violate(statusBadState, simctl.BadRule, "modifier %d, and entry %d exists: %t", r.modifier(), index, e != nil)
	case e != nil && e.Value != next.Value:
		r.violate(statusBadParameter, simctl.BadRule, "what entry %d matches cannot change", index)
	}
	f.readActions(r, context, t.level, &next)
	if !r.refused() && e == nil && copies(&next) && f.card.Strikes(simctl.RefuseDontTrap, 0) {
		r.refuse(statusBadOpcode, "a refusal of copying rules was injected")
	}
	if r.refused() {
		return
	}
	if e == nil {
		f.lastEntry++
		e = &flowEntry{object: object{number: f.lastEntry}, Entry: next, group: g}
		t.entries[index] = e
		g.Add(&e.Entry)
	}
	e.TIRs, e.Tables, e.Drop, e.Tag, e.Counter = next.TIRs, next.Tables, next.Drop, next.Tag, next.Counter
	e.setUses(r.uses)
}

// copies reports whether an entry both delivers a frame and passes it on.
func copies(e *nic.Entry) bool { return len(e.TIRs) > 0 && len(e.Tables) > 0 }

func (f *Firmware) readActions(r *request, context ifc.Struct, level uint32, e *nic.Entry) {
	action, count, list := context.Get(ifc.FlowAction), context.Get(ifc.FlowDestinationListSize), context.At(ifc.FlowDestination)
	if action&actionCount != 0 {
		e.Counter, action = f.readCounter(r, context), action&^actionCount
	}
	switch {
	case action == actionDrop && !f.card.Features.DropAction:
		r.refuse(statusBadParameter, "this card has no drop action")
	case action == actionDrop:
		e.Drop = true
		return
	case action != actionForward:
		r.refuse(statusBadParameter, "the model only counts, drops and forwards, and the action is %#x", action)
	case count == 0 || count > 1<<logMaxDestinations:
		r.violate(statusBadParameter, simctl.BadRule, "%d destinations", count)
	}
	if !r.holds(list, uint64(count), destinationBytes, "destinations") {
		return
	}
	for i := range count {
		destination := list[i*destinationBytes:]
		switch kind, number := destination.Get(ifc.DestinationDestinationType), destination.Get(ifc.DestinationDestinationID); kind {
		case toTable:
			e.Tables = append(e.Tables, f.useNextTable(r, level, number))
		case toTIR:
			e.TIRs = append(e.TIRs, f.tirs.use(r, number))
		default:
			r.violate(statusBadParameter, simctl.BadRule, "a destination of type %d", kind)
		}
	}
}

func (f *Firmware) deleteFlowEntry(r *request) {
	t, index := &f.findFlowTable(r).value, r.in.Get(ifc.DeleteFTEFlowIndex)
	e := t.entries[index]
	if e == nil {
		r.violate(statusBadIndex, simctl.BadRule, "there is no entry %d", index)
	}
	if r.refused() {
		return
	}
	e.group.Remove(&e.Entry)
	e.setUses(nil)
	delete(t.entries, index)
}
