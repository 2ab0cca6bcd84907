package daemon

import (
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/log/logqueue"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// launcher starts NICs. It is safe for concurrent use.
type launcher struct {
	role   *Role
	dir    control.Dir
	seat   *seat
	engine engine.Engine
	nics   *roster
	taps   func() Finder
	// logger lets every level through, and level is the daemon's.
	logger *zap.Logger
	level  zap.AtomicLevel
	// freeMemory gives the garbage of a start back to the system. It would otherwise
	// stay resident, since moving frames causes no collection.
	freeMemory *time.Timer
}

// request asks for a NIC.
type request struct {
	control.Wish
	owner control.Owner
	// own is set for a NIC of the command line.
	own bool
	// unmade is the record of a declared NIC that is to get a TAP.
	unmade *store.Record
}

// plan is a request, and all that has been found out for it.
type plan struct {
	request
	port mlx5.Location
	// record describes the TAP as it is now, or as it is about to be made, and state says
	// whether that is what its file has.
	record store.Record
	state  entryState
	origin engine.Origin
	// replaced is that of the entry.
	replaced *store.Record
	// resumed is set if an earlier run has left the TAP.
	resumed bool
}

// confineAs keeps the confinement of an earlier run that the request says nothing of.
func (p *plan) confineAs(former store.Record, log *zap.Logger) {
	confined, kept := p.Spec.ConfinedAs(former.Settings, p.Named)
	if p.Spec = confined; len(kept.Flags()) != 0 {
		log.Warn("keeping the confinement of the last run, until a command names other values: "+strings.Join(kept.Flags(), " "), zap.String("name", p.Spec.Name))
	}
	if len(former.Settings.Allow) != 0 && !p.Spec.Says(nic.KeyAllow, p.Named) {
		allowed := nic.Spec{Allow: former.Settings.Allow}
		log.Warn("this command no longer allows what the last run did: "+strings.Join(allowed.Flags(), " "), zap.String("name", p.Spec.Name))
	}
}

// knownKeys has the setting that each of two replaces.
var knownKeys = map[nic.Key]nic.Key{nic.KeyAddresses: nic.KeyKnownAddresses, nic.KeyGateways: nic.KeyKnownGateways}

// keepKnown takes on the known addresses and gateways of an earlier run, unless the request names its own.
func (p *plan) keepKnown(former nic.Spec) {
	for given, known := range knownKeys {
		if !p.Spec.Says(given, p.Named) {
			p.Spec = p.Spec.With(former, []nic.Key{known})
		}
	}
}

func (l *launcher) log() *zap.Logger { return logqueue.WithLevel(l.logger, l.level) }

// launch is the one way in which the daemon starts a NIC: on a new TAP, on one that an
// earlier run has left, or on one that another process offers. The caller has claimed the
// name. The NIC moves frames when this returns, but is neither stored nor listed yet.
func (l *launcher) launch(p plan) (*runningNIC, error) {
	n := &runningNIC{name: p.Spec.Name, roster: l.nics, explain: l.explain, level: l.level, daemonLevel: l.level, own: p.own, resumed: p.resumed, launchedAs: p.Spec}
	if !p.own {
		n.level = zap.NewAtomicLevelAt(l.level.Level())
	}
	n.setLevel(p.Spec, nil)
	logger := logqueue.WithLevel(l.logger, n.level)
	n.log = logger.With(zap.String("name", n.name))
	n.entry = &entry{
		dir: l.dir, name: n.name, port: portKey(p.port), sharesMAC: p.Spec.IsSocket(), checkIntact: l.seat.checkIntact, taps: l.taps,
		record: p.record, replaced: p.replaced,
	}
	n.entry.become(p.state)
	n.settle = func(r *store.Record) {
		r.Settings, r.SettingsLost, r.Pending, r.Served, r.Owner = p.Spec, false, nil, l.role.bringsBack, p.owner
	}
	// The record is there before the TAP is made or marked, so that kill -9 at any moment
	// leaves no TAP that nothing finds.
	err := n.entry.update(func(*store.Record) {})
	if err != nil {
		return nil, err
	}
	p.origin.Mark, p.origin.Upgrade, p.origin.Registry, p.origin.Logger = p.record.Mark, store.UpgradeTAP, n.entry, logger
	p.origin.Routers = p.record.Standing.Routers
	if n.NIC, err = l.engine.Launch(p.Spec, p.origin); err != nil {
		n.entry.freeUnrecorded()
		if err = l.explain(err, p.Spec); !p.resumed {
			err = errors.Join(err, n.entry.undo())
		}
		return nil, err
	}
	l.freeMemory.Reset(time.Second)
	return n, nil
}

// launchAndRun is launch for a NIC that is this process's from the start.
func (l *launcher) launchAndRun(p plan) (*runningNIC, error) {
	// Its carrier and its log show it before it is listed, so a client that has seen those is told to wait.
	defer l.nics.expect(p.Spec.Name)()
	n, err := l.launch(p)
	if err != nil {
		return nil, err
	}
	if err := n.storeAsLaunched(); err != nil && p.resumed {
		n.warnUnrecorded(err)
	} else if err != nil {
		return nil, errors.Join(err, n.undoStart())
	}
	n.run()
	return n, nil
}
