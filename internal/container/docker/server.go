// Package docker is rdmatap's network driver for Docker. The protocol is JSON over
// HTTP, as in libnetwork/drivers/remote of github.com/moby/moby.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
)

// The defaults of a [Driver]. Docker names a driver after its socket.
const (
	DefaultSocket       = "/run/docker/plugins/rdmatap.sock"
	DefaultStateDir     = "/var/lib/rdmatap/docker"
	DefaultAbandonAfter = 5 * time.Minute
)

const (
	// transferLimit bounds the time in which a request must arrive.
	transferLimit = 10 * time.Second
	// stopLimit bounds the wait for the calls that are under way at the end.
	stopLimit = time.Minute
)

// Driver answers dockerd. It keeps nothing in memory: the networks are in StateDir, and
// each endpoint is a NIC of the daemon. So it may be restarted at any time.
type Driver struct {
	Daemon container.Daemon
	// Socket is where it listens, unless systemd has passed it one.
	Socket   string
	StateDir string
	// AbandonAfter is how long a TAP may wait for Docker to move it.
	AbandonAfter time.Duration
	Log          *slog.Logger
}

// Run serves until ctx is done.
func (d Driver) Run(ctx context.Context) error {
	listener, err := listen(d.Socket)
	if err != nil {
		return fmt.Errorf("listen on %q: %w", d.Socket, err)
	}
	d.networks().removeDrafts()
	server := &http.Server{Handler: d.handler(), ReadTimeout: transferLimit, ErrorLog: slog.NewLogLogger(d.Log.Handler(), slog.LevelError)}
	// Docker repeats a call that finds its connection closed, but without the body.
	server.SetKeepAlivesEnabled(false)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	go d.watchForAbandoned(ctx)
	d.Log.Info("serving Docker", "socket", listener.Addr().String())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopLimit)
	defer cancel()
	return server.Shutdown(ctx)
}

func listen(path string) (net.Listener, error) {
	if passed := activation.Files(true); len(passed) > 0 {
		defer passed[0].Close()
		return net.FileListener(passed[0])
	}
	if other, err := net.Dial("unix", path); err == nil {
		other.Close()
		return nil, errors.New("another driver does already: stop it, as with `systemctl stop rdmatap-docker.socket`")
	}
	// A driver that was killed has left its socket.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path) // Listening fails then.
	}
	// Whoever can connect can make NICs.
	defer unix.Umask(unix.Umask(0o077))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return net.Listen("unix", path)
}

// handler leaves the optional calls to the status 404, which tells Docker that they are not needed.
func (d Driver) handler() http.Handler {
	mux := http.NewServeMux()
	handle(mux, d.Log, "Plugin.Activate", d.activate)
	handle(mux, d.Log, "NetworkDriver.GetCapabilities", always(capabilities{Scope: "local", ConnectivityScope: "global"}))
	handle(mux, d.Log, "NetworkDriver.CreateNetwork", d.createNetwork)
	handle(mux, d.Log, "NetworkDriver.DeleteNetwork", d.deleteNetwork)
	handle(mux, d.Log, "NetworkDriver.CreateEndpoint", d.createEndpoint)
	handle(mux, d.Log, "NetworkDriver.Join", d.join)
	handle(mux, d.Log, "NetworkDriver.DeleteEndpoint", d.deleteEndpoint)
	for _, method := range []string{"Leave", "EndpointOperInfo", "DiscoverNew", "DiscoverDelete"} {
		handle(mux, d.Log, "NetworkDriver."+method, always(nothing{}))
	}
	return mux
}

func always[Reply any](reply Reply) func(context.Context, nothing) (Reply, error) {
	return func(context.Context, nothing) (Reply, error) { return reply, nil }
}

func handle[Request, Reply any](mux *http.ServeMux, log *slog.Logger, method string, call func(context.Context, Request) (Reply, error)) {
	mux.HandleFunc("POST /"+method, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var reply Reply
		input, err := container.ReadInput(r.Body)
		if err == nil && len(input) > 0 {
			request, err = container.Decode[Request](input)
		}
		if err == nil {
			// The read deadline would also end the request's context.
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
			reply, err = call(r.Context(), request)
		}
		w.Header().Set("Content-Type", "application/vnd.docker.plugins.v1.2+json")
		// A client that has gone needs no answer.
		if err != nil {
			log.Warn("refusing a call", "method", method, "error", err)
			_ = json.NewEncoder(w).Encode(failure{Err: "rdmatap: " + err.Error()})
			return
		}
		_ = json.NewEncoder(w).Encode(reply)
	})
}
