package link_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// numbered returns count commands, made from their numbers.
func numbered(count int, command func(i int) string) (commands []string) {
	for i := range count {
		commands = append(commands, command(i))
	}
	return commands
}

// churn is an `ip -batch` that is fed commands at a steady rate.
type churn struct {
	r    *linkRig
	sent atomic.Int64
	// stop returns once all commands have run.
	stop func()
}

// churn runs the commands in turn, over and over, until it is stopped.
func (r *linkRig) churn(n *lab.Namespace, perSecond int, commands ...string) *churn {
	r.t.Helper()
	cmd := n.Command("ip", "-batch", "-")
	input, err := cmd.StdinPipe()
	r.Must(err)
	process := r.Spawn(cmd)

	c := &churn{r: r}
	var stopping atomic.Bool
	var feeding sync.WaitGroup
	feeding.Go(func() {
		defer input.Close()
		ticker := time.NewTicker(time.Second / time.Duration(perSecond))
		defer ticker.Stop()
		for ; !stopping.Load(); <-ticker.C {
			if _, err := fmt.Fprintln(input, commands[int(c.sent.Add(1)-1)%len(commands)]); err != nil {
				return
			}
		}
	})
	c.stop = sync.OnceFunc(func() {
		stopping.Store(true)
		feeding.Wait()
		if code := process.Wait(); code != 0 {
			r.t.Errorf("ip ended with %d: %s", code, process.Output())
		}
	})
	r.t.Cleanup(func() { stopping.Store(true); feeding.Wait() })
	return c
}

// await waits for so many more commands.
func (c *churn) await(count int64) {
	c.r.t.Helper()
	c.r.Reach("the churn", c.sent.Load()+count, c.sent.Load)
}

// wakeups counts how often the daemon's threads have gone to sleep.
func (n *nic) wakeups() (total int64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", n.PID()))
	for _, path := range threads {
		status, _ := os.ReadFile(path) // a thread may have ended
		_, value, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
		var count int64
		_, _ = fmt.Sscan(value, &count)
		total += count
	}
	return total
}

// So many links hold up all other tests, so this one runs only with `up`.
func TestACrowdedMachineIsLikeAQuietOne(t *testing.T) {
	const links = 5000
	r := newRig(t, quiet)
	// A link whose MTU is too small for IPv6 costs the kernel less to make and to destroy.
	r.IPBatch(r.Host, numbered(links/2, func(i int) string {
		return fmt.Sprintf("link add a%d mtu 1000 type veth peer name b%d mtu 1000", i, i)
	})...)
	c := r.churn(r.Host, 50, "link add passing type veth peer name by", "link delete passing")
	c.await(4)

	n := r.up()
	r.IP(r.Host, "link add mv0 link mlx0 address "+rig.TAPMAC+" up type macvlan")
	n.awaitProblem(rig.TAPMAC, "not steered", "mv0")
	n.expect(rig.TAPMAC, toHost)
	r.IP(r.Host, "link delete mv0")
	n.AwaitNoProblem()
	n.expect(rig.TAPMAC, toTAP)

	if result := r.CLI("down", rig.TAP); result.Code != 0 || r.HasLink(r.Host, rig.TAP) {
		t.Errorf("down: %+v", result)
	}
	if lines := rig.LinesWith(n.Output(), "trying again"); len(lines) != 0 {
		t.Errorf("steps failed: %q", lines)
	}
}

func TestAddressesElsewhereDoNotShakeTheParentsMAC(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const addresses, links = 5000, 10
		r := newRig(t, usual)
		r.IP(r.Host, "address flush dev mlx0 scope global")
		// Adding an address takes the kernel longer the more its link has, so they are spread out.
		r.IPBatch(r.Host, numbered(links, func(i int) string { return fmt.Sprintf("link add other%d type veth peer name another%d", i, i) })...)
		r.IPBatch(r.Host, numbered(addresses, func(i int) string {
			return fmt.Sprintf("address add 198.18.%d.%d/32 dev other%d", i>>8, i&0xff, i%links)
		})...)
		c := r.churn(r.Host, 200, "address add 198.19.0.1/32 dev another0", "address delete 198.19.0.1/32 dev another0")

		n := r.upInContainer("--mac", "parent")
		rules, pinger := r.RulesMade(), r.KeepPinging(r.Far, rig.TAPIP)
		// Each change of the TAP has the daemon look at the parent's addresses again.
		for range 5 {
			c.await(60)
			n.catchUp()
		}
		pinger.Finish()
		if made, refusals := r.RulesMade()-rules, rig.LinesWith(n.Output(), "not steered"); made != 0 || len(refusals) != 0 {
			t.Errorf("%d rules were made, and the log has %q", made, refusals)
		}

		r.IP(r.Host, "address add "+lab.HostIP+"/24 dev mlx0")
		n.awaitProblem(simctl.HostMAC, "not steered", lab.HostIP)
	})
}

func TestAContainersStormWakesNobodyForEachEvent(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		// A daemon that woke for each event would do so about 2,900 times a second. One that does
		// not still has up to 600 wake-ups, so the limit is a factor of two from either.
		const perSecond, wakeupsPerSecond = 1000, 1300
		r := newRig(t, quiet)
		noisy := r.upInContainer("--trust", "off")
		guest := r.container()
		sibling := &nic{r.UpNamed("tap1", "--netns", rig.PID(guest), "--trust", "off"), r, guest, "tap1"}
		c := r.churn(noisy.at, perSecond, "link set tap0 mtu 1400", "link set tap0 mtu 1500")
		c.await(perSecond / 2) // the first events are followed at once

		start, before := time.Now(), []int64{noisy.wakeups(), sibling.wakeups()}
		c.await(perSecond)
		for i, n := range []*nic{noisy, sibling} {
			if got, limit := n.wakeups()-before[i], int64(time.Since(start).Seconds()*wakeupsPerSecond); got > limit {
				t.Errorf("the daemon of %s woke %d times in %v", n.link, got, time.Since(start))
			}
		}

		for _, n := range []*nic{noisy, sibling} {
			mac := n.attribute("address")
			n.set("address " + newMAC)
			r.Eventually("the MAC to be set back in the storm", func() bool { return n.attribute("address") == mac })
		}
		c.stop()
	})
}

// followsChanges checks that a daemon under --trust off still sees its TAP.
func (n *nic) followsChanges() {
	n.r.t.Helper()
	n.set("mtu 9000 address " + newMAC)
	n.r.Eventually("the TAP to be set back", func() bool { return n.attribute("mtu") != "9000" && n.attribute("address") == rig.TAPMAC })
	n.catchUp()
}

func TestAContainersLongListCostsNoRules(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const macs = 20_000
		r := newRig(t, quiet)
		n := r.upInContainer("--trust", "off")
		rules := r.RulesMade()
		list := numbered(macs, func(i int) string {
			return fmt.Sprintf("fdb add 02:00:00:07:%02x:%02x dev tap0 self permanent\n", i>>8, i&0xff)
		})
		r.Run(n.at, "bridge", "-batch", r.WriteFile("fdb", strings.Join(list, ""), 0o600))
		n.awaitProblem("extra MACs", "--trust off")
		n.followsChanges()
		n.expect(rig.TAPMAC, toTAP)
		if made := r.RulesMade() - rules; made != 0 || strings.Contains(r.Run(r.Host, "bridge", "fdb", "show", "dev", simctl.HostLink), "02:00:00:07:") {
			t.Errorf("%d rules were made, or the parent lists the container's MACs", made)
		}
	})
}

func TestAHugeLinkMessageBlindsNothing(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		// That many of the longest alternative names are just under the kernel's limit.
		const names, longest = 495, 127
		r := newRig(t, usual)
		guest := r.container()
		r.Must(r.NameNamespace(guest, "guest"))
		flags := []string{"--trust", "off", "--persist"}
		n := r.upIn(guest, "guest", flags...)
		r.IPBatch(guest, numbered(names, func(i int) string { return fmt.Sprintf("link property add dev tap0 altname %0*d", longest, i) })...)
		n.followsChanges()
		n.AwaitNoProblem()

		// Nor does a new name hide it from a restart, or from down.
		n.StopCleanly()
		r.IPBatch(guest, "link set tap0 down", "link set tap0 name eth0", "link set eth0 up")
		n = &nic{r.Up(append(flags, "--netns", "guest")...), r, guest, "eth0"}
		n.followsChanges()
		n.pingFar()
		n.StopCleanly()
		if result := r.CLI("down", rig.TAP); result.Code != 0 || r.HasLink(guest, "eth0") || r.HasLink(guest, rig.TAP) {
			t.Errorf("down has left the TAP: %+v", result)
		}
	})
}
