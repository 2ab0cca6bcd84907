package verbs

// #include "verbs.h"
import "C"

import (
	"math/bits"

	"github.com/rdmatap/rdmatap/rings"
)

// ReceiveConfig describes the receive ring of a [WQ] or a [QP].
type ReceiveConfig struct {
	Entries int
	// Layout may be striding only for a WQ, which then needs [WQ.Direct].
	Layout rings.Layout

	StripVLAN  bool
	KeepFCS    bool
	EndPadding bool // the card writes on to the end of the cache line
}

// flags picks the creation flags, whose values differ between WQs and QPs.
func (r ReceiveConfig) flags(stripVLAN, keepFCS, endPadding C.uint32_t) C.uint32_t {
	return flagIf(r.StripVLAN, stripVLAN) | flagIf(r.KeepFCS, keepFCS) | flagIf(r.EndPadding, endPadding)
}

func flagIf(wanted bool, flag C.uint32_t) C.uint32_t {
	if wanted {
		return flag
	}
	return 0
}

func log2(powerOfTwo int) C.uint32_t { return C.uint32_t(bits.TrailingZeros(uint(powerOfTwo))) }

// WQ is a receive work queue, which gets its frames through a [Table].
type WQ struct {
	object[C.struct_ibv_wq]
}

// NewWQ creates a work queue in its reset state, in which it drops all frames.
func (p *PD) NewWQ(cq *CQ, config ReceiveConfig) (*WQ, error) {
	if p.closed() || cq.closed() {
		return nil, errClosed("create a receive queue")
	}
	attr := C.struct_ibv_wq_init_attr{
		wq_type:      C.IBV_WQT_RQ,
		max_wr:       C.uint32_t(config.Entries),
		max_sge:      C.uint32_t(config.Layout.Pieces),
		pd:           p.c,
		cq:           cq.c,
		create_flags: config.flags(C.IBV_WQ_FLAGS_CVLAN_STRIPPING, C.IBV_WQ_FLAGS_SCATTER_FCS, C.IBV_WQ_FLAGS_PCI_WRITE_END_PADDING),
	}
	attr.comp_mask = flagIf(attr.create_flags != 0, C.IBV_WQ_INIT_ATTR_FLAGS)

	var wq *C.struct_ibv_wq
	var errno error
	if config.Layout.Striding {
		attr.max_sge = 1
		mlx5 := C.struct_mlx5dv_wq_init_attr{comp_mask: C.MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ}
		mlx5.striding_rq_attrs.single_stride_log_num_of_bytes = log2(config.Layout.PieceSize)
		mlx5.striding_rq_attrs.single_wqe_log_num_of_strides = log2(config.Layout.Pieces)
		wq, errno = C.mlx5dv_create_wq(p.c.context, &attr, &mlx5)
	} else {
		wq, errno = C.ibv_create_wq(p.c.context, &attr)
	}
	if wq == nil {
		return nil, failed("create a receive queue", errno)
	}
	return &WQ{object[C.struct_ibv_wq]{wq, p.context}}, nil
}

// Start makes a reset queue ready and empty. Buffers are posted afterwards.
func (w *WQ) Start() error {
	if w.closed() {
		return errClosed("start a receive queue")
	}
	attr := C.struct_ibv_wq_attr{attr_mask: C.IBV_WQ_ATTR_STATE, wq_state: C.IBV_WQS_RDY}
	return check("start a receive queue", C.ibv_modify_wq(w.c, &attr))
}

// Reset stops the queue, also after an error.
func (w *WQ) Reset() error {
	if w.closed() {
		return errClosed("reset a receive queue")
	}
	attr := C.struct_ibv_wq_attr{attr_mask: C.IBV_WQ_ATTR_STATE, wq_state: C.IBV_WQS_RESET}
	status := C.ibv_modify_wq(w.c, &attr)
	if status == C.EINVAL {
		// Linux tells the firmware the state that it last set, and does not
		// notice when the card fails a queue (mlx5_ib_modify_wq).
		attr.attr_mask, attr.curr_wq_state = C.IBV_WQ_ATTR_STATE|C.IBV_WQ_ATTR_CURR_STATE, C.IBV_WQS_ERR
		status = C.ibv_modify_wq(w.c, &attr)
	}
	return check("reset a receive queue", status)
}

// Close destroys the queue.
func (w *WQ) Close() error {
	return w.destroy("destroy a receive queue", func(c *C.struct_ibv_wq) C.int { return C.ibv_destroy_wq(c) })
}
