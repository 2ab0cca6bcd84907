package firmware

import (
	"cmp"
	"maps"
	"net"
	"slices"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// verbsLevels is how many levels of tables belong to verbs priorities. Priority p
// has level 2p for copying rules and 2p+1 for others (get_flow_table in Linux).
const verbsLevels = 32

// Rules returns the entries that deliver to a user's queues or drop for one, in the order of a search.
func (f *Firmware) Rules() (rules []simctl.Rule) {
	byLevel := func(a, b *item[flowTable]) int { return cmp.Compare(a.value.level, b.value.level) }
	for _, t := range slices.SortedStableFunc(f.flowTables.all(), byLevel) {
		for _, index := range slices.Sorted(maps.Keys(t.value.entries)) {
			e := t.value.entries[index]
			for _, tir := range f.destinations(e, t.value.level) {
				if !isUser(tir.Owner) {
					continue
				}
				rule := e.Describe(tir)
				rule.ID, rule.PID, rule.Port, rule.Table, rule.DontTrap = e.number, tir.Owner.PID, 1, int(t.value.level), copies(&e.Entry)
				if t.value.level < verbsLevels {
					rule.Priority = rule.Table / 2
				}
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// destinations returns an entry's TIRs. For a verbs rule that drops, of which no
// command tells the owner, it makes one up.
func (f *Firmware) destinations(e *flowEntry, level uint32) []*nic.TIR {
	if e.Drop && level < verbsLevels {
		return []*nic.TIR{{Owner: f.owner(simctl.AnonymousPID), RQT: &nic.RQT{}}}
	}
	return e.TIRs
}

func isUser(owner *nic.Owner) bool { return owner.PID != simctl.KernelPID }

// Count adds to a snapshot what only the firmware knows.
func (f *Firmware) Count(c *simctl.Counters) {
	c.Firmware = simctl.Firmware{
		Running: f.initialised, Starts: f.starts, UMRs: f.umrs, Refusals: maps.Clone(f.refusals),
		UnicastList: describe(f.vport.unicast), MulticastList: describe(f.vport.multicast),
		L2Table:     slices.Sorted(slices.Values(describe(slices.Collect(maps.Values(f.vport.l2Table))))),
		BondPorts:   f.bondPorts(),
		Promiscuous: f.vport.context.Has(ifc.VportPromiscAll), AllMulticast: f.vport.context.Has(ifc.VportPromiscMC),
	}
	for item := range f.keys.all() {
		k := &item.value
		pd := f.pds.get(uint32(k.PD))
		if k.Free || pd == nil {
			continue
		}
		c.Firmware.Keys = append(c.Firmware.Keys, simctl.Key{
			Number: k.Number, PID: pd.owner.PID, Bytes: k.Length, RelaxedWrites: k.relaxedWrites, RelaxedReads: k.relaxedReads,
		})
		if isUser(pd.owner) {
			c.Objects.MRs++
		}
	}
	for item := range f.cqs.all() {
		cq := &item.value
		c.Firmware.CompletionQueues = append(c.Firmware.CompletionQueues, simctl.CompletionQueue{
			Number: cq.Number, PID: cq.Owner.PID, Entries: int(cq.Size), Vector: cq.eq.vector,
		})
	}
	f.countUserObjects(&c.Objects)
}

func describe(addresses []nic.MAC) (texts []string) {
	for _, address := range addresses {
		texts = append(texts, net.HardwareAddr(address[:]).String())
	}
	return texts
}

// countUserObjects leaves out the kernel's objects. The firmware does not see
// contexts or channels, so a user with a PD counts as a context.
func (f *Firmware) countUserObjects(o *simctl.Objects) {
	users := map[*nic.Owner]bool{}
	for pd := range f.pds.all() {
		if isUser(pd.value.owner) {
			users[pd.value.owner] = true
			o.PDs++
		}
	}
	o.Contexts, o.Flows = len(users), len(f.Rules())
	o.CQs = f.cqs.count(func(cq *completionQueue) bool { return isUser(cq.Owner) })
	o.RawQPs = f.sqs.count(func(q *sendQueue) bool { return isUser(q.Owner) })
	o.WQs = f.rqs.count(func(q *receiveQueue) bool { return isUser(q.Owner) })
	o.Tables = f.rqts.count(func(t *indirectionTable) bool { return isUser(t.Queues[0].Owner) })
	o.RSSQPs = f.tirs.count(func(t *nic.TIR) bool { return isUser(t.Owner) && t.RQT != nil })
	o.TunnelQPs = f.tirs.count(func(t *nic.TIR) bool { return isUser(t.Owner) && t.Tunnel })
	o.SelfLoopbackQPs = f.tirs.count(func(t *nic.TIR) bool { return isUser(t.Owner) && (t.OwnUnicast || t.OwnMulticast) })
}

func (t *table[T]) count(wanted func(*T) bool) (n int) {
	for _, item := range t.items {
		if wanted(&item.value) {
			n++
		}
	}
	return n
}
