package policy

import (
	"github.com/rdmatap/rdmatap/internal/nic"
)

// FirstMTU is the one for a TAP that has never been set up, if none is asked for. A new
// TAP gets the parent's, and an adopted one keeps its own.
func FirstMTU(created bool, now, limit int) int {
	if created {
		now = nic.MaxMTU
	}
	return min(now, limit)
}

// planMTU keeps the TAP within the parent's MTU, and as near the wanted one as that allows.
func (p *Plan) planMTU(s Settings, o Observation) {
	p.MTU = o.Given.MTU
	now, limit := o.TAP.MTU, o.Parent.MTU
	switch {
	case s.AskedMTU != 0 && !s.HandsOff:
		p.MTU = nic.MTU{Wanted: s.AskedMTU, Imposed: now}
	case p.MTU.Wanted == 0:
		p.MTU = nic.MTU{Wanted: now}
	case (s.HandsOff || s.Trial) && now == limit && p.MTU.Wanted > limit:
		p.MTU.Imposed = now // the process before this one has lowered it
	case !o.Attached && now != p.MTU.Imposed:
		return
	case now <= limit && now != p.MTU.Imposed && !s.HandsOff:
		p.MTU = nic.MTU{Wanted: now}
	}
	if target := min(p.MTU.Wanted, limit); target != now && !s.HandsOff {
		p.SetMTU = target
	}
	if p.MTU.Wanted > limit {
		p.Problems = append(p.Problems, mtuLowered(p.MTU.Wanted, limit))
	}
}
