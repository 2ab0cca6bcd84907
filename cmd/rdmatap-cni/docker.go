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
	flags := flag.NewFlagSet("docker", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&driver.Socket, "socket", docker.DefaultSocket, "")
	flags.StringVar(&driver.StateDir, "state-dir", docker.DefaultStateDir, "")
	flags.DurationVar(&driver.AbandonAfter, "abandon-after", docker.DefaultAbandonAfter, "")
	if flags.Parse(args) != nil || flags.NArg() > 0 || driver.Socket == "" || driver.StateDir == "" || driver.AbandonAfter <= 0 {
		return errUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	return driver.Run(ctx)
}
