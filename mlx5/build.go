package mlx5

import (
	"io"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// Moderation saves wake-ups at middling rates, and delays a lone frame that
// finds its worker asleep by at most the period. The count is Linux's
// (MLX5E_PARAMS_DEFAULT_RX_CQ_MODERATION_PKTS). A verbs queue's timer starts at the last
// event (mlx5_ib_modify_cq), for which Linux takes 16 µs; ours is shorter, and so moderates little.
const (
	moderationCount  = 32
	moderationPeriod = 3 * time.Microsecond
)

// build makes the buffers, the queues and what the rules will point at.
func (p *Port) build() error {
	if err := p.registerBuffers(); err != nil {
		return err
	}
	p.vectors = p.device.vectors().choose(p.plan.Queues, p.plan.config.CPUs)
	for range p.plan.Queues {
		channel, err := p.device.context.NewChannel()
		if _, err := own(&p.objects, channel, err); err != nil {
			return err
		}
		p.queues = append(p.queues, &Queue{channel: channel})
	}
	// Every send queue comes first. On firmware without tis_tir_td_order a
	// receiver is spared only the frames of senders that are older than it
	// (mlx5e_refresh_tirs in Linux).
	if !p.plan.config.receiveOnly {
		if err := p.buildSenders(); err != nil {
			return err
		}
	}
	if p.plan.config.SendOnly {
		for _, q := range p.queues {
			q.receiver, q.receiveAlarm = absentReceiver{}, alarm{armed: true}
		}
		return p.device.buildIdleQueues(p.plan)
	}
	var receivers []receiveQueue
	for i, q := range p.queues {
		queue, err := p.buildReceiver(i, q)
		if err != nil {
			return err
		}
		receivers = append(receivers, queue)
	}
	if err := p.buildTargets(receivers); err != nil {
		return err
	}
	return p.buildCounters()
}

// registerBuffers maps and pins the buffers. It allows relaxed ordering, as mlx5e
// and DPDK do: the buffers hold only frames, which are read after their completions.
// The rings are registered by the kernel, and the card's writes to them stay in
// order.
func (p *Port) registerBuffers() (err error) {
	p.buffers, err = mapBuffers(p.plan.Queues*p.plan.queueBytes(), p.device.location.device.function.numaNode())
	if err != nil {
		return err
	}
	region, err := p.device.pd.RegisterRelaxed(p.buffers)
	if _, err := own(&p.objects, region, err); err != nil {
		return err
	}
	p.key = region.Key()
	return nil
}

// share returns the buffers of queue i.
func (p *Port) share(i int) (receive, payload, headers []byte) {
	all := p.buffers[i*p.plan.queueBytes():]
	receive, all = all[:p.plan.receiveBytes()], all[p.plan.receiveBytes():]
	return receive, all[:p.plan.payloadBytes()], all[p.plan.payloadBytes():][:p.plan.headerBytes()]
}

// ownQueue adds a new queue to those that the port closes, and has its failure
// reported as the port's.
func ownQueue[T interface {
	io.Closer
	Handle() verbs.Handle
}](p *Port, queue T, err error) (T, error) {
	if err == nil {
		p.device.events.assign(queue.Handle(), p.health)
	}
	return own(&p.objects, queue, err)
}

func (p *Port) newCQ(config verbs.CQConfig) (*verbs.CQ, error) {
	cq, err := p.device.context.NewCQ(config)
	return ownQueue(p, cq, err)
}

func (p *Port) newQP(config verbs.QPConfig) (*verbs.QP, error) {
	config.Port = p.device.location.Port
	qp, err := p.device.pd.NewQP(config)
	return ownQueue(p, qp, err)
}

func (p *Port) newWQ(cq *verbs.CQ, config verbs.ReceiveConfig) (*verbs.WQ, error) {
	wq, err := p.device.pd.NewWQ(cq, config)
	return ownQueue(p, wq, err)
}

func (p *Port) buildSenders() (err error) {
	qps := make([]*verbs.QP, p.plan.Queues)
	for i, q := range p.queues {
		q.sendAlarm.cq, err = p.newCQ(verbs.CQConfig{Entries: p.plan.TxQueueSize, Channel: q.channel, Vector: p.vectors[i], Direct: p.plan.Mode == ModeDirect})
		if err != nil {
			return err
		}
		qps[i], err = p.newQP(verbs.QPConfig{CQ: q.sendAlarm.cq, Sends: p.plan.TxQueueSize, SendPieces: p.plan.sendPieces()})
		if err != nil {
			return err
		}
		if err := qps[i].Start(); err != nil {
			return err
		}
		_, q.payload.memory, q.headers.memory = p.share(i)
		q.batches = make([]batch, p.plan.TxQueueSize)
		q.maxLSO, q.tunnels = p.plan.MaxLSOPayload, p.plan.TunnelLSO
	}
	if p.plan.Mode == ModeDirect {
		return p.driveSendersDirectly(qps)
	}
	for i, q := range p.queues {
		if p.plan.Checksum && p.plan.caps.MLX5 && qps[i].RefusesChecksums() {
			return errLibraryQuery
		}
		s := &verbsSender{qp: qps[i], key: p.key, batch: make([]verbs.Send, 0, p.plan.TxQueueSize)}
		s.cq = q.sendAlarm.cq
		q.useSender(s)
	}
	return nil
}

func (q *Queue) useSender(s sender) {
	q.sender, q.sendAlarm.ring, q.inlineLimit = s, s, s.inlineLimit()
}

func (p *Port) driveSendersDirectly(qps []*verbs.QP) (err error) {
	// Only a context's first few queue pairs get a doorbell register to
	// themselves (mlx5_get_qp_uar in rdma-core).
	memories := make([]rings.SendMemory, len(qps))
	first := map[*rings.Register]*rings.SendMemory{}
	for i, qp := range qps {
		m := &memories[i]
		*m, err = qp.Direct()
		if err != nil {
			return err
		}
		if other := first[m.Register]; other == nil {
			first[m.Register] = m
		} else {
			if other.RegisterLock == nil {
				other.RegisterLock = new(sync.Mutex)
			}
			m.RegisterLock = other.RegisterLock
		}
	}
	for i, q := range p.queues {
		completions, err := q.sendAlarm.cq.Direct()
		if err != nil {
			return err
		}
		ring, err := rings.NewSend(memories[i], completions, p.key)
		if err != nil {
			return err
		}
		q.useSender(&directSender{ring: ring, qp: qps[i], inlineHeaders: needsInlineHeaders(p.plan.caps)})
	}
	return nil
}

func (p *Port) buildReceiver(i int, q *Queue) (receiveQueue, error) {
	config := p.plan.receive
	cq, err := p.newCQ(verbs.CQConfig{
		Entries:     config.Layout.Completions(config.Entries),
		Channel:     q.channel,
		Vector:      p.vectors[i],
		Direct:      p.plan.Mode == ModeDirect,
		Compression: p.plan.compression,
	})
	if err != nil {
		return nil, err
	}
	if p.plan.caps.Moderation {
		_ = cq.Moderate(moderationCount, moderationPeriod) // without it there are only more wake-ups
	}

	var queue receiveQueue
	var wq *verbs.WQ
	if p.plan.tables {
		wq, err = p.newWQ(cq, config)
		queue = wq
	} else {
		queue, err = p.newQP(verbs.QPConfig{CQ: cq, Receive: config, SelfLoopback: p.plan.config.HearSelf})
	}
	if err != nil {
		return nil, err
	}

	buffers, _, _ := p.share(i)
	if p.plan.Mode == ModeDirect {
		q.receiver, err = p.driveReceiverDirectly(wq, cq, buffers)
		if err != nil {
			return nil, err
		}
	} else {
		r := &verbsReceiver{queue: queue, key: p.key, layout: config.Layout, buffers: buffers, entries: config.Entries}
		r.cq = cq
		q.receiver = r
	}
	q.receiveAlarm = alarm{cq: cq, ring: q.receiver}
	// Starting clears the doorbell record (mlx5_modify_wq in rdma-core), so the
	// buffers go in afterwards.
	if err := queue.Start(); err != nil {
		return nil, err
	}
	return queue, q.Release()
}

func (p *Port) driveReceiverDirectly(wq *verbs.WQ, cq *verbs.CQ, buffers []byte) (receiver, error) {
	memory, err := wq.Direct()
	if err != nil {
		return nil, err
	}
	completions, err := cq.Direct()
	if err != nil {
		return nil, err
	}
	ring, err := rings.NewReceive(memory, completions, p.plan.receive.Layout, buffers, p.key)
	return &directReceiver{ring: ring, wq: wq}, err
}
