package driver

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// peerMAC is at one end of every frame that a test makes, and of no other.
const peerMAC = "02:00:00:00:02:00"

// port is a rig with a running daemon, and a raw socket at each end of it.
type port struct {
	*rig.Rig
	t         *testing.T
	daemon    *rig.Daemon
	wire, tap *lab.FrameSocket
}

// subtest runs test beside the others.
func subtest(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func newRig(t *testing.T, options rig.Options) *rig.Rig {
	t.Helper()
	// Jumbo buffers and many queues are beyond the limit of a user namespace.
	options.Card.MemlockLimit = 1 << 30
	return rig.New(t, options)
}

// quietPort carries only the test's own frames, so its counters are exact.
func quietPort(t *testing.T, card simctl.Config, flags ...string) *port {
	t.Helper()
	return loopingPort(t, card, append(slices.Clone(flags), "--no-loopback")...)
}

// loopingPort has also carried the probes by which the daemon measures its loopback.
func loopingPort(t *testing.T, card simctl.Config, flags ...string) *port {
	t.Helper()
	return newPort(t, rig.Options{Card: card, Quiet: true}, flags...)
}

func newPort(t *testing.T, options rig.Options, flags ...string) *port {
	t.Helper()
	r := newRig(t, options)
	return attach(t, r, r.Up(flags...))
}

func attach(t *testing.T, r *rig.Rig, daemon *rig.Daemon) *port {
	t.Helper()
	r.AwaitCarrier(r.Host, rig.TAP, true)
	return &port{Rig: r, t: t, daemon: daemon, wire: r.Wire(), tap: r.Frames(r.Host, rig.TAP)}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

// used fails unless a counter has moved exactly if it should have.
func used(t *testing.T, what string, count uint64, want bool) {
	t.Helper()
	if (count != 0) != want {
		t.Errorf("%s: %d, want any: %t", what, count, want)
	}
}

// next returns the next frame that a test made.
func (p *port) next(socket *lab.FrameSocket) ([]byte, error) {
	for {
		frame, err := socket.Receive(simtest.Patience)
		if err != nil || bytes.Equal(frame[:6], rig.MAC(peerMAC)) || bytes.Equal(frame[6:12], rig.MAC(peerMAC)) {
			return frame, err
		}
	}
}

func (p *port) read(socket *lab.FrameSocket, count int) [][]byte {
	p.t.Helper()
	frames := make([][]byte, count)
	for i := range frames {
		var err error
		frames[i], err = p.next(socket)
		if err != nil {
			p.t.Fatalf("only %d of %d frames have arrived: %v", i, count, err)
		}
	}
	return frames
}

// expect fails unless exactly these frames are the next to arrive, in order.
func (p *port) expect(socket *lab.FrameSocket, frames ...[]byte) {
	p.t.Helper()
	for i, want := range frames {
		got, err := p.next(socket)
		if err != nil {
			p.t.Fatalf("only %d of %d frames have arrived: %v", i, len(frames), err)
		}
		p.compare(fmt.Sprintf("frame %d of %d", i, len(frames)), got, want)
	}
}

func (p *port) compare(what string, got, want []byte) {
	p.t.Helper()
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	if at != len(got) || at != len(want) {
		p.t.Fatalf("%s has %d bytes, want %d; from byte %d it has %.24x, want %.24x", what, len(got), len(want), at, got[at:], want[at:])
	}
}

// windows cuts frames into groups that no ring, TAP queue or socket buffer of
// the smallest size overflows with.
func windows(frames [][]byte) (groups [][][]byte) {
	const maxFrames, maxBytes = 128, 96 << 10
	for len(frames) > 0 {
		n := 0
		for size := 0; n < min(len(frames), maxFrames) && size < maxBytes; n++ {
			size += len(frames[n])
		}
		groups, frames = append(groups, frames[:n]), frames[n:]
	}
	return groups
}

// carry sends frames that share a queue, and expects them unchanged and in order.
func (p *port) carry(from, to *lab.FrameSocket, frames ...[]byte) {
	p.t.Helper()
	for _, window := range windows(frames) {
		p.Send(from, window...)
		p.expect(to, window...)
	}
}

// spread is carry for frames of several queues. It returns them as they arrived.
func (p *port) spread(from, to *lab.FrameSocket, frames ...[]byte) (arrived [][]byte) {
	p.t.Helper()
	for _, window := range windows(frames) {
		p.Send(from, window...)
		got := p.read(to, len(window))
		arrived = append(arrived, got...)
		slices.SortFunc(got, bytes.Compare)
		for i, want := range slices.SortedFunc(slices.Values(window), bytes.Compare) {
			p.compare("a frame", got[i], want)
		}
	}
	return arrived
}

// exchange carries some frames of up to that length each way.
func (p *port) exchange(longest int) {
	p.t.Helper()
	lengths := []int{60, 61, longest / 2, longest - 1, longest}
	p.carry(p.wire, p.tap, probesIn(lengths...)...)
	p.carry(p.tap, p.wire, probesOut(lengths...)...)
}

// burst has the card take frames from the wire back to back.
func (p *port) burst(frames ...[]byte) {
	p.t.Helper()
	p.Must(p.Control.Inject(simctl.HoldWire))
	p.Send(p.wire, frames...)
	p.Must(p.Control.Clear(simctl.HoldWire))
}

// batch has the daemon of a quiet port find all these frames in its ring at once.
func (p *port) batch(frames ...[]byte) {
	p.t.Helper()
	p.daemon.WhileStopped(func() {
		before := p.Counters().Port.FromWire
		p.burst(frames...)
		p.Await("the frames to be in the ring", func(c simctl.Counters) bool { return c.Port.FromWire >= before+uint64(len(frames)) })
	})
}

// allowTags lets the far end send two tags on top of a full frame. The port takes
// the second only if its PortMTU has room for it.
func (p *port) allowTags(mtu int) {
	p.t.Helper()
	p.IP(p.Far, fmt.Sprintf("link set %s mtu %d", simctl.FarLink, mtu+8))
}

// receiveQueues leaves out the queues that only drop or hold loopback on.
func receiveQueues(c simctl.Counters) []simctl.ReceiveQueue {
	return slices.DeleteFunc(slices.Clone(c.ReceiveQueues), func(q simctl.ReceiveQueue) bool { return !q.Live || !q.Ready })
}

func sendQueues(c simctl.Counters) []simctl.SendQueue {
	return slices.DeleteFunc(slices.Clone(c.SendQueues), func(q simctl.SendQueue) bool { return !q.Live || !q.Ready })
}

// awaitDrops waits for the daemon to have dropped that many frames on their way in.
func (p *port) awaitDrops(reason string, count uint64) {
	p.t.Helper()
	p.Eventually(fmt.Sprintf("%d drops as %s", count, reason), func() bool { return p.daemon.Stats().Rx().Drops[reason] == count })
}
