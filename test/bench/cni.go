package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// podsPerSample is how many pods are added, one after another, for one median.
const podsPerSample = 20

// podRunDir is the daemon's, on the lab's host.
const podRunDir = "/run/rdmatap"

// stockPlugins are where Debian, Fedora and Kubernetes keep the reference plugins.
var stockPlugins = []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}

// timeCNIAdd times a plugin's whole process, host-local included, on a card of
// its own. The pods get only IPv4, since for IPv6 macvlan waits a second or two
// for duplicate address detection.
func (o options) timeCNIAdd(ctx context.Context, c contender, pods int) (_ report.Sample, err error) {
	l, err := lab.Start(lab.Options{Executable: o.mlx5sim})
	if err != nil {
		return report.Sample{}, err
	}
	defer func() {
		violations, takeErr := l.TakeViolations()
		if len(violations) > 0 {
			takeErr = fmt.Errorf("the simulated card saw a violation: %v", violations[0])
		}
		err = errors.Join(err, takeErr, l.Close())
	}()
	plugin, err := filepath.Abs(o.plugin)
	if err != nil {
		return report.Sample{}, err
	}
	if c.name == report.Macvlan {
		plugin, err = invoke.FindInPath("macvlan", stockPlugins)
	} else {
		var stop func()
		stop, err = serveForPods(ctx, l, c.binary)
		defer stop()
	}
	if err != nil {
		return report.Sample{}, err
	}
	config := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "bench", "type": "plugin", "master": "mlx0", "runDir": %q,
		"ipam": {"type": "host-local", "dataDir": "/run/leases", "subnet": "192.0.2.0/24", "rangeStart": "192.0.2.10", "routes": [{"dst": "0.0.0.0/0"}]}}`,
		podRunDir)
	var (
		micros []float64
		total  time.Duration
	)
	for pod := range pods {
		took, err := addPod(ctx, l, plugin, config, pod)
		if err != nil {
			return report.Sample{}, err
		}
		micros, total = append(micros, float64(took.Microseconds())), total+took
	}
	return report.Sample{Seconds: total.Seconds(), Delivered: uint64(pods), Median: report.Quantile(micros, 0.5), Tail: report.Quantile(micros, 1)}, nil
}

// serveForPods starts the daemon. Call stop also after an error.
func serveForPods(ctx context.Context, l *lab.Lab, binary string) (stop func(), err error) {
	daemon := l.Host.Command(binary, "serve")
	daemon.Env = append(daemon.Env, control.DirVariable+"="+podRunDir)
	err = daemon.Start()
	if err != nil {
		return func() {}, err
	}
	stop = func() {
		_ = daemon.Process.Signal(unix.SIGTERM)
		_ = daemon.Wait()
	}
	var refusal error
	err = traffic.Await(ctx, traffic.Patience, func() (bool, error) {
		refusal = control.Dir(l.Host.File(podRunDir)).Ping(ctx)
		return refusal == nil, nil
	})
	return stop, errors.Join(err, refusal)
}

// addPod returns how long ADD took, and fails unless the pod's first ping is answered.
func addPod(ctx context.Context, l *lab.Lab, plugin, config string, number int) (took time.Duration, err error) {
	pod, err := l.NewNamespace()
	if err != nil {
		return 0, err
	}
	// Runtimes pass a mount. Given a path in /proc, rdmatap would make the TAP at home and move it.
	name := fmt.Sprint("pod", number)
	if err := l.NameNamespace(pod, name); err != nil {
		return 0, err
	}
	// Started from a thread on the host, the plugin needs no launcher that would be timed too.
	err = doWithMounts(l.Host, func() error {
		cmd := exec.CommandContext(ctx, plugin)
		cmd.Stdin = strings.NewReader(config)
		cmd.Env = append(os.Environ(), "CNI_COMMAND=ADD", "CNI_CONTAINERID="+name, "CNI_NETNS=/run/netns/"+name,
			"CNI_IFNAME=net1", "CNI_PATH="+strings.Join(stockPlugins, ":"))
		start := time.Now()
		output, err := cmd.CombinedOutput()
		took = time.Since(start)
		if err != nil {
			return fmt.Errorf("ADD of %s: %w: %s", plugin, err, output)
		}
		return nil
	})
	if err == nil {
		_, err = pod.Run("ping", "-n", "-c", "1", "-W", "10", lab.FarIP)
	}
	return took, err
}
