package main

import (
	"io"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

func TestOnASocket(t *testing.T) {
	t.Parallel()
	o, err := parseVhostOptions(strings.Fields("-r 1 -d 60ms --testpmd gro --profile --rdmatap "+
		simtest.Binary(t, "rdmatap")+" --mlx5sim "+simtest.Binary(t, "mlx5sim")), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	results, err := o.measureVhost(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	checkSamples(t, results.Results, 5*3)
	_, targets, _ := strings.Cut(results.Markdown(), "## Targets")
	if judged := strings.Count(targets, "| yes") + strings.Count(targets, "| no"); judged != 9 {
		t.Errorf("%d targets are judged, want 9:%s", judged, targets)
	}
}
