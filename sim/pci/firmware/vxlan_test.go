package firmware

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

func TestVXLANPortsAreFewAndEndWithAReset(t *testing.T) {
	d := newDriver(t, simctl.Config{})
	port := func(number uint32) values { return values{ifc.AddVXLANUDPDportVXLANUDPPort: number} }
	for _, number := range []uint32{4789, 1, 2, 3} {
		d.must("ADD_VXLAN_UDP_DPORT", port(number))
	}
	if !d.run("ADD_VXLAN_UDP_DPORT", port(4)).Has(ifc.AnswerStatus) {
		t.Error("the card took a fifth port")
	}
	d.assertViolation(simctl.BadCommand)
	d.must("DELETE_VXLAN_UDP_DPORT", port(2))
	if !slices.Equal(d.card.VXLANPorts, []uint16{4789, 1, 3}) {
		t.Errorf("the ports are %v", d.card.VXLANPorts)
	}
	if d.Reset(); len(d.card.VXLANPorts) != 0 {
		t.Errorf("after a reset the ports are %v", d.card.VXLANPorts)
	}
}
