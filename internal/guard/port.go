package guard

import "net/netip"

// Holder says whose an address is. Of two, the greater counts.
type Holder uint8

// The holders.
const (
	Nobody Holder = iota
	Sibling
	// HostElsewhere is the host, on a link that is not on the port.
	HostElsewhere
	Gateway
	Host
)

// NextHop names a router.
type NextHop struct {
	VLAN    VLAN
	Address netip.Addr
}

// Port is what all tenants of a port are held to: whose each address on each VLAN is,
// and which MACs are those of private NICs. It must not change once it is in use. A nil
// Port is empty.
type Port struct {
	networks []network // by VLAN
	private  map[number]struct{}
}

// network has a map for each family, since one with short keys is twice as quick.
type network struct {
	ipv4 map[uint32]Holder
	ipv6 map[address]Holder
}

// Take enters an address.
func (p *Port) Take(vlan VLAN, ip netip.Addr, holder Holder) {
	for int(vlan) >= len(p.networks) {
		p.networks = append(p.networks, network{})
	}
	n, a := &p.networks[vlan], addressOf(ip)
	if n.ipv4 == nil {
		n.ipv4, n.ipv6 = map[uint32]Holder{}, map[address]Holder{}
	}
	if a.is4() {
		n.ipv4[uint32(a.low)] = max(holder, n.ipv4[uint32(a.low)])
	} else {
		n.ipv6[a] = max(holder, n.ipv6[a])
	}
}

// Holder says whose an address is.
func (p *Port) Holder(vlan VLAN, ip netip.Addr) Holder { return p.holder(vlan, addressOf(ip)) }

func (p *Port) holder(vlan VLAN, a address) Holder {
	switch {
	case p == nil || int(vlan) >= len(p.networks):
		return Nobody
	case a.is4():
		return p.networks[vlan].ipv4[uint32(a.low)]
	}
	return p.networks[vlan].ipv6[a]
}

// AddPrivate enters a MAC of a private NIC.
func (p *Port) AddPrivate(mac MAC) {
	if p.private == nil {
		p.private = map[number]struct{}{}
	}
	p.private[numberOf(mac[:])] = struct{}{}
}

// IsPrivate reports whether a MAC is a private NIC's.
func (p *Port) IsPrivate(mac MAC) bool {
	if p == nil {
		return false
	}
	_, found := p.private[numberOf(mac[:])]
	return found
}
