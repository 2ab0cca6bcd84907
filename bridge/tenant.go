package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

const (
	// freshNeighbours is the age up to which a reading of the host's tables serves for a claim.
	freshNeighbours = 5 * time.Millisecond
	// censusTime is how long other processes may take to learn of a change in a record.
	censusTime = 2 * netlinkwatch.PollInterval
)

// tenant owns a NIC's guard: what the TAP's user may send, and which MACs it may choose.
type tenant struct {
	name      string
	port      *port
	link      *link
	macs      *macs
	addresses *addresses
	// said are the addresses that it has given as those of its MACs.
	said *pump.Bindings
	// mayHaveMissed is set if no guard has listened to what it has said so far.
	mayHaveMissed bool

	// These are as of the latest round.
	spec    nic.Spec
	level   nic.Guard
	allowed nic.Allowed
	// known is its Standing, without the routers.
	known nic.Standing
	// knownAt says from when on other processes know each of its private MACs.
	knownAt map[mlx5.MAC]time.Time

	// rules were made from config. waits is set if they lack a MAC only until others know it.
	rules  *guard.Rules
	config guard.Config
	waits  bool
	former policy.FormerMACs
}

func (t *tenant) guarded() bool { return t.level != nic.GuardOff }

func (t *tenant) namesMAC() bool {
	_, named := t.spec.OwnMAC()
	return named
}

// keptApartByMAC is true if a private NIC of another process must tell this one's frames
// from the wire's, which it can only by their source.
func (t *tenant) keptApartByMAC() bool {
	return t.spec.Private && t.guarded() && t.port.neighbourhood.privateElsewhere
}

func (t *tenant) standing() nic.Standing {
	standing := t.known
	standing.Routers = t.port.neighbourhood.routersOf(t.name)
	return standing
}

// observe tells the port's other NICs of this one, and learns of them.
func (t *tenant) observe(s nic.Spec) error {
	former, hood := t.level, t.port.neighbourhood
	state := t.link.State
	state.Foreign = state.Foreign || s.AwaitsMove // its first frame may come before the news of its move
	t.spec, t.level, t.allowed = s, policy.GuardFor(s.Trust, state, t.link.staleErr), s.Allowed()
	t.known.Links = nil
	if !t.link.Foreign {
		t.known.Links = map[int]int{t.link.Index: s.VLAN}
		for _, upper := range t.link.uppers {
			if !upper.Hosts {
				t.known.Links[upper.Index] = int(upper.Segment.VLAN())
			}
		}
	}
	if t.enter().needs && (former != t.level || !hood.needed) {
		hood.needed = true
		hood.takeCensus()
	}
	t.former.End(time.Now(), t.isTakenSince)
	err := t.port.refreshNeighbourhood()
	if t.level == nic.GuardOn && t.mayHaveMissed {
		err = errors.Join(err, t.adoptEntries())
	}
	t.mayHaveMissed = t.level != nic.GuardOn
	return err
}

func (t *tenant) enter() resident {
	chosen := policy.LeftOut(t.macs.claimed, []mlx5.MAC{t.macs.pinned})
	t.known.PrivateMACs = nil
	if t.spec.Private {
		t.known.PrivateMACs = chosen
	}
	former := t.knownAt
	if registry := t.macs.registry; registry != nil && !registry.Recorded() {
		former = nil
	}
	t.knownAt = map[mlx5.MAC]time.Time{}
	for _, mac := range policy.LeftOut(t.known.PrivateMACs, t.macs.inherited) {
		t.knownAt[mac] = cmp.Or(former[mac], time.Now().Add(censusTime))
	}
	for _, mac := range t.macs.inherited {
		t.knownAt[mac] = time.Now()
	}
	r := resident{Resident: t.spec.Resident(*t.addresses.given.Load(), t.macs.pinned, t.known), choosesMACs: t.guarded() && (t.namesMAC() || len(chosen) != 0)}
	// Only its own rings show the routers of a TAP in another namespace.
	r.needs = t.guarded() || r.Private || len(t.link.guests) != 0 || t.link.Foreign && len(r.Gateways) != 0
	t.port.neighbourhood.enter(t.name, r)
	return r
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
	err := hood.readNeighbours(t.port.parent, 0)
	for _, mac := range held {
		for _, entry := range hood.neighbours[mac] {
			t.said.Add(guard.Binding{Address: entry.Address, MAC: mac})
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
		return t.guarded() && t.namesMAC()
	}
	return t.guarded() || t.link.isOnlyAGuests(mac)
}

// checkMAC refuses the MAC of a router, and to a tenant that of any neighbour of the host.
func (t *tenant) checkMAC(mac mlx5.MAC) error {
	if !t.mayBeAnothers(mac) || slices.Contains(t.allowed.MACs, mac) {
		return nil
	}
	refusal := func(whose string, ip netip.Addr) error {
		return nic.Cure(fmt.Errorf("MAC %s is %w by %s %s", nic.MACString(mac), parent.ErrInUse, whose, ip), nic.KeyAllow, t.spec.AllowAlso(nic.MACString(mac)))
	}
	hood, granted := t.port.neighbourhood, slices.Concat(t.spec.GivenAddresses(), t.allowed.Addresses)
	if routers := policy.LeftOut(hood.routersAt(mac), granted); len(routers) != 0 {
		return refusal("the router", routers[0])
	}
	if t.level != nic.GuardOn || mac == t.macs.pinned {
		return nil
	}
	var err error
	for _, entry := range hood.neighbours[mac] {
		if !slices.Contains(granted, entry.Address) && !t.said.Has(guard.Binding{Address: entry.Address, MAC: mac}) {
			hood.doubt(t.port.parent, entry)
			err = cmp.Or(err, refusal("the host's neighbour", entry.Address))
		}
	}
	return err
}

// rulesFor returns the guard's rules, which stay the same pointer while nothing changes. own
// is the MAC that the TAP is to have, and steered are those that the card's rules name.
func (t *tenant) rulesFor(own mlx5.MAC, steered []mlx5.MAC, vlan uint16) *guard.Rules {
	t.waits = false
	if !t.guarded() {
		t.rules, t.former = nil, policy.FormerMACs{}
		return nil
	}
	config := guard.Config{
		VLAN: guard.VLAN(vlan), Strict: t.level == nic.GuardStrict, Given: t.spec.GivenAddresses(), GivenPrefixes: t.spec.IsSocket(), Allowed: t.allowed,
		Own: append(t.port.neighbourhood.hostAddressesOn(t.known.Links), guard.OnVLAN{VLAN: guard.VLAN(vlan), Address: neighbour.LinkLocal(t.macs.pinned)}),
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
	if t.keptApartByMAC() {
		known := slices.DeleteFunc(slices.Clone(config.MACs), func(mac mlx5.MAC) bool { return t.knownAt[mac].After(time.Now()) })
		config.MACs, config.Allowed.MACs, t.waits = known, nil, len(known) != len(config.MACs)
	} else { // VRRP's routers share a MAC, which goes to the one that sends from it. So each must be heard.
		config.MACs = append(config.MACs, slices.DeleteFunc(t.macs.contested(), func(mac mlx5.MAC) bool { return !isVirtualRouter(mac) })...)
	}
	held := slices.DeleteFunc(slices.Clone(config.MACs), func(mac mlx5.MAC) bool { return mac != own && !slices.Contains(t.link.Unicast, mac) })
	config.MACs = append(config.MACs, policy.LeftOut(t.former.Follow(held, time.Now(), t.hasLost), config.MACs)...)
	if t.rules == nil || !reflect.DeepEqual(config, t.config) {
		t.rules, t.config = guard.New(config), config
	}
	return t.rules
}

// hasLost reports whether a MAC that the tenant no longer holds must end at once: it was taken
// away, or would hide a private NIC from other processes.
func (t *tenant) hasLost(mac mlx5.MAC) bool {
	return t.level != nic.GuardOn || t.macs.refused[mac] != nil || t.checkMAC(mac) != nil || t.keptApartByMAC() && mac != t.macs.pinned
}

// isTakenSince reports whether the host or another NIC has a MAC that the tenant has given up.
func (t *tenant) isTakenSince(mac mlx5.MAC) bool {
	return t.port.macs.claims[mac] != t.macs && (!t.port.attached() || t.port.parent.CheckFree(mac) != nil)
}

// isVirtualRouter is true of the MACs of VRRP, for IPv4 and IPv6 (RFC 9568, 7.3).
func isVirtualRouter(mac mlx5.MAC) bool {
	return [4]byte(mac[:]) == [4]byte{0, 0, 0x5e, 0} && (mac[4] == 1 || mac[4] == 2)
}
