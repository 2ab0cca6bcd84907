// Package daemonset is what the pod of deploy/rdmatap.yaml needs around
// `rdmatap serve --replace`: the plugin's installation, fewer capabilities,
// readiness, a watchdog, and an order among the pods of one node.
package daemonset

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Supervisor runs the daemon of one pod.
type Supervisor struct {
	Pod Pod
	// Command is `rdmatap serve --replace`, with any further flags.
	Command []string
	// Served reports whether any daemon runs on this node.
	Served func(context.Context) bool
	// Vacancy is how long no daemon must have run before a pod that has been
	// replaced serves again, as after a rollback that keeps that pod.
	Vacancy time.Duration
	// Watchdog is how long a daemon that was ready may go without a sign of life.
	Watchdog time.Duration
	Log      *slog.Logger
}

// Run returns when the daemon fails, or after ctx ends.
//
// A daemon that has handed over exits with 0. If its container ended too, the
// kubelet would start it again, and it would take the NICs back from the new pod
// just before its own is deleted. So the old pod stands by instead, also if its
// container is restarted for another reason.
func (s Supervisor) Run(ctx context.Context) error {
	rank, err := s.Pod.enrol()
	for start := time.Now(); err == nil && rank == challenged && time.Since(start) < s.Vacancy && !stopped(ctx); {
		time.Sleep(s.Vacancy / 300)
		rank, err = s.Pod.enrol()
	}
	if err != nil {
		return err
	}
	for standBy := rank == replaced || rank == challenged && s.Served(ctx); ; standBy = true {
		if standBy {
			s.awaitVacancy(ctx)
		}
		if stopped(ctx) {
			return nil
		}
		if err := s.serve(ctx); err != nil || stopped(ctx) {
			return err
		}
	}
}

// stopped reports whether the pod has been told to end, which is no failure.
func stopped(ctx context.Context) bool { return ctx.Err() != nil }

func (s Supervisor) awaitVacancy(ctx context.Context) {
	s.Log.Info("standing by, since a newer pod has the NICs")
	for lastServed := time.Now(); time.Since(lastServed) < s.Vacancy; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.Vacancy / 30):
		}
		if s.Served(ctx) {
			lastServed = time.Now()
		}
	}
	s.Log.Warn("serving again, since no daemon has run", "for", s.Vacancy)
}

// serve runs the daemon once, and listens to it as systemd would (sd_notify(3)).
func (s Supervisor) serve(ctx context.Context) error {
	notifications, err := s.Pod.listenForNotifications()
	if err != nil {
		return err
	}
	defer os.Remove(notifications.LocalAddr().String())
	defer notifications.Close()

	daemon := exec.Command(s.Command[0], s.Command[1:]...)
	daemon.Stdout, daemon.Stderr = os.Stdout, os.Stderr
	daemon.Env = append(os.Environ(), "NOTIFY_SOCKET="+notifications.LocalAddr().String(),
		"WATCHDOG_USEC="+strconv.FormatInt(s.Watchdog.Microseconds(), 10))
	err = daemon.Start()
	if err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = daemon.Process.Signal(unix.SIGTERM) })()

	verdict := make(chan error, 1)
	go func() {
		err := s.follow(notifications)
		if err != nil {
			// A Go program prints its stacks at this signal. A stopped one needs more.
			_ = daemon.Process.Signal(unix.SIGABRT)
			time.AfterFunc(time.Second, func() { _ = daemon.Process.Kill() })
		}
		verdict <- err
	}()
	err = daemon.Wait()
	notifications.Close()
	err = errors.Join(<-verdict, err)
	if err != nil {
		return fmt.Errorf("the daemon failed: %w", err)
	}
	return nil
}

// follow keeps the pod ready from the daemon's READY until the socket is closed.
// It returns an error if the daemon has to be ended.
func (s Supervisor) follow(notifications *net.UnixConn) error {
	var ready net.Listener
	for message := make([]byte, 4096); ; {
		n, err := notifications.Read(message)
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("no sign of life for %v: %w", s.Watchdog, err)
		}
		states := strings.Split(string(message[:n]), "\n")
		if ready == nil && slices.Contains(states, "READY=1") {
			if err := s.Pod.noteTakeOver(); err != nil {
				s.Log.Warn("an older pod may take the NICs back if it restarts", "error", err)
			}
			ready, err = s.Pod.announceReady()
			if err != nil {
				return err
			}
			defer ready.Close()
			states = append(states, "WATCHDOG=1")
		}
		if ready != nil && slices.Contains(states, "WATCHDOG=1") {
			_ = notifications.SetReadDeadline(time.Now().Add(s.Watchdog)) // it fails only once closed
		}
	}
}
