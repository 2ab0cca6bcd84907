package nic

import (
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// maxTableSteps ends the search of tables that form a loop.
const maxTableSteps = 1024

// arrival is a frame on the port's receive side.
type arrival struct {
	frame []byte
	outer packet.Headers
	// checksumsKnownGood says that the card computed the frame's checksums itself.
	checksumsKnownGood bool
	// sender is the queue whose frame looped back, and fromHost marks those of SendFromHost.
	sender   *SQ
	fromHost bool
}

// target is a receive queue that gets a copy of a frame.
type target struct {
	queue     *RQ
	tir       *TIR
	tag, hash uint32
	// hashType is that of the CQE: 0 if nothing was hashed.
	hashType byte
}

// route is where a frame goes. All segments of a large frame share one.
type route struct {
	matched []*Entry
	targets []target
	sinks   []*TIR
	// blocked counts copies that the self-loopback filter withheld.
	blocked uint64
	dropped bool
	steps   int
}

// steer finds the route of a frame through the sniffer's table and the root
// table. Either may be nil.
func (c *Card) steer(a *arrival, sniffer, root *FlowTable) *route {
	r := &c.route
	*r = route{matched: r.matched[:0], targets: r.targets[:0], sinks: r.sinks[:0]}
	c.match.fill(a.frame, &a.outer)
	c.search(sniffer, a, false)
	c.search(root, a, true)
	return r
}

// search adds to the route what a table, and those that it leads to, do with the frame.
func (c *Card) search(table *FlowTable, a *arrival, filterOwn bool) {
	r := &c.route
	for ; table != nil && r.steps < maxTableSteps; table = c.afterMiss(table) {
		r.steps++
		e := table.find(&c.match, a.frame)
		if e == nil {
			continue
		}
		r.matched = append(r.matched, e)
		if e.Drop {
			r.dropped = true
		} else {
			c.forward(e, a, filterOwn)
		}
		if !e.Continue {
			return
		}
	}
}

func (c *Card) forward(e *Entry, a *arrival, filterOwn bool) {
	r := &c.route
	for _, tir := range e.TIRs {
		switch {
		case tir.Sink != nil:
			r.sinks = append(r.sinks, tir)
		case filterOwn && c.filtersOwn(tir, a):
			r.blocked++
		default:
			r.targets = append(r.targets, c.spread(tir, e.Tag, a))
		}
	}
	for _, next := range e.Tables {
		c.search(next, a, filterOwn)
	}
}

// deliver hands a frame to all on its route.
func (c *Card) deliver(a *arrival, r *route) {
	for _, e := range r.matched {
		e.Hits++
		if e.Counter != nil {
			e.Counter.count(a.frame)
		}
	}
	for i := range r.targets {
		c.receiveAnywhere(&r.targets[i], a)
	}
	c.Counters.Port.SelfLoopbackBlocked += r.blocked
	if r.dropped {
		c.Counters.Port.DroppedByRule++
	}
	for _, tir := range r.sinks {
		if !a.fromHost {
			tir.Sink(a.frame)
		}
	}
}

func (c *Card) loopback() (unicast, multicast bool) {
	switch c.Config.Loopback {
	case simctl.LoopbackOn:
		return true, true
	case simctl.LoopbackOff:
		return false, false
	}
	return c.front.Loopback()
}

// egress says where a sent frame goes.
type egress struct{ wire, loop, sniff bool }

// switchFrame is the switch between the function and the port. It decides for
// count frames that start like frame.
func (c *Card) switchFrame(frame []byte, count uint64, portUp bool) (e egress) {
	switch {
	case !portUp:
		c.Counters.Port.DroppedLinkDown += count
		return e
	case c.Config.VF.SpoofCheck && MAC(frame[6:]) != c.port.Address:
		c.Counters.Port.DroppedSpoofed += count
		return e
	}
	e.sniff = c.Sniffer != nil
	unicast, multicast := c.loopback()
	if packet.IsMulticast(frame) {
		e.wire, e.loop = true, multicast
		return e
	}
	e.loop = unicast && c.front.IsLocal(MAC(frame))
	e.wire = !e.loop
	return e
}

// SendFromHost sends a frame of the netdev that a TIR's Sink stands for.
func (c *Card) SendFromHost(frame []byte) {
	c.Counters.Port.FromHost++
	c.transmit(frame, nil)
}

// transmit sends a frame of a queue, or with nil of the host.
func (c *Card) transmit(frame []byte, sender *SQ) {
	frame = pad(frame, &c.sentRunt)
	member := c.sendingPort(sender)
	e := c.switchFrame(frame, 1, member.port.Up)
	if e.wire {
		member.writeToWire(frame)
	}
	if !e.loop && !e.sniff {
		return
	}
	a := arrival{frame: frame, outer: packet.Parse(frame), sender: sender, fromHost: sender == nil}
	var root *FlowTable
	if e.loop {
		c.Counters.Port.LoopedBack++
		root = c.Root
	}
	c.deliver(&a, c.steer(&a, c.Sniffer, root))
}

// pad returns frame, or if it is a runt a copy of the least size.
func pad(frame []byte, runt *[packet.MinFrame]byte) []byte {
	if len(frame) >= packet.MinFrame {
		return frame
	}
	clear(runt[copy(runt[:], frame):])
	return runt[:]
}
