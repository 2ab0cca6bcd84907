package firmware

import (
	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// These commands run a hardware bond (LAG), as core/lag/lag.c in Linux sends them.
// The card picks a port by each queue's affinity. It has no table for hashing frames to ports.

// Join makes first and second the two functions of one card. It comes before Attach,
// and their cards must share a lock.
func Join(first, second *Firmware) {
	first.functions = []*Firmware{first, second}
	second.functions = first.functions
}

func (f *Firmware) canBond() bool { return len(f.functions) == nic.BondPorts }

func (f *Firmware) isFirst() bool { return f == f.functions[0] }

// setBond gives all functions a bond, or with nil takes it from them.
func (f *Firmware) setBond(bond *nic.Bond) {
	for _, function := range f.functions {
		function.card.Bond = bond
	}
}

func (f *Firmware) requireBondOwner(r *request) {
	switch {
	case !f.canBond():
		r.violate(statusBadOpcode, simctl.BadCommand, "the card has one port")
	case !f.isFirst():
		r.violate(statusBadOpcode, simctl.BadCommand, "only the first function runs the bond")
	}
}

// findBond returns the bond. If there is none, it refuses the command and returns a blank one.
func (f *Firmware) findBond(r *request) *nic.Bond {
	f.requireBondOwner(r)
	if f.card.Bond == nil {
		r.violate(statusBadState, simctl.BadState, "there is no bond")
		return &nic.Bond{}
	}
	return f.card.Bond
}

var remapFields = [nic.BondPorts]ifc.Field{ifc.LAGTxRemapAffinity1, ifc.LAGTxRemapAffinity2}

func readRemap(r *request, context ifc.Struct) (remap [nic.BondPorts]int) {
	for i, field := range remapFields {
		port := int(context.Get(field))
		r.require(port >= 1 && port <= nic.BondPorts, "affinity %d leads to port %d", i+1, port)
		remap[i] = port - 1
	}
	return remap
}

func (f *Firmware) createLAG(r *request) {
	context := r.in.At(ifc.CreateLAGCtx)
	f.requireBondOwner(r)
	if f.card.Bond != nil {
		r.violate(statusBadState, simctl.BadState, "there is a bond already")
	}
	r.require(!context.Has(ifc.LAGPortSelectMode), "this card picks a port only by affinity")
	remap := readRemap(r, context)
	if !r.refused() {
		f.setBond(&nic.Bond{Members: [...]*nic.Card{f.card, f.functions[1].card}, Remap: remap})
	}
}

func (f *Firmware) modifyLAG(r *request) {
	const changesRemap = 1
	bond := f.findBond(r)
	r.require(r.in.Get(ifc.ModifyLAGFieldSelect) == changesRemap, "only the ports of the affinities can change")
	remap := readRemap(r, r.in.At(ifc.ModifyLAGCtx))
	if !r.refused() {
		bond.Remap = remap
	}
}

func (f *Firmware) queryLAG(r *request) {
	bond, context := f.findBond(r), r.out.At(ifc.QueryLAGOutCtx)
	for i, field := range remapFields {
		context.Set(field, uint32(bond.Remap[i]+1))
	}
}

func (f *Firmware) destroyLAG(r *request) {
	if f.findBond(r).SharedSteering {
		r.violate(statusBadState, simctl.DestroyOrder, "the vports are still joined")
	}
	if !r.refused() {
		f.setBond(nil)
	}
}

// joinVports returns the handler of CREATE_VPORT_LAG or DESTROY_VPORT_LAG.
func joinVports(joined bool) func(*Firmware, *request) {
	return func(f *Firmware, r *request) {
		bond := f.findBond(r)
		if bond.SharedSteering == joined {
			r.violate(statusBadState, simctl.BadState, "the vports are joined: %t", bond.SharedSteering)
		}
		if !r.refused() {
			bond.SharedSteering = joined
		}
	}
}

// bondPorts returns the port that each affinity leads to, counted from 1.
func (f *Firmware) bondPorts() (ports []int) {
	if f.card.Bond == nil {
		return nil
	}
	for _, member := range f.card.Bond.Remap {
		ports = append(ports, member+1)
	}
	return ports
}
