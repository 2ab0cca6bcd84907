package operations

import (
	"fmt"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestLoadAndTimeHeldBackGoOn(t *testing.T) {
	for _, kind := range []string{"up", "serve"} {
		t.Run(kind, func(t *testing.T) {
			r := busyRig(t)
			settings := []string{parent, "--name", rig.TAP, "--addr", rig.TAPIP + "/24", "--queues", "2", "--max-rate-in", "20mbit", "--max-rate-out", "20mbit"}
			start := []string{"serve", "--workers", "2"}
			if kind == "up" {
				start = append([]string{"up"}, settings...)
			}
			start = append(start, "--metrics", metricsAddress, "--replace", "--detach")
			if r.MustCLI(start...); kind == "serve" {
				r.MustCLI(append([]string{"add"}, settings...)...)
			}
			read := func() control.NamedStats {
				return rig.Decode[control.NamedStats](t, r.MustCLI("stats", rig.TAP, "--json"))
			}
			r.Exchange(r.Host, rig.TAPIP, r.Far, lab.FarIP, 512<<10)
			r.Transfer(r.Far, r.Host, rig.TAPIP, 512<<10)
			before := read()
			if held := before.HeldBack; held.InSeconds == 0 || held.OutSeconds == 0 || len(before.Workers) != 2 || before.Workers[0].BusySeconds+before.Workers[1].BusySeconds == 0 {
				t.Fatalf("held back for %+v, with the workers %+v", held, before.Workers)
			}
			for _, change := range [][]string{{"set", rig.TAP, "--queues", "3", "--max-rate-in", "0", "--max-rate-out", "0"}, start, start} {
				r.MustCLI(change...)
				now := read()
				if now.Since.IsZero() || !now.Since.Equal(before.Since) || now.HeldBack.InSeconds < before.HeldBack.InSeconds || now.HeldBack.OutSeconds < before.HeldBack.OutSeconds {
					t.Errorf("%v: held back for %+v since %v, and before for %+v since %v", change, now.HeldBack, now.Since, before.HeldBack, before.Since)
				}
				for i := range 2 {
					if now.Workers[i].BusySeconds < before.Workers[i].BusySeconds {
						t.Errorf("%v: the workers have %+v, and had %+v", change, now.Workers, before.Workers)
					}
				}
				before = now
			}
			r.Eventually("the metrics to equal the counters", func() bool {
				now := read()
				text, err := scrape(r)
				r.Must(err)
				return rig.HasAll(text, fmt.Sprintf(`rdmatap_worker_busy_seconds_total{worker="1"} %g`, now.Workers[1].BusySeconds),
					fmt.Sprintf(`rdmatap_held_back_seconds_total{direction="in",name="tap0"} %g`, now.HeldBack.InSeconds),
					fmt.Sprintf(`rdmatap_held_back_seconds_total{direction="out",name="tap0"} %g`, now.HeldBack.OutSeconds))
			})
		})
	}
}
