// Package daemon is the life cycle of named NICs: naming, starting, changing, bringing
// back and removing them, and handing them to another process. `rdmatap up` and `rdmatap
// serve` are one daemon in two roles. Start reading at [Run].
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/metrics"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/killswitch"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/log/logqueue"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Process describes a daemon.
type Process struct {
	Role    Role
	Dir     control.Dir
	Version string
	// NewLogger is given a value of --log-format. Its logger must let every
	// level through: the daemon applies the levels.
	NewLogger func(format string) *zap.Logger
	// Replace takes over from the running daemon, if there is one.
	Replace bool
	// Ready is called once all answers, with the NICs of the command line.
	Ready func([]control.Status) error
	// Unwanted, if set, is closed when whoever waits for Ready has been interrupted. That ends
	// the start like a signal, but not a daemon that has taken over by then.
	Unwanted <-chan struct{}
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
	// KillSwitch is killswitch.Arm, and Patience how long a hand-over waits for the other side's word.
	KillSwitch func() (trigger *os.File, disarm func(), err error)
	Patience   time.Duration
	// FreeMemory is debug.FreeOSMemory.
	FreeMemory func()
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
	// isReady stays false if the start has been interrupted.
	isReady bool
}

// ErrAbandoned marks the error of a [Run] that has left work behind, which only the process's exit ends.
var ErrAbandoned = errors.New("leaving the rest of the clean-up to the kernel")

// Run runs a daemon until ctx is done, a NIC of its command line ends, or another
// process takes over.
func Run(ctx context.Context, p Process) (err error) {
	p.useTheMachine()
	starting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		select {
		case <-p.Unwanted:
			giveUp()
		case <-starting.Done():
		}
	}()
	var s *successor
	var claim *store.Claim
	if p.Replace && p.Role.seat != nil {
		if s, claim, err = p.approach(starting); err != nil {
			return err
		}
	}
	logger, logQueue := logqueue.Wrap(p.NewLogger(p.Role.flags.Settings.LogFormat))
	defer logQueue.Flush()
	d := newDaemon(p, logger, logQueue.Lost)
	d.seat.claim.Store(claim)
	if s == nil {
		return d.run(ctx, starting, nil)
	}

	// A successor that hangs in a call must not keep the TAPs.
	result := make(chan error, 1)
	go func() { result <- d.run(ctx, starting, s) }()
	select {
	case err := <-result:
		return err
	case <-s.predecessor.refused:
	}
	select {
	case err := <-result:
		return err
	case <-time.After(s.predecessor.patience.cleanUp()):
		return fmt.Errorf("%w (%w)", s.predecessor.refusal, ErrAbandoned)
	}
}

// useTheMachine fills in what the World leaves out.
func (p *Process) useTheMachine() {
	if p.FreeMemory == nil {
		p.FreeMemory = debug.FreeOSMemory
	}
	if p.TAPs == nil {
		p.TAPs = func() Finder { return store.NewFinder(p.Dir) }
	}
	if p.Dial == nil {
		p.Dial = store.Seat.Dial
	}
	if p.KillSwitch == nil {
		p.KillSwitch = killswitch.Arm
	}
	p.Patience = cmp.Or(p.Patience, usualPatience.silence())
}

// run is given a context that ends the start alone, and any hand-over that has begun.
func (d *daemon) run(ctx, starting context.Context, s *successor) (err error) {
	defer func() { err = errors.Join(err, d.seat.release()) }()
	d.launcher.engine, err = bridge.NewEngine(engine.Options{
		Profile: d.Role.profile(), Logger: d.log, Cure: nic.FlagFor, Threads: makeRoomForWorkers, Card: d.Card, Endpoints: d.Endpoints,
		Census: func(port mlx5.Location) engine.Census { return store.NewCensus(d.Dir, portKey(port)) },
	})
	if err != nil {
		if s != nil {
			s.leave(err)
		}
		return err
	}
	defer func() {
		if err := d.launcher.engine.Close(); err != nil {
			d.log.Warn("not all of the card's resources were released", zap.Error(err))
		}
	}()
	if s != nil {
		if err := d.checkConfig(); err != nil {
			s.leave(err)
			return err
		}
	}
	again, err := d.start(ctx, starting, s)
	if err != nil {
		return err
	} else if !d.isReady {
		return d.stop()
	}
	for {
		select {
		case to := <-d.handler.applicants:
			if gone, err := d.handOver(to); gone {
				return err
			}
			again = time.After(0)
		case a := <-d.handler.applications:
			again = d.answer(ctx, a, again)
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

func newDaemon(p Process, logger *zap.Logger, lostLogLines func() uint64) *daemon {
	level := zap.NewAtomicLevelAt(levelOf(p.Role.flags.Settings.LogLevel))
	d := &daemon{Process: p, log: logqueue.WithLevel(logger, level)}
	d.systemd = newNotifier(d.log)
	d.nics = newRoster(d.systemd.update)
	d.seat = &seat{dir: p.Dir, log: d.log, metricsAddress: p.Role.flags.Settings.Metrics}
	d.launcher = &launcher{
		role: &d.Role, dir: p.Dir, seat: d.seat, nics: d.nics, taps: p.TAPs, logger: logger, level: level,
		freeMemory: time.AfterFunc(time.Hour, p.FreeMemory),
	}
	d.restorer = &restorer{launcher: d.launcher, log: d.log, progress: d.systemd.progress, broughtBack: func() { d.handler.starting.Store(false) }}
	d.handler = &handler{
		launcher: d.launcher, changed: pace.NewWakeup(), applicants: make(chan applicant), applications: make(chan *application),
		version: p.Version, started: time.Now(), lostLogLines: lostLogLines,
	}
	d.seat.handle = d.handler.handle
	d.seat.metrics = metrics.Source{NICs: d.readings, Applied: d.isApplied, LostLogLines: lostLogLines, Version: p.Version}
	d.seat.metrics.Workers = func() []nic.WorkerStats { return d.launcher.engine.Workers() }
	return d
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
func (d *daemon) start(ctx, starting context.Context, s *successor) (again <-chan time.Time, err error) {
	d.handler.starting.Store(true)
	store.ReserveRecordedMACs(d.Dir, d.launcher.portKeyOf)
	if kept := d.Role.inherited(); len(kept) != 0 {
		d.log.Info("keeping the running daemon's " + strings.Join(kept, " "))
	}
	var fresh []*runningNIC
	if s != nil {
		s.daemon = d
		err, starting = s.takeOver(starting), ctx
	} else {
		if d.Replace {
			d.log.Info("there is no daemon to replace; starting afresh")
		}
		fresh, err = d.startAfresh()
	}
	if err == nil {
		// By now the socket answers. `down` counts on that while a stored TAP is being opened.
		again = d.applyConfig(starting)
		d.handler.starting.Store(false)
		err = d.ready(starting)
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
	s := d.Role.flags.Settings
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
		d.log.Info("serving", zap.Int("nics", len(d.nics.all())), zap.Int("workers", d.Role.profile().Workers))
	}
	if d.isReady = ctx.Err() == nil; d.isReady {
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
