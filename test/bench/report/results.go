// Package report turns the benchmark's samples into tables and a chart.
package report

import (
	"math"
	"slices"

	"github.com/rdmatap/rdmatap/test/bench/profile"
)

// The contenders that others are compared with.
const (
	Default = "dv"
	Testpmd = "testpmd"
	Macvlan = "macvlan"
)

// Card says what the contenders ran on.
type Card string

// The cards of `mlx5sim run` and of the user.
const (
	Simulated Card = "simulated"
	Real      Card = "real"
)

// Kind says what a workload measures.
type Kind string

// The kinds of workload.
const (
	Bytes     Kind = "bytes"
	Frames    Kind = "frames"
	RoundTrip Kind = "round-trip"
	Idle      Kind = "idle"
	Soak      Kind = "soak"
	// CNIAdd is the time for a plugin to give a pod its link. Tail is the slowest.
	CNIAdd Kind = "cni-add"
)

// Workload names a row of the benchmark.
type Workload struct {
	Name, Title string
	Kind        Kind
	// LeftOut, unless empty, is why the workload could not run.
	LeftOut string `json:",omitzero"`
}

// Results is all that a run found.
type Results struct {
	// Setting describes the command, the machine and the contenders, a line each.
	Setting    []string
	Card       Card
	Workloads  []Workload
	Contenders []string
	// Added are the contenders of --add, with which the default one is compared.
	Added   []string
	Samples []Sample
}

// Sample is one measurement of one contender under one workload.
type Sample struct {
	Workload, Contender string
	Round               int

	// Delivered, in bytes or frames, and CPU were taken over the same Seconds.
	Seconds   float64
	Delivered uint64
	CPU       CPU
	// Lost is the share of datagrams or pings that never arrived.
	Lost float64
	// Median and Tail are the round trip's 50th and 99th percentile in microseconds.
	Median, Tail float64 `json:",omitzero"`
	// Profile was taken right afterwards under the same load, since sampling has a cost.
	Profile profile.Breakdown `json:",omitzero"`
	// Resident is the forwarder's memory in bytes: once when idle, and after each
	// cycle of a soak.
	Resident []uint64 `json:",omitzero"`
	Pinned   uint64   `json:",omitzero"`
}

// CPU is time on a processor, in seconds.
type CPU struct {
	Forwarder, Simulator float64
	// Endpoints are the senders and receivers.
	Endpoints float64
	// Other is the rest of the machine: kernel threads, and whoever else was busy.
	Other float64
}

// Metric takes a figure from a sample. It is NaN where the sample has none.
type Metric func(Sample) float64

func known(value float64) float64 {
	if value <= 0 || math.IsInf(value, 0) {
		return math.NaN()
	}
	return value
}

// Rate is in bytes or frames a second.
func Rate(s Sample) float64 { return float64(s.Delivered) / s.Seconds }

// per is in nanoseconds for a byte or frame. For bytes that equals seconds per GB.
func (s Sample) per(seconds float64) float64 { return known(1e9 * seconds / float64(s.Delivered)) }

func forwarderCost(s Sample) float64 { return s.per(s.CPU.Forwarder) }
func floorCost(s Sample) float64     { return known(forwarderCost(s) * s.Profile.Floor()) }
func overFloor(s Sample) float64     { return known(1 / s.Profile.Floor()) }
func totalCost(s Sample) float64 {
	return s.per(s.CPU.Forwarder + s.CPU.Simulator + s.CPU.Endpoints)
}

// The shares are percentages of one core.
func forwarderShare(s Sample) float64 { return 100 * s.CPU.Forwarder / s.Seconds }
func simulatorShare(s Sample) float64 { return 100 * s.CPU.Simulator / s.Seconds }
func endpointShare(s Sample) float64  { return 100 * s.CPU.Endpoints / s.Seconds }
func otherShare(s Sample) float64     { return 100 * s.CPU.Other / s.Seconds }

func lostShare(s Sample) float64  { return 100 * s.Lost }
func medianTrip(s Sample) float64 { return s.Median }
func tailTrip(s Sample) float64   { return s.Tail }

const mebibyte = 1 << 20

func pinned(s Sample) float64       { return known(float64(s.Pinned) / mebibyte) }
func peakResident(s Sample) float64 { return float64(slices.Max(s.Resident)) / mebibyte }

// growth is how far resident memory rose above its earlier peak in the last third
// of a soak. Before that, pages are still being touched for the first time.
func growth(s Sample) float64 {
	third := len(s.Resident) / 3
	if third == 0 {
		return math.NaN()
	}
	last := len(s.Resident) - third
	return (float64(slices.Max(s.Resident[last:])) - float64(slices.Max(s.Resident[:last]))) / mebibyte
}

// scaled returns the unit in which a kind's rate is shown, and that rate.
func (k Kind) scaled() (unit string, rate Metric) {
	if k == Frames {
		return "kframe/s", func(s Sample) float64 { return Rate(s) / 1e3 }
	}
	return "Gbit/s", func(s Sample) float64 { return Rate(s) * 8 / 1e9 }
}

func (k Kind) costUnit() string {
	if k == Frames {
		return "ns/frame"
	}
	return "s/GB"
}

// series holds a figure by round.
type series map[int]float64

func (r Results) series(workload, contender string, metric Metric) series {
	values := series{}
	for _, s := range r.Samples {
		if s.Workload == workload && s.Contender == contender {
			if value := metric(s); !math.IsNaN(value) {
				values[s.Round] = value
			}
		}
	}
	return values
}

// contendersIn are the contenders that ran a workload.
func (r Results) contendersIn(workload string) []string {
	return slices.DeleteFunc(slices.Clone(r.Contenders), func(contender string) bool {
		return !slices.ContainsFunc(r.Samples, func(s Sample) bool { return s.Workload == workload && s.Contender == contender })
	})
}
