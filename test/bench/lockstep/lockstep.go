// Package lockstep counts the instructions that TCP costs in an emulated guest
// with one CPU, whose clock QEMU advances by a nanosecond for each instruction.
//
// The card is a process of the host. Left to run freely, the size of each batch,
// and so its cost, would follow from how busy the host is. So the two ends take
// turns. In the far end's, the near end stands still until the card has done all
// that it was given. In the near end's, the far end stands still. Every contender
// thus finds the same bursts, and none of the far end's work lands on its clock.
package lockstep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// KernelArguments move the work of each interrupt to a thread, which has a clock and a
// priority. Threads of one priority change at each tick, and are never throttled.
const KernelArguments = "threadirqs sysctl.kernel.sched_rr_timeslice_ms=1 sysctl.kernel.sched_rt_runtime_us=-1"

// QEMUArguments make the guest's clock count instructions.
var QEMUArguments = []string{"-icount", "shift=0"}

// longestTurn is in the guest's time.
const longestTurn = 5 * time.Second

// Forwarder is the process between the card and the near end's link. The zero one is the kernel.
type Forwarder struct {
	PID int
	// Polls returns how often it has looked for work, of which all but a few were in vain.
	Polls func() (uint64, error)
	// HasConsole says that its main thread must run for Polls to answer.
	HasConsole bool
}

// Count is what the near end has run, in instructions.
type Count struct {
	// Forwarder includes its Polls, but not its Vhost thread.
	Forwarder, Vhost, Driver uint64
	// Socket is the application's reads or writes, with all that the kernel does in them.
	Socket uint64
	Polls  uint64
}

// Turns has the guest's threads take turns.
type Turns struct {
	Card      simctl.Client
	Forwarder Forwarder
	// Length is that of the near end's turn. It should be enough for a burst.
	Length time.Duration

	filler int
	farEnd []int
	socket uint64
	// kernelThreads are those of the near end that come and go only with the contender.
	kernelThreads []thread
	// empty is the cable's state when it was last empty.
	empty cable
	// watchdog ends the turns if they stand still.
	watchdog *time.Timer
}

func (t *Turns) roleOf(th thread) role {
	switch {
	case th.pid == t.filler:
		return filler
	case strings.HasPrefix(th.name, "vhost-"):
		return vhost
	case th.tid == t.Forwarder.PID && t.Forwarder.HasConsole:
		return console
	case th.pid == t.Forwarder.PID:
		return forwarder
	case strings.HasPrefix(th.name, "napi/"+simctl.FarLink):
		return farEnd
	case strings.Contains(th.name, "-mlx5_comp"), strings.HasPrefix(th.name, "napi/"+simctl.HostLink):
		return driver
	}
	return bystander
}

// During calls f in the far end's turn. Only f may count.
func (t *Turns) During(ctx context.Context, f func(context.Context) error) (err error) {
	spin := exec.Command("sh", "-c", "echo; while :; do :; done")
	process, err := traffic.Spawn(spin)
	if err != nil {
		return err
	}
	defer process.Kill()
	if err := traffic.Await(ctx, traffic.Patience, func() (bool, error) { return process.Output() != "", process.Err() }); err != nil {
		return err
	}
	t.filler = process.PID()
	usual, err := listThreads()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, restore(usual)) }()
	if err := t.rank(usual); err != nil {
		return err
	}
	// A thread that is kept from running may hold a lock that this process needs.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t.watchdog = time.AfterFunc(longestTurn, func() {
		cancel(fmt.Errorf("the far end's turn has lasted %v", longestTurn))
		process.Kill()
	})
	defer t.watchdog.Stop()
	return cmp.Or(f(ctx), context.Cause(ctx))
}

func (t *Turns) rank(threads []thread) (err error) {
	// This process must outrank a spinning one before that gets its priority.
	for _, th := range threads {
		if t.roleOf(th) == bystander && th.priority < priorities[bystander] {
			err = errors.Join(err, priorities[bystander].give(th.tid))
		}
	}
	// It may have started threads meanwhile.
	threads, listErr := listThreads()
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	t.farEnd, t.kernelThreads = nil, nil
	for _, th := range threads {
		r := t.roleOf(th)
		if r != bystander || th.priority < priorities[bystander] {
			err = errors.Join(err, priorities[r].give(th.tid))
		}
		switch r {
		case farEnd:
			t.farEnd = append(t.farEnd, th.tid)
		case vhost, driver:
			t.kernelThreads = append(t.kernelThreads, th)
		default:
		}
	}
	if t.farEnd == nil {
		return errors.New("the far end's link has no thread of its own")
	}
	return errors.Join(err, raisedFiller.give(t.filler), t.releaseFarEnd())
}

// restore gives each thread the priority that it had, and a new one none. Those
// that spin lose theirs first.
func restore(usual []thread) (err error) {
	had := map[int]priority{}
	for _, th := range usual {
		had[th.tid] = th.priority
	}
	// A thread that this process starts meanwhile inherits a priority, hence the third pass.
	for _, own := range []bool{false, true, true} {
		threads, listErr := listThreads()
		err = errors.Join(err, listErr)
		for _, th := range threads {
			if (th.pid == os.Getpid()) == own && th.priority != had[th.tid] {
				err = errors.Join(err, had[th.tid].give(th.tid))
			}
		}
	}
	return err
}

// nearTurn lets the near end run for its time. Then both ends stand still.
func (t *Turns) nearTurn() error {
	t.watchdog.Reset(longestTurn)
	err := errors.Join(priorities[farEnd].give(t.farEnd...), priorities[filler].give(t.filler))
	time.Sleep(t.Length)
	return errors.Join(err, raisedFiller.give(t.filler))
}

func (t *Turns) releaseFarEnd() error { return raisedFarEnd.give(t.farEnd...) }

// atSocket counts a call of the near end's application.
func (t *Turns) atSocket(call func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := ownInstructions()
	err := call()
	t.socket += ownInstructions() - before
	return err
}

// count returns what the near end runs during f.
func (t *Turns) count(f func() error) (c Count, err error) {
	// Asking for the polls costs the forwarder something, so it stays outside.
	pollsBefore, pollsErr := t.polls()
	before, err := t.clocks()
	if err := errors.Join(pollsErr, err); err != nil {
		return c, err
	}
	t.socket = 0
	if err := f(); err != nil {
		return c, err
	}
	after, err := t.clocks()
	pollsAfter, pollsErr := t.polls()
	ran := func(r role) uint64 { return after[r] - before[r] }
	return Count{
		Forwarder: ran(forwarder), Vhost: ran(vhost), Driver: ran(driver), Socket: t.socket, Polls: pollsAfter - pollsBefore,
	}, errors.Join(err, pollsErr)
}

func (t *Turns) polls() (uint64, error) {
	if t.Forwarder.PID == 0 {
		return 0, nil
	}
	return t.Forwarder.Polls()
}

func (t *Turns) clocks() (clocks map[role]uint64, err error) {
	clocks = map[role]uint64{}
	if t.Forwarder.PID != 0 {
		var cpu time.Duration
		cpu, err = traffic.ProcessCPU(t.Forwarder.PID)
		clocks[forwarder] = uint64(cpu)
	}
	for _, th := range t.kernelThreads {
		count, clockErr := th.instructions()
		clocks[t.roleOf(th)] += count
		if th.pid == t.Forwarder.PID { // From Linux 6.4, vhost's thread is one of its owner's.
			clocks[forwarder] -= count
		}
		err = errors.Join(err, clockErr)
	}
	return clocks, err
}

// Idle counts a turn without traffic.
func (t *Turns) Idle() (Count, error) { return t.count(t.nearTurn) }
