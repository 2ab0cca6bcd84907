package faults

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/integration/faults/fakekernel"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestMain(m *testing.M) {
	if err := fakekernel.RunLauncher(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// modes has each of the driver's receive paths, and a NIC of `rdmatap serve`.
var modes = append(slices.Clone(rig.EachReceiver), rig.ServedMode)

func inEachMode(t *testing.T, test func(*testing.T, rig.Mode)) {
	t.Parallel()
	rig.InModes(t, modes, test)
}

// inEachModeOfUp is for tests of how the process of `rdmatap up` starts and is made up.
func inEachModeOfUp(t *testing.T, test func(*testing.T, rig.Mode)) {
	t.Parallel()
	rig.InModes(t, rig.EachReceiver, test)
}

// setup is a rig with one daemon, and the traffic that a fault must not damage.
type setup struct {
	*rig.Rig
	t    testing.TB
	mode rig.Mode
	// kernel, if set, answers some of the daemon's system calls.
	kernel *fakekernel.Kernel

	daemon  *rig.Daemon
	started time.Time

	streams     []*rig.Stream
	streamPause time.Duration
	// bytesIn and bytesOut are what the finished streams have carried.
	bytesIn, bytesOut int64
	host              *rig.Pinger
	echo              *echo

	// returns counts the times that the device has come back.
	returns int
	// dealt is how much the faults so far must have added to their counter.
	dealt uint64
	// siblings counts the other NICs so far. Each has its own name, and so its own lines in the log.
	siblings int
}

func newSetup(t testing.TB, m rig.Mode, options rig.Options) *setup {
	t.Helper()
	s := &setup{Rig: rig.New(t, options), t: t, mode: m, streamPause: streamPause}
	s.PingInterval = pingInterval
	s.hastenARP(s.Far, simctl.FarLink)
	s.hastenARP(s.Host, simctl.HostLink)
	if !options.Quiet {
		s.hastenTCP(s.Far, simctl.FarLink, lab.FarIP)
	}
	t.Cleanup(s.describeIfFailed)
	return s
}

// describeIfFailed logs what tells where a frame was lost.
func (s *setup) describeIfFailed() {
	if !s.t.Failed() {
		return
	}
	counters, _ := s.Control.Counters()
	s.t.Logf("the card's port: %+v", counters.Port)
	for name, n := range map[string]*lab.Namespace{"the host": s.Host, "the far end": s.Far} {
		state, _ := n.Run("sh", "-c", "ip -s link; ip neighbour; nstat -as 'IcmpMsg*' '*Discards' '*NoRoutes'")
		s.t.Logf("%s:\n%s", name, state)
	}
}

// underLoad returns a setup with its daemon and all its traffic running.
func underLoad(t testing.TB, m rig.Mode, card simctl.Config, flags ...string) *setup {
	t.Helper()
	s := newSetup(t, m, rig.Options{Card: card})
	s.up(flags...)
	s.load()
	return s
}

func (s *setup) upArguments(flags ...string) []string {
	return slices.Concat([]string{"up", simctl.HostLink, "--name", rig.TAP}, s.flags(flags))
}

func (s *setup) flags(more []string) []string {
	return slices.Concat([]string{"--mac", rig.TAPMAC, "--log-format", "json"}, s.mode.Flags, more)
}

// command prepares the daemon's process.
func (s *setup) command(args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := s.Command(args...)
	if s.kernel != nil {
		s.Must(s.kernel.Host(cmd))
		s.t.Cleanup(func() { s.Must(s.kernel.Close()) })
	}
	return cmd
}

// launch starts the daemon, with a TAP that has no address.
func (s *setup) launch(flags ...string) {
	s.t.Helper()
	s.started = time.Now()
	s.daemon = s.UpThrough(s.command, rig.TAP, s.flags(flags)...)
	status := s.daemon.Status()
	if !s.mode.Matches(status) {
		s.t.Fatalf("asked for %s, but the daemon runs %s with %v", s.mode.Name, status.Mode, status.Features)
	}
}

func (s *setup) up(flags ...string) {
	s.t.Helper()
	s.launch(append([]string{"--addr", rig.TAPIP + "/24"}, flags...)...)
	s.Eventually("the TAP's carrier", func() bool { return s.operational(s.Host, rig.TAP) })
	s.hastenTAP()
}

// finish checks all that must hold after any fault.
func (s *setup) finish() {
	s.t.Helper()
	s.finishStreams()
	s.host.Finish()
	s.assertNoDamage()
	s.stop()
	s.AssertNothingLeft()
}

func (s *setup) stop() {
	s.t.Helper()
	s.daemon.StopCleanly()
	s.assertOrderlyLog()
}

// outage runs a fault that takes the host's own link away, so that the host's
// pings count only up to it, and again from the moment that the link is back.
// It returns when the fault ended.
func (s *setup) outage(fault func()) (ended time.Time) {
	s.t.Helper()
	s.host.Finish()
	fault()
	ended = time.Now()
	s.hastenARP(s.Host, simctl.HostLink)
	s.awaitHostLink()
	s.host = s.PingHost()
	return ended
}

func (s *setup) awaitHostLink() {
	s.t.Helper()
	s.Eventually("the host's link", func() bool {
		return s.operational(s.Host, simctl.HostLink) && s.operational(s.Far, simctl.FarLink)
	})
}

// operational accepts the state of a link that has never lost its carrier, too.
func (s *setup) operational(n *lab.Namespace, link string) bool {
	return s.LinkAttribute(n, link, "carrier") == "1" && slices.Contains([]string{"up", "unknown"}, s.LinkAttribute(n, link, "operstate"))
}

// sendFromWire sends frames of those sizes to the TAP.
func (s *setup) sendFromWire(sizes ...int) {
	s.t.Helper()
	wire, err := s.OpenWire()
	s.Must(err)
	defer wire.Close()
	for i, size := range sizes {
		s.Send(wire, rig.Probe(s.tapAttribute("address"), simctl.FarMAC, i, size))
	}
}

func (s *setup) tapAttribute(file string) string { return s.LinkAttribute(s.Host, rig.TAP, file) }

func (s *setup) linkCounter(n *lab.Namespace, link, file string) (count uint64) {
	s.t.Helper()
	_, err := fmt.Sscan(s.LinkAttribute(n, link, file), &count)
	s.Must(err)
	return count
}
