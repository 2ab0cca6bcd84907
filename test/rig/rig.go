// Package rig runs the real rdmatap binary on a simulated card, and makes and
// checks the traffic of the integration tests.
//
// A [Rig] has two network namespaces of its own: Host, with the port mlx0, and
// Far, the other end of the cable. It fails its test if the card saw a
// violation. Rigs share nothing, so their tests may be parallel. Call their
// methods from the test's goroutine.
//
// A test written for `rdmatap up` runs against `rdmatap serve` as well if it is
// wrapped in [BothWays].
package rig

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/internal/sim/simtest"
)

// The TAP that [Rig.Up] makes. Its addresses share subnets with lab.FarIP and
// lab.FarIPv6, and not with the host's.
const (
	TAP     = "tap0"
	TAPMAC  = "02:00:00:00:01:00"
	TAPIP   = "192.0.2.1"
	TAPIPv6 = "2001:db8::1"
)

// Options describe the card and the links.
type Options = simtest.Options

// Rig is a lab in which rdmatap can run.
type Rig struct {
	*simtest.Sim
	// RunDir is the $RDMATAP_RUN_DIR of its commands.
	RunDir string
	// PingInterval, if set, slows a [Pinger] down.
	PingInterval time.Duration

	t     testing.TB
	quiet bool
	// serve is the daemon of a served rig, and added has the names of its NICs.
	serve *Process
	added []string
}

// New makes a rig that ends with the test. New links in Host skip duplicate
// address detection, which would cost each test a second.
func New(t testing.TB, options Options) *Rig {
	t.Helper()
	r := Around(t, simtest.Start(t, options))
	r.quiet = options.Quiet
	r.Sysctl(r.Host, "ipv6/conf/default/accept_dad", "0")
	if options.Quiet {
		r.Sysctl(r.Host, "ipv6/conf/default/disable_ipv6", "1")
	}
	return r
}

// Around makes a rig of a lab that exists, such as the one a test runs in.
func Around(t testing.TB, sim *simtest.Sim) *Rig {
	return &Rig{RunDir: filepath.Join(t.TempDir(), "run"), Sim: sim, t: t}
}

// Sysctl writes a file under /proc/sys/net of a namespace.
func (r *Rig) Sysctl(n *lab.Namespace, path, value string) {
	r.t.Helper()
	r.Must(n.Do(func() error { return os.WriteFile("/proc/sys/net/"+path, []byte(value), 0) }))
}

// SilenceParentARP applies the cure that the daemon's warning names. By default
// the parent answers ARP for the TAP's addresses too, and IPv4 may then come in
// past the rings.
func (r *Rig) SilenceParentARP() {
	r.t.Helper()
	r.Sysctl(r.Host, "ipv4/conf/"+simctl.HostLink+"/arp_ignore", "1")
}

// IP runs ip with the words of command, and returns what it printed.
func (r *Rig) IP(n *lab.Namespace, command string) string {
	r.t.Helper()
	return r.Run(n, "ip", strings.Fields(command)...)
}

// Command prepares rdmatap with those arguments, in Host.
func (r *Rig) Command(args ...string) *exec.Cmd {
	r.t.Helper()
	return r.CommandThrough(nil, args...)
}

// CommandThrough is [Rig.Command] behind the words of a launcher, such as setpriv.
func (r *Rig) CommandThrough(launcher []string, args ...string) *exec.Cmd {
	r.t.Helper()
	words := slices.Concat(launcher, []string{simtest.Binary(r.t, "rdmatap")}, args)
	cmd := r.Host.Command(words[0], words[1:]...)
	cmd.Env = append(cmd.Env, "RDMATAP_RUN_DIR="+r.RunDir)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// CLI runs rdmatap to its end.
func (r *Rig) CLI(args ...string) Result {
	r.t.Helper()
	return r.Finish(r.Command(args...))
}

// Finish runs a command to its end, which must come within simtest.Patience.
func (r *Rig) Finish(cmd *exec.Cmd) Result {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	r.Must(cmd.Start())
	limit := time.AfterFunc(simtest.Patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if exit := new(exec.ExitError); !limit.Stop() || err != nil && !errors.As(err, &exit) {
		r.t.Fatalf("%v did not end by itself: %v\n%s%s", cmd.Args, err, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Eventually waits until done is true.
func (r *Rig) Eventually(what string, done func() bool) {
	r.t.Helper()
	for start := time.Now(); !done(); time.Sleep(min(time.Since(start)/10+time.Millisecond, 50*time.Millisecond)) {
		if time.Since(start) > simtest.Patience {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Promptly shows that something takes no longer than limit, on a machine that
// may be busy: attempt, which returns how long it took, must keep the limit
// three times in a row. Polling at several times the limit would not.
func (r *Rig) Promptly(what string, limit time.Duration, attempt func() time.Duration) {
	r.t.Helper()
	var took []time.Duration
	for inARow, start := 0, time.Now(); inARow < 3; {
		if time.Since(start) > simtest.Patience {
			r.t.Fatalf("%s does not keep within %s: %v", what, limit, took)
		}
		took = append(took, attempt())
		if inARow++; took[len(took)-1] > limit {
			inARow = 0
		}
	}
}

// Timed returns how long it takes from now until done is true.
func (r *Rig) Timed(what string, done func() bool) time.Duration {
	r.t.Helper()
	start := time.Now()
	r.Eventually(what, done)
	return time.Since(start)
}

// Steered reports whether a rule takes the frames for mac to a running queue.
func (r *Rig) Steered(mac string) bool {
	r.t.Helper()
	for _, rule := range r.Rules() {
		if rule.DstMAC == mac && !rule.DontTrap && !rule.Drops {
			return true
		}
	}
	return false
}

// Promiscuous reports whether a rule copies other hosts' unicast.
func (r *Rig) Promiscuous() bool {
	r.t.Helper()
	for _, rule := range r.Rules() {
		if rule.DontTrap && rule.DstMAC == "00:00:00:00:00:00" {
			return true
		}
	}
	return false
}

// HasLink reports whether a namespace has a link of that name.
func (r *Rig) HasLink(n *lab.Namespace, name string) bool {
	_, err := os.Stat(n.File("/sys/class/net/" + name))
	return err == nil
}

// LinkAttribute reads a file of a link's directory in sysfs, such as "carrier"
// or "statistics/rx_packets". It is empty if that fails.
func (r *Rig) LinkAttribute(n *lab.Namespace, link, file string) string {
	text, _ := os.ReadFile(n.File("/sys/class/net/" + link + "/" + file))
	return strings.TrimSpace(string(text))
}

// AwaitCarrier waits until a link's operational state has followed its carrier.
func (r *Rig) AwaitCarrier(n *lab.Namespace, link string, on bool) {
	r.t.Helper()
	r.Eventually("the carrier of "+link+" to be "+strconv.FormatBool(on), func() bool {
		return (r.LinkAttribute(n, link, "carrier") == "1") == on && (!on || r.LinkAttribute(n, link, "operstate") == "up")
	})
}

// ChecksumErrors is how many packets a namespace's kernel has found damaged.
func (r *Rig) ChecksumErrors(n *lab.Namespace) (total int) {
	r.t.Helper()
	counters := 0
	for line := range strings.Lines(r.Run(n, "nstat", "--ignore", "--noupdate", "--zeros")) {
		if f := strings.Fields(line); len(f) > 1 && (strings.HasSuffix(f[0], "InCsumErrors") || strings.HasSuffix(f[0], "InHdrErrors")) {
			count, err := strconv.Atoi(f[1])
			r.Must(err)
			total += count
			counters++
		}
	}
	if counters == 0 {
		r.t.Fatal("nstat shows no checksum counters")
	}
	return total
}

// AssertNothingLeft fails unless the card and the parent are as before any daemon ran.
func (r *Rig) AssertNothingLeft() {
	r.t.Helper()
	r.Await("the card to hold nothing", func(c simctl.Counters) bool { return c.Objects == simctl.Objects{} && c.PinnedBytes == 0 })
	if promiscuity := r.IP(r.Host, "-d link show "+simctl.HostLink); !strings.Contains(promiscuity, "promiscuity 0") {
		r.t.Errorf("the parent is still promiscuous: %s", promiscuity)
	}
}
