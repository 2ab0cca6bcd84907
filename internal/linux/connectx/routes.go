package connectx

import (
	"slices"
	"sync"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// defaultRoutes knows the links that a default route leaves through.
type defaultRoutes struct {
	links []rtnl.Summary
	// carriers reads the main table once, and only when it is asked: that may be very large.
	carriers func() (map[int]bool, error)
}

func defaultRoutesOf(links []rtnl.Summary, exits func() ([]int, error)) defaultRoutes {
	return defaultRoutes{links, sync.OnceValues(func() (map[int]bool, error) {
		tops, err := exits()
		return withLinksBelow(links, tops), err
	})}
}

func (r defaultRoutes) use(port Port) (bool, error) {
	carriers, err := r.carriers()
	return port.isAmong(carriers), err
}

func (r defaultRoutes) vlanOf(port Port) (int, error) {
	for _, link := range r.links {
		if link.VLAN == 0 || !port.isAmong(withLinksBelow(r.links, []int{link.Index})) {
			continue
		}
		if carriers, err := r.carriers(); err != nil || carriers[link.Index] {
			return int(link.VLAN), err
		}
	}
	return 0, nil
}

func (p Port) isAmong(links map[int]bool) bool {
	return slices.ContainsFunc(p.links, func(index int) bool { return links[index] })
}

// defaultExits returns the links of the default routes. As for the macvlan plugin,
// those of IPv6 count only if IPv4 has none: any router can advertise one.
func defaultExits(conn *rtnl.Conn) (exits []int, err error) {
	for _, family := range rtnl.Families {
		err := conn.Routes(rtnl.RouteFilter{Family: family, Table: rtnl.MainTable}, func(route *rtnl.Route) {
			if route.Type == rtnl.Unicast && route.Destination.Bits() == 0 {
				for _, hop := range route.Hops {
					exits = append(exits, hop.Link)
				}
			}
		})
		if err != nil || len(exits) > 0 {
			return exits, err
		}
	}
	return nil, nil
}

// withLinksBelow adds what the tops are stacked on, and their members, all the way down.
func withLinksBelow(links []rtnl.Summary, tops []int) map[int]bool {
	below := map[int][]int{}
	for _, link := range links {
		below[link.Index] = append(below[link.Index], link.Below())
		below[link.Master] = append(below[link.Master], link.Index)
	}
	found := map[int]bool{}
	for pending := slices.Clone(tops); len(pending) > 0; pending = pending[1:] {
		if index := pending[0]; index != 0 && !found[index] {
			found[index] = true
			pending = append(pending, below[index]...)
		}
	}
	return found
}
