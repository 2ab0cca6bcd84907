package port

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestShowAndDoctorSayWhetherTheHostReachesANIC(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		card  simctl.Config
		flags []string
		cause string
	}{
		"plain":     {},
		"on a VLAN": {flags: []string{"--vlan", "10"}},
		"switchdev": {card: simctl.Config{Switchdev: true}, cause: "switchdev mode"},
		"other":     {card: simctl.Config{Loopback: simctl.LoopbackOff}, cause: "Socket Direct"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{Card: c.card, Quiet: true})
			d := r.Up(c.flags...)
			status, report := d.Status(), r.MustCLI("doctor", simctl.HostLink)
			if slices.Contains(status.Features, "loopback") != (c.cause == "") {
				t.Errorf("the features are %q", status.Features)
			}
			if c.cause == "" {
				rig.AssertContains(t, report, "frames pass both ways", "126 of the 128 places")
				if received := d.Stats().Rx().Frames; len(status.Problems) != 0 || received != 0 {
					t.Errorf("the TAP has got %d frames, and the problems %q", received, status.Problems)
				}
				return
			}
			if words := []string{"the host cannot reach", c.cause}; !d.HasProblem(words...) || len(rig.LinesWith(report, words...)) != 1 {
				t.Errorf("show has %q, and doctor:\n%s", status.Problems, report)
			}
			r.MustCLI("set", d.Name, "--no-loopback")
			d.AwaitNoProblem("the host cannot reach")
		})
	}
}
