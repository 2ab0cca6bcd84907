package verbs

// #include "verbs.h"
// #cgo noescape rt_poll
// #cgo nocallback rt_poll
// #cgo noescape rt_post_sends
// #cgo nocallback rt_post_sends
import "C"

import (
	"errors"
	"unsafe"

	"github.com/rdmatap/rdmatap/rings"
)

// Send is one frame of a batch for [QP.PostSends].
type Send struct {
	c C.struct_rt_send
}

// Set makes s the frame of header then payload, which both lie in registered
// memory. Either may be empty. With checksum, the card fills in the IP and the
// TCP or UDP checksum.
func (s *Send) Set(header, payload []byte, checksum bool) {
	s.c.address = [2]C.uint64_t{address(header), address(payload)}
	s.c.length = [2]C.uint32_t{C.uint32_t(len(header)), C.uint32_t(len(payload))}
	s.c.checksum = flagIf(checksum, 1)
}

// PostSends posts a batch in one call. Only its last frame asks for a
// completion, which carries id. After an error the queue pair must be reset.
//
// There is no segmentation offload here: libmlx5 misplaces the data segment of
// a TSO request whose header wraps the ring's end (set_tso_eth_seg).
func (q *QP) PostSends(batch []Send, key rings.LocalKey, id uint64) error {
	if q.closed() {
		return errClosed("post sends")
	}
	sends := (*C.struct_rt_send)(unsafe.Pointer(unsafe.SliceData(batch)))
	return check("post sends", C.rt_post_sends(q.c, sends, C.int(len(batch)), C.uint32_t(key), C.uint64_t(id)))
}

// RefusesChecksums reports whether libmlx5 would refuse a send that asks for
// checksums. It does so for good if one of its own queries failed while it opened
// the device. The queue pair must be started and idle. Nothing is sent.
func (q *QP) RefusesChecksums() bool { return q.closed() || C.rt_refuses_checksums(q.c) != 0 }

// PostReceives posts, in one call, as many entries of layout as buffers holds.
func (q *QP) PostReceives(buffers []byte, layout rings.Layout, key rings.LocalKey) error {
	if q.closed() {
		return errClosed("post receive buffers")
	}
	return postReceives(q.c, nil, buffers, layout, key)
}

// PostReceives posts, in one call, as many entries of layout as buffers holds.
func (w *WQ) PostReceives(buffers []byte, layout rings.Layout, key rings.LocalKey) error {
	if w.closed() {
		return errClosed("post receive buffers")
	}
	return postReceives(nil, w.c, buffers, layout, key)
}

func postReceives(qp *C.struct_ibv_qp, wq *C.struct_ibv_wq, buffers []byte, layout rings.Layout, key rings.LocalKey) error {
	entries := C.int(len(buffers) / layout.EntryBytes())
	return check("post receive buffers",
		C.rt_post_receives(qp, wq, address(buffers), entries, C.int(layout.Pieces), C.uint32_t(layout.PieceSize), C.uint32_t(key)))
}

// Status is the outcome of a request: enum ibv_wc_status. All but Success are
// errors.
type Status uint32

// The outcomes that leave a receive queue running.
const (
	Success     Status = C.IBV_WC_SUCCESS
	LengthError Status = C.IBV_WC_LOC_LEN_ERR
)

// Flushed is the outcome of the requests behind one that stopped the queue.
const Flushed Status = C.IBV_WC_WR_FLUSH_ERR

func (s Status) Error() string { return C.GoString(C.ibv_wc_status_str(C.enum_ibv_wc_status(s))) }

// Completion is the outcome of one request.
type Completion struct {
	c C.struct_rt_completion
}

// Status says whether the request succeeded.
func (c *Completion) Status() Status { return Status(c.c.status) }

// ID is the id of a batch of sends.
func (c *Completion) ID() uint64 { return uint64(c.c.id) }

// Length is that of a received frame.
func (c *Completion) Length() int { return int(c.c.length) }

// Fills reports whether a receive completion is for the entry that starts at buffer.
func (c *Completion) Fills(buffer []byte) bool { return c.c.id == address(buffer) }

var errPoll = errors.New("libibverbs could not read a completion")

// Poll reads as many completions as there are and fit, in one call. After an
// error the queue must be destroyed.
func (q *CQ) Poll(completions []Completion) (int, error) {
	if q.closed() {
		return 0, errClosed("read completions")
	}
	n := C.rt_poll(q.c, (*C.struct_rt_completion)(unsafe.Pointer(unsafe.SliceData(completions))), C.int(len(completions)))
	if n < 0 {
		return 0, errPoll
	}
	return int(n), nil
}
