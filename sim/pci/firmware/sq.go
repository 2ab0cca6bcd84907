package firmware

import (
	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The values of wq_type.
const cyclicRing, linkedStridingRing, cyclicStridingRing = 1, 2, 3

// stateCodes are the values of the state field of an SQ or an RQ.
var stateCodes = map[nic.State]uint32{nic.Reset: 0, nic.Ready: 1, nic.Failed: 3}

// nextState checks the change of state that MODIFY_SQ or MODIFY_RQ asks for.
func nextState(r *request, actual nic.State, claimed, wanted uint32) nic.State {
	if claimed != stateCodes[actual] {
		// A driver need not know that a queue has failed. mlx5_ib never asks.
		kind := simctl.BadState
		if actual == nic.Failed {
			kind = ""
		}
		r.violate(statusBadState, kind, "the queue is in state %d, not %d", stateCodes[actual], claimed)
	}
	for next, code := range stateCodes {
		if code == wanted && (next == actual || next == nic.Reset || actual == nic.Ready || actual == nic.Reset && next == nic.Ready) {
			return next
		}
	}
	r.violate(statusBadState, simctl.BadState, "no queue goes from state %d to %d", claimed, wanted)
	return actual
}

// workQueue is what the contexts of an SQ and an RQ have in common.
type workQueue struct {
	owner               *nic.Owner
	pd                  nic.PD
	cq                  *nic.CQ
	ring, record        nic.Memory
	entries, entryBytes uint32
}

func (f *Firmware) readWorkQueue(r *request, context ifc.Struct, cq uint32) workQueue {
	logSize := context.Get(ifc.WQLogWQSz)
	r.require(logSize <= logMaxRingEntries, "a ring of 2^%d entries", logSize)
	r.require(!context.Has(ifc.WQWQSignature), "signatures on its WQEs")
	w := workQueue{
		owner: f.kernel(), pd: nic.PD(context.Get(ifc.WQPD)), cq: &f.cqs.use(r, cq).CQ,
		record: f.record(r, context.Get64(ifc.WQDBRAddr)), entries: 1 << logSize, entryBytes: 1 << context.Get(ifc.WQLogWQStride),
	}
	w.ring = f.ring(r, context.At(ifc.WQPAS), context.Get(ifc.WQLogWQPgSz), context.Get(ifc.WQPageOffset), uint64(w.entries)*uint64(w.entryBytes))
	// mlx5e gives no PD to the RQ in which it drops frames.
	if w.pd != 0 {
		w.owner = f.pds.use(r, uint32(w.pd)).owner
	}
	return w
}

type sendQueue struct {
	nic.SQ
	uar uint32
}

func (f *Firmware) createSQ(r *request) {
	context := r.in.At(ifc.CreateSQCtx)
	ring := context.At(ifc.SQWQ)
	w, uar := f.readWorkQueue(r, ring, context.Get(ifc.SQCQN)), ring.Get(ifc.WQUARPage)
	r.require(ring.Get(ifc.WQWQType) == cyclicRing && w.entryBytes == blockBytes, "a send ring is cyclic, with blocks of %d bytes", blockBytes)
	r.require(context.Get(ifc.SQState) == stateCodes[nic.Reset], "a new queue is in the reset state")
	r.require(r.uid == 0 || !context.Has(ifc.SQRegUMR), "a user's queue for UMRs")
	r.require(f.card.Features.SoftwareParser || !context.Has(ifc.SQAllowSWP), "a software parser, which this card lacks")
	f.uars.use(r, uar)
	// A queue without a TIS only runs NOPs and UMRs.
	tis := &sendInterface{}
	if context.Has(ifc.SQTISLstSz) {
		tis = f.tises.use(r, context.Get(ifc.SQTISNum0))
	}
	added := f.sqs.add(r)
	if added == nil {
		return
	}
	q := &added.value
	q.uar = uar
	q.SQ = nic.SQ{
		Owner: w.owner, Number: simctl.QueueNumber(added.number), UserIndex: context.Get(ifc.SQUserIndex),
		PD: w.pd, Domain: tis.domain, Affinity: &tis.affinity, CQ: w.cq, Ring: w.ring, Record: w.record, Blocks: w.entries,
		InsertsVLAN: !f.needsInlineHeaders(), TakesHints: context.Has(ifc.SQAllowSWP), NoFrames: tis.domain == 0,
		OnFatal: func() { f.announce(queueErrorEvent(kindSQ, added.number)) },
	}
	if context.Has(ifc.SQRegUMR) {
		q.Extension = func(wqe []byte) nic.Syndrome { return f.executeUMR(&q.SQ, wqe) }
	}
	// Without DevX, this is the first that we hear of whose the CQ is.
	w.cq.Owner = w.owner
	f.card.AddSQ(&q.SQ)
	added.release = func() { f.card.RemoveSQ(&q.SQ) }
}

func (f *Firmware) modifySQ(r *request) {
	q := &f.sqs.subject(r).value.SQ
	if r.refused() {
		return
	}
	// A doorbell that is missing now is not judged, since the kernel also resets
	// the queues of a process that was killed before it could ring.
	f.card.Drain(q)
	next := nextState(r, q.State(), r.in.Get(ifc.ModifySQSQState), r.in.At(ifc.ModifySQCtx).Get(ifc.SQState))
	if !r.refused() {
		f.card.SetSQState(q, next)
	}
}

func (f *Firmware) querySQ(r *request) {
	q := &f.sqs.subject(r).value
	r.out.At(ifc.QuerySQOutSQContext).Set(ifc.SQState, stateCodes[q.State()])
}
