package loop

import (
	"sync"
	"sync/atomic"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Stats is a reading of a NIC's counters. bridge.Stats describes them.
type Stats struct {
	Queues             []QueueStats
	Recoveries         Recoveries
	OutOfBuffer        uint64
	OutOfBufferUnknown bool
	TAPDropped         uint64
}

// QueueStats is one queue's part of [Stats].
type QueueStats struct{ Rx, Tx pump.Totals }

// Recoveries has the fields of bridge.Recoveries.
type Recoveries struct {
	SendResets, ReceiveResets, WatchdogResets uint64
	Rebuilds, Reopens                         uint64
}

// counters holds everything that a NIC has counted. The totals survive when its
// queues are replaced, or change in number.
type counters struct {
	rebuilds, reopens atomic.Uint64

	mu sync.Mutex
	// queues has a list for each queue. The first entry is the one that its tasks
	// write. The rest belong to queues that no longer exist, and are added to it.
	queues [][]*pump.Counters
	// earlier holds the totals of the process that this NIC took over from, and
	// inherited that process's counters for each queue.
	earlier   Stats
	inherited []*pump.Counters
	// These are the drops from before this NIC's time, which are subtracted.
	cardDropsBefore, tapDroppedBefore uint64

	// tapMu is held during readings, which are slow.
	tapMu       sync.Mutex
	ring, qdisc growth
}

func (c *counters) start(n *NIC) { c.cardDropsBefore, _ = n.port.cardDrops.read() }

// of returns the counters that a queue writes, or new ones for a queue that is to come.
func (c *counters) of(queue int) *pump.Counters {
	c.mu.Lock()
	defer c.mu.Unlock()
	if queue < len(c.queues) {
		return c.queues[queue][0]
	}
	return new(pump.Counters)
}

// use changes the number of queues. The counts of those that go are added to those
// that stay, so that no total ever falls.
func (c *counters) use(queues []pump.Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.queues); i < len(queues); i++ {
		c.queues = append(c.queues, []*pump.Counters{queues[i].Counters})
	}
	for i := len(queues); i < len(c.queues); i++ {
		c.queues[i%len(queues)] = append(c.queues[i%len(queues)], c.queues[i]...)
	}
	c.queues = c.queues[:len(queues)]
}

// Carry makes the counters go on from a predecessor's. A later call replaces the reading.
func (n *NIC) Carry(earlier Stats) {
	c := &n.counters
	// The predecessor's totals include the card's and the kernel's drops up to now.
	cardDrops, _ := n.port.cardDrops.read()
	tapDropped := c.tapDropped(n)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.earlier, c.cardDropsBefore, c.tapDroppedBefore = earlier, cardDrops, tapDropped
	for i, queue := range earlier.Queues {
		if i == len(c.inherited) {
			c.inherited = append(c.inherited, new(pump.Counters))
			heir := &c.queues[i%len(c.queues)]
			*heir = append(*heir, c.inherited[i])
		}
		c.inherited[i].Set(queue.Rx, queue.Tx)
	}
}

// sums returns this process's drops by reason, and its received frames.
func (c *counters) sums() (drops [pump.Drops]uint64, received uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, queue := range c.queues {
		received += queue[0].Received()
		for drop := range pump.Drops {
			drops[drop] += queue[0].Dropped(drop)
		}
	}
	return drops, received
}

// Stats reads the counters. It disturbs neither the workers nor the loop.
func (n *NIC) Stats() Stats {
	c := &n.counters
	cardDrops, known := n.port.cardDrops.read()
	tapDropped := c.tapDropped(n)

	c.mu.Lock()
	defer c.mu.Unlock()
	stats := Stats{
		Queues:      make([]QueueStats, len(c.queues)),
		Recoveries:  c.earlier.Recoveries,
		OutOfBuffer: c.earlier.OutOfBuffer + cardDrops - min(c.cardDropsBefore, cardDrops), OutOfBufferUnknown: !known,
		TAPDropped: c.earlier.TAPDropped + tapDropped - min(c.tapDroppedBefore, tapDropped),
	}
	stats.Recoveries.Rebuilds += c.rebuilds.Load()
	stats.Recoveries.Reopens += c.reopens.Load()
	for i, queue := range c.queues {
		for _, part := range queue {
			part.AddTo(&stats.Queues[i].Rx, &stats.Queues[i].Tx)
			stats.Recoveries.SendResets += part.SendResets.Load()
			stats.Recoveries.ReceiveResets += part.ReceiveResets.Load()
			stats.Recoveries.WatchdogResets += part.WatchdogResets.Load()
		}
	}
	return stats
}

// tapDropped returns the kernel's drops on the TAP since the first call.
func (c *counters) tapDropped(n *NIC) uint64 {
	c.tapMu.Lock()
	defer c.tapMu.Unlock()
	if link, err := n.watch.Read(); err == nil && !link.Gone {
		c.ring.update(link.TxDropped, nil)
		c.qdisc.update(n.tap.QdiscDrops())
	}
	return c.ring.total + c.qdisc.total
}

// growth measures the increase of a counter of the kernel or the card, which may
// restart from zero at any time.
type growth struct {
	last, total uint64
	known       bool
}

// update takes a reading, unless it failed, and returns the growth so far.
func (g *growth) update(now uint64, err error) uint64 {
	if err != nil {
		return g.total
	}
	if now < g.last {
		g.last = 0
	}
	if g.known {
		g.total += now - g.last
	}
	g.last, g.known = now, true
	return g.total
}

// cardDrops follows a port's count of frames that found no receive buffer.
type cardDrops struct {
	// warned is the total at the last warning. Only the loop uses it.
	warned uint64

	mu       sync.Mutex
	location mlx5.Location
	growth   growth
}

func (d *cardDrops) follow(location mlx5.Location) {
	d.mu.Lock()
	d.location = location
	d.mu.Unlock()
	d.read()
}

// read returns the growth so far, and whether the counter could be read.
func (d *cardDrops) read() (total uint64, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, err := d.location.OutOfBuffer()
	return d.growth.update(now, err), err == nil
}
