package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

var (
	errStarting = fmt.Errorf("the daemon is starting: %w", control.ErrTryAgain)
	errEnding   = fmt.Errorf("the daemon is stopping or being replaced: %w", control.ErrTryAgain)
)

// handler answers the control socket.
type handler struct {
	launcher     *launcher
	version      string
	started      time.Time
	lostLogLines func() uint64

	starting atomic.Bool
	// changes is held for reading by each request that changes a NIC, and for
	// writing during a hand-over and from the beginning of the end.
	changes sync.RWMutex
	// changed is raised at the end of each change.
	changed      pace.Wakeup
	applicants   chan applicant
	applications chan *application
}

// handle is a [control.Handler].
func (h *handler) handle(ctx context.Context, conn *control.Conn, request control.Request) (reply control.Reply, err error) {
	nics := h.launcher.nics
	// While others are being brought back, the NICs that run can be looked at.
	if h.starting.Load() && nics.named(request.Name) == nil {
		return reply, errStarting
	}
	switch verb, ofAll := request.Verb, request.Name == ""; {
	// Its client has told of a failure, so it must not happen now.
	case (verb == control.VerbDown || verb == control.VerbSet) && conn.Abandoned():
		return reply, errors.New("the client has gone")
	case verb == control.VerbHandOver:
		return reply, h.admit(ctx, applicant{conn, request.Files})
	case verb == control.VerbApply:
		return h.apply(ctx, conn, request.Declaration)
	case verb == control.VerbShow && ofAll:
		reply.All, err = marshalEach(nics.all(), h.status)
		return reply, err
	case verb == control.VerbStats && ofAll:
		reply.All, err = marshalEach(nics.all(), (*runningNIC).namedStats)
		return reply, err
	case verb == control.VerbShow, verb == control.VerbStats, verb == control.VerbTrace:
		return h.inspect(ctx, conn, request)
	case verb == control.VerbDown, verb == control.VerbSet, verb == control.VerbAdd, verb == control.VerbPing:
		if !h.changes.TryRLock() {
			return reply, errEnding
		}
		defer h.changes.RUnlock()
		defer h.changed.Raise()
		return h.change(request)
	}
	return reply, fmt.Errorf("unknown request %.40q: replace the daemon if rdmatap was upgraded", request.Verb)
}

func marshalEach[T any](nics []*runningNIC, describe func(*runningNIC) T) ([]byte, error) {
	all := make([]T, len(nics))
	for i, n := range nics {
		all[i] = describe(n)
	}
	return json.Marshal(all)
}

func (h *handler) status(n *runningNIC) control.Status {
	// Unlike runtime.ReadMemStats, this does not stop the workers.
	heap := []runtimemetrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	runtimemetrics.Read(heap)
	record := n.entry.get()
	return control.Status{
		Status: n.Status(), Served: record.Served, Declared: record.Declared, Owner: record.Owner, Settings: record.Settings,
		PID: os.Getpid(), Started: h.started, Version: h.version,
		Goroutines: runtime.NumGoroutine(), HeapBytes: heap[0].Value.Uint64(), LostLogLines: h.lostLogLines(),
	}
}

func (n *runningNIC) namedStats() control.NamedStats {
	record := n.entry.get()
	return control.NamedStats{Name: n.name, Served: record.Served, Owner: record.Owner, State: n.Status().State(), Stats: n.Stats()}
}

// nicFor returns the NIC that a request is about.
func (h *handler) nicFor(request control.Request) (*runningNIC, error) {
	n, isStarting := h.launcher.nics.find(request.Name)
	if isStarting {
		return nil, fmt.Errorf("the NIC %q is starting: %w", request.Name, control.ErrTryAgain)
	}
	if n != nil && (request.Owner == control.Owner{} || request.Owner.Is(n.entry.get().Owner)) {
		return n, nil
	}
	err := control.NotRunning(request.Name)
	if reason := h.launcher.nics.failureOf(request.Name).cause; reason != nil {
		err = fmt.Errorf("%w: %s", err, reason.Error())
	}
	return nil, err
}

func (h *handler) inspect(ctx context.Context, conn *control.Conn, request control.Request) (reply control.Reply, err error) {
	n, err := h.nicFor(request)
	switch {
	case err != nil:
	case request.Verb == control.VerbShow:
		reply.Status = new(h.status(n))
		reply.Status.Problems = append(reply.Status.Problems, n.Examine()...)
	case request.Verb == control.VerbStats:
		reply.Stats = new(n.namedStats())
	default:
		err = n.Trace(ctx, request.TraceOptions, func(frame nic.TraceRecord) error { return control.Send(conn, control.Reply{Frame: &frame}) })
		// A NIC that has been handed over runs on in the successor.
		if err != nil && n.hasEnded(0) && n.handedOver.Load() {
			err = errEnding
		}
	}
	return reply, err
}

func (h *handler) change(request control.Request) (reply control.Reply, err error) {
	var n *runningNIC
	switch request.Verb {
	case control.VerbPing:
		return control.Reply{Config: h.launcher.role.flags.Config.Path()}, nil
	case control.VerbAdd:
		if n, err = h.add(request); err == nil {
			reply.Undo = func() { h.undoAdd(n) }
		}
	case control.VerbSet:
		if n, err = h.nicFor(request); err == nil {
			err = n.set(request.Wish)
			h.launcher.freeMemory.Reset(time.Second)
		}
	default:
		if n, err = h.nicFor(request); err == nil {
			err = n.remove()
		}
		return reply, err
	}
	if err == nil {
		reply.Status = new(h.status(n))
	}
	return reply, err
}

// add starts a NIC that a client asks for. It is to outlast the daemon.
func (h *handler) add(from control.Request) (*runningNIC, error) {
	if err := checkSameNamespace(from); err != nil {
		return nil, err
	}
	from.Spec.Persist, from.Spec.Metrics, from.Spec.LogFormat = !from.Spec.IsSocket(), "", ""
	return h.launcher.start(request{Wish: from.Wish, owner: from.Owner})
}

// undoAdd removes a NIC whose client never heard of it. One that a hand-over or
// a stop has caught is left, as after a crash.
func (h *handler) undoAdd(n *runningNIC) {
	if !h.changes.TryRLock() {
		return
	}
	defer h.changes.RUnlock()
	n.log.Info("removing a NIC whose client has gone")
	if err := n.remove(); err != nil && !errors.Is(err, control.ErrNotRunning) {
		n.log.Warn("cannot remove the NIC: " + err.Error())
	}
}

// endChanges refuses further changes, and waits for those under way. It calls advance as each ends.
func (h *handler) endChanges(advance func()) {
	locked := make(chan struct{})
	go func() {
		defer close(locked)
		h.changes.Lock()
	}()
	for {
		select {
		case <-h.changed:
			advance()
		case <-locked:
			return
		}
	}
}

// admit gives the connection to the daemon's own goroutine.
func (h *handler) admit(ctx context.Context, a applicant) error {
	if !offer(ctx, h.applicants, a) {
		return errEnding
	}
	a.conn.Keep()
	return nil
}

// offer reports whether the daemon's own goroutine has taken a job. It does not while it is busy, as with a successor.
func offer[T any](ctx context.Context, to chan<- T, job T) bool {
	select {
	case to <- job:
		return true
	case <-ctx.Done():
	case <-time.After(100 * time.Millisecond):
	}
	return false
}

// checkSameNamespace keeps a NIC out of a stranger's namespace, as when a process
// id means another process to a daemon in a container.
func checkSameNamespace(request control.Request) error {
	given := request.Spec.Namespace
	if request.Namespace == 0 {
		return nil
	}
	id, err := namespace.Given(given).ID()
	if err == nil && id != request.Namespace {
		err = errors.New("it is another namespace there")
	}
	if err != nil {
		return nic.Cure(fmt.Errorf("`rdmatap serve` does not see the network namespace %q as you do (%w): "+
			"give a name from `ip netns`, and let a daemon in a container see the host's /run/netns", given, err), nic.KeyNamespace, "")
	}
	return nil
}
