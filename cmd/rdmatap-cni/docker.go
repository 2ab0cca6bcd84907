package main

import (
	"context"
	"flag"
	"io"
	"log/slog"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/container/docker"
)

func serveDocker(args []string) error {
	driver := docker.Driver{Daemon: container.DaemonAt(""), Log: slog.Default()}
	flags := dockerFlags(&driver)
	if flags.Parse(args) != nil || flags.NArg() > 0 || driver.Socket == "" || driver.StateDir == "" || driver.AbandonAfter <= 0 {
		return errUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	return driver.Run(ctx)
}

func dockerFlags(driver *docker.Driver) *flag.FlagSet {
	flags := flag.NewFlagSet("docker", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&driver.Socket, "socket", docker.DefaultSocket, "the `path` at which Docker looks for the driver")
	flags.StringVar(&driver.StateDir, "state-dir", docker.DefaultStateDir, "the `directory` that keeps each network's options; back it up with Docker's own")
	flags.DurationVar(&driver.AbandonAfter, "abandon-after", docker.DefaultAbandonAfter, "the `time` after which a TAP that Docker has left on the host is removed")
	return flags
}
