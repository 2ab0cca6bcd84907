package policy

import (
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// MaxExtraMACs is how many addresses beside the TAP's own are steered one by one.
const MaxExtraMACs = 32

// planRules claims addresses before it steers them, and releases them only
// once no rule uses them.
func (p *Plan) planRules(s Settings, o Observation) {
	wanted, ignored := wantedFilter(s, o)
	p.Problems = append(p.Problems, ignored...)
	if !o.Attached {
		return
	}

	if s.Aside {
		wanted = without(wanted, func(mac mlx5.MAC) bool { return !slices.Contains(o.Claimed, mac) && !slices.Contains(s.Inherited, mac) })
	}
	isRefused := func(mac mlx5.MAC) bool { return o.Refused[mac] != nil }
	for _, mac := range MACsOf(wanted) {
		if isRefused(mac) {
			p.Problems = append(p.Problems, notSteered(mac, o.Refused[mac]))
		} else if !slices.Contains(o.Claimed, mac) {
			p.Claim = append(p.Claim, mac)
		}
	}
	wanted = without(wanted, isRefused)
	inUse := slices.Concat(MACsOf(o.Installed), MACsOf(wanted), s.KeepClaimed)
	for _, mac := range o.Claimed {
		if !slices.Contains(inUse, mac) {
			p.Release = append(p.Release, mac)
		}
	}

	// Rules that must go are removed in a step of their own. That needs no new rule,
	// and so works even if none can be made: the host gets its address back, and a TAP
	// that has moved away stops seeing the host's frames.
	kept := without(o.Installed, isRefused)
	kept.Promiscuous = kept.Promiscuous && wanted.Promiscuous
	p.Keep = kept
	switch {
	case o.Queues.State == QueuesMissing:
	case o.RulesInDoubt || !SameFilter(kept, o.Installed):
		p.Steer = &kept
	case len(p.Claim) == 0 && !SameFilter(wanted, o.Installed):
		p.Steer = &wanted
	}
}

// wantedFilter says which frames the TAP is to get, and which of its requests are
// ignored.
func wantedFilter(s Settings, o Observation) (filter mlx5.Filter, ignored []error) {
	link := o.TAP
	own := link.MAC
	if s.Trust == nic.TrustOff {
		own = s.PinnedMAC
	}
	if !link.Up && s.Socket {
		return mlx5.Filter{}, nil
	} else if !link.Up || o.Looped {
		return mlx5.Filter{Drop: []mlx5.MAC{own}}, nil
	}
	filter = mlx5.Filter{Unicast: []mlx5.MAC{own}, Multicast: true}
	extra := slices.DeleteFunc(ExtraMACs(link, o.Guests), func(mac mlx5.MAC) bool { return slices.Contains(o.Elsewhere, mac) })
	if s.Trust == nic.TrustOff {
		// Unless a MAC is allowed, the TAP's list is not read, and shows only as promiscuity.
		forbidden := LeftOut(extra, s.AllowedMACs)
		if link.Promiscuous || len(forbidden) != 0 {
			ignored = append(ignored, errUntrusted)
		}
		extra = LeftOut(extra, append(forbidden, own))
	}
	tooMany := len(extra) > MaxExtraMACs
	if tooMany { // a newcomer must not cut off an address that works
		isSteered := func(mac mlx5.MAC) bool { return slices.Contains(o.Installed.Unicast, mac) }
		steered := slices.DeleteFunc(slices.Clone(extra), func(mac mlx5.MAC) bool { return !isSteered(mac) })
		extra = append(steered, slices.DeleteFunc(extra, isSteered)...)[:MaxExtraMACs]
	}
	slices.SortFunc(extra, func(a, b mlx5.MAC) int { return slices.Compare(a[:], b[:]) })
	filter.Unicast = append(filter.Unicast, extra...)

	if GuardFor(s.Trust, link, o.TAPErr) == nic.GuardOff {
		filter.Promiscuous = link.Promiscuous || tooMany
		if tooMany {
			ignored = append(ignored, errOnlyFromTheWire)
		}
		return filter, ignored
	}
	if link.Promiscuous && s.Trust != nic.TrustOff {
		ignored = append(ignored, errPromiscuousElsewhere)
	}
	if tooMany {
		ignored = append(ignored, errTooManyMACs)
	}
	return filter, ignored
}

// ExtraMACs lists those that a TAP is to receive beside its own: its list, then its guests'.
func ExtraMACs(link netlinkwatch.State, guests []Guest) []mlx5.MAC {
	extra := slices.Clone(link.Unicast)
	for _, guest := range guests {
		if !slices.Contains(extra, guest.MAC) {
			extra = append(extra, guest.MAC)
		}
	}
	return slices.DeleteFunc(extra, func(mac mlx5.MAC) bool { return mac == link.MAC || mac[0]&1 != 0 })
}

// without returns the filter less some addresses.
func without(filter mlx5.Filter, leftOut func(mlx5.MAC) bool) mlx5.Filter {
	filter.Unicast = slices.DeleteFunc(slices.Clone(filter.Unicast), leftOut)
	filter.Drop = slices.DeleteFunc(slices.Clone(filter.Drop), leftOut)
	return filter
}

// MACsOf lists the addresses whose frames a filter takes from the host.
func MACsOf(filter mlx5.Filter) []mlx5.MAC { return slices.Concat(filter.Unicast, filter.Drop) }

// SameFilter compares two filters.
func SameFilter(a, b mlx5.Filter) bool {
	return slices.Equal(a.Unicast, b.Unicast) && slices.Equal(a.Drop, b.Drop) && a.Multicast == b.Multicast && a.Promiscuous == b.Promiscuous
}
