package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/internal/namespace"
	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// fleetWorkers is the number of `serve`'s workers. NICs go to them in turn.
const fleetWorkers = 2

// fleet is a simulated host with one `rdmatap serve`, and a namespace for each NIC.
type fleet struct {
	*lab.Lab
	rdmatap string
	serve   *traffic.Process
	far     traffic.End
	// tenants are those of `serve`, and named counts all that have been prepared.
	tenants []*tenant
	named   int
}

// tenant is a namespace with one NIC.
type tenant struct {
	traffic.End
	name  string
	flags []string
	// up is its own daemon, if it has one.
	up *traffic.Process
}

// startFleet uses a wire that never waits for a full ring, since that would let
// one NIC hold up all others.
func startFleet(ctx context.Context, rdmatap, mlx5sim string) (f *fleet, err error) {
	f = &fleet{rdmatap: rdmatap}
	if f.Lab, err = lab.Start(lab.Options{Card: simctl.Config{FastWire: true, NoFlowControl: true}, Quiet: true, Executable: mlx5sim}); err != nil {
		return nil, err
	}
	f.far = traffic.End{Site: f.Far, Roomy: true}
	err = errors.Join(disableIPv6(f.Host), configure(&f.far, simctl.FarLink, fleetAddress(0), usualMTU))
	if err == nil {
		err = f.startServe(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// fleetAddress is from the range for benchmarks (RFC 2544).
func fleetAddress(number int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(number / 250), byte(1 + number%250)}), 16)
}

func (f *fleet) close() error {
	violations, err := f.TakeViolations()
	if len(violations) > 0 {
		err = fmt.Errorf("the simulated card saw a violation: %v", violations[0])
	}
	return errors.Join(err, f.serve.Stop(), f.Close())
}

func (f *fleet) command(args ...string) error {
	_, err := f.Host.Run(f.rdmatap, args...)
	return err
}

// spawn starts a daemon, and waits until it has logged a word.
func (f *fleet) spawn(ctx context.Context, word string, args ...string) (*traffic.Process, error) {
	p, err := traffic.Spawn(f.Host.Command(f.rdmatap, args...))
	for start := time.Now(); err == nil && !strings.Contains(p.Output(), word); {
		if time.Since(start) > 10*patience {
			return nil, errors.Join(fmt.Errorf("rdmatap %s is not ready", args[0]), p.Stop())
		}
		err = errors.Join(p.Err(), pause(ctx, 5*time.Millisecond))
	}
	return p, err
}

func (f *fleet) startServe(ctx context.Context, flags ...string) error {
	serve, err := f.spawn(ctx, "serving", append([]string{"serve", "--workers", fmt.Sprint(fleetWorkers)}, flags...)...)
	if err == nil {
		f.serve = serve
	}
	return err
}

// prepare makes a namespace, and the flags for its NIC.
func (f *fleet) prepare() (*tenant, error) {
	f.named++
	t := &tenant{name: fmt.Sprint("nic", f.named)}
	t.Site, t.IP = namedSite{f.Host, "/run/netns/" + t.name}, fleetAddress(f.named).Addr()
	t.flags = []string{simctl.HostLink, "--name", t.name, "--ifname", guestLink, "--netns", t.name, "--addr", fleetAddress(f.named).String(), "--trust", "off"}
	if _, err := f.Host.Run("ip", "netns", "add", t.name); err != nil {
		return nil, err
	}
	return t, disableIPv6(t.Site)
}

// add gives `serve` a NIC, and returns how long the command took.
func (f *fleet) add(t *tenant) (time.Duration, error) {
	start := time.Now()
	err := f.command(append([]string{"add"}, t.flags...)...)
	took := time.Since(start)
	if err != nil {
		return 0, err
	}
	return took, describe(&t.End, guestLink)
}

// startUp runs a NIC like those of `serve` by itself, or replaces it.
func (f *fleet) startUp(ctx context.Context, t *tenant, word string, flags ...string) (err error) {
	if t.up, err = f.spawn(ctx, word, slices.Concat([]string{"up"}, t.flags, []string{"--queues", "1", "--rx-queue-size", "256"}, flags)...); err != nil {
		return err
	}
	return describe(&t.End, guestLink)
}

// meter measures between a tenant and another end. The caller closes its pinger.
func (f *fleet) meter(ctx context.Context, t *tenant, far traffic.End, duration time.Duration) (m meter, err error) {
	daemon := f.serve
	if t.up != nil {
		daemon = t.up
	}
	m = meter{stand: &stand{lab: f.Lab, near: t.End, far: far, iperfPort: iperfPort, congestion: "cubic", bridge: daemon.PID()}, duration: duration}
	if m.pinger, err = traffic.NewPinger(t.End, far); err != nil {
		return m, err
	}
	if err := m.pinger.AwaitReply(ctx); err != nil {
		m.pinger.Close()
		return m, err
	}
	return m, nil
}

// namedSite is a namespace of `ip netns` on a lab's host. It takes no process to hold.
type namedSite struct {
	host *lab.Namespace
	path string
}

func (s namedSite) Path() string { return s.host.File(s.path) }

func (s namedSite) Command(name string, args ...string) *exec.Cmd {
	return s.host.Command("nsenter", append([]string{"--net=" + s.path, name}, args...)...)
}

func (s namedSite) Do(f func() error) error { return doAt(s.Path(), f) }

func doAt(path string, f func() error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return namespace.Do(file, f)
}
