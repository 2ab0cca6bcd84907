package main

import (
	"context"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const usualMTU, jumboMTU = 1500, 9000

// workload is a row of the benchmark.
type workload struct {
	report.Workload
	mtu int
	// The load is so many TCP streams, so many flows of small frames, or UDP.
	streams, flows int
	udp            bool
	inbound        bool
	// tunnel, unless empty, is what carries the TCP streams.
	tunnel tunnel
	// like names the workload whose best configuration of testpmd this one uses.
	like string
}

func (w workload) String() string { return w.Name }

func (w workload) needsFarEnd() bool {
	return w.flows > 0 || w.udp || w.tunnel != "" || w.Kind == report.CNIAdd
}

// everyRound is false for those that take long and vary little.
func (w workload) everyRound() bool { return w.Kind != report.Idle && w.Kind != report.Soak }

// bothWays returns a workload for each direction.
func bothWays(name, title string, kind report.Kind, w workload) []workload {
	in, out := w, w
	in.Workload, in.inbound, in.like = report.Workload{Name: name + "-in", Title: title + ", wire to TAP", Kind: kind}, true, w.like+"-in"
	out.Workload, out.like = report.Workload{Name: name + "-out", Title: title + ", TAP to wire", Kind: kind}, w.like+"-out"
	return []workload{in, out}
}

func single(name, title string, kind report.Kind) []workload {
	return []workload{{Workload: report.Workload{Name: name, Title: title, Kind: kind}, mtu: usualMTU, like: "rtt"}}
}

var workloads = slices.Concat(
	bothWays("tcp", "TCP, 1 stream", report.Bytes, workload{mtu: usualMTU, streams: 1, like: "tcp"}),
	// The tunnels are compared with plain TCP, so they follow it closely.
	bothWays("vxlan", "TCP, 1 stream inside VXLAN", report.Bytes, workload{mtu: usualMTU, streams: 1, tunnel: vxlan}),
	bothWays("geneve", "TCP, 1 stream inside Geneve", report.Bytes, workload{mtu: usualMTU, streams: 1, tunnel: geneve}),
	bothWays("tcp8", "TCP, 8 streams", report.Bytes, workload{mtu: usualMTU, streams: 8, like: "tcp8"}),
	bothWays("jumbo", "TCP, 1 stream at MTU 9000", report.Bytes, workload{mtu: jumboMTU, streams: 1, like: "jumbo"}),
	bothWays("udp", "UDP with segmentation and GRO", report.Bytes, workload{mtu: usualMTU, udp: true, like: "small"}),
	bothWays("small", "64-byte frames", report.Frames, workload{mtu: usualMTU, flows: 1, like: "small"}),
	bothWays("flows10", "64-byte frames in 10 flows", report.Frames, workload{mtu: usualMTU, flows: 10, like: "small"}),
	bothWays("flows1000", "64-byte frames in 1,000 flows", report.Frames, workload{mtu: usualMTU, flows: 1000, like: "small"}),
	single("rtt", "Back-to-back round trip", report.RoundTrip),
	bothWays("rtt", "Round trip beside a TCP stream", report.RoundTrip, workload{mtu: usualMTU, streams: 1, like: "tcp"}),
	single("cni-add", "CNI ADD with host-local", report.CNIAdd),
	single("idle", "Idle", report.Idle),
	single("soak", "Soak", report.Soak),
)

func workloadNamed(name string) workload {
	return workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.Name == name })]
}

// takes reports whether a contender runs the workload. Flows, tunnels and the soak
// compare rdmatap with itself, and the kernel has no process to watch.
func (w workload) takes(c contender) bool {
	if w.Kind == report.CNIAdd {
		return c.name == report.Default || c.name == report.Macvlan
	}
	if w.flows > 1 || w.tunnel != "" || w.Kind == report.Soak {
		return c.studied
	}
	return w.Kind != report.Idle || c.name != report.Macvlan
}

// start begins a load that is to last for so long.
func (w workload) start(ctx context.Context, b *testbed, length time.Duration) (traffic.Load, error) {
	from, to := b.near, b.far
	if w.inbound {
		from, to = to, from
	}
	switch {
	case w.streams > 0:
		run := traffic.TCP{
			Near: b.near, Far: b.far, Port: b.iperfPort, Congestion: b.congestion, Streams: w.streams, Inbound: w.inbound, Limit: length,
		}
		if w.tunnel != "" {
			return w.tunnel.start(ctx, run, w.mtu)
		}
		return run.Start(ctx)
	case w.flows > 0:
		return traffic.Frames(from, to, w.flows)
	case w.udp:
		return traffic.UDP(from, to)
	}
	return silence{}, nil
}

type silence struct{}

func (silence) Delivered() (uint64, error) { return 0, nil }
func (silence) PIDs() []int                { return nil }
func (silence) Stop() float64              { return 0 }
