package main

import (
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// change is what a NIC has done between two readings.
type change struct {
	elapsed time.Duration
	rx, tx  nic.DirectionStats
	drops   map[string]uint64
	// held is the share of the time in which a limit held the NIC back, in the direction that has more.
	held float64
}

func changeBetween(before, after nic.Stats, elapsed time.Duration) change {
	// A counter that goes on falls a little if its daemon dies in a hand-over.
	grown := func(before, now uint64) uint64 { return now - min(before, now) }
	from, to := total(before), total(after)
	restarted := !before.Since.Equal(after.Since)
	if before.Since.IsZero() || after.Since.IsZero() { // the last release does not tell
		restarted = to.Rx.Frames < from.Rx.Frames || to.Tx.Frames < from.Tx.Frames
	}
	if restarted { // All that it has counted came after the first reading.
		before, from = nic.Stats{Port: before.Port}, nic.QueueStats{}
	}
	c := change{elapsed: elapsed, rx: combine(from.Rx, to.Rx, grown), tx: combine(from.Tx, to.Tx, grown)}
	c.drops = dropsOf(c.rx, c.tx)
	c.drops["out_of_buffer"], c.drops["tap_dropped"] = grown(before.OutOfBuffer, after.OutOfBuffer), grown(before.TAPDropped, after.TAPDropped)
	if after.OutOfBufferUnknown && !before.Port.OutOfBufferUnknown && before.Port.Parent == after.Port.Parent { // they may be this NIC's
		c.drops["port_out_of_buffer"] = grown(before.Port.OutOfBuffer, after.Port.OutOfBuffer)
	}
	c.held = max(shareOf(elapsed, before.HeldBack.InSeconds, after.HeldBack.InSeconds), shareOf(elapsed, before.HeldBack.OutSeconds, after.HeldBack.OutSeconds))
	return c
}

func (c change) perSecond(count uint64) float64 {
	if c.elapsed == 0 {
		return 0
	}
	return float64(count) / c.elapsed.Seconds()
}

func (c change) dropped() (sum uint64) {
	for _, frames := range c.drops {
		sum += frames
	}
	return sum
}

func (c change) megabits(d nic.DirectionStats) float64 { return c.perSecond(d.Bytes) * 8 / 1e6 }

// shareOf is the part of the elapsed time by which a count of seconds has grown.
func shareOf(elapsed time.Duration, before, after float64) float64 {
	return min(max(after-before, 0)/elapsed.Seconds(), 1)
}

// loadsBetween has the busy share of each worker that is in both readings.
func loadsBetween(before, after []nic.WorkerStats, elapsed time.Duration) []float64 {
	loads := make([]float64, min(len(before), len(after)))
	for i := range loads {
		loads[i] = shareOf(elapsed, before[i].BusySeconds, after[i].BusySeconds)
	}
	return loads
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
