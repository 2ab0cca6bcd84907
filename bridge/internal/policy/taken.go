package policy

import (
	"net/netip"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// GuardFor says how far a TAP's frames are checked. One that cannot be read may have been
// moved to a container, and is treated so.
func GuardFor(trust nic.Trust, tap netlinkwatch.State, stale error) nic.Guard {
	switch {
	case trust == nic.TrustOff:
		return nic.GuardStrict
	case trust == nic.TrustOn || !tap.Foreign && stale == nil:
		return nic.GuardOff
	}
	return nic.GuardOn
}

// Links has the VLAN of each of some links of the host's namespace, by index.
type Links map[int]guard.VLAN

// LinksOf lists the TAPs of some NICs that are at home, with the links above them.
func LinksOf(residents []nic.Resident) Links {
	links := Links{}
	for _, r := range residents {
		for index, vlan := range r.Links {
			links[index] = guard.VLAN(vlan)
		}
	}
	return links
}

// Taken says whose each address on a port is, and which of them are next hops. hosts are
// the host's own links on the port, and nics the [LinksOf] the residents.
func Taken(host *parent.Presence, hosts, nics Links, residents []nic.Resident) (taken *guard.Port, hops []guard.OnVLAN) {
	taken = new(guard.Port)
	addHop := func(vlan guard.VLAN, ip netip.Addr) {
		if taken.Holder(vlan, ip) < guard.Gateway {
			hops = append(hops, guard.OnVLAN{VLAN: vlan, Address: ip})
		}
		taken.Take(vlan, ip, guard.Gateway)
	}
	for address, global := range host.Addresses {
		if vlan, onPort := hosts[address.Link]; onPort {
			taken.Take(vlan, address.Address, guard.Host)
		} else if vlan, onPort := nics[address.Link]; onPort {
			taken.Take(vlan, address.Address, guard.Sibling)
		} else if global { // Linux answers for it on every link.
			for _, vlan := range hosts {
				taken.Take(vlan, address.Address, guard.HostElsewhere)
			}
		}
	}
	for hop := range host.NextHops {
		if vlan, onPort := hosts[hop.Link]; onPort {
			addHop(vlan, hop.Address)
		} else if vlan, onPort := nics[hop.Link]; onPort {
			addHop(vlan, hop.Address)
		}
	}
	for _, r := range residents {
		vlan := guard.VLAN(r.VLAN)
		taken.Take(vlan, neighbour.LinkLocal(r.MAC), guard.Sibling)
		for _, ip := range r.Addresses {
			taken.Take(vlan, ip, guard.Sibling)
		}
		for _, gateway := range r.Gateways {
			addHop(vlan, gateway)
		}
		if r.Private {
			taken.AddPrivate(r.MAC)
		}
		for _, mac := range r.PrivateMACs {
			taken.AddPrivate(mac)
		}
	}
	return taken, hops
}
