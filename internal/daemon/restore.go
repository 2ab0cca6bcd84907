package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

// A NIC that cannot be brought back is tried again after a pause that doubles.
// Looking for a port is cheap, so that pause stays short.
const (
	firstPause       = 250 * time.Millisecond
	longestPortPause = 2 * time.Second
	longestPause     = 30 * time.Second
	// remakePause follows the loss of a declared NIC's TAP.
	remakePause = time.Second
)

// restoreFailure says why a stored NIC does not run, and when to try again.
type restoreFailure struct {
	cause error
	pause time.Duration
	// retry is zero for a record that cannot be read, which waiting does not cure.
	retry time.Time
	// logged is the reason that has been logged last.
	logged string
}

var (
	// errOutOfReach is the cure for a TAP in a namespace that no path leads to. A
	// namespace that is dying looks like that for a moment.
	errOutOfReach = errors.New("name that with `ip netns attach`")
	errTAPLost    = errors.New("it has just lost its TAP or namespace")
	errUnusable   = errors.New("remove it with `rdmatap down`, and add the NIC again")
)

// restorer brings back the stored NICs whose TAPs still exist, makes the declared ones
// that have none, and forgets the others.
type restorer struct {
	*launcher
	log *zap.Logger
	// progress is called after each NIC, and broughtBack once those that have a TAP have been tried.
	progress, broughtBack func()

	// These serve one pass, which searches the machine and looks each parent up at most once.
	mu     sync.Mutex
	finder Finder
	ports  *portFinder
}

// run makes one pass. The channel is ready when some NICs deserve another.
func (r *restorer) run(ctx context.Context) (again <-chan time.Time) {
	if !r.role.bringsBack {
		return nil
	}
	names, err := store.Names(r.dir)
	if err = cmp.Or(err, r.seat.checkIntact()); err != nil {
		r.log.Error("cannot look for stored NICs", zap.Error(err))
		return time.After(longestPause)
	}
	r.finder, r.ports = r.taps(), newPortFinder(r.engine.Find)
	waiting, next := map[string]restoreFailure{}, time.Time{}
	try := func(name string) error {
		if ctx.Err() != nil || r.nics.named(name) != nil {
			return nil
		}
		failure := r.nics.failureOf(name)
		if _, err := store.Read(r.dir, name); err != nil || !time.Now().Before(failure.retry) {
			err = r.restore(name)
			if r.progress(); err == nil {
				return nil
			}
			failure = r.afterFailure(name, failure, err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		waiting[name] = failure
		if !failure.retry.IsZero() && (next.IsZero() || failure.retry.Before(next)) {
			next = failure.retry
		}
		return nil
	}
	// Those that have a TAP come first, since its users are waiting. A new NIC may get what a change frees.
	withTAP, unmade := r.sortOut(names)
	_ = forEach(withTAP, try)
	r.broughtBack()
	r.changePending(ctx)
	_ = forEachUpTo(parallelWaits, unmade, try)
	r.nics.edit(func() {
		maps.DeleteFunc(waiting, func(name string, _ restoreFailure) bool { return r.nics.running[name] != nil })
		r.nics.waiting = waiting
	})
	if next.IsZero() {
		return nil
	}
	return time.After(max(time.Until(next), firstPause))
}

// restore succeeds also if the name has nothing to bring back.
func (r *restorer) restore(name string) error {
	if record, err := store.Read(r.dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", err, errUnusable)
	} else if !record.Served {
		return nil
	}
	_, err := r.withName(name, store.Seat.Claim, func() (*runningNIC, error) {
		p, err := r.plan(name)
		switch {
		case p == nil:
			return nil, err
		case p.unmade != nil:
			return r.startAnew(*p, nil)
		case p.record.Pending != nil:
			return r.launchChanged(*p)
		}
		return r.launchAndRun(*p)
	})
	if errors.Is(err, control.ErrExists) { // It was being added.
		return nil
	}
	return err
}

// plan finds a stored NIC's TAP and port. It returns nil if there is nothing to bring back.
func (r *restorer) plan(name string) (*plan, error) {
	record, err := store.Read(r.dir, name)
	if err != nil || !record.Served {
		return nil, nil //nolint:nilerr // It was removed before the name was claimed.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	left, err := r.finder.Locate(record)
	if err != nil {
		return nil, err
	} else if left == nil && record.Declared {
		return r.planAnew(record)
	} else if left == nil {
		r.log.Info("forgetting a NIC whose TAP or namespace is gone", zap.String("name", name))
		return nil, store.Forget(r.dir, name)
	}
	namespace, reachable := left.Setting()
	if !reachable {
		return nil, fmt.Errorf("its TAP is %s: %w", left, errOutOfReach)
	} else if left.Is(record.Settings.Namespace) {
		namespace = record.Settings.Namespace
	}
	p := &plan{request: request{Wish: control.Wish{Spec: record.Settings}, owner: record.Owner}}
	p.Spec.Name = name
	p.continueFrom(record, *left, namespace)
	if p.origin.Parent, p.port, err = r.ports.portOf(record); err != nil {
		return nil, err
	}
	return p, nil
}

// afterFailure says when to try a NIC again, and logs each reason once.
func (r *restorer) afterFailure(name string, last restoreFailure, reason error) restoreFailure {
	// A name that is claimed is in the hands of `add` or `down`, and is nothing to warn of.
	busy := errors.Is(reason, store.ErrRunning)
	longest := longestPause
	if busy || isAbsence(reason) {
		longest = longestPortPause
	}
	next := restoreFailure{cause: reason, pause: min(max(2*last.pause, firstPause), longest), logged: last.logged}
	if !errors.Is(reason, errUnusable) {
		next.retry = time.Now().Add(next.pause)
	}
	mayBeDying := errors.Is(reason, errOutOfReach) && next.pause < longestPortPause
	if reason.Error() != next.logged && !busy && !mayBeDying {
		next.logged = reason.Error()
		r.log.Warn("cannot start a stored NIC", zap.String("name", name), zap.Error(reason))
	}
	return next
}
