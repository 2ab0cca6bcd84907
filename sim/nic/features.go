package nic

import "github.com/rdmatap/rdmatap/sim/simctl"

// MaxLSOPayload is the most payload that one LSO request may have.
const MaxLSOPayload = 256 << 10

// Features is what a profile can do.
type Features struct {
	// PartID is the PCI device ID.
	PartID   uint32
	Firmware [3]uint16
	// MinInline is how many bytes of each frame must be inside its WQE.
	MinInline int
	// Priorities counts those of verbs rules, and MaxTable the entries of an RQT.
	Priorities, MaxTable       int
	TSO, Striding, Compression bool
	MultiPacket, Moderation    bool
	// ReceiveOffloads stands for VLAN stripping, FCS scatter, end padding and tunnels.
	ReceiveOffloads bool
	// ParsesVXLAN and SoftwareParser are the two ways to inner checksums and LSO.
	ParsesVXLAN, SoftwareParser bool
	// OrderedSelfFilter is firmware without tis_tir_td_order.
	OrderedSelfFilter bool
	// FlowCounters and DropAction are what a flow entry can do besides forwarding.
	FlowCounters, DropAction bool
}

func featuresOf(config simctl.Config) Features {
	f := Features{
		PartID: 4119, Firmware: [3]uint16{16, 35, 3006}, Priorities: 16, MaxTable: 2048,
		TSO: true, Striding: true, Compression: true, MultiPacket: true, Moderation: true, ReceiveOffloads: true,
		FlowCounters: true, DropAction: true, ParsesVXLAN: true, SoftwareParser: true,
	}
	switch config.Profile {
	case simctl.Old:
		f.PartID, f.Firmware, f.MinInline, f.Priorities, f.MaxTable = 4115, [3]uint16{12, 21, 1000}, 18, 8, 512
		f.Striding, f.MultiPacket, f.FlowCounters, f.SoftwareParser, f.OrderedSelfFilter = false, false, false, false, true
	case simctl.Plain:
		f = Features{PartID: 4117, Firmware: [3]uint16{14, 12, 1100}, MinInline: 18, Priorities: 8}
	case simctl.VF:
		f.PartID = 4120
	}
	f.FlowCounters = f.FlowCounters && !config.NoFlowCounters
	f.DropAction = f.DropAction && !config.NoDropAction
	f.SoftwareParser = f.SoftwareParser && !config.NoSoftwareParser
	return f
}
