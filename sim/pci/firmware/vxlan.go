package firmware

import (
	"slices"

	"github.com/rdmatap/rdmatap/sim/pci/ifc"
)

// maxVXLANPorts is what Linux assumes of firmware that does not say
// (mlx5_vxlan_max_udp_ports).
const maxVXLANPorts = 4

func (f *Firmware) addVXLANPort(r *request) {
	port := uint16(r.in.Get(ifc.AddVXLANUDPDportVXLANUDPPort))
	if slices.Contains(f.card.VXLANPorts, port) {
		return
	}
	r.require(!f.virtual(), "a VXLAN port, which only a physical function may add")
	r.require(len(f.card.VXLANPorts) < maxVXLANPorts, "more than %d VXLAN ports", maxVXLANPorts)
	if !r.refused() {
		f.card.VXLANPorts = append(f.card.VXLANPorts, port)
	}
}

// deleteVXLANPort accepts any port, since Linux also deletes those that a reset has taken.
func (f *Firmware) deleteVXLANPort(r *request) {
	port := uint16(r.in.Get(ifc.AddVXLANUDPDportVXLANUDPPort))
	f.card.VXLANPorts = slices.DeleteFunc(f.card.VXLANPorts, func(known uint16) bool { return known == port })
}
