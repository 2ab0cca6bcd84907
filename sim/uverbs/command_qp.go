package uverbs

// #include <infiniband/verbs.h>
// #include <rdma/ib_user_verbs.h>
// #include <rdma/mlx5-abi.h>
import "C"

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// queuePair is a raw QP, with a send ring, a receive ring or both, or an RSS QP.
type queuePair struct {
	client      *client
	pd          *protectionDomain
	number      simctl.QueueNumber
	userHandle  uint64
	state       qpState
	port        int
	flows       int
	asyncEvents eventCount

	send    *sendQueue
	receive *receiveQueue
	// cqs are those that the QP names, whether or not it has a ring for them.
	cqs []*completionQueue

	table *indirectionTable
	// tir is where the QP's rules lead.
	tir nic.TIR
}

// sendQueue is the send ring of a raw QP.
type sendQueue struct {
	nic.SQ
	ring     *region
	record   record
	register *register
}

func (qp *queuePair) receives() bool { return qp.receive != nil || qp.table != nil }

func (qp *queuePair) selfLoopback() bool {
	return qp.receives() && (qp.tir.OwnUnicast || qp.tir.OwnMulticast)
}

const receiveFlags = C.MLX5_QP_FLAG_TUNNEL_OFFLOADS | C.MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | C.MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC

func (d *Device) setQPFlags(qp *queuePair, flags, allowed C.__u32) unix.Errno {
	qp.tir.Tunnel = flags&C.MLX5_QP_FLAG_TUNNEL_OFFLOADS != 0
	qp.tir.OwnUnicast, qp.tir.OwnMulticast = flags&C.MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC != 0, flags&C.MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC != 0
	if flags&^allowed != 0 || qp.tir.Tunnel && !d.card.Features.ReceiveOffloads {
		return unix.EOPNOTSUPP
	}
	return 0
}

func (d *Device) createQP(r *request) unix.Errno {
	var args *C.struct_ib_uverbs_ex_create_qp
	if r.extended {
		args = arguments[C.struct_ib_uverbs_ex_create_qp](r)
	} else {
		// After its response address, the plain command is the extended one's start.
		args = decode[C.struct_ib_uverbs_ex_create_qp](bytesOf(arguments[C.struct_ib_uverbs_create_qp](r))[8:])
	}
	qp := &queuePair{client: r.client, pd: r.pds[handle(args.pd_handle)], userHandle: uint64(args.user_handle)}
	switch {
	case qp.pd == nil:
		return d.unknownHandle(r)
	case args.qp_type != C.IBV_QPT_RAW_PACKET || args.is_srq != 0 || d.card.Config.InfiniBand:
		return unix.EOPNOTSUPP
	case !r.process.capable(unix.CAP_NET_RAW):
		return unix.EPERM
	}
	qp.number = simctl.QueueNumber(d.nextSerial())
	open := d.openRawQP
	if args.comp_mask&C.IB_UVERBS_CREATE_QP_MASK_IND_TABLE != 0 {
		open = d.openRSSQP
	}
	if errno := open(r, qp, args); errno != 0 {
		return errno
	}
	var driver C.struct_mlx5_ib_create_qp_resp
	if qp.send != nil {
		driver.bfreg_index = C.__u32(r.uar.assign(qp.send, d.card.Config.SharedDoorbells))
	}
	qp.tir.Owner, qp.tir.Number, qp.tir.Domain = &r.Owner, qp.number, r.domain
	d.card.RefreshTIR(&qp.tir)
	if qp.selfLoopback() && !r.Dead {
		d.selfLoopbackQPs++
	}
	qp.pd.users++
	r.qps[handle(qp.number)] = qp

	core := C.struct_ib_uverbs_ex_create_qp_resp{response_length: C.sizeof_struct_ib_uverbs_ex_create_qp_resp}
	core.base = C.struct_ib_uverbs_create_qp_resp{
		qp_handle: C.__u32(qp.number), qpn: C.__u32(qp.number), max_send_wr: args.max_send_wr, max_recv_wr: args.max_recv_wr,
		max_send_sge: args.max_send_sge, max_recv_sge: args.max_recv_sge, max_inline_data: args.max_inline_data,
	}
	answer := bytesOf(&core)
	if !r.extended {
		answer = answer[:C.sizeof_struct_ib_uverbs_create_qp_resp]
	}
	return r.respond(answer, bytesOf(&driver))
}

// openRSSQP makes the checks of create_rss_raw_qp_tir in Linux.
func (d *Device) openRSSQP(r *request, qp *queuePair, args *C.struct_ib_uverbs_ex_create_qp) unix.Errno {
	driver := decode[C.struct_mlx5_ib_create_qp_rss](r.driver)
	table, fields := r.tables[handle(args.rwq_ind_tbl_handle)], nic.HashFields(driver.rx_hash_fields_mask)
	if table == nil {
		return d.unknownHandle(r)
	}
	if errno := d.setQPFlags(qp, driver.flags, receiveFlags); errno != 0 {
		return errno
	}
	switch {
	case args.create_flags != 0 || args.max_send_wr != 0 || args.max_recv_wr != 0:
		return d.refuse(r, unix.EINVAL, simctl.BadCommand, "an RSS QP has no rings or flags of its own")
	case driver.rx_hash_function != C.MLX5_RX_HASH_FUNC_TOEPLITZ:
		return d.refuse(r, unix.EOPNOTSUPP, simctl.BadHash, "hash function %d is not Toeplitz", driver.rx_hash_function)
	case driver.rx_key_len != packet.KeyBytes:
		return d.refuse(r, unix.EINVAL, simctl.BadHash, "the key has %d bytes, not %d", driver.rx_key_len, packet.KeyBytes)
	case fields&nic.HashInner != 0 && !qp.tir.Tunnel:
		return d.refuse(r, unix.EOPNOTSUPP, simctl.BadHash, "an inner hash needs a QP with tunnel offloads")
	case fields&^(nic.HashIPv4|nic.HashIPv6|nic.HashTCP|nic.HashUDP|nic.HashInner) != 0:
		return unix.EOPNOTSUPP
	case fields&nic.HashIPv4 != 0 && fields&nic.HashIPv6 != 0, fields&nic.HashTCP != 0 && fields&nic.HashUDP != 0:
		return d.refuse(r, unix.EINVAL, simctl.BadHash, "fields %#x mix IP versions, or TCP and UDP", uint64(fields))
	case fields == 0 && len(table.queues) > 1:
		return d.refuse(r, unix.EINVAL, simctl.BadHash, "no fields to hash, but a table of %d entries", len(table.queues))
	}
	copy(qp.tir.HashKey[:], bytesOf(&driver.rx_hash_key))
	qp.table, qp.tir.RQT, qp.tir.Fields = table, &table.RQT, fields
	table.users++
	return 0
}

func (d *Device) openRawQP(r *request, qp *queuePair, args *C.struct_ib_uverbs_ex_create_qp) unix.Errno {
	const (
		offloads = C.IBV_QP_CREATE_CVLAN_STRIPPING | C.IBV_QP_CREATE_SCATTER_FCS | C.IBV_QP_CREATE_PCI_WRITE_END_PADDING
		allowed  = receiveFlags | C.MLX5_QP_FLAG_SCATTER_CQE | C.MLX5_QP_FLAG_ALLOW_SCATTER_CQE
	)
	driver := decode[C.struct_mlx5_ib_create_qp](r.driver)
	sendCQ, receiveCQ := r.cqs[handle(args.send_cq_handle)], r.cqs[handle(args.recv_cq_handle)]
	blocks := uint32(driver.sq_wqe_count)
	switch {
	case sendCQ == nil || receiveCQ == nil:
		return d.unknownHandle(r)
	case args.create_flags&^offloads != 0 || args.create_flags != 0 && !d.card.Features.ReceiveOffloads:
		return unix.EOPNOTSUPP
	case blocks > maxWQEs || blocks&(blocks-1) != 0:
		return d.refuse(r, unix.EINVAL, simctl.BadCommand, "a send ring of %d blocks", blocks)
	}
	if errno := d.setQPFlags(qp, driver.flags, allowed); errno != 0 {
		return errno
	}
	fatal := func() { qp.asyncEvents += d.raise(qp.client, eventQPFatal, qp.userHandle) }
	if driver.rq_wqe_count > 0 {
		qp.receive = &receiveQueue{client: r.client, pd: qp.pd, cq: receiveCQ}
		qp.tir.RQ = &qp.receive.RQ
		qp.receive.RQ = nic.RQ{
			Number: qp.number, UserIndex: uint32(driver.uidx), OnFatal: fatal,
			Count: uint32(driver.rq_wqe_count), WQEBytes: 1 << driver.rq_wqe_shift,
			StripVLAN:  args.create_flags&C.IBV_QP_CREATE_CVLAN_STRIPPING != 0,
			ScatterFCS: args.create_flags&C.IBV_QP_CREATE_SCATTER_FCS != 0,
			PadEnd:     args.create_flags&C.IBV_QP_CREATE_PCI_WRITE_END_PADDING != 0,
		}
		if errno := d.openReceiveQueue(r, qp.receive, uint64(driver.buf_addr), uint64(driver.db_addr)); errno != 0 {
			return errno
		}
	}
	if blocks > 0 {
		// The union that holds sq_buf_addr has no name.
		address := binary.NativeEndian.Uint64(driver.anon0[:])
		ring, record, errno := d.pinRing(r.client, address, uint64(blocks)*nic.BlockBytes, uint64(driver.db_addr))
		if errno != 0 {
			if qp.receive != nil {
				d.freeReceiveQueue(qp.receive)
			}
			return errno
		}
		qp.send = &sendQueue{ring: ring, record: record, SQ: nic.SQ{
			Owner: &r.Owner, Number: qp.number, UserIndex: uint32(driver.uidx), PD: qp.pd.number, Domain: r.domain, CQ: &sendCQ.CQ,
			Ring: nic.Flat(ring.bytes), Record: record.words, Blocks: blocks, Unready: qpReset.String(), OnFatal: fatal,
			TakesHints: d.card.Features.SoftwareParser,
		}}
		d.card.AddSQ(&qp.send.SQ)
	}
	qp.cqs = []*completionQueue{sendCQ, receiveCQ}
	sendCQ.users++
	receiveCQ.users++
	return 0
}

func (d *Device) destroyQP(r *request) unix.Errno {
	qp := r.qps[handle(arguments[C.struct_ib_uverbs_destroy_qp](r).qp_handle)]
	if qp == nil {
		return d.unknownHandle(r)
	}
	if qp.flows > 0 {
		return d.refuse(r, unix.EBUSY, simctl.DestroyOrder, "%d rules still lead to QP %#x", qp.flows, qp.number)
	}
	d.settle(qp)
	d.freeQP(qp)
	return r.respond(bytesOf(&C.struct_ib_uverbs_destroy_qp_resp{events_reported: C.__u32(qp.asyncEvents.read(r.async, qp.userHandle))}), nil)
}

func (d *Device) freeQP(qp *queuePair) {
	cl := qp.client
	delete(cl.qps, handle(qp.number))
	qp.pd.users--
	if qp.selfLoopback() && !cl.Dead {
		d.selfLoopbackQPs--
	}
	for _, cq := range qp.cqs {
		cq.users--
	}
	if qp.table != nil {
		qp.table.users--
	}
	if qp.receive != nil {
		d.freeReceiveQueue(qp.receive)
	}
	if q := qp.send; q != nil {
		q.register.release(q)
		cl.unpin(q.ring)
		cl.unpinRecord(q.record)
		d.card.RemoveSQ(&q.SQ)
	}
}
