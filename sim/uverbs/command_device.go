package uverbs

// #include <infiniband/verbs.h>
// #include <rdma/ib_user_verbs.h>
// #include <rdma/mlx5-abi.h>
import "C"

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
)

// The limits that the card reports, and enforces.
const (
	maxWQEs = 32768
	// maxQPRequests is max_qp_wr. It limits nothing: rings may have maxWQEs entries.
	maxQPRequests     = maxWQEs / 4
	maxCQEs           = 1<<22 - 1
	completionVectors = 4
	maxModeration     = 1<<12 - 1

	minStrideLog, maxStrideLog   = 6, 13
	minStridesLog, maxStridesLog = 3, 16

	rawPacketOnly = 1 << C.IBV_QPT_RAW_PACKET
)

// nodeGUID is the EUI-64 of simctl.HostMAC.
var nodeGUID = [8]byte{0x00, 0x00, 0x00, 0xff, 0xfe, 0x00, 0x00, 0x01}

func (d *Device) getContext(r *request) unix.Errno {
	asked := decode[C.struct_mlx5_ib_alloc_ucontext_req_v2](r.driver)
	total, private := (int(asked.total_num_bfregs)+1)&^1, int(asked.num_low_latency_bfregs)
	if total == 0 || total > 512 || private >= total {
		return unix.EINVAL
	}
	var errno unix.Errno
	r.uar, errno = newUAR(total, private)
	if errno != 0 {
		return errno
	}
	d.domains++
	r.domain = nic.Domain(d.nextSerial())
	r.async, r.file, errno = newEventPipe(asyncEventBytes)
	if errno != 0 {
		return errno
	}
	core := C.struct_ib_uverbs_get_context_resp{num_comp_vectors: completionVectors}
	driver := C.struct_mlx5_ib_alloc_ucontext_resp{
		qp_tab_size: 1 << 18, bf_reg_size: registerBytes, tot_bfregs: C.__u32(total), cache_line_size: 64,
		max_sq_desc_sz: 1024, max_rq_desc_sz: nic.MaxReceiveWQE, max_send_wqebb: maxWQEs, max_recv_wr: maxWQEs,
		max_srq_recv_wr: maxWQEs, num_ports: C.__u16(d.card.Config.Ports), cqe_version: 1,
		cmds_supp_uhw: C.MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE, eth_min_inline: C.MLX5_USER_INLINE_MODE_NONE,
		log_uar_size: 12, num_uars_per_page: 1, response_length: C.sizeof_struct_mlx5_ib_alloc_ucontext_resp,
	}
	if d.card.Features.MinInline > 0 {
		driver.eth_min_inline = C.MLX5_USER_INLINE_MODE_L2
	}
	return r.respond(bytesOf(&core), bytesOf(&driver))
}

func (d *Device) queryDevice(r *request) unix.Errno {
	const flags = C.IBV_DEVICE_PORT_ACTIVE_EVENT | C.IBV_DEVICE_SYS_IMAGE_GUID | C.IBV_DEVICE_RAW_IP_CSUM | C.IBV_DEVICE_MANAGED_FLOW_STEERING
	f, guid := d.card.Features, C.__be64(binary.NativeEndian.Uint64(nodeGUID[:]))
	limits := &d.card.Config.Limits
	var core C.struct_ib_uverbs_ex_query_device_resp
	core.base = C.struct_ib_uverbs_query_device_resp{
		fw_ver:    C.__u64(f.Firmware[0])<<32 | C.__u64(f.Firmware[1])<<16 | C.__u64(f.Firmware[2]),
		node_guid: guid, sys_image_guid: guid, max_mr_size: 1<<64 - 1, page_size_cap: 1<<64 - 4096,
		vendor_id: 0x2c9, vendor_part_id: C.__u32(f.PartID), device_cap_flags: flags,
		max_qp: C.__u32(limits.QPs), max_qp_wr: maxQPRequests, max_sge: 30, max_sge_rd: 30, max_cq: C.__u32(limits.CQs), max_cqe: maxCQEs,
		max_mr: C.__u32(limits.MRs), max_pd: C.__u32(limits.PDs), max_pkeys: 128, phys_port_cnt: C.__u8(d.card.Config.Ports),
	}
	if !r.extended {
		return r.respond(bytesOf(&core.base), nil)
	}
	core.response_length = C.__u32(min(sizeOf[C.struct_ib_uverbs_ex_query_device_resp](), r.coreRoom))
	core.device_cap_flags_ex, core.max_wq_type_rq, core.raw_packet_caps = flags, C.__u32(limits.WQs), C.IBV_RAW_PACKET_CAP_IP_CSUM
	if f.MaxTable != 0 {
		core.rss_caps = C.struct_ib_uverbs_rss_caps{
			supported_qpts: rawPacketOnly, max_rwq_indirection_tables: C.__u32(limits.Tables), max_rwq_indirection_table_size: C.__u32(f.MaxTable),
		}
	}
	driver := C.struct_mlx5_ib_query_device_resp{
		response_length: C.__u32(min(sizeOf[C.struct_mlx5_ib_query_device_resp](), r.driverRoom)),
		rss_caps:        C.struct_mlx5_ib_rss_caps{rx_hash_fields_mask: C.__u64(nic.HashIPv4 | nic.HashIPv6 | nic.HashTCP | nic.HashUDP), rx_hash_function: C.MLX5_RX_HASH_FUNC_TOEPLITZ},
	}
	if f.ReceiveOffloads {
		core.device_cap_flags_ex |= C.IBV_DEVICE_RAW_SCATTER_FCS | C.IBV_DEVICE_PCI_WRITE_END_PADDING
		core.raw_packet_caps |= C.IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | C.IBV_RAW_PACKET_CAP_SCATTER_FCS
		driver.rss_caps.rx_hash_fields_mask |= C.__u64(nic.HashInner)
	}
	if f.ParsesVXLAN {
		driver.tunnel_offloads_caps = C.MLX5_IB_TUNNELED_OFFLOADS_VXLAN
	}
	if f.SoftwareParser {
		driver.sw_parsing_caps = C.struct_mlx5_ib_sw_parsing_caps{
			sw_parsing_offloads: C.MLX5_IB_SW_PARSING | C.MLX5_IB_SW_PARSING_CSUM | C.MLX5_IB_SW_PARSING_LSO, supported_qpts: rawPacketOnly,
		}
	}
	if f.Moderation {
		core.cq_moderation_caps.max_cq_moderation_count, core.cq_moderation_caps.max_cq_moderation_period = 1<<16-1, maxModeration
	}
	if f.TSO {
		driver.tso_caps = C.struct_mlx5_ib_tso_caps{max_tso: nic.MaxLSOPayload, supported_qpts: rawPacketOnly}
	}
	if f.Compression {
		driver.cqe_comp_caps = C.struct_mlx5_ib_cqe_comp_caps{max_num: C.__u32(d.card.Config.MaxRun), supported_format: C.__u32(d.miniFormats())}
	}
	if f.MultiPacket {
		driver.mlx5_ib_support_multi_pkt_send_wqes = C.MLX5_IB_ALLOW_MPW | C.MLX5_IB_SUPPORT_EMPW
	}
	if f.Striding {
		driver.striding_rq_caps = C.struct_mlx5_ib_striding_rq_caps{
			min_single_stride_log_num_of_bytes: minStrideLog, max_single_stride_log_num_of_bytes: maxStrideLog,
			min_single_wqe_log_num_of_strides: minStridesLog, max_single_wqe_log_num_of_strides: maxStridesLog,
			supported_qpts: rawPacketOnly,
		}
	}
	return r.respond(bytesOf(&core), bytesOf(&driver))
}

func (d *Device) miniFormats() nic.MiniFormat {
	switch {
	case !d.card.Features.Compression:
		return 0
	case !d.card.Features.Striding:
		return nic.MiniHash | nic.MiniChecksum
	}
	return nic.MiniHash | nic.MiniChecksum | nic.MiniStrideIndex
}

// portState returns a port's enum ibv_port_state, and its physical state.
func (d *Device) portState(number int) (state, physical uint8) {
	const physicalDisabled, physicalLinkUp = 3, 5
	// A representor's port is active, so nothing warns a client that has picked it.
	if number == d.card.Config.Port && d.card.Port().Up || number != d.card.Config.Port && d.card.Config.Switchdev {
		return C.IBV_PORT_ACTIVE, physicalLinkUp
	}
	return C.IBV_PORT_DOWN, physicalDisabled
}

func (d *Device) queryPort(r *request) unix.Errno {
	const roceHeaders = 96
	number := int(arguments[C.struct_ib_uverbs_query_port](r).port_num)
	if number < 1 || number > d.card.Config.Ports {
		return unix.EINVAL
	}
	state, physical := d.portState(number)
	width, rate := d.card.Config.Speed.Codes()
	answer := C.struct_ib_uverbs_query_port_resp{
		max_msg_sz: 1 << 30, gid_tbl_len: 1, pkey_tbl_len: 1, state: C.__u8(state), phys_state: C.__u8(physical),
		max_mtu: C.IBV_MTU_4096, active_mtu: C.IBV_MTU_256, active_width: C.__u8(width), active_speed: C.__u8(rate),
		link_layer: C.IBV_LINK_LAYER_ETHERNET,
	}
	for answer.active_mtu < C.IBV_MTU_4096 && 256<<answer.active_mtu <= d.card.Port().MTU-roceHeaders {
		answer.active_mtu++
	}
	if d.card.Config.NoGIDs {
		answer.gid_tbl_len = 0
	}
	if d.card.Config.InfiniBand {
		answer.link_layer = C.IBV_LINK_LAYER_INFINIBAND
	}
	return r.respond(bytesOf(&answer), nil)
}
