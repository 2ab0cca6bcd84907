package report

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/bench/profile"
)

func TestQuantile(t *testing.T) {
	values := []float64{40, 10, 30, 20}
	for q, want := range map[float64]float64{0: 10, 0.25: 17.5, 0.5: 25, 1: 40} {
		if got := Quantile(values, q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
	if values[0] != 40 || Quantile([]float64{7}, 0.99) != 7 || !math.IsNaN(Quantile(nil, 0.5)) {
		t.Errorf("it reorders its input (%v), or mistakes one value or none", values)
	}
}

func TestRatiosPairRounds(t *testing.T) {
	// The ratio of the medians would be 20/7. Round 4 has no partner.
	ours, peer := series{1: 10, 2: 20, 3: 40, 4: 1}, series{1: 7, 2: 5, 3: 20}
	if got, want := ours.over(peer).String(), "2.00 (1.43–4.00)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// The ranks are those of the sign test's tables.
func TestMedianInterval(t *testing.T) {
	for count, want := range map[int][2]float64{0: {}, 5: {}, 6: {1, 6}, 10: {2, 9}, 50: {18, 33}, 2000: {956, 1045}} {
		var values []float64
		for rank := count; rank > 0; rank-- {
			values = append(values, float64(rank))
		}
		if low, high, ok := MedianInterval(values); [2]float64{low, high} != want || ok != (count > 5) {
			t.Errorf("of %d values: ranks %v to %v (%v), want %v", count, low, high, ok, want)
		}
	}
	if got := (series{1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 6, 7: 7, 8: 8, 9: 9, 10: 10}).interval(); got != "2.00–9.00" {
		t.Errorf("shown as %s", got)
	}
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.01234: "0.012", 1.234: "1.23", -12.34: "-12.3", 1234.4: "1234", math.NaN(): absent} {
		if got := number(value); got != want {
			t.Errorf("%v is shown as %q, want %q", value, got, want)
		}
	}
}

func TestGrowthIgnoresWarmUp(t *testing.T) {
	for want, resident := range map[float64][]uint64{0: {10, 14, 20, 20, 20, 20}, 2: {10, 11, 12, 13, 14, 15}} {
		for i := range resident {
			resident[i] *= mebibyte
		}
		if got := growth(Sample{Resident: resident}); got != want {
			t.Errorf("%v grew by %v MiB, want %v", resident, got, want)
		}
	}
}

func example() Results {
	r := Results{
		Workloads: []Workload{
			{"tcp-in", "In", Bytes, ""}, {"small-out", "Small", Frames, ""}, {"rtt", "Trip", RoundTrip, ""},
			{"vxlan-in", "VXLAN", Bytes, ""}, {"geneve-in", "Geneve", Bytes, "no such devices"},
		},
		Contenders: []string{Default, Testpmd, "a<b"}, Added: []string{"a<b"},
	}
	for round, gigabytes := range []uint64{8, 10, 4} {
		r.Samples = append(r.Samples,
			Sample{
				Workload: "tcp-in", Contender: Default, Round: round, Seconds: 2, Delivered: gigabytes * 1e9,
				CPU: CPU{Forwarder: float64(gigabytes) / 4}, Profile: profile.Breakdown{profile.TAPWrites: 40, profile.TAPReads: 10, profile.EmptyReads: 50},
			},
			Sample{Workload: "tcp-in", Contender: Testpmd, Round: round, Seconds: 2, Delivered: 2e9, CPU: CPU{Forwarder: 2}},
			Sample{Workload: "tcp-in", Contender: "a<b", Round: round, Seconds: 2},
			Sample{Workload: "vxlan-in", Contender: Default, Round: round, Seconds: 2, Delivered: 1e9, CPU: CPU{Forwarder: float64(gigabytes) / 16}},
			Sample{Workload: "small-out", Contender: Default, Round: round, Seconds: 2, Delivered: 1e6, CPU: CPU{Forwarder: 1}},
			Sample{Workload: "rtt", Contender: Default, Round: round, Seconds: 2, Median: 30},
			Sample{Workload: "rtt", Contender: "a<b", Round: round, Seconds: 2, Median: 60},
			Sample{Workload: "rtt", Contender: Testpmd, Round: round, Seconds: 2, Median: 40},
		)
	}
	return r
}

func TestMarkdown(t *testing.T) {
	markdown := example().Markdown()
	var lines []string
	for line := range strings.Lines(markdown) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	for _, want := range []string{
		"| dv | 32.0 (16.0–40.0) | 4.00 (2.00–5.00) | – | 0.250 (0.250–0.250) | 0.125 | 0.250 | 100% |",
		"| a<b | 0 (0–0) | 0 (0–0) | 0 (0–0) | – | – | – | – |",
		"| dv | 500 (500–500) | 1000 (1000–1000) | 1000 | 50% |",
		"Left out: no such devices.",
		"| In | rate | DPDK net_tap | 4.00 | too few rounds; range 2.00–5.00 | 3 |",
		"| In | CPU per byte | DPDK net_tap | 0.250 | too few rounds; range 0.250–0.250 | 3 |",
		"| In | CPU | its own TAP calls (the floor) | 2.00 | too few rounds; range 2.00–2.00 | 3 |",
		"| VXLAN | CPU | its own with plain TCP | 2.00 | too few rounds; range 1.00–2.50 | 3 |",
		"| Trip | median | a<b | 0.500 | too few rounds; range 0.500–0.500 | 3 |",
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("no line %s", want)
		}
	}
	if strings.Contains(markdown, Testpmd) {
		t.Error("testpmd is named without its driver")
	}
	if t.Failed() {
		t.Log(markdown)
	}
}

func TestBusyMachineIsReported(t *testing.T) {
	r := example()
	quiet := r.Markdown()
	for i := range r.Samples {
		r.Samples[i].CPU.Other = 1
	}
	if strings.Contains(quiet, "not quiet") || !strings.Contains(r.Markdown(), "other work took 50%") {
		t.Errorf("quiet:\n%s\nbusy:\n%s", quiet, r.Markdown())
	}
}

func TestChartIsToScale(t *testing.T) {
	var chart struct {
		Panels []struct {
			Texts []string `xml:"text"`
			Bars  []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(example().Chart()), &chart); err != nil || len(chart.Panels) != 4 {
		t.Fatalf("%d panels: %v", len(chart.Panels), err)
	}
	if rates := chart.Panels[0]; rates.Bars[0].Width != 4*rates.Bars[1].Width || !slices.Contains(rates.Texts, "a<b") || !slices.Contains(rates.Texts, "DPDK net_tap") {
		t.Errorf("the panel of rates is %+v", rates)
	}
}
