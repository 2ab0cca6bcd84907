package policy

// MinMTU is the least that Linux gives an Ethernet link.
const MinMTU = 68

// MTU is what the loop remembers of the TAP's MTU. The link's value alone does not
// say whether the user chose it or the parent's MTU forced it.
type MTU struct {
	// Wanted is the latest that the operator or the TAP's user chose and the parent could carry.
	Wanted int
	// Imposed is the value that the loop has set, for as long as the TAP has it; else 0.
	Imposed int
}

// Set returns what to remember after the loop has given the TAP an MTU.
func (m MTU) Set(mtu int) MTU { return MTU{Wanted: m.Wanted, Imposed: mtu} }

// planMTU keeps the TAP within the parent's MTU, and as near the wanted one as that allows.
func (p *Plan) planMTU(o Observation) {
	if !o.Attached {
		return
	}
	now, limit := o.TAP.MTU, o.Parent.MTU
	if now <= limit && now != p.MTU.Imposed {
		p.MTU = MTU{Wanted: now}
	}
	if target := min(p.MTU.Wanted, limit); target != now {
		p.SetMTU = target
	}
	if p.MTU.Wanted > limit {
		p.Problems = append(p.Problems, mtuLowered(p.MTU.Wanted, limit))
	}
}
