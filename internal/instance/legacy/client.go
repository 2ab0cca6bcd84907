package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge"
)

// ErrNotRunning means that no instance answers to the name.
var ErrNotRunning = errors.New("is not running")

const (
	queryTimeout = 5 * time.Second
	downTimeout  = 30 * time.Second
)

// Status asks an instance for its state.
func (d Dir) Status(ctx context.Context, name string) (Status, error) {
	return query(ctx, d, name, verbShow, func(r reply) *Status { return r.Status })
}

// Stats asks an instance for its counters.
func (d Dir) Stats(ctx context.Context, name string) (bridge.Stats, error) {
	return query(ctx, d, name, verbStats, func(r reply) *bridge.Stats { return r.Stats })
}

func query[T Status | bridge.Stats](ctx context.Context, d Dir, name string, v verb, pick func(reply) *T) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := d.dial(name)
	if err != nil {
		return result, err
	}
	defer conn.Close()
	last, err := exchange(ctx, conn, name, request{Verb: v}, nil)
	if err != nil {
		return result, err
	}
	if pick(last) == nil {
		return result, fmt.Errorf("instance %q sent an empty answer", name)
	}
	return *pick(last), nil
}

// Trace calls each for an instance's next count frames.
func (d Dir) Trace(ctx context.Context, name string, count int, each func(bridge.TraceRecord) error) error {
	conn, err := d.dial(name)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = exchange(ctx, conn, name, request{Verb: verbTrace, Count: count}, each)
	return err
}

// Down ends an instance, and waits for its process to exit.
func (d Dir) Down(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, downTimeout)
	defer cancel()
	conn, err := d.dial(name)
	if err != nil {
		return err
	}
	defer conn.Close()
	// Where the process cannot be seen, as from another PID namespace, the reply
	// must do: it comes after all else is released.
	process := -1
	if who, err := peer(conn); err == nil && int(who.Pid) != os.Getpid() {
		if process, err = unix.PidfdOpen(int(who.Pid), 0); err == nil {
			defer unix.Close(process)
		}
	}
	if _, err := exchange(ctx, conn, name, request{Verb: verbDown}, nil); err != nil || process < 0 {
		return err
	}
	for ctx.Err() == nil {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 100); n > 0 {
			return nil
		}
	}
	return fmt.Errorf("instance %q has released everything, but its process is still there: %w", name, ctx.Err())
}

func (d Dir) dial(name string) (conn *net.UnixConn, err error) {
	path, err := d.path(name, socketSuffix)
	if err != nil {
		return nil, err
	}
	err = withAddress(path, func(address string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: address})
		return err
	})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("an instance named %q %w", name, ErrNotRunning)
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("instance %q: %w: run as root, or as the user who started it", name, unix.EACCES)
	case err != nil:
		return nil, fmt.Errorf("reach instance %q in %q: %w", name, string(d), err)
	}
	return conn, nil
}

func exchange(ctx context.Context, conn *net.UnixConn, name string, asked request, each func(bridge.TraceRecord) error) (reply, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	err := json.NewEncoder(conn).Encode(asked)
	for decoder := json.NewDecoder(conn); err == nil; {
		var r reply
		switch err = decoder.Decode(&r); {
		case err != nil:
		case r.Error != "":
			return r, fmt.Errorf("instance %q: %s", name, r.Error)
		case r.Frame == nil || each == nil:
			return r, nil
		default:
			if err := each(*r.Frame); err != nil {
				return r, err
			}
		}
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return reply{}, fmt.Errorf("instance %q does not answer: if its process is stopped, continue or kill it: %w", name, ctx.Err())
	case ctx.Err() != nil:
		return reply{}, ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return reply{}, fmt.Errorf("instance %q %w any more", name, ErrNotRunning)
	}
	return reply{}, fmt.Errorf("talk to instance %q: %w", name, err)
}
