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

// OnVLAN is an address on one of a port's networks.
type OnVLAN struct {
	VLAN    VLAN
	Address netip.Addr
}

// Port is what all tenants of a port are held to: whose each address on each VLAN is,
// and which MACs are those of private NICs. It must not change once it is in use. A nil
// Port is empty.
type Port struct {
	holders table[Holder]
	private map[number]struct{}
}

// Take enters an address.
func (p *Port) Take(vlan VLAN, ip netip.Addr, holder Holder) {
	p.holders.set(vlan, addressOf(ip), max(holder, p.Holder(vlan, ip)))
}

// Holder says whose an address is.
func (p *Port) Holder(vlan VLAN, ip netip.Addr) Holder { return p.holder(vlan, addressOf(ip)) }

func (p *Port) holder(vlan VLAN, a address) Holder {
	if p == nil {
		return Nobody
	}
	return p.holders.get(vlan, a)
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
