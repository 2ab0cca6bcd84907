// Package link_test uses the TAP as one would a NIC, with the real tools, and
// checks what the simulated card and the three ends of its port then see.
package link_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	broadcast = "ff:ff:ff:ff:ff:ff"
	// stranger is an address that nobody has.
	stranger = "02:00:00:00:99:99"
	// newMAC and extraMAC are for a test to give to the TAP.
	newMAC   = "02:00:00:00:02:00"
	extraMAC = "02:00:00:00:03:00"
)

var (
	usual = rig.Options{}
	quiet = rig.Options{Quiet: true}
)

// scene is the rig of one parallel test.
type scene struct {
	*rig.Rig
	t      *testing.T
	wire   *lab.FrameSocket
	probes int
}

func newScene(t *testing.T, options rig.Options) *scene {
	t.Helper()
	t.Parallel()
	s := &scene{Rig: rig.New(t, options), t: t}
	s.wire = s.Wire()
	s.SilenceParentARP()
	return s
}

// container makes a namespace that skips duplicate address detection.
func (s *scene) container() *lab.Namespace {
	s.t.Helper()
	n := s.Container()
	s.Sysctl(n, "ipv6/conf/default/accept_dad", "0")
	return n
}

func pid(n *lab.Namespace) string { return strconv.Itoa(n.PID()) }

// ip runs the commands in one `ip -batch`.
func (s *scene) ip(n *lab.Namespace, commands ...string) {
	s.t.Helper()
	cmd := n.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if result := s.Finish(cmd); result.Code != 0 {
		s.t.Fatalf("ip %q: %s", commands[:min(len(commands), 10)], result.Stderr)
	}
}

// file writes a file that goes with the test, and returns its path.
func (s *scene) file(name, text string, mode os.FileMode) string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), name)
	s.Must(os.WriteFile(path, []byte(text), mode))
	return path
}

func (s *scene) awaitSteered(mac string, want bool) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("the steering of %s to be %t", mac, want), func() bool { return s.Steered(mac) == want })
}

func (s *scene) awaitPromiscuous(want bool) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("promiscuity to be %t", want), func() bool { return s.Promiscuous() == want })
}

// rulesMade counts all the rules that were ever installed.
func (s *scene) rulesMade() uint64 { return s.Counters().CommandsByName["CREATE_FLOW"] }

// awaitAddress waits for a line of `ip address` that has all the words.
func (s *scene) awaitAddress(n *lab.Namespace, selector string, words ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("an address with %q in `ip address show %s`", words, selector), func() bool {
		return len(linesWith(s.IP(n, "-o address show "+selector), words...)) > 0
	})
}

// refused tries a start, which must fail with an error that has all the words.
func (s *scene) refused(flags string, words ...string) {
	s.t.Helper()
	result := s.TryUp(strings.Fields(flags)...)
	if result.Code != 1 || !hasAll(result.Stderr, words) {
		s.t.Errorf("up %s: got %+v, want exit code 1 and an error with %q", flags, result, words)
	}
}

func hasAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func linesWith(text string, words ...string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return !hasAll(line, words) })
}

// probe returns a frame from the far end that is unlike all before it.
func (s *scene) probe(to string) []byte {
	s.probes++
	return rig.FarProbe(to, s.probes)
}

// copiesAt sends a frame from the wire, and returns how often it comes to each
// of the host's sockets. A broadcast behind it ends the count.
func (s *scene) copiesAt(to string, sockets ...*lab.FrameSocket) (copies []int) {
	s.t.Helper()
	frame, marker := s.probe(to), s.probe(broadcast)
	s.Send(s.wire, frame, marker)
	for _, socket := range sockets {
		copies = append(copies, rig.Count(s.ReceiveUntil(socket, marker), frame))
	}
	return copies
}

// fate is how often a frame comes to the TAP, and how often to the host.
type fate struct{ tap, host int }

var (
	toTAP    = fate{tap: 1}
	toHost   = fate{host: 1}
	toBoth   = fate{tap: 1, host: 1}
	toNobody = fate{}
)

// fateOf is copiesAt for a socket on a TAP and one elsewhere. With `up` the
// broadcast takes the TAP's own queue. In `serve` it takes a shared one and may
// overtake, so there we wait for a frame that is wanted, and then for a second
// broadcast.
func (s *scene) fateOf(to string, want fate, tap, host *lab.FrameSocket) (got fate) {
	s.t.Helper()
	frame, marker := s.probe(to), s.probe(broadcast)
	s.Send(s.wire, frame, marker)
	got.tap = rig.Count(s.ReceiveUntil(tap, marker), frame)
	if s.Served() {
		if got.tap < want.tap {
			s.ReceiveUntil(tap, frame)
			got.tap++
		}
		marker = s.probe(broadcast)
		s.Send(s.wire, marker)
		got.tap += rig.Count(s.ReceiveUntil(tap, marker), frame)
	}
	got.host = rig.Count(s.ReceiveUntil(host, marker), frame)
	return got
}

// nic is a daemon, and where its TAP is now.
type nic struct {
	*rig.Daemon
	s    *scene
	at   *lab.Namespace
	link string
}

// up starts the usual daemon with its TAP in the host.
func (s *scene) up(flags ...string) *nic {
	s.t.Helper()
	return &nic{s.Up(flags...), s, s.Host, rig.TAP}
}

// upIn starts the usual daemon with its TAP in n, which where must denote.
func (s *scene) upIn(n *lab.Namespace, where string, flags ...string) *nic {
	s.t.Helper()
	d := s.Up(append([]string{"--netns", where}, flags...)...)
	s.AwaitCarrier(n, rig.TAP, true)
	return &nic{d, s, n, rig.TAP}
}

// upInContainer starts the usual daemon with its TAP in a new namespace.
func (s *scene) upInContainer(flags ...string) *nic {
	s.t.Helper()
	n := s.container()
	return s.upIn(n, pid(n), flags...)
}

// upNamed starts a daemon in the host with no flags but those given.
func (s *scene) upNamed(name string, flags ...string) *nic {
	s.t.Helper()
	return &nic{s.UpNamed(name, flags...), s, s.Host, name}
}

// set runs `ip link set` on the TAP.
func (n *nic) set(settings string) {
	n.s.t.Helper()
	n.s.IP(n.at, "link set "+n.link+" "+settings)
}

// fdb adds or deletes an address in the TAP's own unicast list.
func (n *nic) fdb(verb, mac string) {
	n.s.t.Helper()
	n.s.Run(n.at, "bridge", "fdb", verb, mac, "dev", n.link, "self", "permanent")
}

func (n *nic) attribute(file string) string { return n.s.LinkAttribute(n.at, n.link, file) }

func (n *nic) awaitCarrier(on bool) {
	n.s.t.Helper()
	n.s.AwaitCarrier(n.at, n.link, on)
}

// moveTo moves the TAP and sets it up again, with its IPv4 address.
func (n *nic) moveTo(to *lab.Namespace) {
	n.s.t.Helper()
	n.set("netns " + pid(to))
	n.at = to
	n.s.ip(to, "address add "+rig.TAPIP+"/24 dev "+n.link, "link set "+n.link+" up")
	n.catchUp()
	n.awaitCarrier(true)
}

// catchUp returns once the daemon has acted on all that was done to the TAP so
// far, so that a test can assert what has not changed. It lowers the MTU by one.
func (n *nic) catchUp() {
	n.s.t.Helper()
	mtu, err := strconv.Atoi(n.attribute("mtu"))
	n.s.Must(err)
	n.set("mtu " + strconv.Itoa(mtu-1))
	n.s.Eventually("the daemon to catch up", func() bool { return n.Status().MTU == mtu-1 })
}

// expect fails the test unless a frame from the wire to that address has that fate.
func (n *nic) expect(to string, want fate) {
	n.s.t.Helper()
	tap, host := n.s.Frames(n.at, n.link), n.s.Frames(n.s.Host, simctl.HostLink)
	// Closing takes the kernel a while, and an open socket keeps its namespace alive.
	defer func() { go tap.Close(); go host.Close() }()
	if got := n.s.fateOf(to, want, tap, host); got != want {
		n.s.t.Fatalf("a frame for %s came %+v times, want %+v; the rules are %v", to, got, want, n.s.Rules())
	}
}

// awaitProblem waits until `rdmatap show` has a problem with all the words, and
// checks that it was logged once.
func (n *nic) awaitProblem(words ...string) {
	n.s.t.Helper()
	n.s.Eventually(fmt.Sprintf("a problem with %q", words), func() bool {
		return len(linesWith(strings.Join(n.Status().Problems, "\n"), words...)) > 0
	})
	n.loggedOnce(words...)
}

func (n *nic) awaitNoProblem() {
	n.s.t.Helper()
	n.s.Eventually("the problems to end", func() bool { return len(n.Status().Problems) == 0 })
}

// loggedOnce waits for a log line with all the words, and fails if there are more.
func (n *nic) loggedOnce(words ...string) {
	n.s.t.Helper()
	n.s.Eventually(fmt.Sprintf("a log line with %q", words), func() bool { return len(linesWith(n.Output(), words...)) > 0 })
	if lines := linesWith(n.Output(), words...); len(lines) != 1 {
		n.s.t.Errorf("want one log line with %q, got %q", words, lines)
	}
}

// crossing fails the test unless traffic takes frames through the rings both ways.
func (n *nic) crossing(frames uint64, traffic func()) {
	n.s.t.Helper()
	before := n.Stats()
	traffic()
	n.s.Eventually("the traffic to show in the daemon's counters", func() bool {
		after := n.Stats()
		return after.Rx().Frames >= before.Rx().Frames+frames && after.Tx().Frames >= before.Tx().Frames+frames
	})
}

// pingFar pings the far end from the TAP's namespace, through the rings.
func (n *nic) pingFar(flags ...string) {
	n.s.t.Helper()
	n.crossing(3, func() { n.s.Ping(n.at, lab.FarIP, flags...) })
}

// awaitExit waits for the daemon to end by itself, cleanly.
func (n *nic) awaitExit() {
	n.s.t.Helper()
	if code := n.Wait(); code != 0 {
		n.s.t.Errorf("the daemon exited with %d", code)
	}
	n.s.AssertNothingLeft()
}

// stop ends the daemon with SIGTERM.
func (n *nic) stop() {
	n.s.t.Helper()
	if code := n.Stop(); code != 0 {
		n.s.t.Errorf("the daemon exited with %d at SIGTERM", code)
	}
}
