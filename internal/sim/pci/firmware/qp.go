package firmware

import (
	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/nic"
	"github.com/rdmatap/rdmatap/internal/sim/pci/ifc"
)

type qpState int

const (
	qpReset qpState = iota
	qpInit
	qpReadyToReceive
	qpReadyToSend
	qpError
	qpAnyState
)

// queuePair is a QP of an RDMA transport; a raw Ethernet QP is an SQ and an RQ
// to the firmware. The model has no RDMA, so a QP runs only NOPs and UMRs, which
// is what mlx5_ib's own QPs need.
type queuePair struct {
	state qpState
	// send is nil if the QP has no send ring.
	send *sendQueue
}

func (f *Firmware) createQP(r *request) {
	const ownReceiveRing = 0
	context := r.in.At(ifc.CreateQPQPC)
	if context.Has(ifc.QPNoSQ) {
		f.qps.add(r)
		return
	}
	// The send ring follows the receive ring.
	var start uint64
	if context.Get(ifc.QPRQType) == ownReceiveRing {
		start = unitBytes << context.Get(ifc.QPLogRQStride) << context.Get(ifc.QPLogRQSize)
	}
	blocks, uar := uint32(1)<<context.Get(ifc.QPLogSQSize), context.Get(ifc.QPUARPage)
	rings := f.ring(r, r.in.At(ifc.CreateQPPAS), context.Get(ifc.QPLogPageSize), context.Get(ifc.QPPageOffset), start+uint64(blocks)*blockBytes)
	record, cq := f.record(r, context.Get64(ifc.QPDBRAddr)), f.cqs.use(r, context.Get(ifc.QPCQNSnd))
	f.uars.use(r, uar)
	added := f.qps.add(r)
	if added == nil {
		return
	}
	q := &sendQueue{uar: uar, SQ: nic.SQ{
		Owner: f.owner(int(r.uid)), Number: control.QueueNumber(added.number), UserIndex: context.Get(ifc.QPUserIndex),
		CQ: &cq.CQ, Ring: nic.Window{Space: rings, Start: start}, Record: record, Blocks: blocks, NoFrames: true,
		OnFatal: func() { f.announce(queueErrorEvent(kindQP, added.number)) },
	}}
	q.Extension = func(wqe []byte) nic.Syndrome {
		if wqe[wqeOpcode] != opcodeUMR {
			// This is RDMA, which the model lacks. The driver has made no mistake.
			return nic.SyndromeOperation
		}
		return f.executeUMR(&q.SQ, wqe)
	}
	added.value.send = q
	f.card.AddSQ(&q.SQ)
	added.release = func() { f.card.RemoveSQ(&q.SQ) }
}

// moveQP returns the handler of a command that changes a QP's state.
func moveQP(to, from qpState) func(*Firmware, *request) {
	return func(f *Firmware, r *request) {
		qp := &f.qps.subject(r).value
		if from != qpAnyState && qp.state != from {
			r.violate(statusBadQPState, control.BadState, "the QP is in state %d, not %d", qp.state, from)
		}
		if r.refused() {
			return
		}
		qp.state = to
		if qp.send == nil {
			return
		}
		q := &qp.send.SQ
		f.card.Drain(q)
		switch {
		case from == qpReset:
			// mlx5_ib names the PD of its QP for UMRs only here.
			q.PD = nic.PD(r.in.At(ifc.RST2InitQPQPC).Get(ifc.QPPD))
		case from == qpReadyToReceive:
			f.card.SetSQState(q, nic.Ready)
		case to == qpError:
			f.card.SetSQState(q, nic.Failed)
		case to == qpReset:
			f.card.SetSQState(q, nic.Reset)
		}
	}
}
