package nic

// BondPorts is how many ports a bond has.
const BondPorts = 2

// Bond joins the ports of one card's two functions. Its source is core/lag/lag.c
// and mlx5_eth_lag_init in Linux's mlx5 drivers.
//
// Loopback is no part of it: each function has its own switch and its own list.
type Bond struct {
	// Members must share a lock.
	Members [BondPorts]*Card
	// Remap gives, for each affinity, the member whose port sends.
	Remap [BondPorts]int
	// SharedSteering starts the frames of both ports at the first member's root
	// table. That includes a backup port's: Linux drops those only in switchdev mode.
	SharedSteering bool
}

// Affinity is the wish of a send queue for a port of a bond.
type Affinity struct {
	// Port indexes Bond.Remap.
	Port int
	// Strict keeps to the port of the queue's own function, as LACP needs.
	Strict bool
}

// ShareLock makes c a further function of first's card, so that a frame can pass
// from one to the other. It must come before any other use of c.
func (c *Card) ShareLock(first *Card) { c.Mutex = first.Mutex }

// sendingPort returns the member by whose port a queue's frames leave.
func (c *Card) sendingPort(q *SQ) *Card {
	if c.Bond == nil || q == nil || q.Affinity == nil || q.Affinity.Strict {
		return c
	}
	return c.Bond.Members[c.Bond.Remap[q.Affinity.Port]]
}

// wireRoot returns the table at which the frames of c's port start.
func (c *Card) wireRoot() *FlowTable {
	if c.Bond == nil || !c.Bond.SharedSteering {
		return c.Root
	}
	return c.Bond.Members[0].Root
}

// afterMiss returns where a frame of c's goes on from a table.
func (c *Card) afterMiss(table *FlowTable) *FlowTable {
	if !table.Demultiplexes || c.Bond == nil || c == c.Bond.Members[0] {
		return table.Miss
	}
	// A frame that has hit an entry and come this far was copied. No public source
	// says that it still knows its port.
	if len(c.route.matched) > 0 && !c.Config.Lenient.CopiesKeepPort {
		return table.Miss
	}
	return c.Root
}

// receiveAnywhere is receive for a queue that may be the other member's.
func (c *Card) receiveAnywhere(t *target, a *arrival) {
	if c.Bond == nil || t.tir.card == c {
		c.receive(t, a)
		return
	}
	other := t.tir.card
	other.receive(t, a)
	other.flushRuns()
	other.Wake()
}
