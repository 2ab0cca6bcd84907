package bridge

import (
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

// neighbourhood knows whose the addresses on a port are: the host's, its routers', and
// those of the NICs of any process. It costs nothing until a NIC needs it.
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

	routers pump.Routers
	// neighbours has the addresses of each MAC in the host's tables, as of neighboursRead.
	neighbours     map[mlx5.MAC][]netip.Addr
	neighboursRead time.Time
}

// resident is a NIC of this process.
type resident struct {
	nic.Resident
	// links is empty unless the TAP is at home.
	links policy.Links
	// choosesMACs is set for a tenant whose MACs may turn out to be another machine's.
	choosesMACs bool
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

// refresh gives the workers a new table if anything has changed. It reports whether the host has.
// After an error the rest is done with what was last known.
func (n *neighbourhood) refresh(netdev card.Parent, segments map[int]parent.Segment) (hostChanged bool, err error) {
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
	hostChanged = host != n.host || !maps.Equal(hosts, n.hosts)
	if n.host, n.hosts = host, hosts; hostChanged || n.outdated {
		n.rebuild()
	}
	if hostChanged {
		err = errors.Join(err, n.readNeighbours(netdev, 0))
	}
	return hostChanged, err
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

func (n *neighbourhood) nicLinks() policy.Links {
	links := policy.Links{}
	for _, r := range n.ours {
		maps.Copy(links, r.links)
	}
	return links
}

func (n *neighbourhood) rebuild() {
	residents := append(make([]nic.Resident, 0, len(n.others)+len(n.ours)), n.others...)
	for _, r := range n.ours {
		residents = append(residents, r.Resident)
	}
	taken, hops := policy.Taken(n.host, n.hosts, n.nicLinks(), residents)
	routers := pump.Routers{}
	for _, hop := range hops {
		if routers[hop] = n.routers[hop]; routers[hop] == nil {
			routers[hop] = new(pump.RouterMAC)
		}
	}
	n.routers, n.outdated = routers, false
	n.workers.Know(taken, routers)
}

// readNeighbours reads the host's tables, unless the last reading is recent enough.
func (n *neighbourhood) readNeighbours(netdev card.Parent, maxAge time.Duration) error {
	if time.Since(n.neighboursRead) < maxAge {
		return nil
	}
	links := n.nicLinks()
	maps.Copy(links, n.hosts)
	entries, err := netdev.Neighbours(slices.Collect(maps.Keys(links)))
	if err != nil {
		return err
	}
	n.neighbours, n.neighboursRead = map[mlx5.MAC][]netip.Addr{}, time.Now()
	for _, entry := range entries {
		n.neighbours[entry.MAC] = append(n.neighbours[entry.MAC], entry.Address)
		if router := n.routers[guard.NextHop{VLAN: links[entry.Link], Address: entry.Address}]; router != nil {
			router.Store(entry.MAC)
		}
	}
	return nil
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

// poll looks for what causes no event. It returns the MACs of the routers, which no tenant may keep.
func (n *neighbourhood) poll(netdev card.Parent) (routers []mlx5.MAC) {
	n.takeCensus()
	for _, r := range n.ours {
		if r.choosesMACs {
			_ = n.readNeighbours(netdev, 0) // the last reading serves until the next tick
			for _, router := range n.routers {
				routers = append(routers, router.Load())
			}
			break
		}
	}
	return routers
}

// hostAddressesOn lists those that some links of the host's namespace have.
func (n *neighbourhood) hostAddressesOn(links policy.Links) (addresses []netip.Addr) {
	if len(links) == 0 {
		return nil
	}
	for address := range n.host.Addresses {
		if _, isOurs := links[address.Link]; isOurs {
			addresses = append(addresses, address.Address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}
