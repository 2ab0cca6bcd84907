package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// processOptions are the flags that `up` and `serve` share.
type processOptions struct{ detach, replace bool }

// daemonDefaults are for the help. A NIC that is added has the level of its daemon.
var daemonDefaults = nic.Spec{LogLevel: "info"}

func (o *processOptions) declare(f flagSet) {
	f.toggle(&o.detach, "detach", "return once all is ready, and leave the daemon running")
	f.toggle(&o.replace, "replace", "take over from the running daemon without losing a frame, or start if none runs")
}

// run runs a daemon in the foreground, or detached. report writes what the command
// prints of each of its own NICs, once the daemon is ready.
func (o processOptions) run(command *cobra.Command, logFormat string, role func(context.Context, control.Dir) (daemon.Role, error), report func(io.Writer, control.Status) error) error {
	// The handlers stay until the exit: a second signal must not change its status.
	ctx, _ := untilSignal(command.Context())
	deliver := func(output string) error {
		if output != "" {
			_, _ = io.WriteString(command.OutOrStdout(), output) // A reader who has gone is no reason to stop.
		}
		return nil
	}
	p := daemon.Process{Dir: control.DefaultDir(), Version: buildVersion(), Replace: o.replace}
	switch stage := stage(os.Getenv(stageVariable)); {
	case !o.detach:
	case stage == daemonStage:
		deliver, p.Unwanted = leaveCaller(), hearCaller()
	case stage == middleStage:
		return startOrphan()
	default:
		return detach(ctx, command.OutOrStdout())
	}
	signal.Ignore(syscall.SIGPIPE) // Losing the log's reader must not cut the network.
	// A panic, or the watchdog's SIGABRT, would otherwise exit with 2. That stands
	// for bad usage, after which a unit is not restarted.
	debug.SetTraceback("crash")

	p.NewLogger = func(format string) *zap.Logger {
		logFormat = format // It may be the running daemon's.
		return newLogger(command.ErrOrStderr(), format == "json")
	}
	p.Ready = func(own []control.Status) error {
		var output strings.Builder
		for _, status := range own {
			if err := report(&output, status); err != nil {
				return err
			}
		}
		return deliver(output.String())
	}
	var err error
	if p.Role, err = role(ctx, p.Dir); err == nil {
		err = daemon.Run(ctx, p)
	}
	if err == nil {
		return nil
	}
	unlessStalled(func() {
		if logFormat == "json" {
			p.NewLogger(logFormat).Error("failed", zap.String("error", withCures(err)))
		} else {
			printError(command.ErrOrStderr(), err)
		}
	})
	if o.detach {
		_, _ = os.Stdout.WriteString(failedMark) // The caller may have been killed.
	}
	return exitStatus(exitFailure)
}

// unlessStalled keeps a log that nobody reads from holding up the exit.
func unlessStalled(write func()) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		write()
	}()
	select {
	case <-written:
	case <-time.After(2 * time.Second):
	}
}

// untilSignal is done at the signals that ask a process to end.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // It is ignored under nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}
