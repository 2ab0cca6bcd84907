package firmware

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

func remap(context ifc.Field, first, second uint32) values {
	return within(context, values{ifc.LAGTxRemapAffinity1: first, ifc.LAGTxRemapAffinity2: second})
}

func newPair(t *testing.T, config simctl.Config) (first, second *driver) {
	drivers := newDrivers(t, config, 2)
	return drivers[0], drivers[1]
}

func TestOnlyACardWithTwoPortsOffersABond(t *testing.T) {
	for ports, want := range map[int]uint32{1: 0, 2: 2} {
		drivers := newDrivers(t, simctl.Config{}, ports)
		for _, d := range drivers {
			if got := d.run("QUERY_HCA_CAP").At(ifc.QueryHCACapOutCapability).Get(ifc.HCANumLAGPorts); got != want {
				t.Errorf("a card with %d ports offers a bond of %d", ports, got)
			}
			if d.vport.context.Get64(ifc.VportSystemImageGUID) != drivers[0].vport.context.Get64(ifc.VportSystemImageGUID) {
				t.Error("the functions seem to be on different cards")
			}
		}
		drivers[ports-1].mustFail(simctl.BadCommand, "CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 2))
	}
}

func TestTheOrderOfABondsCommands(t *testing.T) {
	d, second := newPair(t, simctl.Config{})
	for _, name := range []string{"MODIFY_LAG", "QUERY_LAG", "DESTROY_LAG", "CREATE_VPORT_LAG", "DESTROY_VPORT_LAG"} {
		d.mustFail(simctl.BadState, name)
	}
	d.mustFail(simctl.BadCommand, "CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 3))
	d.must("CREATE_LAG", remap(ifc.CreateLAGCtx, 2, 1))
	if context := d.run("QUERY_LAG").At(ifc.QueryLAGOutCtx); context.Get(ifc.LAGTxRemapAffinity1) != 2 || context.Get(ifc.LAGTxRemapAffinity2) != 1 {
		t.Errorf("the bond's context is % x", context[:8])
	}
	d.mustFail(simctl.BadState, "CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 2))
	d.mustFail(simctl.BadState, "CREATE_FLOW_TABLE", values{ifc.CommandOpMod: 1})
	d.must("CREATE_VPORT_LAG")
	d.mustFail(simctl.DestroyOrder, "DESTROY_LAG")
	d.must("DESTROY_VPORT_LAG")
	d.must("DESTROY_LAG")

	d.must("CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 2))
	d.Reset()
	if second.card.Bond != nil {
		t.Error("the bond has outlived a reset of the first function")
	}
}

func TestSendsFollowTheirAffinity(t *testing.T) {
	d, second := newPair(t, simctl.Config{})
	tis := d.tis(nil)
	verbs, netdev := d.readySQThrough(tis), d.readySQThrough(d.tis(values{ifc.TISStrictLAGTxPortAffinity: 1}))
	expect := func(what string, q *testRing, cable *driver) {
		t.Helper()
		d.wire.sent, second.wire.sent = nil, nil
		d.sendTo(q, 2, 9)
		if len(cable.wire.sent) != 1 || len(d.wire.sent)+len(second.wire.sent) != 1 {
			t.Errorf("%s: the cables got %d and %d frames", what, len(d.wire.sent), len(second.wire.sent))
		}
	}
	d.must("MODIFY_TIS", values{ifc.CommandNumber: tis}, within(ifc.ModifyTISBitmask, values{ifc.TISChangesLAGTxPortAffinity: 1}),
		within(ifc.ModifyTISCtx, values{ifc.TISLAGTxPortAffinity: 2}))
	expect("without a bond", verbs, d)
	d.must("CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 2))
	expect("in a bond", verbs, second)
	d.must("MODIFY_LAG", values{ifc.ModifyLAGFieldSelect: 1}, remap(ifc.ModifyLAGCtx, 1, 1))
	expect("after a failover to the first port", verbs, d)
	d.must("MODIFY_LAG", values{ifc.ModifyLAGFieldSelect: 1}, remap(ifc.ModifyLAGCtx, 2, 2))
	expect("a strict affinity", netdev, d)
	d.must("ACCESS_REG", values{ifc.AccessRegisterRegisterID: registerStatus},
		within(ifc.AccessRegisterRegisterData, values{ifc.PAOSASE: 1, ifc.PAOSAdminStatus: 2}))
	expect("while the function's own port is down", verbs, second)
}

// The tables are as Linux lays them out: verbs rules, the demultiplexing table, and each netdev's.
func TestBothPortsPassTheFirstFunctionsRules(t *testing.T) {
	for _, lenient := range []bool{false, true} {
		d, second := newPair(t, simctl.Config{Lenient: simctl.Lenient{CopiesKeepPort: lenient}})
		verbs, toVerbs := d.receiver()
		netdev0, netdevTable := d.netdev()
		netdev1, _ := second.netdev()
		expect := func(what string, cable *driver, first, last byte, want ...uint64) {
			t.Helper()
			if got := cable.arrive(first, last, verbs, netdev0, netdev1); !slices.Equal(got, want) {
				t.Errorf("%s (lenient: %t): verbs and the two netdevs got %v, want %v", what, lenient, got, want)
			}
		}
		d.must("CREATE_LAG", remap(ifc.CreateLAGCtx, 1, 1))
		expect("before the vports are joined", second, 2, 9, 0, 0, 1)

		d.must("CREATE_VPORT_LAG")
		demux := d.must("CREATE_FLOW_TABLE", values{ifc.CommandOpMod: 1}, flowTableContext(40, 0))
		d.must("MODIFY_FLOW_TABLE", values{ifc.FlowCommandTableID: demux, ifc.ModifyFlowTableModifyFieldSelect: 1 << 15},
			within(ifc.ModifyFlowTableFlowTableContext, values{ifc.FlowTableLAGMasterNextTableID: netdevTable}))
		rules := d.flowTable(5, demux)
		d.must("SET_FLOW_TABLE_ENTRY", entry(rules, d.flowGroup(rules, 0, 0, values{lastMACByte: 0xff}), 0, values{lastMACByte: 9}, toVerbs))
		d.must("SET_FLOW_TABLE_ENTRY", entry(rules, d.flowGroup(rules, 1, 1, values{firstMACByte: 1}), 1, values{firstMACByte: 1}, toVerbs, toTable<<24|demux))
		d.must("SET_FLOW_TABLE_ROOT", values{ifc.FlowCommandTableID: rules})
		expect("taken on the first port", d, 2, 9, 1, 0, 0)
		expect("taken on the backup port", second, 2, 9, 1, 0, 0)
		expect("left on the first port", d, 2, 8, 0, 1, 0)
		expect("left on the second port", second, 2, 8, 0, 0, 1)
		expect("copied on the first port", d, 3, 8, 1, 1, 0)
		expect("copied on the second port", second, 3, 8, 1, uint64(flag(!lenient)), uint64(flag(lenient)))
	}
}
