package firmware

// opcode is MLX5_CMD_OP_* of mlx5_ifc.h.
type opcode uint16

// stage is how far a driver must have started the function for a command.
type stage int

const (
	always stage = iota
	whenEnabled
	whenInitialised
)

type command struct {
	name  string
	needs stage
	run   func(*Firmware, *request)
}

var commands = map[opcode]command{
	0x100: {"QUERY_HCA_CAP", whenEnabled, (*Firmware).queryCapabilities},
	0x101: {"QUERY_ADAPTER", whenEnabled, (*Firmware).queryAdapter},
	0x102: {"INIT_HCA", whenEnabled, (*Firmware).initialise},
	0x103: {"TEARDOWN_HCA", whenInitialised, (*Firmware).tearDown},
	0x104: {"ENABLE_HCA", always, (*Firmware).enable},
	0x105: {"DISABLE_HCA", whenEnabled, (*Firmware).disable},
	0x107: {"QUERY_PAGES", whenEnabled, (*Firmware).queryPages},
	0x108: {"MANAGE_PAGES", whenEnabled, (*Firmware).managePages},
	0x109: {"SET_HCA_CAP", whenEnabled, (*Firmware).setCapabilities},
	0x10a: {"QUERY_ISSI", whenEnabled, (*Firmware).queryInterfaceStep},
	0x10b: {"SET_ISSI", whenEnabled, accept},
	0x10d: {"SET_DRIVER_VERSION", whenEnabled, accept},
	0x80d: {"NOP", always, accept},
	0x805: {"ACCESS_REG", whenEnabled, (*Firmware).accessRegister},

	0x750: {"QUERY_VPORT_STATE", whenInitialised, (*Firmware).queryVportState},
	0x751: {"MODIFY_VPORT_STATE", whenInitialised, accept},
	0x754: {"QUERY_NIC_VPORT_CONTEXT", whenEnabled, (*Firmware).queryVport},
	0x755: {"MODIFY_NIC_VPORT_CONTEXT", whenInitialised, (*Firmware).modifyVport},
	0x761: {"SET_ROCE_ADDRESS", whenInitialised, accept},
	0x765: {"QUERY_HCA_VPORT_PKEY", whenInitialised, (*Firmware).queryPartitionKey},
	0x770: {"QUERY_VPORT_COUNTER", whenInitialised, accept},
	0x827: {"ADD_VXLAN_UDP_DPORT", whenInitialised, (*Firmware).addVXLANPort},
	0x828: {"DELETE_VXLAN_UDP_DPORT", whenInitialised, (*Firmware).deleteVXLANPort},
	0x829: {"SET_L2_TABLE_ENTRY", whenInitialised, (*Firmware).setL2Entry},
	0x82b: {"DELETE_L2_TABLE_ENTRY", whenInitialised, (*Firmware).deleteL2Entry},

	0xa04: {"CREATE_UCTX", whenInitialised, func(f *Firmware, r *request) { f.contexts.add(r) }},
	0xa06: {"DESTROY_UCTX", whenInitialised, func(f *Firmware, r *request) { f.contexts.destroy(r) }},
	0x800: {"ALLOC_PD", whenInitialised, (*Firmware).allocatePD},
	0x801: {"DEALLOC_PD", whenInitialised, func(f *Firmware, r *request) { f.pds.destroy(r) }},
	0x802: {"ALLOC_UAR", whenInitialised, func(f *Firmware, r *request) { f.uars.add(r) }},
	0x803: {"DEALLOC_UAR", whenInitialised, func(f *Firmware, r *request) { f.uars.destroy(r) }},
	0x816: {"ALLOC_TRANSPORT_DOMAIN", whenInitialised, func(f *Firmware, r *request) { f.domains.add(r) }},
	0x817: {"DEALLOC_TRANSPORT_DOMAIN", whenInitialised, func(f *Firmware, r *request) { f.domains.destroy(r) }},
	0x771: {"ALLOC_Q_COUNTER", whenInitialised, func(f *Firmware, r *request) { f.counterSets.add(r) }},
	0x772: {"DEALLOC_Q_COUNTER", whenInitialised, func(f *Firmware, r *request) { f.counterSets.destroy(r) }},
	0x773: {"QUERY_Q_COUNTER", whenInitialised, (*Firmware).queryCounterSet},
	// mlx5_ib makes these for itself, and raw Ethernet never uses them.
	0x80e: {"ALLOC_XRCD", whenInitialised, func(f *Firmware, r *request) { f.xrcDomains.add(r) }},
	0x80f: {"DEALLOC_XRCD", whenInitialised, func(f *Firmware, r *request) { f.xrcDomains.destroy(r) }},
	0x705: {"CREATE_XRC_SRQ", whenInitialised, func(f *Firmware, r *request) { f.sharedQueues.add(r) }},
	0x706: {"DESTROY_XRC_SRQ", whenInitialised, func(f *Firmware, r *request) { f.sharedQueues.destroy(r) }},
	0x90c: {"CREATE_RMP", whenInitialised, func(f *Firmware, r *request) { f.sharedQueues.add(r) }},
	0x90e: {"DESTROY_RMP", whenInitialised, func(f *Firmware, r *request) { f.sharedQueues.destroy(r) }},

	0x200: {"CREATE_MKEY", whenInitialised, (*Firmware).createKey},
	0x202: {"DESTROY_MKEY", whenInitialised, func(f *Firmware, r *request) { f.keys.destroy(r) }},
	0x301: {"CREATE_EQ", whenInitialised, (*Firmware).createEQ},
	0x302: {"DESTROY_EQ", whenInitialised, func(f *Firmware, r *request) { f.eqs.destroy(r) }},
	0x400: {"CREATE_CQ", whenInitialised, (*Firmware).createCQ},
	0x401: {"DESTROY_CQ", whenInitialised, func(f *Firmware, r *request) { f.cqs.destroy(r) }},
	0x403: {"MODIFY_CQ", whenInitialised, (*Firmware).modifyCQ},

	0x500: {"CREATE_QP", whenInitialised, (*Firmware).createQP},
	0x501: {"DESTROY_QP", whenInitialised, func(f *Firmware, r *request) { f.qps.destroy(r) }},
	0x502: {"RST2INIT_QP", whenInitialised, moveQP(qpInit, qpReset)},
	0x50e: {"INIT2INIT_QP", whenInitialised, moveQP(qpInit, qpInit)},
	0x503: {"INIT2RTR_QP", whenInitialised, moveQP(qpReadyToReceive, qpInit)},
	0x504: {"RTR2RTS_QP", whenInitialised, moveQP(qpReadyToSend, qpReadyToReceive)},
	0x505: {"RTS2RTS_QP", whenInitialised, moveQP(qpReadyToSend, qpReadyToSend)},
	0x507: {"2ERR_QP", whenInitialised, moveQP(qpError, qpAnyState)},
	0x50a: {"2RST_QP", whenInitialised, moveQP(qpReset, qpAnyState)},

	0x912: {"CREATE_TIS", whenInitialised, (*Firmware).createTIS},
	0x913: {"MODIFY_TIS", whenInitialised, (*Firmware).modifyTIS},
	0x914: {"DESTROY_TIS", whenInitialised, func(f *Firmware, r *request) { f.tises.destroy(r) }},
	0x904: {"CREATE_SQ", whenInitialised, (*Firmware).createSQ},
	0x905: {"MODIFY_SQ", whenInitialised, (*Firmware).modifySQ},
	0x906: {"DESTROY_SQ", whenInitialised, func(f *Firmware, r *request) { f.sqs.destroy(r) }},
	0x907: {"QUERY_SQ", whenInitialised, (*Firmware).querySQ},
	0x908: {"CREATE_RQ", whenInitialised, (*Firmware).createRQ},
	0x909: {"MODIFY_RQ", whenInitialised, (*Firmware).modifyRQ},
	0x90a: {"DESTROY_RQ", whenInitialised, func(f *Firmware, r *request) { f.rqs.destroy(r) }},
	0x90b: {"QUERY_RQ", whenInitialised, (*Firmware).queryRQ},
	0x916: {"CREATE_RQT", whenInitialised, (*Firmware).createRQT},
	0x917: {"MODIFY_RQT", whenInitialised, (*Firmware).modifyRQT},
	0x918: {"DESTROY_RQT", whenInitialised, func(f *Firmware, r *request) { f.rqts.destroy(r) }},
	0x900: {"CREATE_TIR", whenInitialised, (*Firmware).createTIR},
	0x901: {"MODIFY_TIR", whenInitialised, (*Firmware).modifyTIR},
	0x902: {"DESTROY_TIR", whenInitialised, func(f *Firmware, r *request) { f.tirs.destroy(r) }},

	0x92f: {"SET_FLOW_TABLE_ROOT", whenInitialised, (*Firmware).setRootTable},
	0x930: {"CREATE_FLOW_TABLE", whenInitialised, (*Firmware).createFlowTable},
	0x93c: {"MODIFY_FLOW_TABLE", whenInitialised, (*Firmware).modifyFlowTable},
	0x931: {"DESTROY_FLOW_TABLE", whenInitialised, (*Firmware).destroyFlowTable},
	0x933: {"CREATE_FLOW_GROUP", whenInitialised, (*Firmware).createFlowGroup},
	0x934: {"DESTROY_FLOW_GROUP", whenInitialised, (*Firmware).destroyFlowGroup},
	0x936: {"SET_FLOW_TABLE_ENTRY", whenInitialised, (*Firmware).setFlowEntry},
	0x938: {"DELETE_FLOW_TABLE_ENTRY", whenInitialised, (*Firmware).deleteFlowEntry},
	0x939: {"ALLOC_FLOW_COUNTER", whenInitialised, (*Firmware).allocateFlowCounter},
	0x93a: {"DEALLOC_FLOW_COUNTER", whenInitialised, func(f *Firmware, r *request) { f.flowCounters.destroy(r) }},
	0x93b: {"QUERY_FLOW_COUNTER", whenInitialised, (*Firmware).queryFlowCounters},

	0x840: {"CREATE_LAG", whenInitialised, (*Firmware).createLAG},
	0x841: {"MODIFY_LAG", whenInitialised, (*Firmware).modifyLAG},
	0x842: {"QUERY_LAG", whenInitialised, (*Firmware).queryLAG},
	0x843: {"DESTROY_LAG", whenInitialised, (*Firmware).destroyLAG},
	0x844: {"CREATE_VPORT_LAG", whenInitialised, joinVports(true)},
	0x845: {"DESTROY_VPORT_LAG", whenInitialised, joinVports(false)},
}

// accept answers with zeros a command that changes nothing in the model.
func accept(*Firmware, *request) {}

// HasCommand reports whether there is a command of that name.
func (*Firmware) HasCommand(name string) bool {
	for _, c := range commands {
		if c.name == name {
			return true
		}
	}
	return false
}
