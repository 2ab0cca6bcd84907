package instance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/instance/store"
)

// A NIC that cannot be brought back is tried again after a pause that doubles.
// Looking for a port is cheap, so that pause stays short.
const (
	firstPause       = 250 * time.Millisecond
	longestPortPause = 2 * time.Second
	longestPause     = 30 * time.Second
)

// setback is why a stored NIC does not run.
type setback struct {
	reason string
	pause  time.Duration
	// retry is zero for a record that cannot be read, which waiting does not cure.
	retry time.Time
	// logged is the reason that has been logged last.
	logged string
}

// errOutOfReach is also what a namespace gives for a moment while it dies.
var errOutOfReach = errors.New("name that with `ip netns attach`")

// restoration is one look at the stored NICs that do not run.
type restoration struct {
	*daemon
	finder  *store.Finder
	ports   portFinder
	opening sync.WaitGroup
}

// restore brings back the stored NICs whose TAPs still exist, and forgets the
// others. The channel is ready when some deserve another try.
func (d *daemon) restore(ctx context.Context) <-chan time.Time {
	names, err := store.Names(d.Dir)
	if err == nil {
		err = d.checkDirectory()
	}
	if err != nil {
		d.log.Error("cannot look for stored NICs", zap.Error(err))
		return time.After(longestPause)
	}
	r := &restoration{daemon: d, finder: store.NewFinder(d.Dir), ports: portFinder{}}
	stored := map[string]bool{}
	for _, name := range names {
		stored[name] = ctx.Err() == nil && r.consider(name)
	}
	r.opening.Wait()
	d.manager.update(d.summary())

	d.mu.Lock()
	defer d.mu.Unlock()
	var next time.Time
	for name, s := range d.waiting {
		if !stored[name] {
			delete(d.waiting, name)
		} else if !s.retry.IsZero() && (next.IsZero() || s.retry.Before(next)) {
			next = s.retry
		}
	}
	if next.IsZero() {
		return nil
	}
	return time.After(max(time.Until(next), firstPause))
}

// consider tries to bring back one name, and reports whether that may be waiting.
func (r *restoration) consider(name string) bool {
	if r.named(name) != nil {
		return false
	}
	record, err := store.Read(r.Dir, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.setBack(name, fmt.Errorf("%w: remove it with `rdmatap down`, and add the NIC again", err), 0)
		return true
	}
	if !record.Served {
		return false
	}
	if time.Now().Before(r.setbackOf(name).retry) {
		return true
	}
	claim, err := store.ClaimName(r.Dir, name)
	if err != nil {
		r.setBack(name, err, longestPortPause)
		return true
	}
	n, err := r.prepare(name)
	if n == nil {
		_ = claim.Release() // A lock that is left does no harm.
		if errors.Is(err, errNoPort) {
			r.setBack(name, err, longestPortPause)
		} else if err != nil {
			r.setBack(name, err, longestPause)
		}
		return err != nil
	}
	r.turns <- struct{}{}
	r.opening.Go(func() {
		defer func() { <-r.turns }()
		if err := n.reopen(); err != nil {
			r.setBack(name, err, longestPause)
		}
		_ = claim.Release()
	})
	return true
}

// prepare needs the name's claim. It returns nil if there is nothing to bring back.
func (r *restoration) prepare(name string) (*nic, error) {
	record, err := store.Read(r.Dir, name)
	if err != nil || !record.Served || r.named(name) != nil {
		return nil, nil //nolint:nilerr // It was removed or added before the name was claimed.
	}
	left, err := r.finder.Locate(record)
	if err != nil {
		return nil, err
	}
	if left == nil {
		r.log.Info("forgetting a NIC whose TAP or namespace is gone", zap.String("name", name))
		return nil, store.Forget(r.Dir, name)
	}
	given, reachable := left.Setting()
	if !reachable {
		return nil, fmt.Errorf("its TAP is %s: %w", left, errOutOfReach)
	}
	if left.Is(record.Settings.Namespace) {
		given = record.Settings.Namespace
	}
	parent, port, err := r.ports.portOf(record)
	if err != nil {
		return nil, err
	}
	n, err := r.newNIC(record, port)
	if err != nil {
		return nil, err
	}
	n.resumed, n.stored = true, true
	n.config.Parent, n.config.Link, n.config.Namespace = parent, left.Link, given
	// The parent's may have been lowered meanwhile, which is no reason to stay away.
	n.config.MTU = min(n.config.MTU, port.MTU)
	return n, nil
}

func (n *nic) reopen() error {
	former := n.snapshot()
	if err := n.open(); err != nil {
		return err
	}
	n.freeFormerMAC(former)
	if err := n.remember(); err != nil {
		n.warnUnrecorded(err)
	}
	n.run()
	n.daemon.tidy.Reset(time.Second)
	return nil
}

func (d *daemon) setbackOf(name string) setback {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.waiting[name]
}

// setBack logs a reason once, and plans the next try unless longest is 0.
func (d *daemon) setBack(name string, reason error, longest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.waiting[name]
	s := setback{reason: reason.Error(), pause: min(max(2*last.pause, firstPause), longest), logged: last.logged}
	if longest != 0 {
		s.retry = time.Now().Add(s.pause)
	}
	mayBeDying := errors.Is(reason, errOutOfReach) && s.pause < longestPortPause
	if s.reason != s.logged && !mayBeDying {
		s.logged = s.reason
		d.log.Warn("cannot bring a NIC back", zap.String("name", name), zap.Error(reason))
	}
	d.waiting[name] = s
}
