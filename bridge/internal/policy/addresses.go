package policy

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Addressing is the steps from the addresses of one Spec to another's, in their order.
// Removing comes late, since with its last address a link loses its user's routes.
type Addressing struct {
	// RemoveFirst are those that return with another prefix length. IPv6 cannot have both.
	RemoveFirst, Add, Remove    []netip.Prefix
	RemoveGateways, AddGateways []netip.Addr
}

// AddressedTAP is a TAP as a change of addresses finds it.
type AddressedTAP struct {
	Addresses []netip.Prefix
	Up        bool
}

// PlanAddresses touches only what differs or is named, and so leaves alone what the
// TAP's user has added or removed. Its error foresees a gateway that the kernel would
// refuse only when the TAP has been changed. The plan comes with it all the same.
func PlanAddresses(former, wanted nic.Spec, named []nic.Key, tap AddressedTAP) (a Addressing, err error) {
	a.Add, a.AddGateways = LeftOut(wanted.Addresses, former.Addresses), LeftOut(wanted.Gateways, former.Gateways)
	a.RemoveGateways = LeftOut(former.Gateways, wanted.Gateways)
	if slices.Contains(named, nic.KeyAddresses) {
		a.Add = wanted.Addresses
	}
	if slices.Contains(named, nic.KeyGateways) {
		a.AddGateways = wanted.Gateways
	}
	removed := LeftOut(former.Addresses, wanted.Addresses)
	for _, old := range removed {
		if old.Addr().Is6() && slices.Contains(IPs(wanted.Addresses), old.Addr()) {
			a.RemoveFirst = append(a.RemoveFirst, old)
		} else {
			a.Remove = append(a.Remove, old)
		}
	}
	if !tap.Up && len(a.AddGateways) != 0 {
		a.AddGateways = nil
		return a, errDown
	} else if tap.Up && len(removed) != 0 { // The kernel may remove a gateway's route with an address.
		a.AddGateways = wanted.Gateways
	}
	return a, nic.CheckReachable(a.AddGateways, slices.Concat(LeftOut(tap.Addresses, removed), a.Add))
}

var errDown = nic.Cure(errors.New("the TAP is down, so it can have no gateway: set it up first, with `ip link`"), nic.KeyGateways, "")

// IPs returns addresses without their prefix lengths.
func IPs(addresses []netip.Prefix) (ips []netip.Addr) {
	for _, address := range addresses {
		ips = append(ips, address.Addr())
	}
	return ips
}

// LeftOut returns the items of all that others lacks.
func LeftOut[T comparable](all, others []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(others, item) })
}
