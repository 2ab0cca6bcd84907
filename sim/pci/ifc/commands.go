package ifc

// The commands and their answers, each under the name of its structure.
var (
	// add_vxlan_udp_dport_in, and delete_vxlan_udp_dport_in
	AddVXLANUDPDportVXLANUDPPort = Field{0x70, 16}

	// The head of every command, as in destroy_cq_in. Most name their object in this place.
	CommandOpcode = Field{0x0, 16}
	CommandUID    = Field{0x10, 16}
	CommandOpMod  = Field{0x30, 16}
	CommandNumber = Field{0x48, 24}

	// The head of every answer, as in create_cq_out. A new object's number is in this place.
	AnswerStatus = Field{0x0, 8}
	AnswerNumber = Field{0x48, 24}

	// The head of every flow command, as in destroy_flow_table_in.
	FlowCommandTableType = Field{0x80, 8}
	FlowCommandTableID   = Field{0xa8, 24}

	// rqt_bitmask
	RQTChangesRQNList = Field{0x3f, 1}

	// modify_tir_bitmask
	TIRChangesSelfLBEn = Field{0x3b, 1}
	TIRChangesHash     = Field{0x3d, 1}

	// modify_tis_bitmask
	TISChangesLAGTxPortAffinity       = Field{0x3d, 1}
	TISChangesStrictLAGTxPortAffinity = Field{0x3e, 1}

	// modify_nic_vport_field_select
	VportChangesDisableUCLocalLB = Field{0x14, 1}
	VportChangesDisableMCLocalLB = Field{0x15, 1}
	VportChangesMinInline        = Field{0x18, 1}
	VportChangesMTU              = Field{0x19, 1}
	VportChangesPromisc          = Field{0x1b, 1}
	VportChangesAddressesList    = Field{0x1d, 1}
	VportChangesRoCEEn           = Field{0x1e, 1}

	// access_register_in
	AccessRegisterRegisterID   = Field{0x50, 16}
	AccessRegisterRegisterData = Field{0x80, 32} // the first of a list

	// access_register_out
	AccessRegisterOutRegisterData = Field{0x80, 32} // the first of a list

	// alloc_flow_counter_in
	AllocFlowCounterFlowCounterBulk = Field{0x78, 8}

	// create_cq_in
	CreateCQCQContext = Field{0x80, 512}
	CreateCQPAS       = Field{0x880, 64} // the first of a list

	// create_eq_in
	CreateEQEQContextEntry = Field{0x80, 512}
	CreateEQEventBitmask   = Field{0x2c0, 64} // the first of a list
	CreateEQPAS            = Field{0x880, 64} // the first of a list

	// create_flow_group_in
	CreateFlowGroupStartFlowIndex      = Field{0xe0, 32}
	CreateFlowGroupEndFlowIndex        = Field{0x120, 32}
	CreateFlowGroupMatchCriteriaEnable = Field{0x1f8, 8}
	CreateFlowGroupMatchCriteria       = Field{0x200, 4096}

	// create_flow_table_in
	CreateFlowTableFlowTableContext = Field{0xc0, 320}

	// create_lag_in
	CreateLAGCtx = Field{0x40, 64}

	// create_mkey_in
	CreateMkeyMemoryKeyMkeyEntry            = Field{0x80, 512}
	CreateMkeyTranslationsOctwordActualSize = Field{0x300, 32}
	CreateMkeyKLMPASMTT                     = Field{0x880, 32} // the first of a list

	// create_qp_in
	CreateQPQPC = Field{0xc0, 1856}
	CreateQPPAS = Field{0x880, 64} // the first of a list

	// create_rq_in
	CreateRQCtx = Field{0x100, 1920}

	// create_rqt_in
	CreateRQTRQTContext = Field{0x100, 1920}

	// create_sq_in
	CreateSQCtx = Field{0x100, 1920}

	// create_tir_in
	CreateTIRCtx = Field{0x100, 1920}

	// create_tis_in
	CreateTISCtx = Field{0x100, 1280}

	// delete_fte_in
	DeleteFTEFlowIndex = Field{0x100, 32}

	// delete_l2_table_entry_in
	DeleteL2TableEntryTableIndex = Field{0xa8, 24}

	// destroy_flow_group_in
	DestroyFlowGroupGroupID = Field{0xc0, 32}

	// manage_pages_in
	ManagePagesInputNumEntries = Field{0x60, 32}
	ManagePagesPAS             = Field{0x80, 64} // the first of a list

	// manage_pages_out
	ManagePagesOutOutputNumEntries = Field{0x40, 32}
	ManagePagesOutPAS              = Field{0x80, 64} // the first of a list

	// modify_cq_in
	ModifyCQModifyFieldSelectResizeFieldSelect = Field{0x60, 32}
	ModifyCQCQContext                          = Field{0x80, 512}

	// modify_flow_table_in
	ModifyFlowTableModifyFieldSelect = Field{0x70, 16}
	ModifyFlowTableFlowTableContext  = Field{0xc0, 320}

	// modify_lag_in
	ModifyLAGFieldSelect = Field{0x60, 32}
	ModifyLAGCtx         = Field{0x80, 64}

	// modify_nic_vport_context_in
	ModifyNICVportContextVportNumber     = Field{0x50, 16}
	ModifyNICVportContextFieldSelect     = Field{0x60, 32}
	ModifyNICVportContextNICVportContext = Field{0x800, 2048}

	// modify_rq_in
	ModifyRQRQState       = Field{0x40, 4}
	ModifyRQModifyBitmask = Field{0x80, 64}
	ModifyRQCtx           = Field{0x100, 1920}

	// modify_rqt_in
	ModifyRQTBitmask = Field{0x80, 64}
	ModifyRQTCtx     = Field{0x100, 1920}

	// modify_sq_in
	ModifySQSQState = Field{0x40, 4}
	ModifySQCtx     = Field{0x100, 1920}

	// modify_tir_in
	ModifyTIRBitmask = Field{0x80, 64}
	ModifyTIRCtx     = Field{0x100, 1920}

	// modify_tis_in
	ModifyTISBitmask = Field{0x80, 64}
	ModifyTISCtx     = Field{0x100, 1280}

	// query_adapter_out
	QueryAdapterOutQueryAdapterStruct = Field{0x80, 2048}

	// query_flow_counter_in
	QueryFlowCounterClear         = Field{0xc0, 1}
	QueryFlowCounterNumOfCounters = Field{0xd0, 16}
	QueryFlowCounterFlowCounterID = Field{0xe0, 32}

	// query_flow_counter_out
	QueryFlowCounterOutFlowStatistics = Field{0x80, 128} // the first of a list

	// query_hca_cap_out
	QueryHCACapOutCapability = Field{0x80, 32768}

	// query_hca_vport_pkey_out
	QueryHCAVportPkeyOutPkey = Field{0x80, 32} // the first of a list

	// query_issi_out
	QueryISSIOutSupportedISSIDw0 = Field{0x360, 32}

	// query_lag_out
	QueryLAGOutCtx = Field{0x40, 64}

	// query_nic_vport_context_in
	QueryNICVportContextVportNumber = Field{0x50, 16}

	// query_nic_vport_context_out
	QueryNICVportContextOutNICVportContext = Field{0x80, 2048}

	// query_pages_out
	QueryPagesOutNumPages = Field{0x60, 32}

	// query_q_counter_in
	QueryQCounterClear        = Field{0xc0, 1}
	QueryQCounterCounterSetID = Field{0xf8, 8}

	// query_q_counter_out
	QueryQCounterOutOutOfBuffer = Field{0x180, 32}

	// query_rq_out
	QueryRQOutRQContext = Field{0x100, 1920}

	// query_sq_out
	QuerySQOutSQContext = Field{0x100, 1920}

	// query_vport_state_out
	QueryVportStateOutAdminState = Field{0x78, 4}
	QueryVportStateOutState      = Field{0x7c, 4}

	// set_fte_in
	SetFTEFlowIndex   = Field{0x100, 32}
	SetFTEFlowContext = Field{0x200, 6144}

	// set_hca_cap_in
	SetHCACapCapability = Field{0x80, 32768}

	// set_l2_table_entry_in
	SetL2TableEntryTableIndex = Field{0xa8, 24}
	SetL2TableEntryMACAddress = Field{0x100, 64}
)
