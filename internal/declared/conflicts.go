package declared

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// checkEach finds the mistakes that no single value shows.
func (r *reader) checkEach() {
	holders := holders{}
	for _, n := range r.NICs {
		n.Spec.Persist = !n.Spec.IsSocket()
		s := n.Spec
		err := cmp.Or(s.Validate(), nic.CheckReachable(s.Gateways, s.Addresses), checkIPv6MTU(s), holders.add(s))
		if err != nil && !r.hasEnough() {
			r.mistakes = append(r.mistakes, r.Blame(n, err))
		}
	}
}

func checkIPv6MTU(s nic.Spec) error {
	if s.MTU != 0 && s.MTU < nic.MinIPv6MTU && slices.ContainsFunc(slices.Concat(s.GivenAddresses(), s.Gateways), netip.Addr.Is6) {
		return nic.Cure(fmt.Errorf("IPv6 needs at least %d: raise it, or leave IPv6 out", nic.MinIPv6MTU), nic.KeyMTU, "")
	}
	return nil
}

// holding is a value that only one NIC may have in a place.
type holding struct {
	key          nic.Key
	value, place string
}

// holders has the NIC with each holding.
type holders map[holding]nic.Spec

func (h holders) add(s nic.Spec) error {
	all := []holding{{nic.KeyIfName, s.Link(), namespace.Given(s.Namespace).Path()}}
	if s.IsSocket() {
		all = []holding{{nic.KeyVhostUser, s.VhostUser, ""}}
	}
	if s.MAC != "" {
		all = append(all, holding{nic.KeyMAC, s.MAC, s.Parent})
	}
	for _, address := range s.Addresses {
		all = append(all, holding{nic.KeyAddresses, address.Addr().String(), fmt.Sprint(s.Parent, " ", s.VLAN)})
	}
	for _, held := range all {
		other, taken := h[held]
		mayShare := held.key == nic.KeyMAC && s.IsSocket() && other.IsSocket()
		if taken && other.Name != s.Name && !mayShare {
			return nic.Cure(fmt.Errorf("the NIC %q has %q too: give one of them another", other.Name, held.value), held.key, "")
		}
		h[held] = s
	}
	return nil
}
