package verbs

// #include "verbs.h"
import "C"

import (
	"errors"
	"syscall"
)

// QPConfig describes a raw Ethernet queue pair with rings of its own.
type QPConfig struct {
	Port PortNumber
	// CQ gets the completions of both rings.
	CQ *CQ
	// Sends and SendPieces size the send ring; 0 leaves it out.
	Sends, SendPieces int
	// Receive sizes the receive ring; 0 entries leaves it out.
	Receive ReceiveConfig
	// SelfLoopback lets it receive unicast that its own context sends. While
	// such a queue pair exists the port's local loopback is on
	// (mlx5_ib_enable_lb in Linux).
	SelfLoopback bool
}

// QP is a raw Ethernet queue pair.
type QP struct {
	object[C.struct_ibv_qp]
	port PortNumber
}

// NewQP creates a queue pair in its reset state. It needs CAP_NET_RAW.
func (p *PD) NewQP(config QPConfig) (*QP, error) {
	if p.closed() || config.CQ.closed() {
		return nil, errClosed("create a raw queue pair")
	}
	attr := C.struct_ibv_qp_init_attr_ex{
		pd:      p.c,
		send_cq: config.CQ.c,
		recv_cq: config.CQ.c,
		cap: C.struct_ibv_qp_cap{
			max_send_wr:  C.uint32_t(config.Sends),
			max_send_sge: C.uint32_t(config.SendPieces),
			max_recv_wr:  C.uint32_t(config.Receive.Entries),
			max_recv_sge: C.uint32_t(config.Receive.Layout.Pieces),
		},
		create_flags: config.Receive.flags(C.IBV_QP_CREATE_CVLAN_STRIPPING, C.IBV_QP_CREATE_SCATTER_FCS, C.IBV_QP_CREATE_PCI_WRITE_END_PADDING),
	}
	attr.comp_mask = flagIf(attr.create_flags != 0, C.IBV_QP_INIT_ATTR_CREATE_FLAGS)
	qp, errno := C.rt_create_qp(&attr, flagIf(config.SelfLoopback, C.MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC))
	if qp == nil {
		return nil, failed("create a raw queue pair", errno)
	}
	return &QP{object[C.struct_ibv_qp]{qp, p.context}, config.Port}, nil
}

// Start takes a reset queue pair through its states to ready-to-send.
func (q *QP) Start() error {
	const step = "start a queue pair"
	if err := q.move(step, C.IBV_QPS_INIT, C.IBV_QP_PORT); err != nil {
		return err
	}
	if err := q.move(step, C.IBV_QPS_RTR, 0); err != nil {
		return err
	}
	return q.move(step, C.IBV_QPS_RTS, 0)
}

// Reset stops and empties the queue pair, also after an error.
func (q *QP) Reset() error {
	const step = "reset a queue pair"
	err := q.move(step, C.IBV_QPS_RESET, 0)
	if !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// Linux tells the firmware the state that it last saw, and learns that the
	// card has failed a queue only from a query (query_raw_packet_qp_sq_state).
	var attr C.struct_ibv_qp_attr
	var created C.struct_ibv_qp_init_attr
	if C.ibv_query_qp(q.c, &attr, C.IBV_QP_STATE, &created) != 0 {
		return err
	}
	return q.move(step, C.IBV_QPS_RESET, 0)
}

func (q *QP) move(step string, state C.enum_ibv_qp_state, mask C.int) error {
	if q.closed() {
		return errClosed(step)
	}
	attr := C.struct_ibv_qp_attr{qp_state: state, port_num: C.uint8_t(q.port)}
	return check(step, C.ibv_modify_qp(q.c, &attr, C.IBV_QP_STATE|mask))
}

// Close destroys the queue pair.
func (q *QP) Close() error {
	return q.destroy("destroy a queue pair", func(c *C.struct_ibv_qp) C.int { return C.ibv_destroy_qp(c) })
}
