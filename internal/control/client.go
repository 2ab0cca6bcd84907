package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// How long a client waits, unless its context ends sooner.
const (
	QueryTimeout  = 5 * time.Second
	ChangeTimeout = 30 * time.Second
)

// Call sends a request to the daemon that has the NIC request.Name: its own, or
// else `serve`. Without a name it goes to `serve`. It tries again for as long as
// the daemon asks it to. each, which may be nil, gets the frames of a trace.
func (d Dir) Call(ctx context.Context, request Request, each func(nic.TraceRecord) error) (Reply, error) {
	return Retry(ctx, func() (Reply, error) {
		conn, err := d.Dial(request.Name)
		if err != nil {
			return Reply{}, err
		}
		defer conn.Close()
		return Exchange(ctx, conn, request, each)
	})
}

// Retry repeats a call while it fails with [ErrTryAgain], until ctx is done.
func Retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	result, err := call()
	for pause := 2 * time.Millisecond; errors.Is(err, ErrTryAgain); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(pause):
		}
		result, err = call()
	}
	return result, err
}

// Dial connects as [Dir.Call] does.
func (d Dir) Dial(name string) (*Conn, error) {
	if name != "" {
		if conn, err := d.DialOwn(name); !errors.Is(err, ErrNotRunning) {
			return conn, err
		}
	}
	conn, err := d.dial(d.ServeSocket(), "")
	if errors.Is(err, ErrNoDaemon) && name != "" {
		return nil, NotRunning(name)
	}
	return conn, err
}

// DialOwn connects to a NIC that has a process to itself.
func (d Dir) DialOwn(name string) (*Conn, error) {
	path, err := d.Path(name, SocketSuffix)
	if err != nil {
		return nil, err
	}
	return d.dial(path, name)
}

// NotRunning is [ErrNotRunning], for a name.
func NotRunning(name string) error { return fmt.Errorf("a NIC named %q %w", name, ErrNotRunning) }

func (d Dir) dial(path, name string) (*Conn, error) {
	var conn *net.UnixConn
	err := withAddress(path, func(address string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: address})
		return err
	})
	absent := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
	switch {
	case absent && name == "":
		return nil, fmt.Errorf("%w in %q: start it with `systemctl start rdmatap` or `rdmatap serve --detach`", ErrNoDaemon, string(d))
	case absent:
		return nil, NotRunning(name)
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("%s: %w: run as root, or as the user who started it", daemonOf(name), unix.EACCES)
	case errors.Is(err, unix.EAGAIN):
		return nil, fmt.Errorf("%s has too many clients waiting: %w", daemonOf(name), ErrTryAgain)
	case err != nil:
		return nil, fmt.Errorf("reach %s in %q: %w", daemonOf(name), string(d), err)
	}
	return &Conn{UnixConn: conn, own: name != ""}, nil
}

func daemonOf(name string) string {
	if name == "" {
		return "`rdmatap serve`"
	}
	return fmt.Sprintf("NIC %q", name)
}

// Exchange sends a request on a new connection, and returns the last reply.
func Exchange(ctx context.Context, conn *Conn, request Request, each func(nic.TraceRecord) error) (Reply, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	daemon := daemonOf(request.Name)
	// A daemon that refuses a request may close early. Its reply says why.
	err := Send(conn, request)
	if err == nil && request.Verb == VerbApply {
		err = Send(conn, request.Declaration)
	}
	if HungUp(err) {
		err = nil
	}
	for err == nil {
		var reply Reply
		reply, err = Receive[Reply](conn)
		switch {
		case err != nil:
		case reply.Error != "" && (reply.Code != "" || request.Name == ""):
			return reply, reply.Err()
		case reply.Error != "":
			return reply, fmt.Errorf("%s: %w", daemon, reply.Err())
		case reply.Frame == nil || each == nil:
			return reply, nil
		default:
			if err := each(*reply.Frame); err != nil {
				return reply, err
			}
		}
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return Reply{}, fmt.Errorf("%s does not answer (%w): if its process is stopped, continue or kill it, or else %w", daemon, ctx.Err(), ErrTryAgain)
	case ctx.Err() != nil:
		return Reply{}, ctx.Err()
	case HungUp(err) && request.Name == "":
		return Reply{}, fmt.Errorf("%w any more", ErrNoDaemon)
	case HungUp(err):
		return Reply{}, fmt.Errorf("%s %w any more", daemon, ErrNotRunning)
	}
	return Reply{}, fmt.Errorf("talk to %s: %w", daemon, err)
}
