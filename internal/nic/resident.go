package nic

import (
	"net/netip"
	"slices"
)

// Resident is a NIC as the others on its port must respect it.
type Resident struct {
	// MAC is its own.
	MAC                 [6]byte
	VLAN                int
	Addresses, Gateways []netip.Addr
	// PrivateMACs is empty unless it is private.
	PrivateMACs [][6]byte
}

// Resident describes a NIC that has a MAC of its own, and holds some others.
func (s Spec) Resident(own [6]byte, others [][6]byte) Resident {
	r := Resident{MAC: own, VLAN: s.VLAN, Addresses: s.GivenAddresses(), Gateways: slices.Concat(s.Gateways, s.KnownGateways)}
	if s.Private {
		r.PrivateMACs = append([][6]byte{own}, others...)
	}
	return r
}

// ConcernsOthers reports whether the other NICs of a port need to know of the Spec.
func (s Spec) ConcernsOthers() bool {
	return s.Private || len(s.Addresses)+len(s.KnownAddresses)+len(s.Gateways)+len(s.KnownGateways) != 0
}
