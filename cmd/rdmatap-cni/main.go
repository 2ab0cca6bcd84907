// Command rdmatap-cni gives containers NICs of `rdmatap serve`. Installed as
// "rdmatap" in a runtime's plugin directory, it is a CNI plugin and a netavark
// plugin. It also holds Docker's network driver, and the helpers of the Kubernetes DaemonSet.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/container/cni"
	"github.com/rdmatap/rdmatap/internal/container/daemonset"
	"github.com/rdmatap/rdmatap/internal/container/netavark"
	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// version is set by the linker.
var version string

const usage = `rdmatap-cni gives containers NICs of 'rdmatap serve'. A runtime calls it as a CNI
plugin (0.1.0 to 1.1.0, through $CNI_COMMAND) or as a netavark plugin (info,
create, setup, teardown). See rdmatap-cni(8), and containers.md in rdmatap's
documentation.

  rdmatap-cni install DIR           copy the plugin to DIR/rdmatap
  rdmatap-cni ports                 list this machine's ConnectX ports, if it has any
  rdmatap-cni version               print the version

As Docker's network driver (see docker.md), which rdmatap-docker.socket starts:

  rdmatap-cni docker [--socket PATH] [--state-dir DIR] [--abandon-after 5m]

In a pod of the DaemonSet, with $POD_UID set:

  rdmatap-cni supervise COMMAND...  run the daemon, unless a newer pod does
  rdmatap-cni ready                 succeed if this pod's daemon is serving
`

var errUsage = errors.New("bad usage")

func main() {
	args := os.Args[1:]
	var err error
	// The plugins print their own errors, in the form that their callers read.
	switch {
	case len(args) == 0 && os.Getenv(cni.CommandVariable) != "":
		err = cni.Run()
	case len(args) > 0 && slices.Contains(netavark.Verbs, args[0]):
		err = netavark.Run(args, buildVersion(), os.Stdin, os.Stdout)
	default:
		err = runCommand(args)
		if errors.Is(err, errUsage) {
			fmt.Fprint(os.Stderr, usage)
			os.Exit(2)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "rdmatap-cni:", err)
		}
	}
	if err != nil {
		os.Exit(1)
	}
}

func runCommand(args []string) (err error) {
	switch {
	case slices.Equal(args, []string{"help"}), slices.ContainsFunc(args[:min(len(args), 2)], isHelpFlag):
		_, err = fmt.Print(usage)
	case len(args) == 1 && slices.Contains([]string{"version", "--version"}, args[0]):
		_, err = fmt.Println("rdmatap-cni", buildVersion())
	case len(args) == 1 && args[0] == "manual":
		_, err = fmt.Print(manualPage())
	case len(args) == 2 && args[0] == "install":
		err = daemonset.Install(args[1])
	case len(args) > 0 && args[0] == "docker":
		err = serveDocker(args[1:])
	case len(args) == 1 && args[0] == "ports":
		err = listPorts()
	case len(args) == 1 && args[0] == "ready":
		err = ready()
	case len(args) > 1 && args[0] == "supervise":
		err = supervise(args[1:])
	default:
		err = errUsage
	}
	return err
}

func isHelpFlag(arg string) bool { return arg == "--help" || arg == "-h" }

func listPorts() error {
	node, err := connectx.Survey()
	if err != nil {
		return err
	}
	for _, port := range node.Ports {
		if _, err := fmt.Println(quote.ForShell(port.Interface)); err != nil {
			return err
		}
	}
	return nil
}

func thisPod() (daemonset.Pod, error) {
	return daemonset.NewPod(container.DaemonAt("").RunDir(), os.Getenv(daemonset.PodVariable))
}

func ready() error {
	pod, err := thisPod()
	if err != nil {
		return err
	}
	return pod.Ready()
}

func supervise(command []string) error {
	pod, err := thisPod()
	if err != nil {
		return err
	}
	err = daemonset.DropCapabilities()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	return daemonset.Supervisor{
		Pod: pod, Command: command, Vacancy: 30 * time.Second, Watchdog: 30 * time.Second, Log: slog.Default(),
		Served: func(ctx context.Context) bool {
			return !errors.Is(container.DaemonAt("").Ready(ctx), container.ErrNoDaemon)
		},
	}.Run(ctx)
}

func buildVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return cmp.Or(version, info.Main.Version, "unknown")
}
