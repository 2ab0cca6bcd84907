package firmware

import (
	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
)

// sendInterface is a TIS, the object that an SQ sends through.
type sendInterface struct {
	domain   nic.Domain
	affinity nic.Affinity
}

// readAffinity takes the first port for a TIS that leaves the choice to the card.
func readAffinity(r *request, context ifc.Struct) nic.Affinity {
	port := int(context.Get(ifc.TISLAGTxPortAffinity))
	r.require(port <= nic.BondPorts, "an affinity for port %d", port)
	return nic.Affinity{Port: max(port-1, 0), Strict: context.Has(ifc.TISStrictLAGTxPortAffinity)}
}

func (f *Firmware) createTIS(r *request) {
	context := r.in.At(ifc.CreateTISCtx)
	domain, affinity := context.Get(ifc.TISTransportDomain), readAffinity(r, context)
	f.domains.use(r, domain)
	if added := f.tises.add(r); added != nil {
		added.value = sendInterface{nic.Domain(domain), affinity}
	}
}

// modifyTIS is how a raw QP gets its port, each time that it leaves the reset
// state (modify_raw_packet_tx_affinity in Linux).
func (f *Firmware) modifyTIS(r *request) {
	tis, changes := &f.tises.subject(r).value, r.in.At(ifc.ModifyTISBitmask)
	wanted := readAffinity(r, r.in.At(ifc.ModifyTISCtx))
	if r.refused() {
		return
	}
	if changes.Has(ifc.TISChangesLAGTxPortAffinity) {
		tis.affinity.Port = wanted.Port
	}
	if changes.Has(ifc.TISChangesStrictLAGTxPortAffinity) {
		tis.affinity.Strict = wanted.Strict
	}
}
