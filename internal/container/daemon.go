package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

var (
	// ErrUnavailable means that the same call may succeed later.
	ErrUnavailable = errors.New("try again later")
	// ErrNoDaemon is the kind of ErrUnavailable in which no daemon runs at all.
	ErrNoDaemon = control.ErrNoDaemon
	// ErrUndecided means that Attach failed, and the NIC may exist all the same.
	ErrUndecided = errors.New("the NIC could not be taken back, which detaching will try again")
)

const (
	// startLimit is how long Attach waits for a daemon that is not ready.
	startLimit = 3 * time.Second
	// callLimit is how long a daemon may take over a NIC, with many others waiting.
	callLimit = 20 * time.Second
)

// Daemon is the `rdmatap serve` of one run directory. It need not be running.
type Daemon struct{ dir control.Dir }

// DaemonAt finds the daemon as the command does, unless runDir is given.
func DaemonAt(runDir string) Daemon { return Daemon{cmp.Or(control.Dir(runDir), control.DefaultDir())} }

// RunDir is the path of the run directory.
func (d Daemon) RunDir() string { return string(d.dir) }

// Ready fails unless the daemon could make a NIC now.
func (d Daemon) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	return markUnavailable(d.dir.Ping(ctx))
}

// awaitReady also waits for a daemon that is not there yet: after a reboot, the
// first containers start beside it.
func (d Daemon) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		err := d.Ready(ctx)
		if !errors.Is(err, ErrNoDaemon) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Attach makes a NIC, and returns when frames flow. A failure leaves none,
// unless it is [ErrUndecided].
func (d Daemon) Attach(ctx context.Context, r Request) (control.Status, error) {
	err := r.validate()
	if err == nil {
		err = d.awaitReady(ctx)
	}
	if err != nil {
		return control.Status{}, err
	}
	owner := r.owner()
	owner.PodName, owner.PodNamespace = r.Pod, r.PodNamespace
	limited, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	spec := r.Spec
	spec.Trust, spec.AwaitsMove = cmp.Or(spec.Trust, nic.TrustOff), r.Sandbox == nil
	if r.Sandbox != nil {
		spec.IfName, spec.Namespace = r.Interface, r.Sandbox.path
	}
	status, err := d.dir.Add(limited, control.Wish{Spec: spec}, owner)
	err = markUnavailable(err)
	// A daemon that died halfway has stored the NIC, and the next would make it.
	if errors.Is(err, ErrUnavailable) && d.Detach(ctx, r.Attachment) != nil {
		err = errors.Join(err, ErrUndecided)
	}
	return status, err
}

// Tell tells the daemon what a NIC from Attach is about to be given.
func (d Daemon) Tell(ctx context.Context, attached control.Status, a Addressing) error {
	// A daemon of the release before has no guard.
	if len(a.Addresses) == 0 || attached.Guard == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	wish := control.Wish{Spec: a.KnownTo(nic.Spec{}), Named: []nic.Key{nic.KeyKnownAddresses, nic.KeyKnownGateways}}
	return markUnavailable(d.dir.Set(ctx, attached.Name, wish))
}

// Detach removes a NIC for good. It needs neither the NIC nor a running daemon.
func (d Daemon) Detach(ctx context.Context, a Attachment) error {
	// A run directory that is none, by a mistake in the configuration, has no NICs.
	_, err := os.Stat(d.RunDir() + "/")
	if IsNoDirectory(err) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return markUnavailable(store.Remove(ctx, d.dir, a.owner()))
}

// IsNoDirectory reports whether an error says that no directory can be made at a path.
func IsNoDirectory(err error) bool {
	return errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EINVAL)
}

// Inspect returns a NIC, and fails unless frames flow through it.
func (d Daemon) Inspect(ctx context.Context, a Attachment) (control.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	status, err := d.dir.Show(ctx, a.NIC())
	if errors.Is(err, control.ErrNotRunning) {
		err = cmp.Or(d.dir.Ping(ctx), err) // It may be the daemon that is missing.
	}
	if err == nil && !status.Carrier {
		reasons := append([]string{"check the cable of " + status.Parent}, status.Problems...)
		err = fmt.Errorf("the NIC %s has no carrier: %s", status.Name, strings.Join(reasons, "; "))
	}
	return status, markUnavailable(err)
}

func markUnavailable(err error) error {
	if errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrTryAgain) || errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}
