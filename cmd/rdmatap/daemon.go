package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/doctor"
	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
	"github.com/rdmatap/rdmatap/internal/metrics"
	"github.com/rdmatap/rdmatap/mlx5"
)

// daemon is a running instance.
type daemon struct {
	*bridge.Bridge
	identity *identity
	log      *zap.Logger
	started  time.Time
}

// untilSignal is done at the signals that ask a process to end.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}

// runDaemon runs an instance to its end. It calls ready once all of it answers.
func runDaemon(ctx context.Context, o upOptions, ready func(name string) error) (err error) {
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not cut the network
	d := &daemon{identity: &identity{dir: control.DefaultDir()}, log: o.bridge.Logger, started: time.Now()}

	var exporter *metrics.Server
	if o.metrics != "" {
		if exporter, err = metrics.Listen(o.metrics); err != nil {
			return err
		}
		defer exporter.Close()
	}
	defer func() { err = errors.Join(err, d.identity.release()) }()
	// Beside the workers, the control loop and the sockets need a processor.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), cmp.Or(o.bridge.Port.Queues, mlx5.DefaultQueues)+2))
	if d.Bridge, err = d.identity.open(o.bridge); err != nil {
		return doctor.Explain(err, o.bridge.Parent, o.bridge.Port)
	}
	status := d.Bridge.Status()
	d.log = d.log.With(zap.String("name", status.Name))

	server, err := d.serve(exporter)
	if err != nil {
		return errors.Join(err, d.abandon())
	}
	defer server.Close()
	if link := doctor.Link(status.Parent); link.Verdict != doctor.OK && !status.Carrier {
		d.log.Warn(link.Text)
	}
	if ctx.Err() == nil {
		if err := ready(status.Name); err != nil {
			return errors.Join(err, d.abandon())
		}
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25) // by default the control loop's garbage would pile up to 4 MiB
	}
	debug.FreeOSMemory() // the start's garbage would stay resident: frames make none
	return d.run(ctx)
}

func (d *daemon) serve(exporter *metrics.Server) (*control.Server, error) {
	if err := d.identity.remember(d.Bridge.Status()); err != nil {
		return nil, err
	}
	if exporter != nil {
		if err := exporter.Serve(d.Bridge, buildVersion(), d.log); err != nil {
			return nil, err
		}
	}
	return d.identity.claim.Serve(d)
}

// abandon undoes a start that failed at the last moment.
func (d *daemon) abandon() error {
	if d.identity.resumed {
		return d.Close()
	}
	return errors.Join(d.Remove(), d.identity.claim.Forget())
}

func (d *daemon) run(ctx context.Context) error {
	manager := notifySystemd(d.Bridge.Status(), d.StuckFor, d.log)
	for running := true; running; {
		select {
		case <-d.Changed():
			status := d.Bridge.Status()
			manager.update(status)
			if err := d.identity.remember(status); err != nil {
				d.log.Warn("a restart may not find the TAP", zap.Error(err))
			}
		case <-ctx.Done():
			running = false
		case <-d.Done():
			running = false
		}
	}
	manager.stopping()
	err := d.Close()
	err = errors.Join(err, d.identity.settle(d.Bridge.Status(), ctx.Err() != nil))
	d.log.Info("down")
	return err
}

// Status implements [control.Instance].
func (d *daemon) Status() control.Status {
	// Unlike runtime.ReadMemStats, this does not stop the workers.
	heap := []runtimemetrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	runtimemetrics.Read(heap)
	return control.Status{
		Status: d.Bridge.Status(), PID: os.Getpid(), Started: d.started, Version: buildVersion(),
		Goroutines: runtime.NumGoroutine(), HeapBytes: heap[0].Value.Uint64(),
	}
}

// Down implements [control.Instance].
func (d *daemon) Down() error { return d.Remove() }
