// Package link_test uses the TAP as one would a NIC, with the real tools, and
// checks what the simulated card and the three ends of its port then see.
package link_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	// stranger is an address that nobody has.
	stranger = "02:00:00:00:99:99"
	// newMAC and extraMAC are for a test to give to the TAP.
	newMAC   = "02:00:00:00:02:00"
	extraMAC = "02:00:00:00:03:00"

	// streamPause keeps a TCP stream near 6 MB/s, in bursts.
	streamPause = 20 * time.Millisecond
)

var (
	usual = rig.Options{}
	quiet = rig.Options{Quiet: true}
)

// linkRig is the rig of one parallel test, with a socket on the far end of the cable.
type linkRig struct {
	*rig.Rig
	t    testing.TB
	wire *lab.FrameSocket
}

func newRig(t *testing.T, options rig.Options) *linkRig {
	t.Helper()
	t.Parallel()
	return startRig(t, options)
}

// startRig is newRig for a test that is parallel already.
func startRig(t testing.TB, options rig.Options) *linkRig {
	t.Helper()
	r := &linkRig{Rig: rig.New(t, options), t: t}
	r.wire = r.Wire()
	return r
}

// container makes a namespace that skips duplicate address detection.
func (r *linkRig) container() *lab.Namespace {
	r.t.Helper()
	n := r.Container()
	r.SkipDAD(n)
	return n
}

// awaitAddress waits for a line of `ip address` that has all the words.
func (r *linkRig) awaitAddress(n *lab.Namespace, selector string, words ...string) {
	r.t.Helper()
	r.Eventually(fmt.Sprintf("an address with %q in `ip address show %s`", words, selector), func() bool {
		return len(rig.LinesWith(r.IP(n, "-o address show "+selector), words...)) > 0
	})
}

// refused tries a start, which must fail with an error that has all the words.
func (r *linkRig) refused(flags string, words ...string) {
	r.t.Helper()
	result := r.TryUp(strings.Fields(flags)...)
	if result.Code != 1 || !rig.HasAll(result.Stderr, words...) {
		r.t.Errorf("up %s: got %+v, want exit code 1 and an error with %q", flags, result, words)
	}
}

// probe returns a frame from the far end that is unlike all before it.
func (r *linkRig) probe(to string) []byte {
	return r.Marker(to, simctl.FarMAC)
}

// copiesAt sends a frame from the wire, and returns how often it comes to each
// of the host's sockets. A broadcast behind it ends the count.
func (r *linkRig) copiesAt(to string, sockets ...*lab.FrameSocket) (copies []int) {
	r.t.Helper()
	frame, marker := r.probe(to), r.probe(rig.Broadcast)
	r.Send(r.wire, frame, marker)
	for _, socket := range sockets {
		copies = append(copies, rig.Count(r.ReceiveUntil(socket, marker), frame))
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
func (r *linkRig) fateOf(to string, want fate, tap, host *lab.FrameSocket) (got fate) {
	r.t.Helper()
	frame, marker := r.probe(to), r.probe(rig.Broadcast)
	r.Send(r.wire, frame, marker)
	got.tap = rig.Count(r.ReceiveUntil(tap, marker), frame)
	if r.Served() {
		if got.tap < want.tap {
			r.ReceiveUntil(tap, frame)
			got.tap++
		}
		marker = r.probe(rig.Broadcast)
		r.Send(r.wire, marker)
		got.tap += rig.Count(r.ReceiveUntil(tap, marker), frame)
	}
	got.host = rig.Count(r.ReceiveUntil(host, marker), frame)
	return got
}

// nic is a daemon, and where its TAP is now.
type nic struct {
	*rig.Daemon
	r    *linkRig
	at   *lab.Namespace
	link string
}

// up starts the usual daemon with its TAP in the host.
func (r *linkRig) up(flags ...string) *nic {
	r.t.Helper()
	return &nic{r.Up(flags...), r, r.Host, rig.TAP}
}

// upIn starts the usual daemon with its TAP in n, which where must denote.
func (r *linkRig) upIn(n *lab.Namespace, where string, flags ...string) *nic {
	r.t.Helper()
	d := r.Up(append([]string{"--netns", where}, flags...)...)
	r.AwaitCarrier(n, rig.TAP, true)
	return &nic{d, r, n, rig.TAP}
}

// upInContainer starts the usual daemon with its TAP in a new namespace.
func (r *linkRig) upInContainer(flags ...string) *nic {
	r.t.Helper()
	n := r.container()
	return r.upIn(n, rig.PID(n), flags...)
}

// upNamed starts a daemon in the host with no flags but those given.
func (r *linkRig) upNamed(name string, flags ...string) *nic {
	r.t.Helper()
	return &nic{r.UpNamed(name, flags...), r, r.Host, name}
}

// set runs `ip link set` on the TAP.
func (n *nic) set(settings string) {
	n.r.t.Helper()
	n.r.IP(n.at, "link set "+n.link+" "+settings)
}

// fdb adds or deletes an address in the TAP's own unicast list.
func (n *nic) fdb(verb, mac string) {
	n.r.t.Helper()
	n.r.Run(n.at, "bridge", "fdb", verb, mac, "dev", n.link, "self", "permanent")
}

func (n *nic) attribute(file string) string { return n.r.LinkAttribute(n.at, n.link, file) }

func (n *nic) awaitCarrier(on bool) {
	n.r.t.Helper()
	n.r.AwaitCarrier(n.at, n.link, on)
}

// moveTo moves the TAP and sets it up again, with its IPv4 address.
func (n *nic) moveTo(to *lab.Namespace) {
	n.r.t.Helper()
	n.set("netns " + rig.PID(to))
	n.at = to
	n.r.IPBatch(to, "address add "+rig.TAPIP+"/24 dev "+n.link, "link set "+n.link+" up")
	n.catchUp()
	n.awaitCarrier(true)
}

// catchUp returns once the daemon has acted on all that was done to the TAP so
// far, so that a test can assert what has not changed. It lowers the MTU by one.
func (n *nic) catchUp() {
	n.r.t.Helper()
	mtu, err := strconv.Atoi(n.attribute("mtu"))
	n.r.Must(err)
	n.set("mtu " + strconv.Itoa(mtu-1))
	n.r.Eventually("the daemon to catch up", func() bool { return n.Status().MTU == mtu-1 })
}

// expect fails the test unless a frame from the wire to that address has that fate.
func (n *nic) expect(to string, want fate) {
	n.r.t.Helper()
	tap, host := n.r.Frames(n.at, n.link), n.r.Frames(n.r.Host, simctl.HostLink)
	// Closing takes the kernel a while, and an open socket keeps its namespace alive.
	defer func() { go tap.Close(); go host.Close() }()
	if got := n.r.fateOf(to, want, tap, host); got != want {
		n.r.t.Fatalf("a frame for %s came %+v times, want %+v; the rules are %v", to, got, want, n.r.Rules())
	}
}

// awaitProblem waits until `rdmatap show` has a problem with all the words, and
// checks that it was logged once.
func (n *nic) awaitProblem(words ...string) {
	n.r.t.Helper()
	n.AwaitProblem(words...)
	n.LoggedOnce(words...)
}

// crossing fails the test unless traffic takes frames through the rings both ways.
func (n *nic) crossing(frames uint64, traffic func()) {
	n.r.t.Helper()
	before := n.Stats()
	traffic()
	n.r.Eventually("the traffic to show in the daemon's counters", func() bool {
		after := n.Stats()
		return after.Rx().Frames >= before.Rx().Frames+frames && after.Tx().Frames >= before.Tx().Frames+frames
	})
}

// pingFar pings the far end from the TAP's namespace, through the rings.
func (n *nic) pingFar(flags ...string) {
	n.r.t.Helper()
	n.crossing(3, func() { n.r.Ping(n.at, lab.FarIP, flags...) })
}

// awaitExit waits for the daemon to end by itself, cleanly.
func (n *nic) awaitExit() {
	n.r.t.Helper()
	if code := n.Wait(); code != 0 {
		n.r.t.Errorf("the daemon exited with %d", code)
	}
	n.r.AssertNothingLeft()
}
