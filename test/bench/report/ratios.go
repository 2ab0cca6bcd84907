package report

import (
	"fmt"
	"slices"
)

// PeerName is what the reports call a contender. DPDK has several ways to a TAP,
// so testpmd goes by its driver.
func PeerName(contender string) string {
	switch contender {
	case Testpmd:
		return "DPDK net_tap"
	case VirtioUser:
		return "DPDK virtio-user"
	case NetVhost:
		return "DPDK net_vhost"
	}
	return contender
}

// figure is a metric with its name.
type figure struct {
	name   string
	metric Metric
}

// figures are those by which contenders are compared.
func (k Kind) figures() []figure {
	switch k {
	case Bytes:
		return []figure{{"rate", Rate}, {"CPU per byte", forwarderCost}}
	case Frames:
		return []figure{{"rate", Rate}, {"CPU per frame", forwarderCost}}
	case RoundTrip:
		return []figure{{"median", medianTrip}, {"99th percentile", tailTrip}}
	case CNIAdd:
		return []figure{{"median", medianTrip}}
	case Idle:
		return []figure{{"CPU", forwarderShare}}
	default:
		return nil
	}
}

// simplerWorkloads are those with whose cost a workload's is compared.
var simplerWorkloads = map[string]struct{ name, title string }{
	"vxlan-in": {"tcp-in", "plain TCP"}, "vxlan-out": {"tcp-out", "plain TCP"},
	"geneve-in": {"tcp-in", "plain TCP"}, "geneve-out": {"tcp-out", "plain TCP"},
	"flows1000-in": {"flows10-in", "10 flows"}, "flows1000-out": {"flows10-out", "10 flows"},
}

// ratioTable has the default contender's figures over those of each peer.
func (r Results) ratioTable() table {
	return r.ratiosOf(Default, slices.Concat(r.Added, []string{Testpmd, Macvlan}))
}

func (r Results) ratiosOf(contender string, peers []string) table {
	t := table{{"Workload", "Figure of " + contender, "Over", "Median", "95% interval", "Rounds"}}
	for _, w := range r.Workloads {
		add := func(figure, peer string, ratios series) {
			if len(ratios) > 0 {
				t = append(t, []string{w.Title, figure, peer, number(ratios.median()), ratios.interval(), fmt.Sprint(len(ratios))})
			}
		}
		for _, f := range w.Kind.figures() {
			ours := r.series(w.Name, contender, f.metric)
			for _, peer := range peers {
				add(f.name, PeerName(peer), ours.over(r.series(w.Name, peer, f.metric)))
			}
		}
		cost := r.series(w.Name, contender, forwarderCost)
		if simpler, has := simplerWorkloads[w.Name]; has {
			add("CPU", "its own with "+simpler.title, cost.over(r.series(simpler.name, contender, forwarderCost)))
		}
		add("CPU", "its own TAP calls (the floor)", r.series(w.Name, contender, overFloor))
	}
	return t
}
