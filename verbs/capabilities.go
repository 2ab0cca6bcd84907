package verbs

// #include "verbs.h"
import "C"

// Capabilities is what a device offers to raw Ethernet queues. A zero value
// means that the feature is missing.
type Capabilities struct {
	Firmware string
	// Model is the PCI device ID, such as 0x1017 for a ConnectX-5.
	Model uint16

	// MaxRequests is what any queue can hold. Newer kernels work it out for the
	// largest request header there is (mlx5_ib_calc_max_qp_wr in Linux), so a raw
	// Ethernet queue may hold more.
	MaxRequests    int
	MaxPieces      int // in one request's list
	MaxCompletions int
	MaxTableSize   int // entries of an indirection table
	MaxLSO         int // bytes of TCP payload in one request

	Checksum   bool
	StripVLAN  bool
	KeepFCS    bool
	EndPadding bool
	Moderation bool

	// MLX5 is set if libmlx5 drives the device. The fields below need it.
	MLX5 bool
	// CQEVersion1 is set if completions name their queue by a user index. Both
	// direct access and libmlx5's own polling of work queues need that.
	CQEVersion1 bool
	// Compression lists the formats of compressed completions.
	Compression Compression
	Striding    StridingLimits
	InnerHash   bool // RSS on the packet inside VXLAN
	// SoftwareParser is set if a send request can say where a tunnel's headers are, for
	// both checksums and LSO (mlx5_tx_swp_supported in Linux).
	SoftwareParser bool
}

// StridingLimits bounds a striding receive queue, in powers of two.
type StridingLimits struct {
	MinLogSize, MaxLogSize   int // of a stride
	MinLogCount, MaxLogCount int // of strides in an entry
}

const rawPacket = 1 << C.IBV_QPT_RAW_PACKET

// Capabilities queries the device. libmlx5 answers for Compression and the fields
// after it from a query that it made while opening, and leaves them zero if
// that failed (mlx5_query_device_ctx in rdma-core).
func (c *Context) Capabilities() (Capabilities, error) {
	if c.c == nil {
		return Capabilities{}, errClosed("query the device")
	}
	var attr C.struct_ibv_device_attr_ex
	if err := check("query the device", C.ibv_query_device_ex(c.c, nil, &attr)); err != nil {
		return Capabilities{}, err
	}
	flags := uint64(attr.device_cap_flags_ex) | uint64(attr.orig_attr.device_cap_flags)
	caps := Capabilities{
		Firmware:       C.GoString(&attr.orig_attr.fw_ver[0]),
		Model:          uint16(attr.orig_attr.vendor_part_id),
		MaxRequests:    int(attr.orig_attr.max_qp_wr),
		MaxPieces:      int(attr.orig_attr.max_sge),
		MaxCompletions: int(attr.orig_attr.max_cqe),
		Checksum:       flags&C.IBV_DEVICE_RAW_IP_CSUM != 0 || attr.raw_packet_caps&C.IBV_RAW_PACKET_CAP_IP_CSUM != 0,
		StripVLAN:      attr.raw_packet_caps&C.IBV_RAW_PACKET_CAP_CVLAN_STRIPPING != 0,
		KeepFCS:        flags&C.IBV_DEVICE_RAW_SCATTER_FCS != 0 || attr.raw_packet_caps&C.IBV_RAW_PACKET_CAP_SCATTER_FCS != 0,
		EndPadding:     flags&C.IBV_DEVICE_PCI_WRITE_END_PADDING != 0,
		Moderation:     attr.cq_mod_caps.max_cq_count != 0,
		MLX5:           bool(C.mlx5dv_is_supported(c.c.device)),
	}
	if attr.rss_caps.supported_qpts&rawPacket != 0 {
		caps.MaxTableSize = int(attr.rss_caps.max_rwq_indirection_table_size)
	}
	if attr.tso_caps.supported_qpts&rawPacket != 0 {
		caps.MaxLSO = int(attr.tso_caps.max_tso)
	}
	if !caps.MLX5 {
		return caps, nil
	}
	return caps, c.queryMLX5(&caps)
}

func (c *Context) queryMLX5(caps *Capabilities) error {
	attr := C.struct_mlx5dv_context{
		comp_mask: C.MLX5DV_CONTEXT_MASK_CQE_COMPRESION | C.MLX5DV_CONTEXT_MASK_STRIDING_RQ | C.MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS | C.MLX5DV_CONTEXT_MASK_SWP, //nolint:misspell // as in mlx5dv.h
	}
	if err := check("query the mlx5 device", C.mlx5dv_query_device(c.c, &attr)); err != nil {
		return err
	}
	caps.CQEVersion1 = attr.flags&C.MLX5DV_CONTEXT_FLAGS_CQE_V1 != 0
	caps.InnerHash = attr.tunnel_offloads_caps&C.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN != 0
	const parsing = C.MLX5DV_SW_PARSING | C.MLX5DV_SW_PARSING_CSUM | C.MLX5DV_SW_PARSING_LSO
	caps.SoftwareParser = attr.sw_parsing_caps.sw_parsing_offloads&parsing == parsing && attr.sw_parsing_caps.supported_qpts&rawPacket != 0
	if attr.cqe_comp_caps.max_num != 0 {
		caps.Compression = Compression(attr.cqe_comp_caps.supported_format)
	}
	if s := attr.striding_rq_caps; s.supported_qpts&rawPacket != 0 {
		caps.Striding = StridingLimits{
			MinLogSize:  int(s.min_single_stride_log_num_of_bytes),
			MaxLogSize:  int(s.max_single_stride_log_num_of_bytes),
			MinLogCount: int(s.min_single_wqe_log_num_of_strides),
			MaxLogCount: int(s.max_single_wqe_log_num_of_strides),
		}
	}
	return nil
}
