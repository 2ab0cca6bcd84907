package parent

import (
	"maps"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Presence is the addresses that the host has, and those that it routes through, on all
// its links. It never changes.
type Presence struct {
	// Addresses has true for a global one.
	Addresses map[OnLink]bool
	NextHops  map[OnLink]bool
}

// OnLink is an IP address on one of the host's links.
type OnLink struct {
	Link    int
	Address netip.Addr
}

const (
	// A listing may have to read a million routes. The next waits listingFactor times as
	// long, and listingGap at least. Only the end of a next hop has to wait for it.
	listingGap    = 100 * time.Millisecond
	listingFactor = 50
	// drainGap keeps a storm of routes from making us spin.
	drainGap = 10 * time.Millisecond
)

// presence keeps a Presence up to date. What is new comes from events. A route may go
// without one, and may not be the last through its gateway, so that takes a listing.
type presence struct {
	events  *rtnl.Events
	notify  func()
	listing pace.Job
	closed  atomic.Bool
	latest  atomic.Pointer[Presence]

	// mu is held while events are taken and during a listing, so that the events which
	// come meanwhile are applied after it.
	mu sync.Mutex
}

func followPresence(notify func()) (*presence, error) {
	events, err := rtnl.SubscribeToRouting()
	if err != nil {
		return nil, err
	}
	p := &presence{events: events, notify: notify}
	p.listing.Work = p.listAgain
	if err := p.list(); err != nil {
		events.Close()
		return nil, err
	}
	go func() {
		for events.Wait() == nil {
			p.mu.Lock()
			p.takeEvents()
			p.mu.Unlock()
			time.Sleep(drainGap)
		}
	}()
	return p, nil
}

func (p *presence) close() {
	p.closed.Store(true)
	p.events.Close()
}

// current includes all that has happened before the call, unless a listing is under way.
func (p *presence) current() *Presence {
	if p.mu.TryLock() {
		p.takeEvents()
		p.mu.Unlock()
	}
	return p.latest.Load()
}

func (p *presence) publish(now *Presence) {
	if before := p.latest.Load(); before == nil || !maps.Equal(before.Addresses, now.Addresses) || !maps.Equal(before.NextHops, now.NextHops) {
		p.latest.Store(now)
		p.notify()
	}
}

func (p *presence) takeEvents() {
	now, copied := p.latest.Load(), false
	edit := func() *Presence {
		if !copied {
			now, copied = &Presence{maps.Clone(now.Addresses), maps.Clone(now.NextHops)}, true
		}
		return now
	}
	p.events.Drain(func(e *rtnl.Event) {
		switch e.Kind {
		case rtnl.AddressChanged:
			edit().addAddress(e.Address)
		case rtnl.RouteChanged:
			if e.Route.HasGateway() {
				edit().addRoute(&e.Route)
				p.listing.Request()
			}
		case rtnl.AddressRemoved: // The link may have it again, with another prefix length.
			p.listing.Request()
		case rtnl.LinkChanged, rtnl.LinkRemoved:
			if now.routesThrough(e.Link.Index) {
				p.listing.Request()
			}
		case rtnl.NextHopRemoved, rtnl.EventsLost:
			p.listing.Request()
		}
	})
	if copied {
		p.publish(now)
	}
}

func (p *Presence) addAddress(a rtnl.IPAddress) {
	if !a.HostOnly {
		p.Addresses[OnLink{a.Link, a.Addr()}] = a.Global
	}
}

func (p *Presence) addRoute(r *rtnl.Route) {
	for _, hop := range r.Hops {
		if hop.Gateway.IsValid() {
			p.NextHops[OnLink{hop.Link, hop.Gateway}] = true
		}
	}
}

func (p *Presence) routesThrough(link int) bool {
	for hop := range p.NextHops {
		if hop.Link == link {
			return true
		}
	}
	return false
}

func (p *presence) listAgain() (pause time.Duration) {
	if p.closed.Load() {
		return 0
	}
	start := time.Now()
	if p.list() != nil {
		p.listing.Request()
	}
	return max(listingGap, listingFactor*time.Since(start))
}

func (p *presence) list() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn, err := rtnl.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	now := &Presence{map[OnLink]bool{}, map[OnLink]bool{}}
	addresses, err := conn.IPAddresses(rtnl.AllLinks)
	for _, address := range addresses {
		now.addAddress(address)
	}
	for _, family := range rtnl.Families {
		if err == nil {
			err = conn.Routes(rtnl.RouteFilter{Family: family}, now.addRoute)
		}
	}
	if err == nil {
		p.publish(now)
	}
	return err
}

// Presence returns the same pointer until something changes. The first call lists all
// routes, and from then on a change calls notify.
func (p *Parent) Presence() (_ *Presence, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, os.ErrClosed
	}
	if p.presence == nil {
		if p.presence, err = followPresence(p.host.notice.Request); err != nil {
			return nil, err
		}
	}
	return p.presence.current(), nil
}

// EndPresence stops following it, until it is asked for again.
func (p *Parent) EndPresence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.presence != nil {
		p.presence.close()
		p.presence = nil
	}
}
