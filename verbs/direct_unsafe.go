package verbs

// #include "verbs.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/rdmatap/rdmatap/rings"
)

const (
	cqeSize       = 64
	sendBlockSize = 64
	armRegister   = 0x20 // MLX5_CQ_DOORBELL in mlx5dv.h
)

func ring(start unsafe.Pointer, entries, size C.uint32_t) []byte {
	return unsafe.Slice((*byte)(start), int(entries)*int(size))
}

// Direct hands the queue's memory to package rings. From then on the queue
// must not be polled or armed through the library.
func (q *CQ) Direct() (rings.CompletionMemory, error) {
	if q.closed() {
		return rings.CompletionMemory{}, errClosed("map a completion queue")
	}
	var m C.struct_mlx5dv_cq
	if err := check("map a completion queue", C.rt_direct_cq(q.c, &m)); err != nil {
		return rings.CompletionMemory{}, err
	}
	if m.cqe_size != cqeSize || m.cq_uar == nil {
		return rings.CompletionMemory{}, fmt.Errorf("map a completion queue: got %d-byte entries and register page %p", m.cqe_size, m.cq_uar)
	}
	return rings.CompletionMemory{
		Ring:     ring(m.buf, m.cqe_cnt, m.cqe_size),
		Record:   (*rings.Record)(unsafe.Pointer(m.dbrec)),
		Register: (*rings.Register)(unsafe.Add(m.cq_uar, armRegister)),
		Number:   rings.QueueNumber(m.cqn),
	}, nil
}

// Direct hands the send ring's memory to package rings. From then on nothing
// must be sent through the library.
func (q *QP) Direct() (rings.SendMemory, error) {
	if q.closed() {
		return rings.SendMemory{}, errClosed("map a send queue")
	}
	var m C.struct_mlx5dv_qp
	if err := check("map a send queue", C.rt_direct_qp(q.c, &m)); err != nil {
		return rings.SendMemory{}, err
	}
	if m.sq.stride != sendBlockSize || m.bf.reg == nil {
		return rings.SendMemory{}, fmt.Errorf("map a send queue: got %d-byte blocks and register %p", m.sq.stride, m.bf.reg)
	}
	return rings.SendMemory{
		Ring:     ring(m.sq.buf, m.sq.wqe_cnt, m.sq.stride),
		Record:   (*rings.Record)(unsafe.Pointer(m.dbrec)),
		Register: (*rings.Register)(m.bf.reg),
		Number:   rings.QueueNumber(q.c.qp_num),
	}, nil
}

// Direct hands the queue's memory to package rings. From then on nothing must
// be posted through the library.
func (w *WQ) Direct() (rings.ReceiveMemory, error) {
	if w.closed() {
		return rings.ReceiveMemory{}, errClosed("map a receive queue")
	}
	var m C.struct_mlx5dv_rwq
	if err := check("map a receive queue", C.rt_direct_wq(w.c, &m)); err != nil {
		return rings.ReceiveMemory{}, err
	}
	return rings.ReceiveMemory{
		Ring:      ring(m.buf, m.wqe_cnt, m.stride),
		EntrySize: int(m.stride),
		Record:    (*rings.Record)(unsafe.Pointer(m.dbrec)),
	}, nil
}
