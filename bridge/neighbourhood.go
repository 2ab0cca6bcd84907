package bridge

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// probeGap is how long after the host was made to check a neighbour that may happen again.
const probeGap = 30 * time.Second

// neighbourhood knows whose the addresses on a port are: the host's, its routers', and
// those of the NICs of any process. It costs nothing while no NIC needs it.
type neighbourhood struct {
	workers *pump.Neighbours
	// census may be nil.
	census engine.Census
	needed bool

	// These are what the workers' table was made from, unless outdated is set.
	ours     map[string]resident
	others   []nic.Resident
	host     *parent.Presence
	hosts    policy.Links
	outdated bool
	// privateElsewhere is set if one of the others is private, and links has the TAPs at home.
	privateElsewhere bool
	links            policy.Links

	routers pump.Routers
	// recalled are from the earlier runs of NICs that are starting.
	recalled []nic.Router
	// neighbours has the entries for each MAC in the host's tables, as of neighboursRead.
	neighbours     map[mlx5.MAC][]parent.Neighbour
	neighboursRead time.Time
	probed         map[parent.OnLink]time.Time
}

// resident is a NIC of this process. Its Standing has no routers, since those come from here.
type resident struct {
	nic.Resident
	// needs is set if the neighbourhood must be followed for its sake.
	needs bool
	// choosesMACs is set for a tenant whose MACs may turn out to be another machine's.
	choosesMACs bool
}

func newNeighbourhood(workers *pump.Neighbours) *neighbourhood {
	return &neighbourhood{workers: workers, ours: map[string]resident{}, host: new(parent.Presence), probed: map[parent.OnLink]time.Time{}}
}

func (n *neighbourhood) enter(name string, r resident) {
	if former, known := n.ours[name]; !known || !reflect.DeepEqual(former, r) {
		n.ours[name], n.outdated = r, true
	}
}

func (n *neighbourhood) leave(name string) {
	delete(n.ours, name)
	n.outdated = true
}

// refresh gives the workers a new table if anything has changed. It reports whether the
// host has, or privateElsewhere. After an error the rest is done with what was last known.
func (n *neighbourhood) refresh(netdev card.Parent, segments map[int]parent.Segment) (changed bool, err error) {
	if !n.needed {
		return false, nil
	}
	host, err := netdev.Presence()
	if err != nil {
		host = n.host
	}
	hosts := policy.Links{}
	for index, segment := range segments {
		hosts[index] = guard.VLAN(segment.VLAN())
	}
	hostChanged, wasPrivateElsewhere := host != n.host || !maps.Equal(hosts, n.hosts), n.privateElsewhere
	if n.host, n.hosts = host, hosts; hostChanged || n.outdated {
		n.rebuild()
	}
	if hostChanged {
		err = errors.Join(err, n.readNeighbours(netdev, 0))
	}
	return hostChanged || wasPrivateElsewhere != n.privateElsewhere, err
}

func (n *neighbourhood) takeCensus() {
	if !n.needed || n.census == nil {
		return
	}
	others, changed := n.census.Others(func(name string) bool {
		_, isOurs := n.ours[name]
		return isOurs
	})
	if changed {
		n.others, n.outdated = others, true
	}
}

func (n *neighbourhood) rebuild() {
	residents := append(make([]nic.Resident, 0, len(n.others)+len(n.ours)), n.others...)
	n.privateElsewhere = slices.ContainsFunc(residents, func(r nic.Resident) bool { return r.Private })
	for _, r := range n.ours {
		residents = append(residents, r.Resident)
	}
	n.links = policy.LinksOf(residents)
	taken, hops := policy.Taken(n.host, n.hosts, n.links, residents)
	routers := pump.Routers{}
	for _, hop := range hops {
		if routers[hop] = n.routers[hop]; routers[hop] == nil {
			routers[hop] = new(pump.RouterMAC)
		}
	}
	n.recalled = slices.DeleteFunc(n.recalled, routers.Recall)
	for _, other := range n.others {
		for _, router := range other.Routers {
			routers.Recall(router)
		}
	}
	n.routers, n.outdated = routers, false
	n.workers.Know(taken, routers)
}

// recall takes on what a NIC's last run knew.
func (n *neighbourhood) recall(routers []nic.Router) {
	n.recalled, n.outdated = append(n.recalled, policy.LeftOut(routers, n.recalled)...), true
}

// readNeighbours reads the host's tables, unless the last reading is recent enough.
func (n *neighbourhood) readNeighbours(netdev card.Parent, maxAge time.Duration) error {
	if time.Since(n.neighboursRead) < maxAge {
		return nil
	}
	entries, err := netdev.Neighbours()
	if err != nil {
		return err
	}
	n.neighbours, n.neighboursRead = map[mlx5.MAC][]parent.Neighbour{}, time.Now()
	for _, entry := range entries {
		vlan, onPort := n.hosts[entry.Link]
		if !onPort {
			vlan, onPort = n.links[entry.Link]
		}
		if !onPort {
			continue
		}
		n.neighbours[entry.MAC] = append(n.neighbours[entry.MAC], entry)
		if router := n.routers[guard.OnVLAN{VLAN: vlan, Address: entry.Address}]; router != nil {
			router.Store(entry.MAC)
		}
	}
	return nil
}

// doubt has the host check an entry. Linux keeps that of a machine that has gone, and its
// MAC may be a tenant's now.
func (n *neighbourhood) doubt(netdev card.Parent, entry parent.Neighbour) {
	maps.DeleteFunc(n.probed, func(_ parent.OnLink, when time.Time) bool { return time.Since(when) > probeGap })
	if _, lately := n.probed[entry.OnLink]; entry.Learned && !lately {
		n.probed[entry.OnLink] = time.Now()
		_ = netdev.ProbeNeighbour(entry.OnLink) // it may have gone meanwhile
	}
}

// routersAt returns the addresses of the next hops that have a MAC.
func (n *neighbourhood) routersAt(mac mlx5.MAC) (addresses []netip.Addr) {
	for hop, router := range n.routers {
		if router.Load() == mac {
			addresses = append(addresses, hop.Address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// routersOf returns those of a NIC's gateways whose MACs are known.
func (n *neighbourhood) routersOf(name string) (known []nic.Router) {
	r := n.ours[name]
	for _, gateway := range r.Gateways {
		if router := n.routers[guard.OnVLAN{VLAN: guard.VLAN(r.VLAN), Address: gateway}]; router != nil && router.Load() != (mlx5.MAC{}) {
			known = append(known, nic.Router{VLAN: r.VLAN, Address: gateway, MAC: router.Load()})
		}
	}
	return known
}

// poll looks for what causes no event. It returns the MACs of the routers, which no tenant may keep.
func (n *neighbourhood) poll(netdev card.Parent) (routers []mlx5.MAC) {
	if !n.needed {
		return nil
	}
	var needed, choosesMACs bool
	for _, r := range n.ours {
		needed, choosesMACs = needed || r.needs, choosesMACs || r.choosesMACs
	}
	if !needed {
		netdev.EndPresence()
		n.needed, n.outdated, n.routers = false, true, nil
		n.workers.Know(nil, nil)
	}
	n.takeCensus()
	if !choosesMACs {
		return nil
	}
	_ = n.readNeighbours(netdev, 0) // the last reading serves until the next tick
	for _, router := range n.routers {
		routers = append(routers, router.Load())
	}
	return routers
}

// hostAddressesOn lists those that some links of the host's namespace have.
func (n *neighbourhood) hostAddressesOn(links map[int]int) (addresses []guard.OnVLAN) {
	if len(links) == 0 {
		return nil
	}
	for address := range n.host.Addresses {
		if vlan, isOurs := links[address.Link]; isOurs {
			addresses = append(addresses, guard.OnVLAN{VLAN: guard.VLAN(vlan), Address: address.Address})
		}
	}
	slices.SortFunc(addresses, func(a, b guard.OnVLAN) int { return cmp.Or(cmp.Compare(a.VLAN, b.VLAN), a.Address.Compare(b.Address)) })
	return addresses
}
