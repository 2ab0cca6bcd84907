package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/internal/log/logqueue"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// slowSteps is how many NICs may be making or deleting their TAPs at once. Each blocks
// a thread, and the kernel takes them one at a time anyway.
const slowSteps = 3

// GroupConfig describes a [Group]. The zero value asks for the defaults.
type GroupConfig struct {
	// Workers is the number of threads that move frames, up to 64. The default is one
	// for each of CPUs or else for each CPU, and at most 4.
	Workers int
	// CPUs and BusyPoll are as in [Config]. A group refuses them in that of a NIC.
	CPUs     []int
	BusyPoll bool
	// Logger may be nil. The group never waits for it, and drops lines if it must.
	Logger *zap.Logger
}

// Group runs up to 1,024 NICs, on any ports, with a few shared workers and one control
// loop. Each keeps receive rings and rules of its own, so a flood at one overflows only
// its ring. Send rings belong to the workers. Multicast comes in once for each port, and
// frames between two NICs go from TAP to TAP.
//
// Its methods are safe for concurrent use.
type Group struct {
	options engine.Options
	loop    *loop
	crews   crews
	ports   ports
	slow    chan struct{} // a semaphore
	// cleanUps undo the start, last to first.
	cleanUps []func()
	shutDown func()

	mu sync.Mutex
	// open has every NIC from the start of its opening to the end of its release.
	open    map[*Bridge]bool
	closing bool
}

// NewGroup starts a group without NICs.
func NewGroup(config GroupConfig) (*Group, error) {
	if config.Workers < 0 || config.Workers > nic.MaxQueues {
		return nil, fmt.Errorf("%d workers: use 1 to %d", config.Workers, nic.MaxQueues)
	}
	logger, queue := logqueue.Wrap(cmp.Or(config.Logger, zap.NewNop()))
	g, err := newGroup(engine.Options{Profile: engine.ForMany(config.Workers, slices.Clone(config.CPUs), config.BusyPoll), Logger: logger})
	if err == nil {
		g.cleanUps = slices.Insert(g.cleanUps, 0, queue.Flush)
	}
	return g, err
}

func newGroup(options engine.Options) (_ *Group, err error) {
	if err := checkCPUs(options.CPUs); err != nil {
		return nil, err
	}
	options.Logger = cmp.Or(options.Logger, zap.NewNop())
	g := &Group{slow: make(chan struct{}, slowSteps), open: map[*Bridge]bool{}}
	if options.Card == nil || options.Endpoints == nil {
		monitor, err := netlinkwatch.New()
		if err != nil {
			return nil, err
		}
		keeper := routing.NewKeeper()
		options.Card, options.Endpoints = card.ConnectX(monitor), tap.Opener(monitor, keeper)
		g.cleanUps = append(g.cleanUps, keeper.Close, monitor.Close)
	}
	g.options, g.loop = options, newLoop()
	g.crews.announce, g.crews.loopHeart = options.Threads, &g.loop.heart
	g.ports = ports{options: options, loop: g.loop, crews: &g.crews}
	g.shutDown = sync.OnceFunc(func() {
		for _, cleanUp := range slices.Backward(g.cleanUps) {
			cleanUp()
		}
	})
	// Shared workers run from the start, and whether or not a NIC needs them.
	if options.Workers != 0 {
		shared, err := g.crews.hold(crewShape{options.Workers, options.CPUs, options.BusyPoll})
		if err != nil {
			g.shutDown()
			return nil, err
		}
		g.cleanUps = append(g.cleanUps, func() { g.crews.release(shared) })
	}
	go g.loop.run(g.ports.tick)
	g.cleanUps = append(g.cleanUps, g.loop.close, func() { _ = g.loop.call(g.ports.close) })
	return g, nil
}

// Open makes a NIC that has a group to itself. It has a worker for each of its queues,
// and by default two of those with 1,024 frames each. It logs nothing.
//
// Open makes or adopts the TAP, sets it up and connects it to the port. After an error
// nothing is left behind, and an adopted TAP has been changed only if the error is
// about one of its own settings.
func Open(config Config) (*Bridge, error) {
	g, err := newGroup(engine.Options{Profile: engine.ForOne()})
	if err != nil {
		return nil, err
	}
	b, err := g.openByAnyName(config, g.shutDown)
	if err != nil {
		g.shutDown()
	}
	return b, err
}

// Open is like the function [Open], for a NIC in the group. Its default is one queue of 256 frames.
//
// The send rings of a port are shared. They are as long as any NIC on it asks, and are
// driven through libibverbs only if all ask for that.
func (g *Group) Open(config Config) (*Bridge, error) { return g.openByAnyName(config, nil) }

// openByAnyName tries the default names if the Config has none. ended, if set, is called last in the NIC's end.
func (g *Group) openByAnyName(config Config, ended func()) (*Bridge, error) {
	if err := refuseDaemonSettings(config); err != nil {
		return nil, err
	}
	if config.Name = cmp.Or(config.Name, config.IfName); config.Name != "" {
		return g.launch(config, engine.Origin{}, ended)
	}
	origin := engine.Origin{Ownership: endpoint.OwnershipOfDefaultName(config.Persist)}
	for config.Name = range nic.DefaultNames() {
		if g.has(config.Name) {
			continue
		}
		if b, err := g.launch(config, origin, ended); !endpoint.IsTaken(err) {
			return b, err
		}
	}
	return nil, nic.ErrNoDefaultName
}

func refuseDaemonSettings(c Config) error {
	if c.Metrics != "" || c.LogLevel != "" || c.LogFormat != "" {
		return errors.New("only the rdmatap daemon takes Metrics, LogLevel and LogFormat: use Stats, and GroupConfig.Logger")
	}
	return nil
}

func (g *Group) has(name string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for b := range g.open {
		if b.name == name {
			return true
		}
	}
	return false
}

func (g *Group) admit(b *Bridge) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closing:
		return errors.New("the group has been closed")
	case len(g.open) >= g.options.MaxNICs:
		return fmt.Errorf("this process serves at most %d NICs: remove one first", g.options.MaxNICs)
	}
	g.open[b] = true
	return nil
}

func (g *Group) dismiss(b *Bridge) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, b)
}

// runSlowStep runs a step that blocks its thread in the kernel for long, once fewer
// than slowSteps others are running.
func (g *Group) runSlowStep(step func() error) error {
	g.slow <- struct{}{}
	defer func() { <-g.slow }()
	return step()
}

// Close closes all the group's NICs, and ends its threads.
func (g *Group) Close() (err error) {
	g.mu.Lock()
	g.closing = true
	nics := slices.Collect(maps.Keys(g.open))
	g.mu.Unlock()
	for _, b := range nics {
		b.end(closed)
	}
	for _, b := range nics {
		err = errors.Join(err, b.wait())
	}
	g.shutDown()
	return err
}
