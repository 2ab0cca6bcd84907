package link_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// overflowed reports whether the kernel has dropped messages for one of the
// daemon's netlink sockets.
func (n *nic) overflowed() bool {
	n.r.t.Helper()
	const dropsColumn, inodeColumn = 8, 9
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/netlink", n.PID()))
	n.r.Must(err)
	descriptors := n.r.Run(n.r.Host, "ls", "-l", fmt.Sprintf("/proc/%d/fd", n.PID()))
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); f[dropsColumn] != "0" && strings.Contains(descriptors, "socket:["+f[inodeColumn]+"]") {
			return true
		}
	}
	return false
}

func TestConvergesAfterLosingEvents(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		n := r.up()
		n.pingFar()
		objects, goroutines, descriptors := r.Counters().Objects, n.Status().Goroutines, n.Descriptors()

		guest := r.container()
		n.WhileStopped(func() {
			const part, most = 500, 10_000
			for sent := 0; !n.overflowed(); sent += part {
				if sent == most {
					t.Fatal("the daemon's sockets do not overflow")
				}
				r.IPBatch(r.Host, numbered(part, func(i int) string {
					return fmt.Sprintf("link set tap0 address 02:00:00:01:%02x:%02x", i>>8, i&0xff)
				})...)
			}
			// All that matters comes when there is no room left to tell it.
			r.IPBatch(r.Host, "link set tap0 address "+newMAC+" mtu 1400", "link set mlx0 mtu 1300", "link set tap0 netns "+rig.PID(guest))
			r.IPBatch(guest, "link set tap0 name eth0 up", "address add "+rig.TAPIP+"/24 dev eth0")
			n.at, n.link = guest, "eth0"
			n.fdb("add", extraMAC)
		})

		n.awaitMTU(1300)
		n.steersExactly(newMAC)
		n.expect(extraMAC, toTAP)
		n.expect(rig.TAPMAC, toHost)
		n.pingFar()
		n.follow("a change after the storm", toggle{either(func(verb string) { n.fdb(verb, extraMAC) }, "del", "add"),
			func() bool { return !r.Steered(extraMAC) }})

		n.fdb("del", extraMAC)
		r.Await("the card to hold what it did before", func(c simctl.Counters) bool { return c.Objects == objects })
		// For a tenant's guard the daemon follows the host's routes, with a goroutine and two descriptors.
		// Before Linux 6.10 it also keeps a weak reference to a container's namespace.
		r.Eventually("one goroutine more than before", func() bool { return n.Status().Goroutines <= goroutines+1 })
		r.Eventually("at most three descriptors more than before", func() bool { return n.Descriptors() <= descriptors+3 })
		if filter := r.parentFilter(); strings.Count(filter, "\n") != 1 || !strings.Contains(filter, newMAC) {
			t.Errorf("want only %s in the parent's unicast list, got\n%s", newMAC, filter)
		}
	})
}

// ledger sends numbered frames from the wire in small bursts, each once the
// last has arrived. So no queue can overflow, and any loss is the steering's.
type ledger struct {
	wire, tap, host *lab.FrameSocket
	bursts          atomic.Int64
	// served says that broadcasts reach the TAP through a queue of their own.
	served bool
}

func (l *ledger) burst() error {
	const rounds = 4
	var frames [][]byte
	for i := range rounds {
		for _, to := range []string{rig.TAPMAC, simctl.HostMAC, rig.Broadcast} {
			frames = append(frames, rig.FarProbe(to, int(l.bursts.Load())*rounds+i))
		}
	}
	for _, frame := range frames {
		if err := l.wire.Send(frame); err != nil {
			return err
		}
	}
	isFor := func(mac string) func([]byte) bool {
		address := rig.MAC(mac)
		return func(frame []byte) bool { return bytes.HasPrefix(frame, address) }
	}
	// The TAP may or may not get the host's frames.
	if err := receiveExactly(l.tap, l.served, slices.DeleteFunc(slices.Clone(frames), isFor(simctl.HostMAC)), isFor(simctl.HostMAC)); err != nil {
		return fmt.Errorf("the TAP: %w", err)
	}
	if err := receiveExactly(l.host, false, slices.DeleteFunc(frames, isFor(rig.TAPMAC)), func([]byte) bool { return false }); err != nil {
		return fmt.Errorf("the host: %w", err)
	}
	l.bursts.Add(1)
	return nil
}

// receiveExactly wants the frames in order or, with twoQueues, those for each address.
func receiveExactly(socket *lab.FrameSocket, twoQueues bool, want [][]byte, ignored func([]byte) bool) error {
	for len(want) > 0 {
		got, err := socket.Receive(simtest.Patience)
		next := 0
		if err == nil && twoQueues {
			next = max(0, slices.IndexFunc(want, func(frame []byte) bool { return bytes.HasPrefix(got, frame[:6]) }))
		}
		switch {
		case err != nil:
			return fmt.Errorf("waiting for %.18x: %w", want[0], err)
		case bytes.Equal(got, want[next]):
			want = slices.Delete(want, next, next+1)
		case !ignored(got):
			return fmt.Errorf("got %.18x, want %.18x", got, want[next])
		}
	}
	return nil
}

func TestNothingIsLostWhilePromiscuityIsToggled(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const toggles = 1000
		r := newRig(t, quiet)
		n := r.up()
		l := &ledger{served: r.Served(), wire: r.wire, tap: r.Frames(r.Host, rig.TAP), host: r.Frames(r.Host, simctl.HostLink)}
		var sending sync.WaitGroup
		var done atomic.Bool
		finish := func() { done.Store(true); sending.Wait() }
		defer finish()
		sending.Go(func() {
			for ; !done.Load(); time.Sleep(100 * time.Microsecond) {
				if err := l.burst(); err != nil {
					t.Error(err)
					return
				}
			}
		})

		// A thousand runs of ip would take longer than all the rest.
		var links *netlink.Handle
		r.Must(r.Host.Do(func() (err error) {
			links, err = netlink.NewHandle(syscall.NETLINK_ROUTE)
			return err
		}))
		defer links.Close()
		tap, err := links.LinkByName(rig.TAP)
		r.Must(err)
		for i := 0; i < toggles && !t.Failed(); i++ {
			on, set, bursts := i%2 == 0, links.SetPromiscOff, l.bursts.Load()
			if on {
				set = links.SetPromiscOn
			}
			r.Must(set(tap))
			r.Eventually("the card to follow, with frames flowing", func() bool {
				return t.Failed() || l.bursts.Load() > bursts && r.Promiscuous() == on
			})
		}
		finish()
		if drops := n.Stats().Rx().Drops; len(drops) != 0 {
			t.Errorf("the daemon dropped %v", drops)
		}
	})
}
