package report

import (
	"slices"
	"testing"
)

func TestTargetsAreJudgedRoundByRound(t *testing.T) {
	var r VhostResults
	add := func(workload, contender string, cpu ...float64) {
		for round, seconds := range cpu {
			r.Samples = append(r.Samples, Sample{Workload: workload, Contender: contender, Round: round, Seconds: 1, Delivered: 1000, CPU: CPU{Forwarder: seconds}})
		}
	}
	add("tcp-in", Vhost, 1, 2, 9)
	add("tcp-in", TAP, 2, 8, 3)
	add("tcp-in", NetVhost, 7, 14, 90)
	add("idle", Vhost, 0.005)
	want := table{
		{"CPU per byte of TCP over the TAP's, in", "0.500", "too few rounds; range 0.250–3.00", "at most 0.8", "yes"},
		{"net_vhost's CPU per byte of TCP over ours, in", "7.00", "too few rounds; range 7.00–10.0", "at least 8", "no"},
		{"Beside an idle guest, % of a core", "0.500", absent, "under 0.5", "no"},
	}
	if got := r.targetTable()[1:]; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, want %q", got, want)
	}
}
