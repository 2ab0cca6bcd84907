package vhostuser

import (
	"reflect"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// A guest that starts and stops its rings has the card's rules made anew. After a burst of
// changeBurst, it is followed every changeGap.
const (
	changeGap   = 25 * time.Millisecond
	changeBurst = 40
)

// link is the socket as an [endpoint.Link].
type link struct {
	router  *router
	created bool
	changed func()

	// mu guards these. It is never held for long.
	mu       sync.Mutex
	state    netlinkwatch.State
	front    endpoint.FrontEnd
	features features
	offload  bool
	// darkSince is when the link was last up without carrier for the first time.
	darkSince time.Time

	// These belong to the device's goroutine.
	hasNews bool
	pace    pace.Pacer
}

func newLink(config endpoint.Config, r *router) *link {
	return &link{
		router: r, created: config.From == nil, changed: config.Changed, offload: config.Offload,
		state: netlinkwatch.State{Foreign: true}, pace: pace.Pacer{Credit: changeBurst * changeGap},
	}
}

// follow takes the state of the front end.
func (l *link) follow(front endpoint.FrontEnd, running bool, f features) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if running != l.state.Up {
		l.state.Up, l.darkSince = running, time.Now()
	}
	if !running {
		l.setCarrier(false)
	}
	l.hasNews = l.hasNews || f != l.features || !reflect.DeepEqual(front, l.front)
	l.front, l.features, l.state.GRO = front, f, f.takesMerged()
}

func (l *link) tellOfChanges(next *deadline) {
	if wait := time.Until(l.pace.Next()); l.hasNews && wait > 0 {
		next.within(wait)
	} else if l.hasNews {
		l.hasNews = false
		l.pace.Charge(changeGap)
		l.changed()
	}
}

// withoutCarrierFor is negative unless rings run without carrier.
func (l *link) withoutCarrierFor() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.state.Up || l.state.Carrier {
		return -1
	}
	return time.Since(l.darkSince)
}

func (l *link) setCarrier(on bool) {
	if on != l.state.Carrier {
		l.state.Carrier, l.darkSince = on, time.Now()
		l.router.sending.Store(on)
		l.router.ringBell()
	}
}

func (l *link) edit(change func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	return nil
}

// SetCarrier lets the guest's frames out. The guest itself is not told: the protocol has no way.
func (l *link) SetCarrier(on bool) error { return l.edit(func() { l.setCarrier(on && l.state.Up) }) }
func (l *link) SetMTU(mtu int) error     { return l.edit(func() { l.state.MTU = mtu }) }
func (l *link) SetOffload(on bool) error { return l.edit(func() { l.offload = on }) }

func (l *link) SetMAC(mac [6]byte) error {
	l.router.sources.own.Store(packed(mac))
	return l.edit(func() { l.state.MAC = mac })
}

func (l *link) Latest() (netlinkwatch.State, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state, nil
}

func (l *link) Read() (netlinkwatch.State, error) { return l.Latest() }

// FrontEnd implements [endpoint.Socket].
func (l *link) FrontEnd() endpoint.FrontEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.front
}

func (l *link) Facts() endpoint.Facts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return endpoint.Facts{Created: l.created, Ours: true, Features: endpoint.Features{Checksum: l.offload, TSO: l.offload, BackPressure: true}}
}

func (l *link) OffloadsInUse() (endpoint.Features, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return endpoint.Features{Checksum: l.offload && l.features.has(checksum), TSO: l.offload && l.features&(hostTSO4|hostTSO6) != 0}, nil
}

// Groups is all of them, since the front end keeps its guest's list to itself.
func (l *link) Groups() (endpoint.Groups, error) { return endpoint.Groups{All: true}, nil }

// The rest concerns only a link of the kernel.

func (l *link) Check()                                          {}
func (l *link) SetDetail(netlinkwatch.Detail)                   {}
func (l *link) BridgeTable(int) ([]rtnl.ForwardingEntry, error) { return nil, nil }
func (l *link) NameGone() bool                                  { return false }
func (l *link) SetPersist(bool) error                           { return nil }
func (l *link) SetSpeed(uint32) error                           { return nil }
func (l *link) RestoreQueueLength() error                       { return nil }
func (l *link) Harden() error                                   { return nil }
func (l *link) Reclaim() error                                  { return nil }
