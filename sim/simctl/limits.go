package simctl

import (
	"cmp"
)

// Limits are the most objects that all clients together may have. Creating one
// more fails with ENOMEM. The defaults are in DefaultLimits.
type Limits struct {
	PDs, MRs, CQs, WQs, Tables, QPs, Flows int
	// UnicastList is how many unicast addresses the card is told of, the netdev's
	// own included. As in mlx5e_vport_context_update_addr_list in Linux, the rest
	// are dropped without an error on any function: they do not loop back, and reach
	// a VF only if it is trusted and promiscuous.
	UnicastList int
}

// DefaultLimits returns the limits of a card that nobody has tuned.
func DefaultLimits() Limits {
	return Limits{PDs: 1 << 23, MRs: 1 << 24, CQs: 1 << 24, WQs: 1 << 23, Tables: 1 << 16, QPs: 1 << 18, Flows: 1 << 16, UnicastList: 128}
}

func (l Limits) or(d Limits) Limits {
	return Limits{
		PDs: cmp.Or(l.PDs, d.PDs), MRs: cmp.Or(l.MRs, d.MRs), CQs: cmp.Or(l.CQs, d.CQs), WQs: cmp.Or(l.WQs, d.WQs),
		Tables: cmp.Or(l.Tables, d.Tables), QPs: cmp.Or(l.QPs, d.QPs), Flows: cmp.Or(l.Flows, d.Flows),
		UnicastList: cmp.Or(l.UnicastList, d.UnicastList),
	}
}
