package rig

import (
	"encoding/json"
	"os/exec"
	"slices"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
)

// Daemon is a running `rdmatap up`, or one NIC and the `rdmatap serve` that has
// it. If the process still runs when the test ends, it gets SIGTERM and must
// exit with 0.
type Daemon struct {
	*Process
	Name string

	served, persists bool
}

// Up starts the usual daemon, with further flags, and waits for its carrier.
// It makes [TAP] with [TAPMAC] and, unless the rig is quiet, the addresses
// [TAPIP] and [TAPIPv6].
func (r *Rig) Up(flags ...string) *Daemon {
	r.t.Helper()
	usual := []string{"--mac", TAPMAC}
	if !r.quiet {
		usual = append(usual, "--addr", TAPIP+"/24", "--addr", TAPIPv6+"/64")
	}
	d := r.UpNamed(TAP, slices.Concat(usual, flags)...)
	if s := d.Status(); !s.Foreign {
		r.AwaitCarrier(r.Host, TAP, true)
	}
	return d
}

// UpNamed starts a daemon on mlx0 with no flags but its name and those given,
// and waits until it answers.
func (r *Rig) UpNamed(name string, flags ...string) *Daemon {
	r.t.Helper()
	return r.UpThrough(r.Command, name, flags...)
}

// UpThrough is [Rig.UpNamed] with another way to prepare the daemon's command.
func (r *Rig) UpThrough(command func(args ...string) *exec.Cmd, name string, flags ...string) *Daemon {
	r.t.Helper()
	if r.Served() {
		return r.add(name, command, flags)
	}
	return r.Launch(name, command(upArguments(name, flags)...))
}

// UpAlone is [Rig.UpNamed] with `rdmatap up`, in a served rig too.
func (r *Rig) UpAlone(name string, flags ...string) *Daemon {
	r.t.Helper()
	return r.Launch(name, r.Command(upArguments(name, flags)...))
}

func upArguments(name string, flags []string) []string {
	return slices.Concat([]string{"up", simctl.HostLink, "--name", name}, flags)
}

// Launch starts any command that runs the daemon called name, and waits until
// that answers.
func (r *Rig) Launch(name string, cmd *exec.Cmd) *Daemon {
	r.t.Helper()
	d := &Daemon{Process: r.Spawn(cmd), Name: name}
	r.Eventually(name+" to answer", func() bool {
		if !d.Running() {
			r.t.Fatalf("%s ended at its start", name)
		}
		return d.Output() != "" && r.CLI("show", name).Code == 0
	})
	r.stopAtEnd(name, d.Process)
	return d
}

func (r *Rig) stopAtEnd(name string, p *Process) {
	r.t.Cleanup(func() {
		if p.Running() {
			if code := p.Stop(); code != 0 {
				r.t.Errorf("%s exited with %d at SIGTERM", name, code)
			}
		}
	})
}

// Named returns an instance to ask by its name, whichever process has it.
func (r *Rig) Named(name string) *Daemon { return &Daemon{Process: &Process{rig: r}, Name: name} }

// Status is what `rdmatap show NAME --json` prints.
type Status struct {
	bridge.Status
	Goroutines int    `json:"goroutines"`
	HeapBytes  uint64 `json:"heap_bytes"`
}

// Status asks the daemon.
func (d *Daemon) Status() Status {
	d.rig.t.Helper()
	return ask[Status](d, "show")
}

// Stats asks the daemon.
func (d *Daemon) Stats() Stats {
	d.rig.t.Helper()
	return Stats{ask[bridge.Stats](d, "stats")}
}

func ask[T any](d *Daemon, command string) (answer T) {
	d.rig.t.Helper()
	result := d.rig.CLI(command, d.Name, "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &answer); result.Code != 0 || err != nil {
		d.rig.t.Fatalf("rdmatap %s %s: %v: %+v", command, d.Name, err, result)
	}
	return answer
}

// Stats is what `rdmatap stats NAME --json` prints.
type Stats struct{ bridge.Stats }

// Rx sums the queues.
func (s Stats) Rx() bridge.DirectionStats {
	return s.sum(func(q bridge.QueueStats) bridge.DirectionStats { return q.Rx })
}

// Tx sums the queues.
func (s Stats) Tx() bridge.DirectionStats {
	return s.sum(func(q bridge.QueueStats) bridge.DirectionStats { return q.Tx })
}

// sum leaves out the reasons for which nothing was dropped.
func (s Stats) sum(direction func(bridge.QueueStats) bridge.DirectionStats) bridge.DirectionStats {
	total := bridge.DirectionStats{Drops: map[string]uint64{}}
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
