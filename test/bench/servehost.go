package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// serveWorkers is the number of `serve`'s workers. NICs go to them in turn.
const serveWorkers = 2

// serveHost is a simulated host with one `rdmatap serve`, and a namespace for each NIC.
type serveHost struct {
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

// startServeHost uses a wire that never waits for a full ring, since that would let
// one NIC hold up all others. The card's address list has room for every NIC, since one
// without a place cannot be reached from another process.
func startServeHost(ctx context.Context, rdmatap, mlx5sim string) (h *serveHost, err error) {
	h = &serveHost{rdmatap: rdmatap}
	card := simctl.Config{FastWire: true, NoFlowControl: true}
	card.Limits.UnicastList = 2048
	h.Lab, err = lab.Start(lab.Options{Card: card, Quiet: true, Executable: mlx5sim})
	if err != nil {
		return nil, err
	}
	h.far = traffic.End{Namespace: h.Far, LongQueue: true}
	err = errors.Join(disableIPv6(h.Host), configure(&h.far, simctl.FarLink, benchAddress(0), usualMTU))
	if err == nil {
		err = h.startServe(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// benchAddress is from the range for benchmarks (RFC 2544).
func benchAddress(number int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(number / 250), byte(1 + number%250)}), 16)
}

func (h *serveHost) close() error {
	violations, err := h.TakeViolations()
	if len(violations) > 0 {
		err = fmt.Errorf("the simulated card saw a violation: %v", violations[0])
	}
	return errors.Join(err, h.serve.Stop(), h.Close())
}

func (h *serveHost) command(args ...string) error {
	_, err := h.Host.Run(h.rdmatap, args...)
	return err
}

// spawn starts a daemon, and waits until it has logged a word.
func (h *serveHost) spawn(ctx context.Context, word string, args ...string) (*traffic.Process, error) {
	p, err := traffic.Spawn(h.Host.Command(h.rdmatap, args...))
	if err != nil {
		return nil, err
	}
	err = traffic.Await(ctx, 3*traffic.Patience, func() (bool, error) { return strings.Contains(p.Output(), word), p.Err() })
	if err != nil {
		p.Kill()
		return nil, fmt.Errorf("wait for rdmatap %s to log %q: %w", args[0], word, err)
	}
	return p, nil
}

func (h *serveHost) startServe(ctx context.Context, flags ...string) error {
	serve, err := h.spawn(ctx, "serving", append([]string{"serve", "--workers", fmt.Sprint(serveWorkers)}, flags...)...)
	if err == nil {
		h.serve = serve
	}
	return err
}

// prepare makes a namespace, and the flags for a NIC as the plugins make it. IPv6 stays on, as in a pod.
func (h *serveHost) prepare() (*tenant, error) {
	h.named++
	t := &tenant{name: fmt.Sprint("nic", h.named)}
	t.Namespace, t.IP = namedNamespace{h.Host, "/run/netns/" + t.name}, benchAddress(h.named).Addr()
	t.flags = []string{simctl.HostLink, "--name", t.name, "--ifname", benchLink, "--netns", t.name, "--addr", benchAddress(h.named).String(), "--trust", "off"}
	_, err := h.Host.Run("ip", "netns", "add", t.name)
	return t, err
}

// add gives `serve` a NIC, and returns how long the command took.
func (h *serveHost) add(t *tenant) (time.Duration, error) {
	start := time.Now()
	err := h.command(append([]string{"add"}, t.flags...)...)
	took := time.Since(start)
	if err != nil {
		return 0, err
	}
	return took, describe(&t.End, benchLink)
}

// upLine is logged once a NIC has its addresses. The carrier comes earlier, for the probe.
const upLine = "\tup\t"

// startUp runs a NIC like those of `serve` by itself, or replaces it.
func (h *serveHost) startUp(ctx context.Context, t *tenant, word string, flags ...string) error {
	up, err := h.spawn(ctx, word, slices.Concat([]string{"up"}, t.flags, []string{"--queues", "1", "--rx-queue-size", "256"}, flags)...)
	if err != nil {
		return err
	}
	t.up = up
	return describe(&t.End, benchLink)
}

// meter measures between a tenant and another end. The caller closes its pinger.
func (h *serveHost) meter(ctx context.Context, t *tenant, far traffic.End, duration time.Duration) (m meter, err error) {
	daemon := h.serve
	if t.up != nil {
		daemon = t.up
	}
	m = meter{testbed: &testbed{lab: h.Lab, near: t.End, far: far, iperfPort: iperfPort, congestion: "cubic", forwarder: daemon.PID()}, duration: duration}
	m.pinger, err = traffic.NewPinger(t.End, far)
	if err != nil {
		return m, err
	}
	if err := m.pinger.AwaitReply(ctx); err != nil {
		m.pinger.Close()
		return m, err
	}
	return m, nil
}
