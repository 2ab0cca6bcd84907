package firmware

import (
	"testing"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// unicastListOf returns a list of addresses that end in 1, 2 and so on.
func unicastListOf(size int) []values {
	context := values{ifc.VportAllowedListSize: uint32(size)}
	for i := range size {
		context[ifc.VportCurrentUCMACAddress.Item(i)] = uint32(i + 1)
	}
	return []values{
		within(ifc.ModifyNICVportContextFieldSelect, values{ifc.VportChangesAddressesList: 1}),
		within(ifc.ModifyNICVportContextNICVportContext, context),
	}
}

func TestUnicastLoopsBackOnlyIfListed(t *testing.T) {
	d := newDriver(t, simctl.Config{})
	q := d.readySQ()
	d.must("MODIFY_NIC_VPORT_CONTEXT", unicastListOf(2)...)
	d.must("SET_L2_TABLE_ENTRY", values{ifc.SetL2TableEntryMACAddress: 3})
	d.sendTo(q, 0, 2)
	d.sendTo(q, 0, 3)
	if len(d.wire.sent) != 1 || d.wire.sent[0][5] != 3 {
		t.Errorf("want only the frame for the L2 table's address on the cable, got %x", d.wire.sent)
	}
}

func TestTheDriverChoosesTheLengthOfTheUnicastList(t *testing.T) {
	d := newDriver(t, simctl.Config{Limits: simctl.Limits{UnicastList: 4}})
	d.must("MODIFY_NIC_VPORT_CONTEXT", unicastListOf(4)...)
	d.mustFail(simctl.BadCommand, "MODIFY_NIC_VPORT_CONTEXT", unicastListOf(5)...)

	length := func(log uint32) values {
		return within(ifc.SetHCACapCapability, values{ifc.HCALogMaxCurrentUCList: log})
	}
	d.must("TEARDOWN_HCA")
	d.mustFail(simctl.BadCommand, "SET_HCA_CAP", length(logMaxUnicastList+1))
	d.must("SET_HCA_CAP", length(3))
	d.must("INIT_HCA")
	d.must("MODIFY_NIC_VPORT_CONTEXT", unicastListOf(8)...)

	old := newDriver(t, simctl.Config{Profile: simctl.Old})
	most := old.run("QUERY_HCA_CAP").At(ifc.QueryHCACapOutCapability)
	if most.Has(ifc.HCALogMaxCurrentUCListWrSupported) || most.Get(ifc.HCALogMaxCurrentUCList) != 7 {
		t.Error("an old card offers more than 128 addresses")
	}
}
