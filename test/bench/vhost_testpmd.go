package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/report"
)

var (
	longBursts = []string{"--burst", "512", "--mbcache", "512"}
	// With hugeBuffers, one holds a frame of 64 KiB.
	hugeBuffers = slices.Concat(longBursts, []string{"--mbuf-size", "65535", "--total-num-mbufs", "4400"})
	// mergeForGuest waits for room in a full ring. For its 1447, see guestTestpmds.
	mergeForGuest = []string{"set fwd csum retry", "tso set 1447 1", "set port 0 gro on"}
)

// netVhostConfigs are testpmd's configurations with the card as port 0, and a socket as port 1.
// Its plain engine carries out no offloads, so with that the guest uses none.
var netVhostConfigs = []testpmdConfig{
	{name: "vector"},
	{name: "burst", options: testpmd.Options{Args: longBursts}},
	{name: "scalar", options: testpmd.Options{DeviceArgs: testpmd.Scalar}},
	{name: "striding", options: testpmd.Options{DeviceArgs: testpmd.VectorStriding}},
	{name: "tso", guestOffloads: frontend.Offloads, options: testpmd.Options{Vhost: ",tso=1", TSO: 1448, Megabytes: 512, Args: []string{"--total-num-mbufs", "32768"}}},
	{name: "gro", guestOffloads: frontend.Offloads, options: testpmd.Options{Vhost: ",tso=1", TSO: 1448, Commands: mergeForGuest, Args: longBursts}},
	{name: "gro-huge", guestOffloads: frontend.Offloads, options: testpmd.Options{Vhost: ",tso=1", TSO: 1448, Commands: mergeForGuest, Megabytes: 400, Args: hugeBuffers}},
}

// tuneNetVhost finds testpmd's best configuration for each workload.
func (r *compareRun) tuneNetVhost(ctx context.Context, peer contender) error {
	r.chosenConfig = map[string]testpmdConfig{}
	var chosen []string
	for _, w := range r.workloads {
		if w.Kind == report.Idle { // It spins in any configuration.
			r.chosenConfig[w.like] = r.testpmdConfigs[0]
			continue
		}
		best, err := r.tryOut(ctx, peer, w)
		if err != nil {
			return err
		}
		r.chosenConfig[w.like] = best
		chosen = append(chosen, fmt.Sprintf("`%s` for %s", best, w))
	}
	r.note("DPDK net_vhost: testpmd (%s) with one forwarding core.", dpdkVersion())
	if len(chosen) > 0 {
		r.note("Of testpmd's configurations (%s) the best was %s.", listOf(r.testpmdConfigs), strings.Join(chosen, ", "))
	}
	return r.closeTestbeds()
}
