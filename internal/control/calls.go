package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// exitPatience is how long Down waits for a process that has released
// everything. One with a thread that is stuck in the kernel never ends.
const exitPatience = 3 * time.Second

func (d Dir) callWithin(ctx context.Context, limit time.Duration, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return d.Call(ctx, request, nil)
}

// answer returns the field of a reply that a call was for.
func answer[T any](field *T, callErr error) (value T, err error) {
	if field == nil || callErr != nil {
		return value, cmp.Or(callErr, errors.New("the daemon's answer is empty"))
	}
	return *field, nil
}

// Ping succeeds if `serve` is ready to add NICs.
func (d Dir) Ping(ctx context.Context) error {
	_, err := d.callWithin(ctx, QueryTimeout, Request{Verb: VerbPing})
	return err
}

// Show describes a running NIC.
func (d Dir) Show(ctx context.Context, name string) (Status, error) {
	reply, err := d.callWithin(ctx, QueryTimeout, Request{Verb: VerbShow, Name: name})
	return answer(reply.Status, err)
}

// Stats reads a running NIC's counters.
func (d Dir) Stats(ctx context.Context, name string) (NamedStats, error) {
	reply, err := d.callWithin(ctx, QueryTimeout, Request{Verb: VerbStats, Name: name})
	stats, err := answer(reply.Stats, err)
	stats.Name = name // JSON may have spoilt it, and the last release leaves it out.
	return stats, err
}

// OfServe returns what [Dir.Show] or [Dir.Stats] would, for all the NICs of `serve`.
func OfServe[T Status | NamedStats](ctx context.Context, d Dir, verb Verb) (all []T, err error) {
	reply, err := d.callWithin(ctx, QueryTimeout, Request{Verb: verb})
	if err == nil && json.Unmarshal(reply.All, &all) != nil {
		err = errors.New("the daemon's answer is empty or malformed")
	}
	return all, err
}

// Set changes the named settings of a running NIC.
func (d Dir) Set(ctx context.Context, name string, wish Wish) error {
	wish.Spec.Name = name // A Spec of only zeros would not be sent, which the release before refuses.
	_, err := d.callWithin(ctx, ChangeTimeout, Request{Verb: VerbSet, Name: name, Wish: wish})
	return err
}

// Trace calls each for a NIC's next frames. It goes on after a hand-over.
func (d Dir) Trace(ctx context.Context, name string, options nic.TraceOptions, each func(nic.TraceRecord) error) error {
	// A trace that has started over would bring too many frames.
	errEnough := errors.New("enough frames")
	left := options.Count
	_, err := d.Call(ctx, Request{Verb: VerbTrace, Name: name, TraceOptions: options}, func(frame nic.TraceRecord) error {
		left--
		if err := each(frame); err != nil || left > 0 {
			return err
		}
		return errEnough
	})
	switch {
	case errors.Is(err, errEnough):
		return nil
	// A daemon that stops may ask for another try, as one that is replaced does.
	case errors.Is(err, ErrNotRunning) && left < options.Count:
		return fmt.Errorf("the trace has ended early: %w", err)
	}
	return err
}

// Add has `serve` make a NIC, and returns when that is ready. The owner may be
// zero; otherwise it gives the default name. If the caller gives up or dies
// first, the daemon removes the NIC again.
func (d Dir) Add(ctx context.Context, wish Wish, owner Owner) (Status, error) {
	request := Request{Verb: VerbAdd, Wish: wish, Owner: owner}
	settings := &request.Spec
	if settings.Name == "" && owner != (Owner{}) {
		settings.Name = owner.NICName()
	}
	for name, text := range map[nic.Key]string{nic.KeyName: settings.Name, nic.KeyIfName: settings.IfName, nic.KeyNamespace: settings.Namespace} {
		if !utf8.ValidString(text) {
			return Status{}, nic.Cure(fmt.Errorf("%q cannot be stored: use a name in UTF-8", text), name, "")
		}
	}
	if settings.Namespace != "" {
		var err error
		if request.Namespace, err = namespace.Given(settings.Namespace).ID(); err != nil {
			return Status{}, nic.Cure(fmt.Errorf("network namespace %q: %w", settings.Namespace, err), nic.KeyNamespace, "")
		}
		settings.Namespace = forOthers(settings.Namespace)
	}
	reply, err := d.callWithin(ctx, ChangeTimeout, request)
	status, err := answer(reply.Status, err)
	if err != nil {
		return status, err
	}
	// A daemon of the release before passes over the settings that it does not know.
	for _, setting := range nic.Settings {
		if (setting.Is(nic.OfNIC) || setting.Key == nic.KeyAwaitsMove) && setting.Format(*settings) != "" && setting.Format(status.Settings) == "" {
			err := fmt.Errorf("the running daemon, of version %s, lacks this setting: replace it with `rdmatap serve --replace` or `systemctl reload rdmatap`", status.Version)
			return Status{}, errors.Join(nic.Cure(err, setting.Key, ""), d.Down(ctx, status.Name, owner))
		}
	}
	return status, nil
}

// forOthers rewrites the path of a namespace so that it means the same to a
// process with another working directory and other descriptors.
func forOthers(given string) string {
	if !strings.Contains(given, "/") {
		return given
	}
	path := namespace.Given(given).Path()
	for own, general := range map[string]string{"/proc/self/": "/proc/%d/%s", "/proc/thread-self/": "/proc/%d/%s", "/dev/fd/": "/proc/%d/fd/%s"} {
		if rest, ok := strings.CutPrefix(path, own); ok {
			return fmt.Sprintf(general, os.Getpid(), rest)
		}
	}
	return path
}

// Down ends a running NIC, and waits for its process if it has one to
// itself. Unless owner is zero, another's NIC counts as not running.
func (d Dir) Down(ctx context.Context, name string, owner Owner) error {
	ctx, cancel := context.WithTimeout(ctx, ChangeTimeout)
	defer cancel()
	request := Request{Verb: VerbDown, Name: name, Owner: owner}
	_, err := Retry(ctx, func() (reply Reply, err error) {
		conn, err := d.Dial(name)
		if err != nil {
			return reply, err
		}
		defer conn.Close()
		if conn.own && owner != (Owner{}) { // Only NICs of `serve` have owners.
			return reply, NotRunning(name)
		}
		awaitExit := WatchExit(conn)
		if reply, err = Exchange(ctx, conn, request, nil); err == nil && conn.own {
			awaitExit(exitPatience)
		} else {
			awaitExit(0)
		}
		return reply, err
	})
	return err
}

// PeerProcess is the id of the other process, or 0 if there is none that can be seen.
func PeerProcess(conn *Conn) int {
	who, err := conn.Peer()
	if err != nil || int(who.Pid) == os.Getpid() {
		return 0
	}
	return int(who.Pid)
}

// WatchExit returns a function, to be called once, that waits up to a limit for
// the process at the other end to exit. It does not wait for one that cannot be
// seen, as from another PID namespace.
func WatchExit(conn *Conn) (wait func(limit time.Duration)) {
	process, err := unix.PidfdOpen(PeerProcess(conn), 0)
	if err != nil {
		return func(time.Duration) {}
	}
	return func(limit time.Duration) {
		defer unix.Close(process)
		for start := time.Now(); time.Since(start) < limit; {
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 100); n > 0 {
				return
			}
		}
	}
}
