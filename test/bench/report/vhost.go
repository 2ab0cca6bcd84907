package report

import (
	"fmt"
	"slices"
	"strings"
)

// The contenders of `bench vhost`: rdmatap with either endpoint, and testpmd.
const (
	TAP      = "tap"
	Vhost    = "vhost"
	NetVhost = "net_vhost"
)

// VhostResults is all that a run of `bench vhost` found.
type VhostResults struct{ Results }

// bound is the side of a target on which a figure must lie.
type bound string

const (
	atMost  bound = "at most"
	atLeast bound = "at least"
	under   bound = "under"
)

func (b bound) holds(value, limit float64) bool {
	switch b {
	case atLeast:
		return value >= limit
	case under:
		return value < limit
	default:
		return value <= limit
	}
}

// target is a limit on one contender's figure, over another's if that is named.
type target struct {
	title, workload string
	metric          Metric
	of, over        string
	bound           bound
	limit           float64
}

var vhostTargets = []target{
	{"CPU for a 64-byte frame over the TAP's, in", "small-in", forwarderCost, Vhost, TAP, atMost, 0.25},
	{"CPU for a 64-byte frame over the TAP's, out", "small-out", forwarderCost, Vhost, TAP, atMost, 0.3},
	{"CPU per byte of TCP over the TAP's, in", "tcp-in", forwarderCost, Vhost, TAP, atMost, 0.8},
	{"CPU per byte of TCP over the TAP's, out", "tcp-out", forwarderCost, Vhost, TAP, atMost, 0.9},
	{"net_vhost's CPU per byte of TCP over ours, in", "tcp-in", forwarderCost, NetVhost, Vhost, atLeast, 8},
	{"net_vhost's CPU per byte of TCP over ours, out", "tcp-out", forwarderCost, NetVhost, Vhost, atLeast, 3},
	{"64-byte frames a second over net_vhost's, in", "small-in", Rate, Vhost, NetVhost, atLeast, 1},
	{"64-byte frames a second over net_vhost's, out", "small-out", Rate, Vhost, NetVhost, atLeast, 1},
	{"Beside an idle guest, % of a core", "idle", forwarderShare, Vhost, "", under, 0.5},
}

// Markdown returns the setting, a table for each workload, the profile, the ratios, and last the targets.
func (r VhostResults) Markdown() string {
	var b strings.Builder
	r.writeResults(&b)
	r.profileTable().write(&b, "## Where the forwarder's CPU goes\n\nA signal to the guest is among \"Other kernel\".")
	r.ratiosOf(Vhost, slices.Concat(r.Added, []string{TAP, NetVhost})).write(&b, ratiosHeading)
	r.targetTable().write(&b, "## Targets")
	r.warnIfBusy(&b)
	return b.String()
}

func (r VhostResults) targetTable() table {
	t := table{{"Figure", "Median", "95% interval", "Target", "Met"}}
	for _, target := range vhostTargets {
		values := r.series(target.workload, target.of, target.metric)
		if target.over != "" {
			values = values.over(r.series(target.workload, target.over, target.metric))
		}
		if len(values) == 0 {
			continue
		}
		interval, met := absent, "no"
		if len(values) > 1 {
			interval = values.interval()
		}
		if target.bound.holds(values.median(), target.limit) {
			met = "yes"
		}
		t = append(t, []string{target.title, number(values.median()), interval, fmt.Sprint(target.bound, " ", target.limit), met})
	}
	return t
}
