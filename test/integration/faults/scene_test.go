package faults

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/instance"
	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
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

// mode is one way to drive the rings.
type mode struct {
	name             string
	direct, striding bool
	flags            []string
}

var (
	stridingMode = mode{"dv-striding", true, true, []string{"--mode", "dv"}}
	legacyMode   = mode{"dv-legacy", true, false, []string{"--mode", "dv", "--no-striding"}}
	verbsMode    = mode{"ibv", false, false, []string{"--mode", "ibv"}}

	// servedMode is a NIC of `rdmatap serve`, which the rig knows by the test's name.
	servedMode = mode{rig.InServe, true, true, []string{"--mode", "dv", "--queues", "2"}}

	upModes = []mode{stridingMode, legacyMode, verbsMode}
	modes   = append(slices.Clone(upModes), servedMode)
)

func inEachMode(t *testing.T, test func(*testing.T, mode)) { inModes(t, modes, test) }

// inEachModeOfUp is for tests of how the process of `rdmatap up` starts and is made up.
func inEachModeOfUp(t *testing.T, test func(*testing.T, mode)) { inModes(t, upModes, test) }

func inModes(t *testing.T, modes []mode, test func(*testing.T, mode)) {
	t.Parallel()
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			test(t, m)
		})
	}
}

// streamPause keeps a stream near 6 MB/s, in bursts.
const streamPause = 20 * time.Millisecond

// scene is a rig with one daemon, and the traffic that a fault must not damage.
type scene struct {
	*rig.Rig
	t    *testing.T
	mode mode
	// kernel, if set, answers some of the daemon's system calls.
	kernel *fakekernel.Kernel

	daemon  *rig.Daemon
	started time.Time

	streams []*rig.Stream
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

func newScene(t *testing.T, m mode, options rig.Options) *scene {
	t.Helper()
	s := &scene{Rig: rig.New(t, options), t: t, mode: m}
	// Or mlx0 answers for the TAP, and its frames never see a ring.
	s.Sysctl(s.Host, "ipv4/conf/all/arp_ignore", "1")
	s.hastenARP(s.Far, simctl.FarLink)
	s.hastenARP(s.Host, simctl.HostLink)
	if !options.Quiet {
		s.hastenTCP(s.Far, simctl.FarLink, lab.FarIP)
	}
	t.Cleanup(s.describeIfFailed)
	return s
}

// describeIfFailed logs what tells where a frame was lost.
func (s *scene) describeIfFailed() {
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

// underLoad returns a scene with its daemon and all its traffic running.
func underLoad(t *testing.T, m mode, card simctl.Config, flags ...string) *scene {
	t.Helper()
	s := newScene(t, m, rig.Options{Card: card})
	s.up(flags...)
	s.load()
	return s
}

// hastenARP keeps a request that a fault swallowed from costing a second, which
// would be the kernel's delay and not the daemon's. The many tries keep a
// neighbour from being given up at that pace while the simulator waits for a CPU.
func (s *scene) hastenARP(n *lab.Namespace, link string) {
	s.t.Helper()
	s.Sysctl(n, "ipv4/neigh/"+link+"/retrans_time_ms", "20")
	s.Sysctl(n, "ipv4/neigh/"+link+"/mcast_solicit", "2000")
	s.Sysctl(n, "ipv4/neigh/"+link+"/ucast_solicit", "2000")
}

// hastenTCP only saves the tests time. After seconds of loss TCP would otherwise
// wait as long again, which is the kernel's delay and not the daemon's.
func (s *scene) hastenTCP(n *lab.Namespace, link, address string) {
	s.t.Helper()
	if _, err := os.Stat("/proc/sys/net/ipv4/tcp_rto_max_ms"); err == nil { // Linux 6.15
		s.Sysctl(n, "ipv4/tcp_rto_max_ms", "1000")
		s.Sysctl(n, "ipv4/tcp_retries2", "255")
	}
	s.IP(n, "route change 192.0.2.0/24 dev "+link+" src "+address+" rto_min 20ms")
}

// hastenTAP is due whenever the TAP has come up.
func (s *scene) hastenTAP() {
	s.t.Helper()
	s.hastenARP(s.Host, rig.TAP)
	s.hastenTCP(s.Host, rig.TAP, rig.TAPIP)
}

func (s *scene) upArguments(flags ...string) []string {
	return slices.Concat([]string{"up", simctl.HostLink, "--name", rig.TAP}, s.flags(flags))
}

func (s *scene) flags(more []string) []string {
	return slices.Concat([]string{"--mac", rig.TAPMAC, "--log-format", "json"}, s.mode.flags, more)
}

// command prepares the daemon's process.
func (s *scene) command(args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := s.Command(args...)
	if s.kernel != nil {
		s.Must(s.kernel.Host(cmd))
		s.t.Cleanup(func() { s.Must(s.kernel.Close()) })
	}
	return cmd
}

// launch starts the daemon, with a TAP that has no address.
func (s *scene) launch(flags ...string) {
	s.t.Helper()
	s.started = time.Now()
	s.daemon = s.UpThrough(s.command, rig.TAP, s.flags(flags)...)
	status := s.status()
	if (status.Mode == "dv") != s.mode.direct || slices.Contains(status.Features, "striding") != s.mode.striding {
		s.t.Fatalf("asked for %s, but the daemon runs %s with %v", s.mode.name, status.Mode, status.Features)
	}
}

// status and stats ask over the control socket. The tests poll them, and starting
// a command each time would cost more than the faults do.
func (s *scene) status() instance.Status {
	s.t.Helper()
	status, err := instance.Show(s.t.Context(), control.Dir(s.RunDir), rig.TAP)
	s.Must(err)
	return status
}

func (s *scene) stats() rig.Stats {
	s.t.Helper()
	stats, err := instance.Stats(s.t.Context(), control.Dir(s.RunDir), rig.TAP)
	s.Must(err)
	return rig.Stats{Stats: stats}
}

func (s *scene) up(flags ...string) {
	s.t.Helper()
	s.launch(append([]string{"--addr", rig.TAPIP + "/24"}, flags...)...)
	s.Eventually("the TAP's carrier", func() bool { return s.operational(s.Host, rig.TAP) })
	s.hastenTAP()
}

func (s *scene) load() {
	s.t.Helper()
	s.host = s.PingHost()
	s.echo = newEcho(s)
	s.startStreams()
}

func (s *scene) startStreams() {
	s.t.Helper()
	s.streams = []*rig.Stream{
		s.PacedStream(s.Far, s.Host, rig.TAPIP, streamPause),
		s.PacedStream(s.Host, s.Far, lab.FarIP, streamPause),
	}
}

// awaitStreams waits until TCP has got over its losses.
func (s *scene) awaitStreams() {
	s.t.Helper()
	const several = 256 << 10
	in, out := s.streams[0].Received(), s.streams[1].Received()
	s.Eventually("both streams to move", func() bool {
		return s.streams[0].Received() >= in+several && s.streams[1].Received() >= out+several
	})
}

// finishStreams checks their hashes, and that every byte has crossed the rings of
// the daemon that runs now.
func (s *scene) finishStreams() {
	s.t.Helper()
	if s.streams == nil {
		return
	}
	in, out := s.streams[0], s.streams[1]
	in.Finish()
	out.Finish()
	s.streams, s.bytesIn, s.bytesOut = nil, s.bytesIn+in.Received(), s.bytesOut+out.Received()
	if stats := s.daemon.Stats(); int64(stats.Rx().Bytes) < s.bytesIn || int64(stats.Tx().Bytes) < s.bytesOut {
		s.t.Errorf("the streams carried %d bytes in and %d out, and the rings only %d and %d", s.bytesIn, s.bytesOut, stats.Rx().Bytes, stats.Tx().Bytes)
	}
}

// finish checks all that must hold after any fault.
func (s *scene) finish() {
	s.t.Helper()
	s.finishStreams()
	s.host.Finish()
	s.assertNoDamage()
	s.stop()
	s.AssertNothingLeft()
}

// assertNoDamage looks for the bytes that TCP would have replaced in silence.
func (s *scene) assertNoDamage() {
	s.t.Helper()
	if host, far := s.ChecksumErrors(s.Host), s.ChecksumErrors(s.Far); host+far != 0 {
		s.t.Errorf("the host has seen %d damaged packets, and the far end %d", host, far)
	}
}

func (s *scene) stop() {
	s.t.Helper()
	if code := s.daemon.Stop(); code != 0 {
		s.t.Errorf("the daemon exited with %d at SIGTERM", code)
	}
	s.assertOrderlyLog()
}

// outage runs a fault that takes the host's own link away, so that the host's
// pings count only up to it, and again from the moment that the link is back.
// It returns when the fault ended.
func (s *scene) outage(fault func()) (ended time.Time) {
	s.t.Helper()
	s.host.Finish()
	fault()
	ended = time.Now()
	s.hastenARP(s.Host, simctl.HostLink)
	s.awaitHostLink()
	s.host = s.PingHost()
	return ended
}

func (s *scene) awaitHostLink() {
	s.t.Helper()
	s.Eventually("the host's link", func() bool {
		return s.operational(s.Host, simctl.HostLink) && s.operational(s.Far, simctl.FarLink)
	})
}

// operational accepts the state of a link that has never lost its carrier, too.
func (s *scene) operational(n *lab.Namespace, link string) bool {
	return s.LinkAttribute(n, link, "carrier") == "1" && slices.Contains([]string{"up", "unknown"}, s.LinkAttribute(n, link, "operstate"))
}

// whileFrozen keeps the daemon from running while f does.
func (s *scene) whileFrozen(f func()) {
	s.t.Helper()
	s.daemon.Signal(syscall.SIGSTOP)
	defer s.daemon.Signal(syscall.SIGCONT)
	s.Eventually("the daemon to stand still", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", s.daemon.PID()))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !strings.Contains(string(stat), ") T ")
		})
	})
	f()
}

// sendFromWire sends frames of those sizes to the TAP.
func (s *scene) sendFromWire(sizes ...int) {
	s.t.Helper()
	wire, err := s.OpenWire()
	s.Must(err)
	defer wire.Close()
	for i, size := range sizes {
		s.Send(wire, rig.Probe(s.tapAttribute("address"), simctl.FarMAC, i, size))
	}
}

func (s *scene) tapAttribute(file string) string { return s.LinkAttribute(s.Host, rig.TAP, file) }

func (s *scene) linkCounter(n *lab.Namespace, link, file string) (count uint64) {
	s.t.Helper()
	_, err := fmt.Sscan(s.LinkAttribute(n, link, file), &count)
	s.Must(err)
	return count
}

func (s *scene) listenUDP(n *lab.Namespace, address string) (conn *net.UDPConn) {
	s.t.Helper()
	s.Must(n.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(address)})
		return err
	}))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
