package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// start starts the NIC that `up` or `add` asks for. A failure leaves all as it was.
func (l *launcher) start(r request) (*runningNIC, error) {
	if err := r.Spec.Validate(); err != nil {
		return nil, err
	}
	port, err := findPort(l.engine.Find, r.Spec.Parent)
	if err != nil {
		return nil, err
	}
	p := plan{request: r, port: port}
	if r.Spec.Name == "" {
		return l.startUnnamed(p)
	}
	return l.withName(r.Spec.Name, claimPatiently, func() (*runningNIC, error) {
		former, left, err := l.findFormer(r.Spec)
		if err != nil {
			return nil, err
		} else if left != nil {
			return l.resume(p, *former, *left)
		}
		return l.startAnew(p, former)
	})
}

// findFormer returns the record that an earlier run has left under a name, if there is
// one, and its TAP if that still exists.
func (l *launcher) findFormer(s nic.Spec) (*store.Record, *store.Whereabouts, error) {
	record, err := store.Read(l.dir, s.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, nil
	// In another namespace the TAP's tenant may have renamed it.
	case errors.Is(err, store.ErrLaterRelease), err != nil && (s.Namespace != "" || l.taps().LookUp(s.Link(), "") != nil):
		return nil, nil, fmt.Errorf("%w; so it is unknown how the TAP was confined: delete that file to go on with only these flags, "+
			"or choose another --name", err)
	case err != nil:
		l.log().Warn("ignoring a record", zap.String("name", s.Name), zap.Error(err))
		return nil, nil, store.Forget(l.dir, s.Name)
	case record.Declared:
		return nil, nil, fmt.Errorf("a NIC named %q %w, and is declared in a file: remove it there, or choose another --name", s.Name, control.ErrExists)
	case record.EndsWithDaemon():
		return nil, nil, store.Forget(l.dir, s.Name)
	}
	left, err := l.taps().Locate(record)
	return &record, left, err
}

// resume starts a NIC on the TAP that an earlier run has left. It refuses to make a second one beside that.
func (l *launcher) resume(p plan, former store.Record, left store.Whereabouts) (*runningNIC, error) {
	switch name := former.Name; {
	case former.Served:
		return nil, fmt.Errorf("a NIC named %q %w, as a NIC of `rdmatap serve`: remove it with `rdmatap down %s`, or choose another --name",
			name, control.ErrExists, quote.ForShell(name))
	case !left.Is(p.Spec.Namespace), p.Spec.IsSocket():
		return nil, tapElsewhere(former, left)
	}
	p.confineAs(former, l.log())
	// The TAP keeps the addresses that a command leaves out, and so does its guard.
	known := former.Settings
	known.KnownAddresses, known.KnownGateways = slices.Concat(known.KnownAddresses, known.Addresses), slices.Concat(known.KnownGateways, known.Gateways)
	p.keepKnown(known)
	p.continueFrom(former, left, p.Spec.Namespace)
	given := &p.origin.Former
	if !left.Is(given.Namespace) { // A move has taken all that it was given.
		*given, p.origin.Applied = nic.Spec{}, nic.Applied{}
	}
	// A TAP persists for the sake of its addresses and routes, so a command that names none
	// leaves them to its user.
	*given = given.With(nic.Spec{}, slices.DeleteFunc([]nic.Key{nic.KeyAddresses, nic.KeyGateways}, func(key nic.Key) bool {
		return p.Spec.Says(key, p.Named)
	}))
	return l.launchAndRun(p)
}

// continueFrom points a plan at a TAP that an earlier run has left in a namespace.
func (p *plan) continueFrom(former store.Record, left store.Whereabouts, namespace string) {
	p.record, p.state, p.resumed = former, inSync, true
	p.origin.Left = &engine.Left{Link: left.Link, Namespace: namespace}
	p.origin.Former, p.origin.Applied = former.Given()
	if former.Mark == 0 || former.Transient {
		p.record.Mark, p.record.Transient, p.state = cmp.Or(former.Mark, tap.NewMark()), false, inDoubt
	}
}

// startAnew starts a NIC under a name whose former TAP, if it had one, is gone.
func (l *launcher) startAnew(p plan, former *store.Record) (*runningNIC, error) {
	s := p.Spec
	if err := l.checkSocketPath(s, func(store.Record) bool { return false }); err != nil {
		return nil, err
	}
	record := store.Record{
		Name: s.Name, Parent: p.port.Interface, Link: s.Link(), Mark: tap.NewMark(), Transient: !s.Persist && (!s.IsSocket() || !l.role.bringsBack),
		Served: l.role.bringsBack, Owner: p.owner, Applied: new(nic.Applied),
	}
	record.Home, _ = namespace.Home()                       // An unknown one only widens a search.
	record.Namespace, _ = namespace.Given(s.Namespace).ID() // Opening the TAP reports what is wrong with it.
	if idle := l.taps().LookUp(record.Link, s.Namespace); idle != nil && idle.Mark != 0 {
		if other, taken := store.RecordOf(l.dir, *idle); taken {
			return nil, nic.Cure(fmt.Errorf("%w: %q is the TAP of the NIC %q", endpoint.ErrNameTaken, record.Link, other.Name), nic.KeyIfName, "")
		}
		record.Mark = idle.Mark // Its record has been lost.
	}
	if former != nil {
		former.RemoveStaleSocket()
		_ = former.Reservation.Free(l.dir, s.Name) // It would count only while the name is claimed.
		if p.isForTenantOf(*former) {
			p.confineAs(*former, l.log())
		}
		if former.Settings.IsConfined() {
			p.replaced = former
		}
	}
	if p.unmade != nil {
		record.Declared, record.PutIn, p.replaced = true, record.Namespace, p.unmade
	}
	record.Settings = p.Spec
	p.record, p.state = record, inDoubt
	return l.launchAndRun(p)
}

// isForTenantOf reports whether a new TAP is for the confined user of one that has ended with
// a crash, or that its tenant has deleted. What counts is where that one was put: its tenant
// may have moved it, and the number of a namespace gets reused.
func (p *plan) isForTenantOf(former store.Record) bool {
	was, err := namespace.Given(former.Settings.Namespace).ID()
	now, _ := namespace.Given(p.Spec.Namespace).ID()
	samePlace := former.Settings.Namespace == p.Spec.Namespace || err == nil && was == now
	samePort := former.Reservation.Port == portKey(p.port) || former.Parent == p.port.Interface
	return samePlace && samePort && former.LeavesConfinement()
}

func tapElsewhere(record store.Record, left store.Whereabouts) error {
	given, reachable := left.Setting()
	record.Settings.Namespace = given
	cure := "use it again with `" + record.Command() + "`"
	switch {
	case !reachable:
		record.Settings.Namespace = "NAME"
		cure = "name that namespace with `ip netns attach NAME PID` and use it again with `" + record.Command() + "`"
	case !left.Home && left.Name == "":
		cure += " (`ip netns attach NAME PID` gives that namespace a lasting name)"
	}
	return fmt.Errorf("the persistent TAP of %q still exists, as %s: %s, remove it with `rdmatap down %s`, or choose another --name",
		record.Name, left, cure, quote.ForShell(record.Name))
}
