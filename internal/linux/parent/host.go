package parent

import (
	"slices"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// After events were lost all links are listed again, in the background. The
// next listing waits at least relistGap, and relistFactor times as long as this
// one took.
const (
	relistGap    = 500 * time.Millisecond
	relistFactor = 10
)

// noticeGap keeps a guest whose entry flaps from making the owner spin.
const noticeGap = 25 * time.Millisecond

// host follows, from events, how the host uses the port. It has a lock apart from
// Parent's, so that handling an event never waits for a system call.
type host struct {
	notify func()
	// notice calls notify, and relist lists all links.
	notice, relist pace.Job

	mu       sync.Mutex
	closed   bool
	topology *topology
	// stack is the last one read, or nil.
	stack *stack
	// stackOutdated and tableOutdated ask for the stack, and the tables of the
	// bridges in it, to be read again.
	stackOutdated, tableOutdated bool
	// While they are being read, events wait in backlog, to be judged against
	// what was read.
	reading bool
	backlog []rtnl.Event
	// version counts the changes that bear on claims.
	version uint64
	moves   uint64
	guests  guests
	// aboveTAPs holds the links that LoopsWith has looked at.
	aboveTAPs map[int]bool

	// heardLinks holds the positions that events gave during a listing. They are
	// newer than the listing's. It is nil at other times.
	heardLinks map[int]position
	// listing is held throughout a listing, and comes before mu.
	listing sync.Mutex
}

func newHost(notify func()) *host {
	h := &host{notify: notify, topology: newTopology(nil), guests: newGuests(), aboveTAPs: make(map[int]bool)}
	h.notice.Work, h.relist.Work = h.notifyOwner, h.listAgain
	return h
}

func (h *host) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
}

// changed has notify called soon. It needs h.mu.
func (h *host) changed() {
	h.version++
	h.notice.Request()
}

func (h *host) notifyOwner() (pause time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.notify()
	}
	return noticeGap
}

func (h *host) currentVersion() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.version
}

func (h *host) hear(event *rtnl.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reading {
		h.backlog = append(h.backlog, *event)
		return
	}
	h.apply(event)
}

func (h *host) apply(event *rtnl.Event) {
	switch event.Kind {
	case rtnl.LinkChanged, rtnl.LinkRemoved:
		h.hearLink(event.Link, event.Kind == rtnl.LinkRemoved)
		if event.NotifyPeers && h.stack != nil && event.Link.Index == h.stack.parent().Index {
			h.moves++
		}
	case rtnl.EntryChanged, rtnl.EntryRemoved:
		if h.guests.hear(h.stack, event.Entry, event.Kind == rtnl.EntryRemoved) || h.aboveTAPs[event.Entry.Bridge] && !h.aboveTAPs[event.Entry.Link] {
			h.changed()
		}
	case rtnl.AddressChanged, rtnl.AddressRemoved:
		if h.stack != nil && h.stack.carries(event.Address.Link) {
			h.changed()
		}
	case rtnl.EventsLost:
		if h.stack != nil && isBond(&h.stack.links[0]) { // it may have failed over
			h.moves++
		}
		// What is known to be in the stack need not wait for the listing.
		h.stackOutdated = true
		h.changed()
		h.relist.Request()
	}
}

func (h *host) hearLink(link rtnl.Summary, removed bool) {
	now := positionOf(link)
	if removed {
		now = position{}
	}
	moved := h.topology.set(link.Index, now)
	if h.heardLinks != nil {
		h.heardLinks[link.Index] = now
	}
	switch {
	case h.stack != nil && h.stack.outdatedBy(link):
		h.stackOutdated = true
		h.changed()
	case moved && (h.aboveTAPs[link.Index] || h.aboveTAPs[now.lower]):
		h.changed()
	}
	if removed {
		delete(h.aboveTAPs, link.Index)
	}
}

func (h *host) listAgain() (pause time.Duration) {
	h.mu.Lock()
	closed := h.closed
	h.mu.Unlock()
	if closed {
		return 0
	}
	start := time.Now()
	if h.list() != nil {
		h.relist.Request()
	} else {
		h.notice.Request()
	}
	return max(relistGap, relistFactor*time.Since(start))
}

// list reads the position of every link.
func (h *host) list() error {
	h.listing.Lock()
	defer h.listing.Unlock()
	h.mu.Lock()
	h.heardLinks = make(map[int]position)
	h.mu.Unlock()

	links, err := rtnl.Ask((*rtnl.Conn).Summaries)
	fresh := newTopology(links)

	h.mu.Lock()
	defer h.mu.Unlock()
	heard := h.heardLinks
	h.heardLinks = nil
	if err != nil {
		return err
	}
	for index, now := range heard {
		fresh.set(index, now)
	}
	h.topology, h.stackOutdated, h.tableOutdated = fresh, true, true
	h.version++
	return nil
}

func (h *host) portsOf(master int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.topology.ports.of(master)
}

// hasRealPort reports whether a link has one outside a stack.
func (h *host) hasRealPort(master int, s *stack) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.topology.ports.of(master), func(port int) bool { return h.topology.positions[port].realPort && !s.carries(port) })
}

// aboveTAP returns a TAP and the links above it, and watches them from now on.
func (h *host) aboveTAP(index int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	links := h.topology.above(index)
	for _, link := range links {
		h.aboveTAPs[link] = true
	}
	return links
}

// refresh reads what events have outdated, and returns the stack. After a
// failure the last good one stays in place. Only one goroutine at a time may
// call it.
func (h *host) refresh(conn *rtnl.Conn, parent int) (*stack, error) {
	h.mu.Lock()
	before, readTables := h.stack, h.tableOutdated
	if before != nil && !h.stackOutdated {
		h.mu.Unlock()
		return before, nil
	}
	above := h.topology.above(parent)
	h.reading, h.stackOutdated, h.tableOutdated = true, false, false
	h.mu.Unlock()

	var entries []rtnl.ForwardingEntry
	now, err := newStack(above, h.portsOf, func(index int) (rtnl.Summary, error) { return conn.Summary(rtnl.Query{Index: index}) })
	if err == nil && (readTables || before == nil || !slices.Equal(before.bridgePorts(), now.bridgePorts())) {
		readTables = true
		entries, err = readBridges(conn, now)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.stackOutdated, h.tableOutdated = true, h.tableOutdated || readTables
	} else {
		h.stack = now
		h.version++
		if readTables {
			h.guests.replace(now, entries)
		}
	}
	for i := range h.backlog {
		h.apply(&h.backlog[i])
	}
	h.reading, h.backlog = false, nil
	return now, err
}
