package bridge

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// freshNeighbours is the age up to which a reading of the host's tables serves for a claim.
const freshNeighbours = 5 * time.Millisecond

// tenant owns a NIC's guard: what the TAP's user may send, and which MACs it may choose.
type tenant struct {
	name string
	port *port
	link *link
	macs *macs
	// said are the addresses that it has given as those of its MACs.
	said *pump.Bindings

	// These are as of the latest round.
	level   nic.Guard
	allowed nic.Allowed
	given   []netip.Addr
	// home has the TAP and the links above it, while those are in the host's namespace.
	home policy.Links
	// namedMAC is set if the operator has chosen the NIC's own MAC.
	namedMAC bool

	// rules were made from config.
	rules  *guard.Rules
	config guard.Config
}

func (t *tenant) guarded() bool { return t.level != nic.GuardOff }

// observe tells the port's other NICs of this one, and learns of them.
func (t *tenant) observe(s nic.Spec) error {
	former, hood := t.level, t.port.neighbourhood
	t.level, t.allowed, t.given = policy.GuardFor(s.Trust, t.link.State, t.link.staleErr), s.Allowed(), s.GivenAddresses()
	_, t.namedMAC = s.OwnMAC()
	t.home = nil
	if !t.link.Foreign {
		t.home = policy.Links{t.link.Index: guard.VLAN(s.VLAN)}
		for _, upper := range t.link.uppers {
			if !upper.Hosts {
				t.home[upper.Index] = guard.VLAN(upper.Segment.VLAN())
			}
		}
	}
	t.enter(s)
	if (t.guarded() || s.Private) && (former != t.level || !hood.needed) {
		hood.needed = true
		hood.takeCensus()
	}
	err := t.port.refreshNeighbourhood()
	if t.level == nic.GuardOn && former != nic.GuardOn {
		err = errors.Join(err, t.adoptEntries())
	}
	return err
}

func (t *tenant) enter(s nic.Spec) {
	chosen := policy.LeftOut(t.macs.claimed, []mlx5.MAC{t.macs.pinned})
	t.port.neighbourhood.enter(t.name, resident{s.Resident(t.macs.pinned, chosen), t.home, t.guarded() && (t.namedMAC || len(chosen) != 0)})
}

// adoptEntries takes the host's entries for the MACs that the TAP has had so far to be its own.
// A predecessor has said which those are. Otherwise all count that the TAP has.
func (t *tenant) adoptEntries() error {
	held := slices.Concat(t.macs.claimed, t.macs.inherited)
	if len(t.macs.inherited) == 0 && !t.link.tap.Facts().Created {
		held = slices.Concat(held, []mlx5.MAC{t.link.MAC}, t.link.Unicast)
	}
	if held = policy.LeftOut(held, []mlx5.MAC{t.macs.pinned}); len(held) == 0 || !t.port.attached() {
		return nil
	}
	hood := t.port.neighbourhood
	err := hood.readNeighbours(t.port.parent, freshNeighbours)
	for _, mac := range held {
		for _, ip := range hood.neighbours[mac] {
			t.said.Add(guard.Binding{Address: ip, MAC: mac})
		}
	}
	return err
}

// checkOwnMAC is for a start, before the first round.
func (t *tenant) checkOwnMAC(s nic.Spec) error {
	if _, named := s.OwnMAC(); !named {
		return nil
	}
	return errors.Join(t.observe(s), t.checkNewMAC(t.macs.pinned))
}

// checkNewMAC is checkMAC with the latest tables. It also holds for a guest behind a trusted
// TAP, which could otherwise get all that the host sends, by one forged frame.
func (t *tenant) checkNewMAC(mac mlx5.MAC) error {
	if !t.mayBeAnothers(mac) {
		return nil
	}
	hood := t.port.neighbourhood
	hood.needed = true
	if err := errors.Join(t.port.refreshNeighbourhood(), hood.readNeighbours(t.port.parent, freshNeighbours)); err != nil {
		return err
	}
	return t.checkMAC(mac)
}

func (t *tenant) mayBeAnothers(mac mlx5.MAC) bool {
	if mac == t.macs.pinned {
		return t.guarded() && t.namedMAC
	}
	return t.guarded() || t.link.isOnlyAGuests(mac)
}

// checkMAC refuses the MAC of a router, and to a tenant that of any neighbour of the host.
func (t *tenant) checkMAC(mac mlx5.MAC) error {
	if !t.mayBeAnothers(mac) || slices.Contains(t.allowed.MACs, mac) {
		return nil
	}
	refusal := func(whose string, ip netip.Addr) error {
		return nic.Cure(fmt.Errorf("MAC %s is %w by %s %s", nic.MACString(mac), parent.ErrInUse, whose, ip), nic.KeyAllow, nic.MACString(mac))
	}
	hood, granted := t.port.neighbourhood, slices.Concat(t.given, t.allowed.Addresses)
	if routers := policy.LeftOut(hood.routersAt(mac), granted); len(routers) != 0 {
		return refusal("the router", routers[0])
	}
	for _, ip := range policy.LeftOut(hood.neighbours[mac], granted) {
		if t.level == nic.GuardOn && mac != t.macs.pinned && !t.said.Has(guard.Binding{Address: ip, MAC: mac}) {
			return refusal("the host's neighbour", ip)
		}
	}
	return nil
}

// rulesFor returns the guard's rules, which stay the same pointer while nothing changes. own
// is the MAC that the TAP is to have, and steered are those that the card's rules name.
func (t *tenant) rulesFor(own mlx5.MAC, steered []mlx5.MAC, vlan uint16) *guard.Rules {
	if !t.guarded() {
		t.rules = nil
		return nil
	}
	config := guard.Config{
		VLAN: guard.VLAN(vlan), Strict: t.level == nic.GuardStrict, Given: t.given, Allowed: t.allowed,
		Own: append(t.port.neighbourhood.hostAddressesOn(t.home), guard.LinkLocal(t.macs.pinned)),
	}
	candidates := slices.Concat(steered, t.macs.inherited)
	if config.Strict || slices.Contains(candidates, own) {
		candidates = slices.Insert(candidates, 0, own)
	}
	for _, mac := range candidates {
		if t.macs.refused[mac] == nil && !slices.Contains(config.MACs, mac) {
			config.MACs = append(config.MACs, mac)
		}
	}
	// VRRP's routers share a MAC, which goes to the one that sends from it. So each must be heard.
	config.MACs = append(config.MACs, slices.DeleteFunc(t.macs.contested(), func(mac mlx5.MAC) bool { return !isVirtualRouter(mac) })...)
	if t.rules == nil || !reflect.DeepEqual(config, t.config) {
		t.rules, t.config = guard.New(config), config
	}
	return t.rules
}

// isVirtualRouter is true of the MACs of VRRP, for IPv4 and IPv6 (RFC 9568, 7.3).
func isVirtualRouter(mac mlx5.MAC) bool {
	return [4]byte(mac[:]) == [4]byte{0, 0, 0x5e, 0} && (mac[4] == 1 || mac[4] == 2)
}
