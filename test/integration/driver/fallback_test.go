package driver

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestDefaultsFallBackAndSaySoOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		profile   simctl.Profile
		flags     []string
		mode      string
		fallbacks []string
	}{
		{"current", simctl.Current, nil, "dv", nil},
		{"old", simctl.Old, nil, "dv", []string{"lacks striding", "lacks the software parser"}},
		{"old, not wanted", simctl.Old, []string{"--no-striding", "--no-tunnel-lso"}, "dv", nil},
		{"plain", simctl.Plain, nil, "ibv", []string{"ibv mode instead of dv", "lacks RSS"}},
		{"plain, not wanted", simctl.Plain, []string{"--mode", "ibv", "--queues", "1"}, "ibv", nil},
	} {
		subtest(t, c.name, func(t *testing.T) {
			p := quietPort(t, simctl.Config{Profile: c.profile}, c.flags...)
			p.exchange(fullFrame)
			// New queues meet the same lack again.
			p.Must(p.Control.Inject(simctl.QPFatal))
			p.daemon.AwaitOutput("running on new queues")
			p.Eventually("the new queues to be shown", func() bool { return p.daemon.Status().Carrier })
			p.exchange(fullFrame)

			status, log := p.daemon.Status(), p.daemon.Output()
			equal(t, "the mode", status.Mode, c.mode)
			equal(t, "fallbacks shown", len(status.Fallbacks), len(c.fallbacks))
			equal(t, "fallbacks logged", strings.Count(log, "lacks"), len(c.fallbacks))
			for _, fallback := range c.fallbacks {
				equal(t, "lines with "+fallback, strings.Count(log, fallback), 1)
			}
			used(t, "frames in strides", p.Counters().Receive.StridingFrames, c.profile == simctl.Current)
		})
	}
}

func TestMissingFeaturesAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Options{Quiet: true, Card: simctl.Config{Profile: simctl.Plain}})
	for _, flag := range [][]string{
		{"--mode", "dv"},
		{"--queues", "2"},
		{"--rss", "ipv4-tcp"},
		{"--rss", "inner"},
		{"--vlan", "100"},
		{"--keep-fcs"},
		{"--rx-end-padding"},
	} {
		checkRefused(t, r, append([]string{simctl.HostLink}, flag...), flag[0], "not supported by this card")
	}
}
