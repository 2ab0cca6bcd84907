package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// Each player checks that its batches arrive whole, and that nothing is dropped.
func TestEveryRowIsPlayed(t *testing.T) {
	var table strings.Builder
	if err := (options{base: ".", time: time.Nanosecond}).run(&table); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"tcp-in", "tcp-in-256k", "tcp-out", "vxlan-in", "vxlan-out", "udp-out", "small-in", "small-out"} {
		if !regexp.MustCompile(`\| ` + name + ` \| [^|]+ \| [\d.]+ \| [\d.]+ \| [\d.]+ \(|\| ` + name + ` [| ]+the kernel`).MatchString(table.String()) {
			t.Errorf("%s has no figures:\n%s", name, &table)
		}
	}
}

func TestRowDividesTurnByTurn(t *testing.T) {
	r := row{work: work{"w", "frame"}}
	r.add([]float64{1000, 4000, 2000}, []float64{500, 2000, 9000})
	if got := r.String(); !strings.Contains(got, "0.500 (too short") {
		t.Errorf("one figure gives %s", got)
	}
	for i := range 15 {
		r.add([]float64{2000}, []float64{1100 + 100*float64(i)})
	}
	if got, want := r.String(), "| w | frame | 2 | 1.85 | 0.875 (0.650–1.100) |"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
