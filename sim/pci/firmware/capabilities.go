package firmware

import (
	"math/bits"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The limits that commands are held to. Like the other capabilities they are
// plausible for a ConnectX-5, and were not read from one.
const (
	logMaxQPs, logMaxQueues, logMaxTIRs, logMaxDomains = 17, 23, 16, 16
	logMaxEQs, logMaxEQEntries, logMaxCQEntries        = 8, 22, 22
	logMaxRingEntries, maxReceiveWQEBytes              = 15, nic.MaxReceiveWQE
	logLeastStride, logMostStride                      = 6, 13
	logMaxUnicastList, logMaxMulticastList             = 11, 10
	logMaxVLANList, logMaxL2Table                      = 12, 10
	logMaxFlowEntries, logMaxDestinations              = 24, 7
	maxCounterSets, maxFlowLevel                       = 255, 127
	maxFlowCounters                                    = 1<<16 - 1
	logMaxCounterBulk, logMaxEntryCounters             = 15, 0
)

// capabilityKind is enum mlx5_cap_type in Linux.
type capabilityKind uint32

const (
	generalCapabilities   capabilityKind = 0
	ethernetCapabilities  capabilityKind = 1
	roceCapabilities      capabilityKind = 4
	flowTableCapabilities capabilityKind = 7

	capabilityBytes = 4096
)

// capabilitySet holds the kinds that are not all zero.
type capabilitySet map[capabilityKind]ifc.Struct

// values are the fields of a structure that are not zero.
type values map[ifc.Field]uint32

func (v values) storeIn(s ifc.Struct) ifc.Struct {
	for field, value := range v {
		s.Set(field, value)
	}
	return s
}

func flag(on bool) uint32 {
	if on {
		return 1
	}
	return 0
}

func (f *Firmware) supportedCapabilities() capabilitySet {
	blank := func() ifc.Struct { return make(ifc.Struct, capabilityBytes) }
	return capabilitySet{
		generalCapabilities:   f.generalFeatures().storeIn(f.generalLimits().storeIn(blank())),
		ethernetCapabilities:  f.ethernetOffloads().storeIn(blank()),
		roceCapabilities:      roceFeatures.storeIn(blank()),
		flowTableCapabilities: f.flowTableFeatures(blank()),
	}
}

// defaultCapabilities hold until the driver chooses others.
func (f *Firmware) defaultCapabilities() capabilitySet {
	set := f.supportedCapabilities()
	set[generalCapabilities].Set(ifc.HCALogMaxCurrentUCList, f.logDefaultUnicastList())
	return set
}

func (f *Firmware) logMaxRQTEntries() uint32 {
	return uint32(bits.Len(uint(f.card.Features.MaxTable)) - 1)
}

func (f *Firmware) generalLimits() values {
	counts := flag(f.card.Features.FlowCounters)
	return values{
		ifc.HCALogMaxQP: logMaxQPs, ifc.HCALogMaxQPSz: logMaxRingEntries, ifc.HCALogMaxWQSz: logMaxRingEntries,
		ifc.HCALogMaxSRQ: logMaxQueues, ifc.HCALogMaxSRQSz: logMaxRingEntries, ifc.HCALogMaxRMP: logMaxQueues,
		ifc.HCALogMaxCQ: 24, ifc.HCALogMaxCQSz: logMaxCQEntries,
		ifc.HCALogMaxEQ: logMaxEQs, ifc.HCALogMaxEQSz: logMaxEQEntries,
		ifc.HCALogMaxMkey: 24, ifc.HCALogMaxMRWSz: 64, ifc.HCALogMaxKLMListSize: 16,
		ifc.HCALogMaxPD: logMaxQueues, ifc.HCALogMaxXRCD: 24, ifc.HCALogMaxTransportDomain: logMaxDomains,
		ifc.HCALogMaxMsg: 30, ifc.HCALogMaxMCG: 21,
		ifc.HCALogMaxRQ: 20, ifc.HCALogMaxSQ: 20, ifc.HCALogMaxTIS: logMaxQueues, ifc.HCALogMaxTIR: logMaxTIRs,
		ifc.HCALogMaxRQT: logMaxTIRs, ifc.HCALogMaxRQTSize: f.logMaxRQTEntries(),
		ifc.HCAMaxWQESzSQ: 1024, ifc.HCAMaxWQESzRQ: maxReceiveWQEBytes,
		ifc.HCALogMinStrideSzRQ: logLeastStride, ifc.HCALogMaxStrideSzRQ: logMostStride,
		ifc.HCALogMaxCurrentUCList: f.logLongestUnicastList(), ifc.HCALogMaxCurrentMCList: logMaxMulticastList,
		ifc.HCALogMaxVLANList: logMaxVLANList, ifc.HCALogMaxL2Table: logMaxL2Table,
		ifc.HCALogPgSz: pageShift, ifc.HCAUARSz: 5, ifc.HCALogBFRegSize: logSendRegisterBytes,
		ifc.HCANumPorts: 1, ifc.HCAMaxTC: 8, ifc.HCAMaxQPCnt: maxCounterSets,
		ifc.HCAMaxFlowCounter150: counts * maxFlowCounters, ifc.HCALogMaxFlowCounterBulk: counts * logMaxCounterBulk,
		ifc.HCACQECompressionMaxNum: uint32(f.card.Config.MaxRun),
		ifc.HCADeviceFrequencyKHz:   clockKHz, ifc.HCADeviceFrequencyMHz: clockKHz / 1000,
	}
}

func (f *Firmware) generalFeatures() values {
	const ethernet, logMaxContexts = 1, 16
	has, config := f.card.Features, f.card.Config
	recent, physical := flag(config.Profile != simctl.Old), flag(!f.virtual())
	return values{
		// mlx5e needs these, and mlx5_ib needs XRC.
		ifc.HCAPortType: ethernet, ifc.HCAEthNetOffloads: 1, ifc.HCANICFlowTable: 1,
		ifc.HCARC: 1, ifc.HCAUC: 1, ifc.HCAUD: 1, ifc.HCAXRC: 1,

		ifc.HCABF: 1, ifc.HCACQEVersion: 1, ifc.HCADriverVersion: 1, ifc.HCAVportCounters: 1, ifc.HCAPortsCheck: physical,
		ifc.HCAModifyRQCounterSetID: 1, ifc.HCAUMRExtendedTranslationOffset: 1,
		// With these the kernel switches loopback on and off.
		ifc.HCADisableLocalLBUC: 1, ifc.HCADisableLocalLBMC: 1,
		// A physical function programs the port's L2 table.
		ifc.HCAEswitchManager: physical, ifc.HCAVportGroupManager: physical,
		// With these Linux bonds the ports (mlx5_lag_is_supported).
		ifc.HCALAGMaster: flag(f.canBond()), ifc.HCANumLAGPorts: flag(f.canBond()) * nic.BondPorts,
		// With this it offers devlink's max_macs (mlx5_devlink_max_uc_list_params_register).
		ifc.HCALogMaxCurrentUCListWrSupported: flag(!config.NoMaxMACs),
		ifc.HCARoCE:                           flag(!config.NoRoCE), ifc.HCARoCERWSupported: recent,
		ifc.HCALogMaxUctx: recent * flag(!config.NoDevX) * logMaxContexts,

		ifc.HCAStridingRQ: flag(has.Striding), ifc.HCAUMRPtrRlky: flag(has.Striding), ifc.HCAExtStrideNumRange: flag(has.Striding),
		ifc.HCACQECompression: flag(has.Compression), ifc.HCAMiniCQERespStrideIndex: flag(has.Compression && has.Striding),
		ifc.HCACQModeration: flag(has.Moderation), ifc.HCAEndPad: flag(has.ReceiveOffloads),
		ifc.HCARelaxedOrderingWrite: recent, ifc.HCARelaxedOrderingReadPCIEnabled: recent,
	}
}

// needsInlineHeaders reports whether the card steers what it sends by the
// headers in the WQE.
func (f *Firmware) needsInlineHeaders() bool { return f.card.Features.MinInline > 0 }

func (f *Firmware) ethernetOffloads() values {
	const askTheVport, notRequired = 1, 2
	logMaxLSO := uint32(bits.TrailingZeros(nic.MaxLSOPayload))
	has, inlineMode := f.card.Features, uint32(notRequired)
	if f.needsInlineHeaders() {
		inlineMode = askTheVport
	}
	return values{
		ifc.EthCsumCap: 1, ifc.EthVLANCap: 1, ifc.EthSelfLBEnModifiable: 1,
		ifc.EthMaxLSOCap: logMaxLSO, ifc.EthRSSIndTblCap: f.logMaxRQTEntries(),
		ifc.EthWQEInlineMode: inlineMode, ifc.EthWQEVLANInsert: flag(!f.needsInlineHeaders()),
		ifc.EthRegUMRSQ: flag(has.Striding), ifc.EthEnhancedMultiPktSendWQE: flag(has.MultiPacket),
		ifc.EthScatterFCS: flag(has.ReceiveOffloads), ifc.EthTunnelStatelessVXLAN: flag(has.ParsesVXLAN),
		ifc.EthMaxVXLANUDPPorts: maxVXLANPorts, ifc.EthSWPCsumL4Partial: flag(f.card.Config.L4OnlyChecksums),
		ifc.EthSWP: flag(has.SoftwareParser), ifc.EthSWPCsum: flag(has.SoftwareParser), ifc.EthSWPLSO: flag(has.SoftwareParser),
	}
}

// roceFeatures let mlx5_ib fill its GID table. No RoCE packet is ever sent.
var roceFeatures = values{
	ifc.RoCEL3Type: 0b111, ifc.RoCERoCEVersion: 0b101, ifc.RoCERoCEAddressTableSize: 256,
	ifc.RoCERRoCEDestUDPPort: 4791, ifc.RoCERRoCEMinSrcUDPPort: 0xc000, ifc.RoCERRoCEMaxSrcUDPPort: 0xffff,
}

// flowTableFeatures offers receive tables only.
func (f *Firmware) flowTableFeatures(s ifc.Struct) ifc.Struct {
	// A copying rule needs an entry with both a TIR and a table as destinations.
	s.Set(ifc.NICTablesNICRxMultiPathTIRs, 1)
	receive := values{
		// Verbs rules need tables that can be put in front of mlx5e's.
		ifc.TablesFTSupport: 1, ifc.TablesFlowModifyEn: 1, ifc.TablesModifyRoot: 1,
		ifc.TablesIdentifiedMissTableMode: 1, ifc.TablesFlowTableModify: 1,
		ifc.TablesMaxFTLevel: maxFlowLevel, ifc.TablesLogMaxFTSize: logMaxFlowEntries, ifc.TablesLogMaxFTNum: 16,
		ifc.TablesFlowCounter: flag(f.card.Features.FlowCounters), ifc.TablesLogMaxFlowCounter: logMaxEntryCounters,
		ifc.TablesLogMaxDestination: logMaxDestinations, ifc.TablesLogMaxFlow: logMaxFlowEntries,
	}.storeIn(s.At(ifc.NICTablesFlowTablePropertiesNICReceive))
	values{ifc.MatchesOuterIPVersion: 1, ifc.MatchesInnerIPVersion: 1}.storeIn(receive.At(ifc.TablesFTFieldSupport))
	return s
}

func (f *Firmware) queryCapabilities(r *request) {
	const current = 1
	set := f.capabilities
	if r.modifier()&current == 0 {
		set = f.supportedCapabilities()
	}
	copy(r.out.At(ifc.QueryHCACapOutCapability), set[capabilityKind(r.modifier()>>1)])
}

// setCapabilities takes the driver's choices, such as to do without RoCE.
func (f *Firmware) setCapabilities(r *request) {
	if f.initialised {
		r.violate(statusBadSystem, simctl.BadState, "the function runs already")
	}
	kind, chosen := capabilityKind(r.modifier()>>1), r.in.At(ifc.SetHCACapCapability)
	if kind == generalCapabilities {
		logSize := chosen.Get(ifc.HCALogMaxCurrentUCList)
		r.require(logSize <= f.logLongestUnicastList(), "a unicast list of 2^%d addresses", logSize)
	}
	if !r.refused() {
		copy(f.capabilities[kind], chosen)
	}
}
