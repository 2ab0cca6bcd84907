package daemon

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/doctor"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// runningNIC is a running NIC with its files in the run directory.
type runningNIC struct {
	engine.NIC
	name    string
	entry   *entry
	roster  *roster
	explain func(error, nic.Spec) error
	log     *zap.Logger
	// level is the same as daemonLevel for a NIC of the command line.
	level, daemonLevel zap.AtomicLevel
	// own is set for a NIC of the command line, and resumed if an earlier run left its TAP.
	own, resumed bool
	// settle gives the record what the NIC was launched with.
	settle func(*store.Record)

	handedOver atomic.Bool
	// launchedAs has the names by which the engine knows the port and the namespace. A file may give the record others.
	launchedAs nic.Spec
	// pending is what its file asks for, until the restorer has tried that. unmet then points to the outcome.
	pending atomic.Pointer[liveChange]
	unmet   atomic.Pointer[error]

	// changing is held through each change of the settings, and through the end.
	changing sync.Mutex
}

// levelOf reads a log level that has been validated. The default is info.
func levelOf(name string) zapcore.Level {
	level, _ := zapcore.ParseLevel(name)
	return level
}

func (n *runningNIC) setLevel(s nic.Spec, named []nic.Key) {
	if s.LogLevel != "" {
		n.level.SetLevel(levelOf(s.LogLevel))
	} else if slices.Contains(named, nic.KeyLogLevel) {
		n.level.SetLevel(n.daemonLevel.Level())
	}
}

// Status adds the daemon's own problem to the engine's.
func (n *runningNIC) Status() nic.Status {
	s := n.NIC.Status()
	if err := n.whyUnmet(); err != nil {
		s.Problems = append(slices.Clip(s.Problems), "it is not as its file declares it: "+err.Error())
	}
	return s
}

func (n *runningNIC) whyUnmet() error {
	if err := n.unmet.Load(); err != nil {
		return *err
	}
	return nil
}

// storeAsLaunched makes the files of the name this NIC's, once its TAP has its settings.
func (n *runningNIC) storeAsLaunched() error {
	n.entry.become(inDoubt)
	err := n.entry.update(func(r *store.Record) {
		n.settle(r)
		n.observe(r)
	})
	return errors.Join(err, n.entry.settleReservation())
}

// observe brings a record up to date with the TAP.
func (n *runningNIC) observe(r *store.Record) {
	s := n.Status()
	r.Parent, r.Link, r.MAC, r.Namespace = s.Parent, s.Link, s.MAC, namespace.ID(s.Namespace)
	r.Transient, r.Applied, r.Standing = !s.Persistent && !r.IsStoredSocket(), new(n.Applied()), n.Standing()
	if !r.Marked && s.Persistent {
		found := n.entry.taps().LookUp(s.Link, r.Settings.Namespace)
		r.Marked = found != nil && found.Mark == r.Mark
	}
}

func (n *runningNIC) warnUnrecorded(err error) {
	n.log.Warn("a restart may not find the TAP", zap.Error(err))
}

func (n *runningNIC) warnOfDeadLink() {
	if s := n.Status(); !s.Carrier {
		if link := doctor.Link(s.Parent); link.Verdict != doctor.OK {
			n.log.Warn(link.Text)
		}
	}
}

// run makes the NIC answer to its name, and follows it until it ends.
func (n *runningNIC) run() {
	n.roster.add(n)
	go func() {
		for complained := false; ; {
			select {
			case <-n.Changed():
				// During a change the record would get half of it.
				n.changing.Lock()
				err := n.entry.update(n.observe)
				n.changing.Unlock()
				if err != nil && !complained {
					n.warnUnrecorded(err)
				}
				complained = err != nil
				n.roster.tell(n.roster.summary())
			case <-n.Done():
				n.changing.Lock()
				defer n.changing.Unlock()
				if n.entry.isOurs() {
					n.roster.drop(n)
				}
				return
			}
		}
	}()
}

func (n *runningNIC) hasEnded(patience time.Duration) bool {
	select {
	case <-n.Done():
		return true
	default:
	}
	select {
	case <-n.Done():
		return true
	case <-time.After(patience):
		return false
	}
}

// set changes the named settings, and stores them. A failure changes nothing.
func (n *runningNIC) set(wish control.Wish) error {
	if err := nic.CheckLive(wish.Named); err != nil {
		return err
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	record := n.entry.get()
	before, wanted := record.Settings, record.Settings
	// What a plugin has given stays for as long as its container.
	for given, known := range knownKeys {
		if slices.Contains(wish.Named, given) && record.Owner == (control.Owner{}) {
			wanted = wanted.With(nic.Spec{}, []nic.Key{known})
		}
	}
	wanted = wanted.With(wish.Spec, wish.Named)
	keep := func(s nic.Spec) error {
		return n.entry.update(func(r *store.Record) {
			r.Settings = s
			n.observe(r)
		})
	}
	if err := n.Change(wanted.WithFixed(n.launchedAs), wish.Named, func() error { return keep(wanted) }); err != nil {
		_ = keep(before) // If the file cannot be written, it has these still.
		return n.explain(err, wanted)
	}
	n.setLevel(wanted, wish.Named)
	n.log.Info("settings changed", zap.Any("changed", wish.Named))
	return nil
}

// remove ends the NIC and deletes its TAP, unless the user made that.
func (n *runningNIC) remove() error {
	n.changing.Lock()
	defer n.changing.Unlock()
	defer n.roster.drop(n)
	if n.hasEnded(0) {
		// The TAP may still exist. The client looks for it, as for a stopped NIC.
		return control.NotRunning(n.name)
	}
	if err := n.Remove(); err != nil {
		return err
	}
	return n.entry.forget()
}

// undoStart ends a NIC that nobody has heard of, and leaves the name as the start found it.
func (n *runningNIC) undoStart() error {
	if n.resumed {
		return n.close()
	}
	return errors.Join(n.Remove(), n.entry.undo())
}

// close ends the NIC, and leaves its record only if a later run needs it.
func (n *runningNIC) close() error {
	n.changing.Lock()
	defer n.changing.Unlock()
	byItself := n.hasEnded(0)
	err := n.Close()
	err = errors.Join(err, n.entry.update(n.observe))
	s, record := n.Status(), n.entry.get()
	if record.IsStoredSocket() {
		return err
	}
	confined := record.Settings.IsConfined()
	gone := byItself && n.entry.isOurs() && (!s.Persistent || n.tapIsGone(record))
	// A tenant must not get rid of its confinement by deleting its TAP.
	if _, namespaceErr := namespace.Given(record.Settings.Namespace).ID(); gone && confined && s.Foreign && namespaceErr == nil {
		return errors.Join(err, n.entry.keepOnlyConfinement())
	}
	// A TAP that the user made, and that is still as it was, is found by its name.
	foundByName := !record.Settings.Persist && !n.resumed && !s.Foreign && s.Link == s.Name && !confined
	if !s.Persistent || foundByName || gone {
		return errors.Join(err, n.entry.forget())
	}
	return err
}

// tapIsGone reports whether a record's TAP no longer exists. If that is unclear it
// returns false, since a stale record does no harm.
func (n *runningNIC) tapIsGone(record store.Record) bool {
	// A namespace that only this process kept alive takes a moment to die.
	const patience = 500 * time.Millisecond
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		left, err := n.entry.taps().Locate(record)
		if err != nil || left == nil {
			return err == nil
		}
		if _, reachable := left.Setting(); reachable || time.Since(start) > patience {
			return false
		}
	}
}
