package firmware

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
)

// vport is the function's end of the switch inside the card.
type vport struct {
	// context is nic_vport_context without its address list.
	context            ifc.Struct
	unicast, multicast []nic.MAC
	// l2Table holds the port's entries for this function, by index.
	l2Table map[uint32]nic.MAC
}

// The types of a vport's lists. Each entry has 8 bytes, and ends with its address.
const (
	unicastList, multicastList, vlanList = 0, 1, 2
	listEntryBytes                       = 8
)

// CheckUnicastList reports a length that the capability, a logarithm, cannot express.
func CheckUnicastList(length int) error {
	if bits.OnesCount(uint(length)) != 1 || length > 1<<logMaxUnicastList {
		return fmt.Errorf("the PCI card has no unicast list of %d addresses: use a power of two up to %d", length, 1<<logMaxUnicastList)
	}
	return nil
}

func (f *Firmware) logDefaultUnicastList() uint32 {
	return uint32(bits.TrailingZeros(uint(f.card.Config.Limits.UnicastList)))
}

func (f *Firmware) logLongestUnicastList() uint32 {
	if f.card.Config.NoMaxMACs {
		return f.logDefaultUnicastList()
	}
	return logMaxUnicastList
}

func guid(a nic.MAC) uint64 { return be.Uint64([]byte{a[0], a[1], a[2], 0x03, 0x00, a[3], a[4], a[5]}) }

func (f *Firmware) newVport() vport {
	const inlineL2, inlineIP = 1, 2
	context := make(ifc.Struct, ifc.VportCurrentUCMACAddress.Offset/8)
	a := f.address
	// By this Linux tells that functions are on one card (mlx5_register_hca_devcom_comp).
	context.Set64(ifc.VportSystemImageGUID, guid(f.functions[0].address))
	context.Set64(ifc.VportNodeGUID, guid(a))
	context.Set64(ifc.VportPortGUID, guid(a))
	switch {
	case f.needsInlineHeaders() && f.card.Config.TrustDSCP:
		// The model lacks the registers by which mlx5e would learn of the trust itself.
		context.Set(ifc.VportMinWQEInlineMode, inlineIP)
	case f.needsInlineHeaders():
		context.Set(ifc.VportMinWQEInlineMode, inlineL2)
	}
	copy(context.At(ifc.VportPermanentAddress)[listEntryBytes-len(a):], a[:])
	return vport{context: context, l2Table: map[uint32]nic.MAC{}}
}

func listedAddress(entry ifc.Struct) (address nic.MAC) {
	copy(address[:], entry[min(len(entry), listEntryBytes-len(address)):])
	return address
}

func (f *Firmware) queryVportState(r *request) {
	r.out.Set(ifc.QueryVportStateOutAdminState, 1)
	r.out.SetFlag(ifc.QueryVportStateOutState, f.card.Port().Up)
}

// queryPartitionKey gives the default key. mlx5_ib asks for it on Ethernet too.
func (f *Firmware) queryPartitionKey(r *request) { r.out.Set(ifc.QueryHCAVportPkeyOutPkey, 0xffff) }

func (f *Firmware) queryVport(r *request) {
	r.require(!r.in.Has(ifc.QueryNICVportContextVportNumber), "another function's vport")
	copy(r.out.At(ifc.QueryNICVportContextOutNICVportContext), f.vport.context)
}

// vportFields are the fields that each bit of MODIFY_NIC_VPORT_CONTEXT selects.
var vportFields = map[ifc.Field][]ifc.Field{
	ifc.VportChangesDisableUCLocalLB: {ifc.VportDisableUCLocalLB},
	ifc.VportChangesDisableMCLocalLB: {ifc.VportDisableMCLocalLB},
	ifc.VportChangesMTU:              {ifc.VportMTU},
	ifc.VportChangesPromisc:          {ifc.VportPromiscUC, ifc.VportPromiscMC, ifc.VportPromiscAll},
	ifc.VportChangesRoCEEn:           {ifc.VportRoCEEn},
	ifc.VportChangesMinInline:        {ifc.VportMinWQEInlineMode},
}

func (f *Firmware) modifyVport(r *request) {
	changes, context := r.in.At(ifc.ModifyNICVportContextFieldSelect), r.in.At(ifc.ModifyNICVportContextNICVportContext)
	r.require(!r.in.Has(ifc.ModifyNICVportContextVportNumber), "another function's vport")
	if changes.Has(ifc.VportChangesAddressesList) {
		f.setAddressList(r, context)
	}
	if r.refused() {
		return
	}
	for selector, fields := range vportFields {
		if changes.Has(selector) {
			for _, field := range fields {
				f.vport.context.Set(field, context.Get(field))
			}
		}
	}
	f.updatePort()
}

func (f *Firmware) setAddressList(r *request, context ifc.Struct) {
	kind, size, list := context.Get(ifc.VportAllowedListType), context.Get(ifc.VportAllowedListSize), context.At(ifc.VportCurrentUCMACAddress)
	logUnicast := f.capabilities[generalCapabilities].Get(ifc.HCALogMaxCurrentUCList)
	limit, known := map[uint32]uint32{unicastList: logUnicast, multicastList: logMaxMulticastList, vlanList: logMaxVLANList}[kind]
	r.require(known && size <= 1<<limit, "%d entries in a list of type %d", size, kind)
	if !r.holds(list, uint64(size), listEntryBytes, "entries") {
		return
	}
	addresses := make([]nic.MAC, size)
	for i := range addresses {
		addresses[i] = listedAddress(list[i*listEntryBytes:])
	}
	switch kind {
	case unicastList:
		f.vport.unicast = addresses
	case multicastList:
		f.vport.multicast = addresses
	}
}

func (f *Firmware) setL2Entry(r *request) {
	index := r.in.Get(ifc.SetL2TableEntryTableIndex)
	r.require(!f.virtual() && index < 1<<logMaxL2Table, "this function cannot set entry %d", index)
	if !r.refused() {
		f.vport.l2Table[index] = listedAddress(r.in.At(ifc.SetL2TableEntryMACAddress))
	}
}

func (f *Firmware) deleteL2Entry(r *request) {
	delete(f.vport.l2Table, r.in.Get(ifc.DeleteL2TableEntryTableIndex))
}

// netdevAddress is the MAC that mlx5e puts first in the unicast list.
func (f *Firmware) netdevAddress() nic.MAC {
	if len(f.vport.unicast) > 0 {
		return f.vport.unicast[0]
	}
	return f.address
}

// Accepts reports whether a frame from the wire reaches the function. A physical
// function gets all; a VF is behind esw_update_vport_rx_mode in Linux.
func (f *Firmware) Accepts(frame []byte) bool {
	if !f.virtual() {
		return true
	}
	v, settings, destination := &f.vport, f.card.Config.VF, nic.MAC(frame)
	promiscuous := settings.Trust && v.context.Has(ifc.VportPromiscAll)
	if packet.IsMulticast(frame) {
		return promiscuous || settings.Trust && v.context.Has(ifc.VportPromiscMC) || slices.Contains(v.multicast, destination)
	}
	return f.IsLocal(destination) || promiscuous && !settings.OwnMACOnly
}

// IsLocal reports whether unicast to an address is for this function. No public source
// says whether a card also asks the L2 table, which has the addresses that mlx5e cuts from the list.
func (f *Firmware) IsLocal(address nic.MAC) bool {
	return address == f.netdevAddress() || !f.card.Config.VF.OwnMACOnly && slices.Contains(f.vport.unicast, address)
}

// Loopback reports which sent frames may come back to the function.
func (f *Firmware) Loopback() (unicast, multicast bool) {
	return !f.vport.context.Has(ifc.VportDisableUCLocalLB), !f.vport.context.Has(ifc.VportDisableMCLocalLB)
}
