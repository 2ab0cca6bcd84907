package rig

import (
	"context"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Status is what `rdmatap show NAME --json` prints.
type Status = control.Status

// Refusal is an item of its refusals.
type Refusal = nic.Refusal

// Status asks the daemon over its control socket, as `rdmatap show` does. Tests
// poll it, and starting that command each time would cost more than all the rest.
func (d *Daemon) Status() Status {
	d.rig.t.Helper()
	status, err := d.tryStatus()
	d.rig.Must(err)
	return status
}

func (d *Daemon) tryStatus() (Status, error) {
	return d.rig.ControlDir().Show(context.Background(), d.Name)
}

// NICs returns what `rdmatap show --json` lists, running or stopped.
func (r *Rig) NICs() []Status {
	r.t.Helper()
	return Decode[[]Status](r.t, r.MustCLI("show", "--json"))
}

// HasProblem reports whether the daemon shows a problem with all the words.
func (d *Daemon) HasProblem(words ...string) bool {
	d.rig.t.Helper()
	return slices.ContainsFunc(d.Status().Problems, func(problem string) bool { return HasAll(problem, words...) })
}

// AwaitProblem waits until the daemon shows a problem with all the words.
func (d *Daemon) AwaitProblem(words ...string) {
	d.rig.t.Helper()
	d.rig.Eventually(fmt.Sprintf("a problem with %q", words), func() bool { return d.HasProblem(words...) })
}

// AwaitNoProblem waits until the daemon shows no problem with all the words or,
// without words, none at all.
func (d *Daemon) AwaitNoProblem(words ...string) {
	d.rig.t.Helper()
	d.rig.Eventually(fmt.Sprintf("the end of the problems with %q", words), func() bool { return !d.HasProblem(words...) })
}

// Stats asks the daemon over its control socket, as `rdmatap stats` does.
func (d *Daemon) Stats() Stats {
	d.rig.t.Helper()
	stats, err := d.rig.ControlDir().Stats(context.Background(), d.Name)
	d.rig.Must(err)
	return Stats{stats.Stats}
}

// Stats is what `rdmatap stats NAME --json` prints.
type Stats struct{ nic.Stats }

// Rx sums the queues.
func (s Stats) Rx() nic.DirectionStats {
	return s.sum(func(q nic.QueueStats) nic.DirectionStats { return q.Rx })
}

// Tx sums the queues.
func (s Stats) Tx() nic.DirectionStats {
	return s.sum(func(q nic.QueueStats) nic.DirectionStats { return q.Tx })
}

// sum leaves out the reasons for which nothing was dropped.
func (s Stats) sum(direction func(nic.QueueStats) nic.DirectionStats) nic.DirectionStats {
	total := nic.DirectionStats{Drops: map[string]uint64{}}
	for _, queue := range s.Queues {
		d := direction(queue)
		total.Frames += d.Frames
		total.Bytes += d.Bytes
		total.LargeFrames += d.LargeFrames
		total.LargeSegments += d.LargeSegments
		for reason, count := range d.Drops {
			if count != 0 {
				total.Drops[reason] += count
			}
		}
	}
	return total
}
