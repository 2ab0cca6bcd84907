package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

// testpmdConfig is a configuration of testpmd. Port 0 is the card, and 1 the TAP.
type testpmdConfig struct {
	name    string
	options testpmd.Options
	// guestOffloads are those that a guest may use, if port 1 is a socket.
	guestOffloads frontend.Features
}

func (p testpmdConfig) String() string { return p.name }

var testpmdConfigs = []testpmdConfig{
	{name: "vector", options: testpmd.Options{}},
	{name: "burst", options: testpmd.Options{Args: []string{"--burst", "256", "--mbcache", "512"}}},
	{name: "scalar", options: testpmd.Options{DeviceArgs: testpmd.Scalar}},
	{name: "striding", options: testpmd.Options{DeviceArgs: testpmd.VectorStriding}},
	{name: "two-queues", options: testpmd.Options{Queues: 2}},
	{name: "csum", options: testpmd.Options{Checksums: true}},
	// DPDK's TAP driver takes no large frames from the kernel, so TSO helps only if
	// testpmd merges first. It asks for TSO before it merges, and only for payloads
	// above the size given: hence one byte less than the MSS.
	{name: "gro-tso", options: testpmd.Options{TSO: 1447, Commands: []string{"set port 1 gro on"}}},
}

// repeatsAnother reports a configuration that differs from another only in what
// the workload hardly uses: the card's receive path, or TSO.
func (p testpmdConfig) repeatsAnother(w workload) bool {
	outbound := !w.inbound && w.Kind != report.RoundTrip
	return p.options.DeviceArgs != "" && outbound || p.options.TSO != 0 && w.streams == 0
}

// relayConfigs are those that mean something between two TAPs. The TAP driver
// has no TSO but to cut frames in software, which would only undo the GRO.
func relayConfigs() []testpmdConfig {
	return slices.DeleteFunc(slices.Clone(testpmdConfigs), func(c testpmdConfig) bool { return c.options.DeviceArgs != "" || c.options.TSO != 0 })
}

// jumboConfig lets the card take 9000 bytes. The TAP driver reads such frames but
// writes none above 1522 bytes (pmd_tx_burst in rte_eth_tap.c), so on the way in
// it has to cut them up.
func jumboConfig(inbound bool) testpmdConfig {
	p := testpmdConfig{name: "jumbo", options: testpmd.Options{
		Args: []string{"--mbuf-size", "9472", "--total-num-mbufs", "8192"}, Commands: []string{"port config mtu 0 9000"},
	}}
	if inbound {
		p.name, p.options.Checksums, p.options.Commands = "jumbo-gso", true, append(p.options.Commands, "tso set 1434 1")
	}
	return p
}

// trial is what one configuration has scored under one workload. More is better.
type trial struct {
	config testpmdConfig
	scores []float64
}

func (t trial) score() float64 { return slices.Max(t.scores) }

// tuneTestpmd finds testpmd's best configuration for each kind of workload.
func (r *compareRun) tuneTestpmd(ctx context.Context) error {
	r.chosenConfig = map[string]testpmdConfig{}
	var chosen []string
	for _, w := range r.workloads {
		if _, known := r.chosenConfig[w.like]; known || !w.takes(contender{name: report.Testpmd}) {
			continue
		}
		if w.mtu == jumboMTU {
			r.chosenConfig[w.like] = jumboConfig(w.inbound)
			continue
		}
		best, err := r.tryOut(ctx, contender{name: report.Testpmd}, workloadNamed(w.like))
		if err != nil {
			return err
		}
		r.chosenConfig[w.like] = best
		chosen = append(chosen, fmt.Sprintf("`%s` for %s", best, w.like))
	}
	r.note("DPDK net_tap: testpmd (%s) with one forwarding core. At MTU 9000 it cuts frames down for its TAP driver, which writes none above 1522 bytes.", dpdkVersion())
	if len(chosen) > 0 {
		r.note("Of testpmd's configurations (%s) the best was %s. Related workloads use the same.", listOf(r.testpmdConfigs), strings.Join(chosen, ", "))
	}
	return r.closeTestbeds()
}

// tryOut returns a peer's best configuration under a workload.
func (r *compareRun) tryOut(ctx context.Context, peer contender, w workload) (testpmdConfig, error) {
	return bestConfig(r.testpmdConfigs, w, func(config testpmdConfig) (report.Sample, error) {
		sample, err := r.sample(ctx, entry{peer, config}, w, r.duration/2)
		if err == nil {
			r.say("testpmd", w, config.name, sample)
		}
		return sample, err
	})
}

// bestConfig tries all configurations once, and the better half again. The
// rounds then measure the winner anew, so its luck here does not enter the results.
func bestConfig(configs []testpmdConfig, w workload, try func(testpmdConfig) (report.Sample, error)) (testpmdConfig, error) {
	var trials []trial
	chosenByUser := len(configs) != len(testpmdConfigs) && len(configs) != len(netVhostConfigs)
	for _, config := range configs {
		if chosenByUser || !config.repeatsAnother(w) {
			trials = append(trials, trial{config: config})
		}
	}
	for pass := 0; pass < 2 && len(trials) > 1; pass++ {
		for i := range trials {
			t := &trials[i]
			sample, err := try(t.config)
			if err != nil {
				return testpmdConfig{}, fmt.Errorf("try out testpmd's configuration %s under %s: %w", t.config, w, err)
			}
			score := report.Rate(sample)
			if w.Kind == report.RoundTrip {
				score = -sample.Median
			}
			t.scores = append(t.scores, score)
		}
		slices.SortStableFunc(trials, func(a, b trial) int { return cmp.Compare(b.score(), a.score()) })
		trials = trials[:(len(trials)+1)/2]
	}
	return trials[0].config, nil
}
