package ifc

// The capabilities, each under the name of its structure.
var (
	// cmd_hca_cap
	HCALogMaxSRQSz                    = Field{0x80, 8}
	HCALogMaxQPSz                     = Field{0x88, 8}
	HCALogMaxQP                       = Field{0x9b, 5}
	HCALogMaxSRQ                      = Field{0xab, 5}
	HCALogMaxCQSz                     = Field{0xc8, 8}
	HCALogMaxCQ                       = Field{0xdb, 5}
	HCALogMaxEQSz                     = Field{0xe0, 8}
	HCARelaxedOrderingWrite           = Field{0xe8, 1}
	HCARelaxedOrderingReadPCIEnabled  = Field{0xe9, 1}
	HCALogMaxMkey                     = Field{0xea, 6}
	HCALogMaxEQ                       = Field{0xfc, 4}
	HCALogMaxMRWSz                    = Field{0x109, 7}
	HCAUMRExtendedTranslationOffset   = Field{0x118, 1}
	HCALogMaxKLMListSize              = Field{0x11a, 6}
	HCAEndPad                         = Field{0x160, 1}
	HCAVportCounters                  = Field{0x181, 1}
	HCAModifyRQCounterSetID           = Field{0x184, 1}
	HCAMaxQPCnt                       = Field{0x186, 10}
	HCAVportGroupManager              = Field{0x1a0, 1}
	HCANICFlowTable                   = Field{0x1a6, 1}
	HCAEswitchManager                 = Field{0x1a7, 1}
	HCAPortsCheck                     = Field{0x1b2, 1}
	HCAPortType                       = Field{0x1b6, 2}
	HCANumPorts                       = Field{0x1b8, 8}
	HCALogMaxMsg                      = Field{0x1c3, 5}
	HCAMaxTC                          = Field{0x1cc, 4}
	HCACQEVersion                     = Field{0x1fc, 4}
	HCAStridingRQ                     = Field{0x201, 1}
	HCAEthNetOffloads                 = Field{0x21c, 1}
	HCARoCE                           = Field{0x21d, 1}
	HCACQModeration                   = Field{0x222, 1}
	HCAUMRPtrRlky                     = Field{0x230, 1}
	HCAXRC                            = Field{0x23c, 1}
	HCAUD                             = Field{0x23d, 1}
	HCAUC                             = Field{0x23e, 1}
	HCARC                             = Field{0x23f, 1}
	HCAUARSz                          = Field{0x24a, 6}
	HCALogPgSz                        = Field{0x258, 8}
	HCABF                             = Field{0x260, 1}
	HCADriverVersion                  = Field{0x261, 1}
	HCALogBFRegSize                   = Field{0x26b, 5}
	HCALAGMaster                      = Field{0x27b, 1}
	HCANumLAGPorts                    = Field{0x27c, 4}
	HCAMaxWQESzSQ                     = Field{0x290, 16}
	HCAMaxWQESzRQ                     = Field{0x2b0, 16}
	HCALogMaxMCG                      = Field{0x318, 8}
	HCALogMaxTransportDomain          = Field{0x323, 5}
	HCALogMaxPD                       = Field{0x32b, 5}
	HCALogMaxXRCD                     = Field{0x33b, 5}
	HCALogMaxFlowCounterBulk          = Field{0x348, 8}
	HCAMaxFlowCounter150              = Field{0x350, 16}
	HCALogMaxRQ                       = Field{0x363, 5}
	HCALogMaxSQ                       = Field{0x36b, 5}
	HCALogMaxTIR                      = Field{0x373, 5}
	HCALogMaxTIS                      = Field{0x37b, 5}
	HCALogMaxRMP                      = Field{0x383, 5}
	HCALogMaxRQT                      = Field{0x38b, 5}
	HCALogMaxRQTSize                  = Field{0x393, 5}
	HCAExtStrideNumRange              = Field{0x3a0, 1}
	HCARoCERWSupported                = Field{0x3a1, 1}
	HCALogMaxCurrentUCListWrSupported = Field{0x3a2, 1}
	HCALogMaxStrideSzRQ               = Field{0x3a3, 5}
	HCALogMinStrideSzRQ               = Field{0x3ab, 5}
	HCALogMaxWQSz                     = Field{0x3db, 5}
	HCADisableLocalLBUC               = Field{0x3e1, 1}
	HCADisableLocalLBMC               = Field{0x3e2, 1}
	HCALogMaxVLANList                 = Field{0x3eb, 5}
	HCALogMaxCurrentMCList            = Field{0x3f3, 5}
	HCALogMaxCurrentUCList            = Field{0x3fb, 5}
	HCALogMaxUctx                     = Field{0x463, 5}
	HCALogMaxL2Table                  = Field{0x483, 5}
	HCADeviceFrequencyMHz             = Field{0x4c0, 32}
	HCADeviceFrequencyKHz             = Field{0x4e0, 32}
	HCAMiniCQERespStrideIndex         = Field{0x5bc, 1}
	HCACQECompression                 = Field{0x5bf, 1}
	HCACQECompressionMaxNum           = Field{0x5d0, 16}

	// per_protocol_networking_offload_caps
	EthCsumCap                 = Field{0x0, 1}
	EthVLANCap                 = Field{0x1, 1}
	EthWQEVLANInsert           = Field{0x7, 1}
	EthSelfLBEnModifiable      = Field{0x8, 1}
	EthMaxLSOCap               = Field{0xb, 5}
	EthWQEInlineMode           = Field{0x12, 2}
	EthRSSIndTblCap            = Field{0x14, 4}
	EthRegUMRSQ                = Field{0x18, 1}
	EthScatterFCS              = Field{0x19, 1}
	EthEnhancedMultiPktSendWQE = Field{0x1a, 1}
	EthTunnelStatelessVXLAN    = Field{0x1f, 1}
	EthSWP                     = Field{0x20, 1}
	EthSWPCsum                 = Field{0x21, 1}
	EthSWPLSO                  = Field{0x22, 1}
	EthMaxVXLANUDPPorts        = Field{0x30, 8}
	EthSWPCsumL4Partial        = Field{0x38, 1}

	// roce_cap
	RoCEL3Type               = Field{0x8c, 4}
	RoCERoCEVersion          = Field{0x98, 8}
	RoCERRoCEDestUDPPort     = Field{0xb0, 16}
	RoCERRoCEMaxSrcUDPPort   = Field{0xc0, 16}
	RoCERRoCEMinSrcUDPPort   = Field{0xd0, 16}
	RoCERoCEAddressTableSize = Field{0xf0, 16}

	// flow_table_nic_cap
	NICTablesNICRxMultiPathTIRs            = Field{0x0, 1}
	NICTablesFlowTablePropertiesNICReceive = Field{0x200, 512}

	// flow_table_prop_layout
	TablesFTSupport               = Field{0x0, 1}
	TablesFlowCounter             = Field{0x2, 1}
	TablesFlowModifyEn            = Field{0x3, 1}
	TablesModifyRoot              = Field{0x4, 1}
	TablesIdentifiedMissTableMode = Field{0x5, 1}
	TablesFlowTableModify         = Field{0x6, 1}
	TablesLogMaxFTSize            = Field{0x22, 6}
	TablesMaxFTLevel              = Field{0x38, 8}
	TablesLogMaxFTNum             = Field{0x78, 8}
	TablesLogMaxFlowCounter       = Field{0x90, 8}
	TablesLogMaxDestination       = Field{0x98, 8}
	TablesLogMaxFlow              = Field{0xb8, 8}
	TablesFTFieldSupport          = Field{0x100, 128}

	// flow_table_fields_supported
	MatchesOuterIPVersion = Field{0x3, 1}
	MatchesInnerIPVersion = Field{0x23, 1}
)
