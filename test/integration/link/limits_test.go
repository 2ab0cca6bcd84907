package link

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestLargerMTUUnderAMemlockLimit(t *testing.T) {
	t.Parallel()
	// Legacy queues of 256 pin under 2 MiB at MTU 1500, 3 at 3000 and 6 at 9000.
	r := rig.New(t, rig.Options{Card: simctl.Config{MemlockLimit: 4 << 20}})
	d := r.Up("--no-striding", "--rx-queue-size", "256", "--tx-queue-size", "256")
	setMTU := func(mtu string) {
		r.IP(r.Far, "link set wire0 mtu "+mtu)
		r.IP(r.Host, "link set mlx0 mtu "+mtu)
		r.IP(r.Host, "link set tap0 mtu "+mtu)
	}

	setMTU("3000") // fits, though not beside the old queues
	r.Ping(r.Far, rig.TAPIPv6, "-s", "2900", "-M", "do")
	if got := d.Stats().Recoveries; got.Rebuilds != 1 || got.Reopens != 0 {
		t.Errorf("want one rebuild, got %+v", got)
	}

	setMTU("9000") // does not fit at all
	r.Eventually("the problem to be told", func() bool { return strings.Contains(strings.Join(d.Status().Problems, ""), "do not fit") })
	if s := d.Status(); !strings.Contains(strings.Join(s.Problems, ""), fmt.Sprintf("above %d bytes", s.MaxFrame)) {
		t.Errorf("the largest frame is %d, but the problems are %q", s.MaxFrame, s.Problems)
	}
	r.Ping(r.Far, rig.TAPIPv6, "-s", "2900", "-M", "do")
	r.Ping(r.Host, lab.FarIPv6)
}

func TestPromiscuityEndsAtAMoveEvenIfNoRuleCanBeMade(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		r := rig.New(t, rig.Options{Quiet: true})
		d := r.Up()
		r.IP(r.Host, "link set tap0 promisc on")
		r.Eventually("the promiscuous rule", r.Promiscuous)

		// The move takes the TAP down, which needs a new rule to drop its frames.
		r.Must(r.Control.FailNamedCommand("CREATE_FLOW", 1, syscall.ENOMEM))
		before := r.Counters().CommandsByName["DESTROY_FLOW"]
		r.IP(r.Host, "link set tap0 netns "+strconv.Itoa(r.Container().PID()))
		var c simctl.Counters
		for c.FailedCommand == "" && d.Running() { // no pause: the next try is 10 ms away
			c = r.Counters()
		}
		if c.CommandsByName["DESTROY_FLOW"] == before {
			t.Error("the promiscuous rule was still there when the new rule was refused")
		}
	})
}
