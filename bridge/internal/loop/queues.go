package loop

import (
	"cmp"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// reader is the task that empties one queue of the TAP, and its worker.
type reader struct {
	*pump.Reader
	thread *thread
}

// replaceQueues makes new queues with a filter. The old ones keep their rules
// until the new ones have theirs, and are then drained, so no frame is lost.
// While both have the same rules, each gets a copy of every frame. After an
// error the old ones are as they were.
func (n *NIC) replaceQueues(maxFrame int, filter mlx5.Filter) error {
	fresh, err := n.openQueues(maxFrame)
	if err != nil {
		return fmt.Errorf("make new queues: %w", err)
	}
	count := fresh.port.Features().Queues
	queues := n.pumpQueues(count)
	ring := func(hardware *pump.Hardware, scratch *pump.Scratch) *pump.Ring {
		return pump.NewRing(hardware, scratch, queues[hardware.Index])
	}
	fresh.makeTasks(ring, n.wake)
	start := fresh.start
	if n.phase == opening { // frames wait in the rings until the TAP is up
		start = fresh.port.Steer
	}
	if err := start(n.ownPart(filter)); err != nil {
		n.loop.retire(fresh, toNobody, n.noteStuck)
		return fmt.Errorf("steer to new queues: %w", err)
	}

	old := n.queues
	n.queues, n.recovery.fits = fresh, maxFrame
	n.counters.use(queues)
	n.noteInstalled(filter)
	if fresh.base == nil {
		err = n.port.useBase(fresh)
	} else {
		err = n.startReaders()
	}
	if err != nil {
		fresh.workerErr.Store(&err)
	}
	if old != nil {
		n.loop.retire(old, toSuccessor, n.noteStuck)
	}
	return err
}

// openQueues makes a base with workers of its own or, in a group, a branch.
func (n *NIC) openQueues(maxFrame int) (*queueSet, error) {
	p, config := n.port, n.config.Port
	config.MaxFrame, config.Queues = maxFrame, cmp.Or(config.Queues, n.defaultQueues)
	if n.loop.shared() {
		if p.base == nil || p.base.failed {
			return nil, errNoBase
		}
		var cpus []int
		for i := 0; i < config.Queues && len(n.loop.poolWorkers.CPUs) != 0; i++ {
			cpus = append(cpus, n.loop.poolWorkers.cpuOf(n.workerOf(i)))
		}
		config.CPUs = mlx5.NewCPUList(cpus...)
		opened, err := p.base.port.Branch(config)
		if err != nil {
			return nil, err
		}
		set := newQueueSet(opened, p.base, n.log)
		for i := range opened.Features().Queues {
			set.threads = append(set.threads, p.base.threads[n.workerOf(i)])
		}
		return set, nil
	}

	if cpus := n.config.Workers.CPUs; len(cpus) != 0 {
		config.CPUs = mlx5.NewCPUList(cpus...)
	}
	opened, err := p.openBase(config)
	if err != nil {
		return nil, err
	}
	set := newQueueSet(opened, nil, n.log)
	set.ownThreads = true
	set.threads, err = n.loop.threads.start(opened.Features().Queues, n.config.Workers)
	if err != nil && len(n.config.Workers.CPUs) != 0 { // a CPU may have gone offline
		n.log.Failure("running unpinned", err)
		set.threads, err = n.loop.threads.start(opened.Features().Queues, Workers{BusyPoll: n.config.Workers.BusyPoll})
	}
	if err != nil {
		n.loop.retire(set, toNobody, n.noteStuck)
		return nil, err
	}
	return set, nil
}

var errNoBase = errors.New("the port's shared queues are not running")

// workerOf says which of the base's workers has a queue.
func (n *NIC) workerOf(queue int) int { return (n.firstWorker + queue) % len(n.port.base.threads) }

// pumpQueues describes count queues for the data path. If the TAP has fewer, several
// share one of the TAP's.
func (n *NIC) pumpQueues(count int) []pump.Queue {
	taps := n.tap.Queues()
	queues := make([]pump.Queue, count)
	for i := range queues {
		queues[i] = pump.Queue{NIC: n.pump, Index: i, TAP: taps[i%len(taps)], Counters: n.counters.of(i)}
	}
	return queues
}

// ownPart returns the part of a filter that the NIC's own rules must pass. In a
// group, multicast comes through the port's base, except for a NIC that keeps the
// FCS, which the base does not.
func (n *NIC) ownPart(filter mlx5.Filter) mlx5.Filter {
	filter.Multicast = filter.Multicast && n.hasOwnMulticast()
	return filter
}

func (n *NIC) hasOwnMulticast() bool { return !n.loop.shared() || n.config.Port.KeepFCS }

func (n *NIC) steer(filter mlx5.Filter) error {
	if err := n.queues.port.Steer(n.ownPart(filter)); err != nil {
		n.rulesInDoubt = true
		return err
	}
	n.noteInstalled(filter)
	return nil
}

// noteInstalled records the rules that the NIC's queues have, also for its siblings.
func (n *NIC) noteInstalled(filter mlx5.Filter) {
	if n.queues != nil && !policy.SameFilter(filter, n.installed) {
		n.log.Debug("the rules changed", func() []zap.Field { return []zap.Field{zap.Strings("rules", n.queues.port.Rules())} })
	}
	n.installed, n.rulesInDoubt, n.member = filter, false, nil
	if n.queues != nil && n.phase != opening {
		n.member = &pump.Member{Queues: n.pumpQueues(len(n.queues.rings)), Filter: filter, VLAN: n.config.Port.VLAN, OwnMulticast: n.hasOwnMulticast()}
	}
	n.port.updateSwitch()
}

// startReaders has every queue of the TAP read into a send ring of the port's
// base, in place of any earlier readers.
func (n *NIC) startReaders() error {
	n.stopReaders()
	base := n.port.base
	if n.queues == nil || base == nil {
		return nil
	}
	queues := n.pumpQueues(len(n.queues.rings))
	for i, tapQueue := range n.tap.Queues() {
		if i == len(n.pacers) {
			n.pacers = append(n.pacers, new(pump.Pacer))
		}
		queue, index := queues[i%len(queues)], n.workerOf(i%len(queues))
		queue.TAP = tapQueue
		t := base.threads[index]
		r := reader{pump.NewReader(queue, n.pacers[i], base.senders[index], t.scratch, &n.port.siblings), t}
		if err := t.Add(r.Reader); err != nil {
			return err
		}
		n.readers = append(n.readers, r)
	}
	return nil
}

func (n *NIC) stopReaders() {
	for _, r := range n.readers {
		r.thread.Remove(r.Reader, func() {})
	}
	n.readers = nil
}

// dropQueues leaves the NIC without queues or rules. The result, which is nil if
// it had none, says how their destruction ended.
func (n *NIC) dropQueues(successor retirement) <-chan error {
	old := n.queues
	if old == nil {
		return nil
	}
	n.stopReaders()
	n.queues = nil
	if n.port.base == old {
		n.port.base = nil
	}
	n.noteInstalled(mlx5.Filter{})
	return n.loop.retire(old, successor, n.noteStuck)
}

func (n *NIC) noteStuck(err error) {
	n.log.Failure("a verbs call does not return", err)
	n.stuck.Store(&err)
	n.wake()
}
