package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/loop"
	"github.com/rdmatap/rdmatap/internal/setting"
	"github.com/rdmatap/rdmatap/mlx5"
)

// MaxGroupSize is the most bridges in one [Group].
const MaxGroupSize = loop.MaxNICs

// GroupConfig describes a [Group]. The zero value asks for the defaults.
type GroupConfig struct {
	// Workers is the number of threads that move frames, up to [mlx5.MaxQueues].
	// The default is one for each of CPUs or else for each CPU, and at most 4.
	Workers int
	// CPUs, BusyPoll and Logger are as in [Config].
	CPUs     []int
	BusyPoll bool
	Logger   *zap.Logger
}

// Group runs many bridges, on any ports, with a few shared workers and one
// control loop. Each keeps receive rings and rules of its own, so a flood at one
// overflows only its ring. Send rings belong to the workers. Multicast comes in
// once for each port, and frames between two bridges go from TAP to TAP.
//
// Its methods are safe for concurrent use.
type Group struct {
	loop    *loop.Loop
	workers int
}

// NewGroup starts a group without bridges.
func NewGroup(config GroupConfig) (*Group, error) {
	if config.Workers < 0 || config.Workers > mlx5.MaxQueues {
		return nil, fmt.Errorf("%d workers: use 1 to %d", config.Workers, mlx5.MaxQueues)
	}
	if err := validateCPUs(config.CPUs); err != nil {
		return nil, err
	}
	workers := loop.Workers{CPUs: config.CPUs, BusyPoll: config.BusyPoll}
	if err := workers.Check(); err != nil {
		return nil, err
	}
	const usualWorkers = 4
	count := cmp.Or(config.Workers, min(len(config.CPUs), mlx5.MaxQueues), min(runtime.NumCPU(), usualWorkers))
	l, err := loop.Start(count, workers, config.Logger)
	if err != nil {
		return nil, err
	}
	return &Group{loop: l, workers: count}, nil
}

// Workers is the number of the group's workers. GOMAXPROCS should be above it.
func (g *Group) Workers() int { return g.workers }

// Open is like the function [Open], for a bridge in the group. Its default is one
// queue of [mlx5.MinQueueSize] frames, and without a Logger it uses the group's.
//
// The send rings of a port are shared. They are as long as any bridge on it
// asks, and use [mlx5.ModeVerbs] only if all ask for that.
func (g *Group) Open(config Config) (*Bridge, error) {
	config, err := forGroup(config)
	if err != nil {
		return nil, err
	}
	from, err := prepare(config)
	if err != nil {
		return nil, err
	}
	b, err := open(g.loop, config, from)
	if err == nil {
		b.group = g
	}
	return b, err
}

// forGroup fills in a group's defaults, and refuses what only the group can set.
func forGroup(config Config) (Config, error) {
	shared := errors.New("a NIC in a group has no workers of its own: give the group that setting")
	if len(config.CPUs) != 0 {
		return config, setting.Cure(shared, setting.CPUs, "")
	}
	if config.BusyPoll {
		return config, setting.Cure(shared, setting.BusyPoll, "")
	}
	config.Port.Queues = cmp.Or(config.Port.Queues, 1)
	config.Port.RxQueueSize = cmp.Or(config.Port.RxQueueSize, mlx5.MinQueueSize)
	return config, nil
}

// StuckFor is [Bridge.StuckFor] for the whole group.
func (g *Group) StuckFor() time.Duration { return g.loop.StuckFor() }

// Close closes all the group's bridges, and ends its threads.
func (g *Group) Close() error { return g.loop.Close() }
