package firmware

import (
	"testing"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// counting gives an entry with that many destinations an action, and counters.
func counting(action uint32, destinations int, counters ...uint32) values {
	context := values{ifc.FlowAction: action | actionCount, ifc.FlowFlowCounterListSize: uint32(len(counters))}
	for i, counter := range counters {
		context[ifc.Field{Offset: ifc.FlowDestination.Item(destinations + i).Offset, Bits: 32}] = counter
	}
	return within(ifc.SetFTEFlowContext, context)
}

func TestEntriesCountWhatTheyForwardOrDrop(t *testing.T) {
	d := newDriver(t, simctl.Config{})
	q, destination := d.receiver()
	table := d.flowTable(1, 0)
	group := d.flowGroup(table, 0, 3, values{lastMACByte: 0xff})
	d.must("SET_FLOW_TABLE_ROOT", values{ifc.FlowCommandTableID: table})
	taken, dropped := d.must("ALLOC_FLOW_COUNTER"), d.must("ALLOC_FLOW_COUNTER")
	take := entry(table, group, 0, values{lastMACByte: 9}, destination)
	d.mustFail(simctl.BadRule, "SET_FLOW_TABLE_ENTRY", take, counting(actionForward, 1, taken, dropped))
	d.must("SET_FLOW_TABLE_ENTRY", take, counting(actionForward, 1, taken))
	d.must("SET_FLOW_TABLE_ENTRY", entry(table, group, 1, values{lastMACByte: 8}), counting(actionDrop, 0, dropped))
	for _, last := range []byte{9, 8, 8, 7} {
		d.arrive(2, last)
	}
	if rules := d.Rules(); q.Frames != 1 || len(rules) != 1 || !rules[0].DropAction || !rules[0].Counts {
		t.Errorf("the queue got %d frames, and the users' rules are %+v", q.Frames, rules)
	}

	one := d.run("QUERY_FLOW_COUNTER", values{ifc.QueryFlowCounterFlowCounterID: dropped}).At(ifc.QueryFlowCounterOutFlowStatistics)
	if packets, octets := one.Get64(ifc.TrafficPackets), one.Get64(ifc.TrafficOctets); packets != 2 || octets != 2*64 {
		t.Errorf("the drop has counted %d frames and %d bytes", packets, octets)
	}
	bulk := d.run("QUERY_FLOW_COUNTER", values{ifc.QueryFlowCounterNumOfCounters: 4})
	for id, want := range map[uint32]uint64{0: 0, taken: 1, dropped: 2, 3: 0} {
		if got := bulk.At(ifc.QueryFlowCounterOutFlowStatistics.Item(int(id))).Get64(ifc.TrafficPackets); got != want {
			t.Errorf("in bulk, counter %d has %d frames, want %d", id, got, want)
		}
	}
	d.mustFail(simctl.BadCommand, "QUERY_FLOW_COUNTER", values{ifc.QueryFlowCounterFlowCounterID: 1, ifc.QueryFlowCounterNumOfCounters: 4})

	d.mustFail(simctl.DestroyOrder, "DEALLOC_FLOW_COUNTER", values{ifc.CommandNumber: taken})
	d.must("SET_FLOW_TABLE_ENTRY", take, values{ifc.CommandOpMod: 1})
	d.must("DEALLOC_FLOW_COUNTER", values{ifc.CommandNumber: taken})
}

func TestACardWithoutCountersOrDrop(t *testing.T) {
	d := newDriver(t, simctl.Config{Profile: simctl.Old, NoDropAction: true})
	d.mustFail("", "ALLOC_FLOW_COUNTER")
	table := d.flowTable(1, 0)
	d.mustFail("", "SET_FLOW_TABLE_ENTRY", entry(table, d.flowGroup(table, 0, 0, nil), 0, nil), within(ifc.SetFTEFlowContext, values{ifc.FlowAction: actionDrop}))
}
