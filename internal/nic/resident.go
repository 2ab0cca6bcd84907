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
	Private             bool
	Addresses, Gateways []netip.Addr
	Standing
}

// Standing is the part of a [Resident] that no setting tells. A record keeps it for other
// processes, and for the next run.
type Standing struct {
	// PrivateMACs are those that a private NIC holds beside its own.
	PrivateMACs [][6]byte `json:"private_macs,omitempty"`
	// Links has the VLAN of the TAP and of each link above it, by index, while those are in
	// the host's namespace.
	Links map[int]int `json:"links,omitempty"`
	// Routers are those of its gateways whose MACs have been seen.
	Routers []Router `json:"routers,omitempty"`
}

// Router is a next hop, and where it was last seen.
type Router struct {
	VLAN    int        `json:"vlan,omitempty"`
	Address netip.Addr `json:"address"`
	MAC     [6]byte    `json:"mac"`
}

// Resident describes a NIC whose TAP has the addresses and gateways of another Spec. Those
// that are only asked for do not count yet, or whoever has them could not answer the probe.
func (s Spec) Resident(given Spec, own [6]byte, standing Standing) Resident {
	s.Addresses = given.Addresses
	return Resident{
		MAC: own, VLAN: s.VLAN, Private: s.Private, Standing: standing,
		Addresses: s.GivenAddresses(), Gateways: slices.Concat(given.Gateways, s.KnownGateways),
	}
}
