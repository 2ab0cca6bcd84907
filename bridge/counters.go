package bridge

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// counters owns everything that a NIC has counted. The totals survive when its queues
// are replaced, or change in number.
type counters struct {
	tap               endpoint.Frames
	card              cardDrops
	rebuilds, reopens atomic.Uint64
	// warned is what the loop has last looked at.
	warned sums

	mu sync.Mutex
	// queues has a list for each queue. The first entry is the one that its tasks
	// write. The rest belong to queues that no longer exist, and are added to it.
	queues [][]*pump.Counters
	// earlier holds the totals of the process that this NIC took over from, and
	// inherited that process's counters for each queue.
	earlier   nic.Stats
	inherited []*pump.Counters
	// tapDroppedBefore is the drops from before this NIC's time, which are subtracted.
	tapDroppedBefore uint64

	// tapMu is held during readings, which are slow.
	tapMu       sync.Mutex
	ring, qdisc growth
}

func newCounters(tap endpoint.Frames) *counters {
	c := &counters{tap: tap, earlier: nic.Stats{Since: time.Now().Round(0)}}
	c.readTAP() // drops from before we adopted the TAP are not ours to report
	return c
}

// recovered counts new queues that nobody asked for.
func (c *counters) recovered(afterLoss bool) {
	if afterLoss {
		c.reopens.Add(1)
	} else {
		c.rebuilds.Add(1)
	}
}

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

// carry makes the counters go on from a predecessor's. A later call replaces the reading.
func (c *counters) carry(earlier nic.Stats) {
	if earlier.Port == (nic.PortStats{}) { // the last release gave the port's count as the NIC's
		earlier.OutOfBuffer = 0
	}
	// The predecessor's totals include the kernel's drops up to now.
	tapDropped := c.readTAP()
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier.Since.IsZero() { // the last release did not tell
		earlier.Since = c.earlier.Since
	}
	c.earlier, c.tapDroppedBefore = earlier, tapDropped
	for i, queue := range earlier.Queues {
		if i == len(c.inherited) {
			c.inherited = append(c.inherited, new(pump.Counters))
			heir := &c.queues[i%len(c.queues)]
			*heir = append(*heir, c.inherited[i])
		}
		c.inherited[i].Set(queue.Rx, queue.Tx)
	}
}

// sums are this process's drops by reason, and its received frames.
type sums struct {
	drops    [pump.Drops]uint64
	received uint64
}

func (c *counters) sums() (s sums) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, queue := range c.queues {
		for _, part := range queue {
			if slices.Contains(c.inherited, part) {
				continue
			}
			s.received += part.Received()
			for drop := range pump.Drops {
				s.drops[drop] += part.Dropped(drop)
			}
		}
	}
	return s
}

func (c *counters) read(port nic.PortStats, limited *pump.NIC) nic.Stats {
	tapDropped := c.readTAP()
	heldIn, heldOut := limited.HeldBack()

	c.mu.Lock()
	defer c.mu.Unlock()
	stats := nic.Stats{
		Since:       c.earlier.Since,
		Queues:      make([]nic.QueueStats, len(c.queues)),
		Recoveries:  c.earlier.Recoveries,
		Filtered:    c.earlier.Filtered,
		OutOfBuffer: c.earlier.OutOfBuffer + c.card.outOfBuffer.Load(), OutOfBufferUnknown: c.card.uncounted.Load(), Port: port,
		TAPDropped: c.earlier.TAPDropped + tapDropped - min(c.tapDroppedBefore, tapDropped),
		HeldBack:   nic.HeldBack{InSeconds: c.earlier.HeldBack.InSeconds + heldIn.Seconds(), OutSeconds: c.earlier.HeldBack.OutSeconds + heldOut.Seconds()},
	}
	stats.Recoveries.Rebuilds += c.rebuilds.Load()
	stats.Recoveries.Reopens += c.reopens.Load()
	for i, queue := range c.queues {
		for _, part := range queue {
			part.AddTo(&stats.Queues[i].Rx, &stats.Queues[i].Tx)
			stats.Filtered += part.Filtered.Load()
			stats.Recoveries.SendResets += part.SendResets.Load()
			stats.Recoveries.ReceiveResets += part.ReceiveResets.Load()
			stats.Recoveries.WatchdogResets += part.WatchdogResets.Load()
		}
	}
	if len(stats.Queues) != 0 {
		stats.Queues[0].Rx.Drops[pump.DropTAPDown.String()] += c.card.tapDown.Load()
	}
	return stats
}

// readTAP returns the kernel's drops on the TAP since the first call.
func (c *counters) readTAP() uint64 {
	c.tapMu.Lock()
	defer c.tapMu.Unlock()
	ring, qdisc, err := c.tap.Dropped()
	c.ring.update(ring, err)
	c.qdisc.update(qdisc, err)
	return c.ring.total + c.qdisc.total
}

// growth measures the increase of a counter of the kernel, which may
// restart from zero at any time.
type growth struct {
	last, total uint64
	known       bool
}

// update takes a reading, unless it failed.
func (g *growth) update(now uint64, err error) {
	if err != nil {
		return
	}
	if now < g.last {
		g.last = 0
	}
	if g.known {
		g.total += now - g.last
	}
	g.last, g.known = now, true
}
