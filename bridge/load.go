package bridge

import (
	"time"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// addBusy adds the busy time of each of a crew's workers to that of its number.
func (c *crew) addBusy(totals []time.Duration) []time.Duration {
	for i, t := range c.threads {
		if i == len(totals) {
			totals = append(totals, 0)
		}
		totals[i] += t.Busy()
	}
	return totals
}

// load has an entry for each worker. A worker goes on from the time of those that had its
// number before, in this process or in the one that it took over from.
func (c *crews) load() []nic.WorkerStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	var busy []time.Duration
	for _, running := range c.running {
		busy = running.addBusy(busy)
	}
	if len(busy) == 0 { // as while the device is gone
		busy = make([]time.Duration, len(c.ended))
	}
	load := make([]nic.WorkerStats, len(busy))
	for i := range load {
		if i < len(c.ended) {
			busy[i] += c.ended[i]
		}
		if i < len(c.earlier) {
			load[i] = c.earlier[i]
		}
		load[i].BusySeconds += busy[i].Seconds()
	}
	return load
}

// Workers implements [engine.Engine].
func (h host) Workers() []nic.WorkerStats { return h.crews.load() }

// CarryWorkers implements [engine.Engine].
func (h host) CarryWorkers(earlier []nic.WorkerStats) {
	h.crews.mu.Lock()
	defer h.crews.mu.Unlock()
	h.crews.earlier = earlier
}
