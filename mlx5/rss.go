package mlx5

import (
	"math/bits"
	"net/netip"

	"github.com/rdmatap/rdmatap/verbs"
)

// toeplitzKey is the default RSS key of DPDK's mlx5 driver and of VPP's rdma plugin.
var toeplitzKey = [40]byte{
	0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2,
	0x83, 0x19, 0xdb, 0x1a, 0x3e, 0x94, 0x6b, 0x9e, 0x38, 0xd9,
	0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7, 0xd9, 0x56,
	0x3d, 0x59, 0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a,
}

// unevenTableSize, if the card allows it, gives each of up to 64 queues its
// share to within 4%.
const unevenTableSize = 2048

// target names the queue pair that a rule points at. The zero value leads to the first queue.
type target struct {
	hash verbs.Hash
	drop bool
}

var dropTarget = target{drop: true}

// buildTargets makes a queue pair for each target that a rule can have.
func (p *Port) buildTargets(receivers []receiveQueue) error {
	d := p.device
	if d.drop == nil { // the first port of a device makes it, before any branch exists
		if err := d.buildIdleQueues(p.plan); err != nil {
			return err
		}
	}
	p.plan.Loopback = d.loopback
	p.targets[dropTarget] = d.drop
	if !p.plan.tables {
		p.targets[target{}] = receivers[0].(*verbs.QP)
		return nil
	}
	var targets []target
	for _, r := range p.plan.steering().unicast(MAC{}, netip.Addr{}) {
		targets = append(targets, r.target)
	}
	if err := p.buildTable(receivers, targets); err != nil || p.targets[target{}] != nil {
		return err
	}
	// Without a hash the table must have one entry (create_rss_raw_qp_tir in Linux).
	return p.buildTable(receivers[:1], []target{{}})
}

// buildTable makes the targets that spread frames over some receive queues.
func (p *Port) buildTable(receivers []receiveQueue, targets []target) error {
	d := p.device
	entries := make([]*verbs.WQ, tableSize(len(receivers), p.plan.caps.MaxTableSize))
	for i := range entries {
		entries[i] = receivers[i%len(receivers)].(*verbs.WQ)
	}
	table, err := d.context.NewTable(entries)
	if _, err := own(&p.objects, table, err); err != nil {
		return err
	}
	for _, t := range targets {
		if p.targets[t] != nil {
			continue
		}
		qp, err := d.pd.NewHashQP(verbs.HashQPConfig{Port: d.location.Port, Table: table, Hash: t.hash, Key: toeplitzKey, SelfLoopback: p.plan.config.HearSelf})
		if p.targets[t], err = own(&p.objects, qp, err); err != nil {
			return err
		}
	}
	return nil
}

func tableSize(queues, limit int) int {
	if bits.OnesCount(uint(queues)) == 1 {
		return queues
	}
	return min(unevenTableSize, 1<<log2(limit))
}
