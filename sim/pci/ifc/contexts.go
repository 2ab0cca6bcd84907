package ifc

// The contexts of objects, and the registers, each under the name of its structure.
var (
	// eqc
	EQPageOffset  = Field{0x54, 6}
	EQLogEQSize   = Field{0x63, 5}
	EQUARPage     = Field{0x68, 24}
	EQIntr        = Field{0xb4, 12}
	EQLogPageSize = Field{0xc3, 5}

	// cqc
	CQCQESz                = Field{0x8, 3}
	CQOI                   = Field{0xe, 1}
	CQCQECompEn            = Field{0x11, 1}
	CQMiniCQEResFormat     = Field{0x12, 2}
	CQCQECompressionLayout = Field{0x1e, 2}
	CQPageOffset           = Field{0x54, 6}
	CQLogCQSize            = Field{0x63, 5}
	CQUARPage              = Field{0x68, 24}
	CQCQPeriod             = Field{0x84, 12}
	CQCQMaxCount           = Field{0x90, 16}
	CQCEQNOrAPUElement     = Field{0xa0, 32}
	CQLogPageSize          = Field{0xc3, 5}
	CQDBRAddr              = Field{0x1c0, 64}

	// mkc
	KeyFree                    = Field{0x1, 1}
	KeyAccessMode42            = Field{0x3, 3}
	KeyRelaxedOrderingWrite    = Field{0xd, 1}
	KeyUMREn                   = Field{0x10, 1}
	KeyLW                      = Field{0x14, 1}
	KeyAccessMode10            = Field{0x16, 2}
	KeyMkey70                  = Field{0x38, 8}
	KeyLength64                = Field{0x60, 1}
	KeyPD                      = Field{0x68, 24}
	KeyStartAddr               = Field{0x80, 64}
	KeyLen                     = Field{0xc0, 64}
	KeyTranslationsOctwordSize = Field{0x1a0, 32}
	KeyRelaxedOrderingRead     = Field{0x1d9, 1}
	KeyLogPageSize             = Field{0x1da, 6}

	// wq
	WQWQType             = Field{0x0, 4}
	WQWQSignature        = Field{0x4, 1}
	WQEndPaddingMode     = Field{0x5, 2}
	WQPageOffset         = Field{0x2b, 5}
	WQPD                 = Field{0x48, 24}
	WQUARPage            = Field{0x68, 24}
	WQDBRAddr            = Field{0x80, 64}
	WQLogWQStride        = Field{0x10c, 4}
	WQLogWQPgSz          = Field{0x113, 5}
	WQLogWQSz            = Field{0x11b, 5}
	WQLogWQENumOfStrides = Field{0x134, 4}
	WQTwoByteShiftEn     = Field{0x138, 1}
	WQLogWQEStrideSize   = Field{0x13d, 3}
	WQPAS                = Field{0x600, 64} // the first of a list

	// sqc
	SQState     = Field{0x8, 4}
	SQRegUMR    = Field{0xc, 1}
	SQAllowSWP  = Field{0xd, 1}
	SQUserIndex = Field{0x28, 24}
	SQCQN       = Field{0x48, 24}
	SQTISLstSz  = Field{0x100, 16}
	SQTISNum0   = Field{0x168, 24}
	SQWQ        = Field{0x180, 1536}

	// rqc
	RQScatterFCS   = Field{0x2, 1}
	RQVSD          = Field{0x3, 1}
	RQMemRQType    = Field{0x4, 4}
	RQState        = Field{0x8, 4}
	RQUserIndex    = Field{0x28, 24}
	RQCQN          = Field{0x48, 24}
	RQCounterSetID = Field{0x60, 8}
	RQWQ           = Field{0x180, 1536}

	// qpc
	QPST          = Field{0x8, 8}
	QPLogRQSize   = Field{0x49, 4}
	QPLogRQStride = Field{0x4d, 3}
	QPNoSQ        = Field{0x50, 1}
	QPLogSQSize   = Field{0x51, 4}
	QPUARPage     = Field{0x68, 24}
	QPUserIndex   = Field{0x88, 24}
	QPLogPageSize = Field{0xa3, 5}
	QPCQNSnd      = Field{0x3e8, 24}
	QPPageOffset  = Field{0x494, 6}
	QPDBRAddr     = Field{0x500, 64}
	QPRQType      = Field{0x565, 3}

	// tisc
	TISStrictLAGTxPortAffinity = Field{0x0, 1}
	TISLAGTxPortAffinity       = Field{0x4, 4}
	TISTransportDomain         = Field{0x128, 24}

	// lagc
	LAGPortSelectMode   = Field{0x15, 3}
	LAGTxRemapAffinity2 = Field{0x34, 4}
	LAGTxRemapAffinity1 = Field{0x3c, 4}

	// rqtc
	RQTRQTMaxSize    = Field{0xb0, 16}
	RQTRQTActualSize = Field{0xd0, 16}
	RQTRQNum         = Field{0x780, 32} // the first of a list

	// tirc
	TIRDispType                 = Field{0x20, 4}
	TIRPacketMergeMask          = Field{0x94, 4}
	TIRInlineRQN                = Field{0xe8, 24}
	TIRTunneledOffloadEn        = Field{0x102, 1}
	TIRIndirectTable            = Field{0x108, 24}
	TIRRxHashFn                 = Field{0x120, 4}
	TIRSelfLBBlock              = Field{0x126, 2}
	TIRTransportDomain          = Field{0x128, 24}
	TIRRxHashToeplitzKey        = Field{0x140, 32} // the first of a list
	TIRRxHashFieldSelectorOuter = Field{0x280, 32}
	TIRRxHashFieldSelectorInner = Field{0x2a0, 32}

	// rx_hash_field_select
	HashL3ProtType     = Field{0x0, 1}
	HashL4ProtType     = Field{0x1, 1}
	HashSelectedFields = Field{0x2, 30}

	// flow_table_context
	FlowTableTableMissAction      = Field{0x4, 4}
	FlowTableLevel                = Field{0x8, 8}
	FlowTableLogSize              = Field{0x18, 8}
	FlowTableTableMissID          = Field{0x28, 24}
	FlowTableLAGMasterNextTableID = Field{0x48, 24}

	// flow_context
	FlowGroupID             = Field{0x20, 32}
	FlowFlowTag             = Field{0x48, 24}
	FlowAction              = Field{0x70, 16}
	FlowDestinationListSize = Field{0x88, 24}
	FlowFlowCounterListSize = Field{0xa8, 24}
	FlowMatchValue          = Field{0x200, 4096}
	FlowDestination         = Field{0x1800, 64} // the first of a list

	// dest_format_struct
	DestinationDestinationType = Field{0x0, 8}
	DestinationDestinationID   = Field{0x8, 24}

	// flow_counter_list
	CounterListFlowCounterID = Field{0x0, 32}

	// traffic_counter
	TrafficPackets = Field{0x0, 64}
	TrafficOctets  = Field{0x40, 64}

	// nic_vport_context
	VportMinWQEInlineMode    = Field{0x5, 3}
	VportDisableMCLocalLB    = Field{0x1d, 1}
	VportDisableUCLocalLB    = Field{0x1e, 1}
	VportRoCEEn              = Field{0x1f, 1}
	VportMTU                 = Field{0x130, 16}
	VportSystemImageGUID     = Field{0x140, 64}
	VportPortGUID            = Field{0x180, 64}
	VportNodeGUID            = Field{0x1c0, 64}
	VportPromiscUC           = Field{0x780, 1}
	VportPromiscMC           = Field{0x781, 1}
	VportPromiscAll          = Field{0x782, 1}
	VportAllowedListType     = Field{0x785, 3}
	VportAllowedListSize     = Field{0x794, 12}
	VportPermanentAddress    = Field{0x7a0, 64}
	VportCurrentUCMACAddress = Field{0x800, 64} // the first of a list

	// query_adapter_param_block
	AdapterIEEEVendorID = Field{0xc8, 24}
	AdapterVSDContdPSID = Field{0x780, 8} // the first of a list

	// pmtu_reg
	PMTUMaxMTU   = Field{0x20, 16}
	PMTUAdminMTU = Field{0x40, 16}
	PMTUOperMTU  = Field{0x60, 16}

	// ptys_reg
	PTYSEthProtoCapability = Field{0x60, 32}
	PTYSEthProtoAdmin      = Field{0xc0, 32}
	PTYSEthProtoOper       = Field{0x120, 32}

	// paos_reg
	PAOSAdminStatus = Field{0x14, 4}
	PAOSOperStatus  = Field{0x1c, 4}
	PAOSASE         = Field{0x20, 1}

	// pcmr_reg
	PCMRRxTSOverCRCCap = Field{0x32, 1}
	PCMRRxTSOverCRC    = Field{0x52, 1}
)
