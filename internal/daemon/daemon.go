// Package daemon is the life cycle of named NICs: naming, starting, changing, bringing
// back and removing them, and handing them to another process. `rdmatap up` and `rdmatap
// serve` are one daemon in two roles. Start reading at [Run].
package daemon

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/metrics"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/log/logqueue"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Process describes a daemon.
type Process struct {
	Role    Role
	Dir     control.Dir
	Version string
	// Logger must let every level through: the daemon applies the levels.
	Logger *zap.Logger
	// Replace takes over from the running daemon, if there is one.
	Replace bool
	// Ready is called once all answers, with the NICs of the command line.
	Ready func([]control.Status) error
	World
}

// World is where a daemon meets the machine. The zero value is the real one.
type World struct {
	Card      card.Card
	Endpoints endpoint.Opener
	// TAPs starts a search for the TAPs of records.
	TAPs func() Finder
	// Dial reaches the daemon that is to be replaced.
	Dial func(store.Seat) (*control.Conn, error)
}

// Finder is a store.Finder.
type Finder interface {
	Locate(store.Record) (*store.Whereabouts, error)
	LookUp(link, namespace string) *store.Whereabouts
}

// daemon is the process. Its methods belong to the goroutine of [Run].
type daemon struct {
	Process
	log      *zap.Logger
	systemd  *notifier
	seat     *seat
	nics     *roster
	launcher *launcher
	restorer *restorer
	handler  *handler
}

// Run runs a daemon until ctx is done, a NIC of its command line ends, or another
// process takes over.
func Run(ctx context.Context, p Process) (err error) {
	logger, logQueue := logqueue.Wrap(p.Logger)
	defer logQueue.Flush()
	d, err := newDaemon(p, logger, logQueue.Lost)
	if err != nil {
		return err
	}
	defer func() {
		if err := d.launcher.engine.Close(); err != nil {
			d.log.Warn("not all of the card's resources were released", zap.Error(err))
		}
		err = errors.Join(err, d.seat.release())
	}()
	again, err := d.start(ctx)
	if err != nil {
		return err
	}
	for {
		select {
		case conn := <-d.handler.successors:
			if gone, err := (&predecessor{daemon: d, successor: partner{conn}}).handOver(); gone {
				return err
			}
			again = time.After(0)
		case <-d.nics.ownEnded:
			return d.stop()
		case <-d.nics.lost:
			// Namespaces tend to die in numbers, and one search serves them all.
			time.Sleep(50 * time.Millisecond)
			again = d.restorer.run(ctx)
		case <-again:
			again = d.restorer.run(ctx)
		case <-ctx.Done():
			return d.stop()
		}
	}
}

func newDaemon(p Process, logger *zap.Logger, lostLogLines func() uint64) (*daemon, error) {
	level := zap.NewAtomicLevelAt(levelOf(p.Role.settings.LogLevel))
	if p.TAPs == nil {
		p.TAPs = func() Finder { return store.NewFinder(p.Dir) }
	}
	if p.Dial == nil {
		p.Dial = store.Seat.Dial
	}
	d := &daemon{Process: p, log: logqueue.WithLevel(logger, level)}
	nics, err := bridge.NewEngine(engine.Options{
		Profile: p.Role.profile, Logger: d.log, Cure: nic.FlagFor, Threads: makeRoomForWorkers, Card: p.Card, Endpoints: p.Endpoints,
		Census: func(port mlx5.Location) engine.Census { return store.NewCensus(p.Dir, portKey(port)) },
	})
	if err != nil {
		return nil, err
	}
	d.systemd = newNotifier(d.log)
	d.nics = newRoster(d.systemd.update)
	d.seat = &seat{dir: p.Dir, log: d.log, metricsAddress: p.Role.settings.Metrics}
	d.launcher = &launcher{
		role: &d.Role, dir: p.Dir, seat: d.seat, engine: nics, nics: d.nics, taps: p.TAPs, logger: logger, level: level,
		freeMemory: time.AfterFunc(time.Hour, debug.FreeOSMemory),
	}
	d.restorer = &restorer{launcher: d.launcher, log: d.log}
	d.handler = &handler{
		launcher: d.launcher, successors: make(chan *control.Conn), version: p.Version, started: time.Now(), lostLogLines: lostLogLines,
	}
	d.seat.handle = d.handler.handle
	d.seat.metrics = metrics.Source{NICs: d.nics.readings, LostLogLines: lostLogLines, Version: p.Version}
	return d, nil
}

// makeRoomForWorkers gives each worker a processor to keep, and leaves two for the control
// loop and the sockets. More would only mean more threads for the garbage collector.
func makeRoomForWorkers(workers int) {
	if needed := workers + 2; os.Getenv("GOMAXPROCS") == "" || runtime.GOMAXPROCS(0) < needed {
		runtime.GOMAXPROCS(needed)
	}
}

// start brings the daemon to readiness. The channel is ready when some stored NICs
// deserve another try.
func (d *daemon) start(ctx context.Context) (again <-chan time.Time, err error) {
	d.handler.starting.Store(true)
	store.ReserveRecordedMACs(d.Dir, d.launcher.portKeyOf)
	tookOver := false
	if d.Replace && d.Role.seat != nil {
		if tookOver, err = d.replace(ctx); err != nil {
			return nil, err
		}
	}
	var fresh []*runningNIC
	if !tookOver {
		fresh, err = d.startAfresh()
	}
	if err == nil {
		// By now the socket answers. `down` counts on that while a stored TAP is being opened.
		again = d.restorer.run(ctx)
		d.handler.starting.Store(false)
		err = d.ready(ctx)
	}
	if err != nil {
		for _, n := range fresh {
			err = errors.Join(err, n.undoStart())
		}
		return nil, errors.Join(err, d.closeNICs())
	}
	return again, nil
}

// startAfresh takes the seat, starts the NICs of the command line, and answers.
func (d *daemon) startAfresh() (fresh []*runningNIC, err error) {
	if d.Role.seat != nil && d.seat.claim.Load() == nil {
		claim, err := claimPatiently(*d.Role.seat)
		if err != nil {
			return nil, err
		}
		d.seat.claim.Store(claim)
	}
	// An address that is in use should end the start before any TAP is made.
	if !d.metricsOnTAP() {
		if err := d.seat.listenForMetrics(false); err != nil {
			return nil, err
		}
	}
	for _, wish := range d.Role.own {
		n, err := d.launcher.start(request{Wish: wish, own: true})
		if err != nil {
			return fresh, err
		}
		fresh = append(fresh, n)
		n.warnOfDeadLink()
	}
	if err := d.seat.listenForMetrics(true); err != nil {
		return fresh, err
	}
	return fresh, d.seat.answer()
}

// metricsOnTAP reports whether the metrics' address is one that a TAP is yet to bring
// to this namespace.
func (d *daemon) metricsOnTAP() bool {
	s := d.Role.settings
	address, err := netip.ParseAddrPort(s.Metrics)
	isIt := func(p netip.Prefix) bool { return p.Addr() == address.Addr().WithZone("") }
	return err == nil && s.Namespace == "" && slices.ContainsFunc(s.Addresses, isIt)
}

// ready tells systemd and the caller that the start is over.
func (d *daemon) ready(ctx context.Context) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25) // By default the control loop's garbage would pile up to 4 MiB.
	}
	d.launcher.freeMemory.Reset(0)
	var own []control.Status
	for _, n := range d.nics.all() {
		if n.own {
			own = append(own, d.handler.status(n))
		}
	}
	if d.Role.bringsBack {
		d.log.Info("serving", zap.Int("nics", len(d.nics.all())), zap.Int("workers", d.Role.profile.Workers))
	}
	if ctx.Err() == nil {
		_ = d.log.Sync() // A detached daemon is about to let go of its log.
		if err := d.Ready(own); err != nil {
			return err
		}
	}
	d.systemd.ready(d.nics.summary(), d.launcher.engine.StuckFor)
	return nil
}

// stop leaves the persistent TAPs, without carrier, and their records.
func (d *daemon) stop() error {
	d.systemd.stopping()
	defer d.log.Info("down")
	return d.closeNICs()
}

func (d *daemon) closeNICs() error {
	d.handler.changes.Lock() // for good
	return forEach(d.nics.all(), (*runningNIC).close)
}
