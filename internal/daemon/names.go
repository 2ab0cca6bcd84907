package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// claimPatiently waits a moment for a seat that is claimed and does not answer, as while
// a command looks at its files.
func claimPatiently(seat store.Seat) (*store.Claim, error) {
	const patience = 250 * time.Millisecond
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		claim, err := seat.Claim()
		if !errors.Is(err, store.ErrRunning) {
			return claim, err
		} else if time.Since(start) > patience {
			return nil, nameTaken{err}
		}
	}
}

// nameTaken adds control.ErrExists to an error without changing its text.
type nameTaken struct{ error }

func (e nameTaken) Unwrap() []error { return []error{e.error, control.ErrExists} }

// withName starts a NIC while its name is claimed. A daemon that has no seat yet keeps
// that claim. Otherwise the record holds the name from then on, which saves a descriptor.
func (l *launcher) withName(name string, take func(store.Seat) (*store.Claim, error), start func() (*runningNIC, error)) (*runningNIC, error) {
	if held := l.seat.claim.Load(); held != nil && held.Name == name {
		return start()
	}
	claim, err := take(store.SeatOf(l.dir, name))
	if err != nil {
		return nil, err
	}
	var n *runningNIC
	if l.nics.named(name) != nil {
		err = fmt.Errorf("a NIC named %q %w: remove it with `rdmatap down %s`, or choose another --name", name, control.ErrExists, quote.ForShell(name))
	} else {
		n, err = start()
	}
	if n != nil && l.seat.claim.CompareAndSwap(nil, claim) {
		return n, nil
	}
	if err := claim.Release(); err != nil { // A lock that is left does no harm.
		l.log().Warn("cannot remove the lock", zap.String("name", name), zap.Error(err))
	}
	return n, err
}

// errPassOver says that a default name is not the one to use.
var errPassOver = errors.New("the name does not suit")

// startUnnamed restarts a stopped NIC that the command may mean, or else takes the first free default name.
func (l *launcher) startUnnamed(p plan) (*runningNIC, error) {
	try := func(name string, start func(plan) (*runningNIC, error)) (*runningNIC, error) {
		p.Spec.Name = name
		n, err := l.withName(name, store.Seat.Claim, func() (*runningNIC, error) { return start(p) })
		if errors.Is(err, store.ErrRunning) || errors.Is(err, control.ErrExists) {
			return nil, errPassOver
		}
		return n, err
	}
	stopped, confined, err := l.formerDefaults(p)
	if err != nil {
		return nil, err
	}
	for _, name := range stopped {
		if n, err := try(name, l.resumeIfLeft); !errors.Is(err, errPassOver) {
			return n, err
		}
	}
	for _, name := range confined {
		if n, err := try(name, l.startIfFree); !errors.Is(err, errPassOver) {
			return n, err
		}
	}
	for name := range nic.DefaultNames() {
		if l.nics.named(name) != nil {
			continue
		}
		if n, err := try(name, l.startIfFree); !errors.Is(err, errPassOver) {
			return n, err
		}
	}
	return nil, nic.ErrNoDefaultName
}

// formerDefaults lists the NICs of this port with a default name that `up` without a name may mean.
//
// With --persist it restarts one that is stopped. First come those whose TAP is in the namespace
// asked for. Without --netns those elsewhere follow, so that the start is refused with their
// TAP's place. confined are those that have left only their confinement, for this tenant.
func (l *launcher) formerDefaults(p plan) (stopped, confined []string, err error) {
	if !p.own {
		return nil, nil, nil
	}
	records, err := store.List(l.dir)
	var elsewhere []string
	finder := l.taps()
	for _, record := range records {
		if record.Served || record.EndsWithDaemon() || record.Parent != p.port.Interface || !nic.IsDefaultName(record.Name) {
			continue
		}
		if p.isForTenantOf(record) {
			confined = append(confined, record.Name)
		}
		if !p.Spec.Persist {
			continue
		}
		switch left, err := finder.Locate(record); {
		case err != nil:
			return nil, nil, err
		case left == nil:
		case left.Is(p.Spec.Namespace):
			stopped = append(stopped, record.Name)
		case p.Spec.Namespace == "":
			elsewhere = append(elsewhere, record.Name)
		}
	}
	return append(stopped, elsewhere...), confined, err
}

func (l *launcher) resumeIfLeft(p plan) (*runningNIC, error) {
	former, left, err := l.findFormer(p.Spec)
	if err != nil || left == nil {
		return nil, cmp.Or(err, errPassOver)
	}
	return l.resume(p, *former, *left)
}

func (l *launcher) startIfFree(p plan) (*runningNIC, error) {
	record, err := store.Read(l.dir, p.Spec.Name)
	_, namespaceErr := namespace.Given(record.Settings.Namespace).ID()
	awaitsAnother := record.LeavesConfinement() && namespaceErr == nil && !p.isForTenantOf(record)
	// A name that `serve` has recorded counts as taken, without a search for its TAP.
	if record.Served || awaitsAnother || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errPassOver
	}
	former, left, err := l.findFormer(p.Spec)
	if err != nil || left != nil {
		return nil, cmp.Or(err, errPassOver)
	}
	// With --ifname, a link that is in the way would be so under any default name.
	if p.Spec.IfName != "" {
		return l.startAnew(p, former)
	}
	p.origin.Ownership = endpoint.OwnershipOfDefaultName(p.Spec.Persist)
	n, err := l.startAnew(p, former)
	if endpoint.IsTaken(err) {
		return nil, errPassOver
	}
	return n, err
}
