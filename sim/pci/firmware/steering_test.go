package firmware

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The first and the last byte of the destination MAC in fte_match_param.
var firstMACByte, lastMACByte = ifc.Field{Offset: 0x40, Bits: 8}, ifc.Field{Offset: 0x68, Bits: 8}

func flowTableContext(level, miss uint32) values {
	return within(ifc.CreateFlowTableFlowTableContext, values{
		ifc.FlowTableLevel: level, ifc.FlowTableLogSize: 3, ifc.FlowTableTableMissAction: flag(miss != 0), ifc.FlowTableTableMissID: miss,
	})
}

func (d *driver) flowTable(level, miss uint32) uint32 {
	return d.must("CREATE_FLOW_TABLE", flowTableContext(level, miss))
}

func (d *driver) flowGroup(table, first, last uint32, mask values) uint32 {
	return d.must("CREATE_FLOW_GROUP", within(ifc.CreateFlowGroupMatchCriteria, mask), values{
		ifc.FlowCommandTableID: table, ifc.CreateFlowGroupStartFlowIndex: first, ifc.CreateFlowGroupEndFlowIndex: last, ifc.CreateFlowGroupMatchCriteriaEnable: 1,
	})
}

// entry returns the fields of SET_FLOW_TABLE_ENTRY. A destination is its type and its number.
func entry(table, group, index uint32, match values, destinations ...uint32) values {
	context := within(ifc.FlowMatchValue, match)
	context[ifc.FlowGroupID], context[ifc.FlowAction], context[ifc.FlowDestinationListSize] = group, actionForward, uint32(len(destinations))
	for i, destination := range destinations {
		context[ifc.Field{Offset: ifc.FlowDestination.Item(i).Offset, Bits: 32}] = destination
	}
	fields := within(ifc.SetFTEFlowContext, context)
	fields[ifc.FlowCommandTableID], fields[ifc.SetFTEFlowIndex] = table, index
	return fields
}

// receiver makes a ready RQ with eight buffers, and returns it and its TIR as a destination.
func (d *driver) receiver() (*receiveQueue, uint32) {
	q := &testRing{}
	q.number = d.must("CREATE_RQ", within(ifc.CreateRQCtx, within(ifc.RQWQ, d.ringContext(q, 3, 4))), within(ifc.CreateRQCtx, values{ifc.RQCQN: d.cq}))
	d.must("MODIFY_RQ", values{ifc.CommandNumber: q.number}, within(ifc.ModifyRQCtx, values{ifc.RQState: 1}))
	for i := range uint64(8) {
		copy(d.ram[q.ring+i*unitBytes:], dataSegment(pageBytes, d.physicalKey, d.page()))
	}
	be.PutUint32(d.ram[q.record:], 8)
	tir := d.must("CREATE_TIR", within(ifc.CreateTIRCtx, values{ifc.TIRInlineRQN: q.number, ifc.TIRTransportDomain: d.domain}))
	return d.rqs.get(q.number), toTIR<<24 | tir
}

// netdev makes a receiver, and a root table that gives it all frames.
func (d *driver) netdev() (q *receiveQueue, table uint32) {
	q, destination := d.receiver()
	table = d.flowTable(55, 0)
	d.must("SET_FLOW_TABLE_ENTRY", entry(table, d.flowGroup(table, 0, 0, nil), 0, nil, destination))
	d.must("SET_FLOW_TABLE_ROOT", values{ifc.FlowCommandTableID: table})
	return q, table
}

// arrive has a frame come in whose destination has these first and last bytes,
// and returns how many copies each queue got.
func (d *driver) arrive(first, last byte, queues ...*receiveQueue) (copies []uint64) {
	for _, q := range queues {
		copies = append(copies, q.Frames)
	}
	frame, before := make([]byte, 60), d.card.Counters.Port.FromWire
	frame[0], frame[5] = first, last
	d.wire.waiting = append(d.wire.waiting, frame)
	_, _ = unix.Write(d.wire.readable, binary.NativeEndian.AppendUint64(nil, 1))
	d.await("the frame", func() bool { return d.card.Counters.Port.FromWire > before })
	for i, q := range queues {
		copies[i] = q.Frames - copies[i]
	}
	return copies
}

// The tables are as Linux lays them out: a trapping rule, a copying rule, and the netdev's.
func TestTableWalk(t *testing.T) {
	d := newDriver(t, simctl.Config{})
	trap, toTrap := d.receiver()
	listener, toListener := d.receiver()
	netdev, toNetdev := d.receiver()
	expect := func(what string, first, last byte, want ...uint64) {
		t.Helper()
		if got := d.arrive(first, last, trap, listener, netdev); !slices.Equal(got, want) {
			t.Errorf("%s: the trap, the listener and the netdev got %v, want %v", what, got, want)
		}
	}
	netdevTable := d.flowTable(55, 0)
	d.must("SET_FLOW_TABLE_ENTRY", entry(netdevTable, d.flowGroup(netdevTable, 0, 0, nil), 0, nil, toNetdev))
	copyTable := d.flowTable(6, netdevTable)
	multicast := d.flowGroup(copyTable, 0, 0, values{firstMACByte: 1})
	d.must("SET_FLOW_TABLE_ENTRY", entry(copyTable, multicast, 0, values{firstMACByte: 1}, toListener, toTable<<24|netdevTable))
	trapTable := d.flowTable(5, copyTable)
	d.must("SET_FLOW_TABLE_ENTRY", entry(trapTable, d.flowGroup(trapTable, 4, 7, values{lastMACByte: 0xff}), 4, values{lastMACByte: 9}, toTrap))
	expect("without a root", 2, 9, 0, 0, 0)

	d.must("SET_FLOW_TABLE_ROOT", values{ifc.FlowCommandTableID: trapTable})
	expect("the trapped address", 2, 9, 1, 0, 0)
	expect("another address", 2, 8, 0, 0, 1)
	expect("multicast", 3, 8, 0, 1, 1)

	d.must("SET_FLOW_TABLE_ENTRY", entry(trapTable, d.flowGroup(trapTable, 0, 3, values{firstMACByte: 0xff}), 3, values{firstMACByte: 2}, toListener))
	expect("a younger entry with a lower index", 2, 9, 0, 1, 0)
	d.must("DELETE_FLOW_TABLE_ENTRY", values{ifc.FlowCommandTableID: trapTable, ifc.DeleteFTEFlowIndex: 3})
	expect("after its deletion", 2, 9, 1, 0, 0)

	d.must("SET_FLOW_TABLE_ENTRY", entry(copyTable, multicast, 0, values{firstMACByte: 1}, toListener), values{ifc.CommandOpMod: 1})
	expect("multicast, once the entry has lost its table", 3, 8, 0, 1, 0)
	d.must("MODIFY_FLOW_TABLE", values{ifc.FlowCommandTableID: copyTable, ifc.ModifyFlowTableModifyFieldSelect: 1})
	expect("a miss that leads nowhere", 2, 8, 0, 0, 0)
}

func TestAVFGetsOnlyWhatItLists(t *testing.T) {
	d := newDriver(t, simctl.Config{Profile: simctl.VF})
	q, _ := d.netdev()
	second := ifc.VportCurrentUCMACAddress.Item(1)
	d.must("MODIFY_NIC_VPORT_CONTEXT",
		within(ifc.ModifyNICVportContextFieldSelect, values{ifc.VportChangesAddressesList: 1, ifc.VportChangesPromisc: 1}),
		within(ifc.ModifyNICVportContextNICVportContext, values{ifc.VportAllowedListSize: 2, second: 7, ifc.VportPromiscAll: 1}))
	if listed, other := d.arrive(0, 7, q)[0], d.arrive(0, 8, q)[0]; listed != 1 || other != 0 {
		t.Errorf("without trust: %d copies for a listed address, and %d for another", listed, other)
	}
	d.card.Config.VF.Trust = true
	if d.arrive(0, 8, q)[0] != 1 {
		t.Error("a trusted VF is not promiscuous")
	}
}
