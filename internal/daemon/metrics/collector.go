// Package metrics serves a daemon's counters to Prometheus. They are read at
// scrape time, so between scrapes it costs nothing.
package metrics

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Source is what the metrics are read from.
type Source struct {
	NICs         func() ([]NIC, []StoppedNIC)
	Workers      func() []nic.WorkerStats
	LostLogLines func() uint64
	Version      string
	// Applied returns nil if there is no file of NICs, and else whether they are as it declares them.
	Applied func() *bool
}

// NIC is one NIC at the time of a scrape.
type NIC struct {
	Status nic.Status
	Stats  nic.Stats
	Owner  control.Owner
}

// StoppedNIC is a stored NIC that does not run. A damaged record tells only its name.
type StoppedNIC struct {
	Name, Parent string
	Owner        control.Owner
	Cause        Cause
	IsSocket     bool
}

// Cause says why a NIC is stopped.
type Cause string

// The causes. A NIC is Starting until it has been tried, and has NoDaemon if it is one of `up`.
const (
	Starting    Cause = "starting"
	NoPort      Cause = "no_port"
	NoNamespace Cause = "no_namespace"
	Failed      Cause = "failed"
	Damaged     Cause = "damaged"
	NoDaemon    Cause = "no_daemon"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("rdmatap_"+name, help, append([]string{"name"}, labels...), nil)
}

var (
	info        = describe("info", "Always 1; the labels describe the NIC.", "link", "mac", "parent", "device", "mode", "firmware", "version")
	state       = describe("state", "1 for the state that the NIC is in, and 0 for each other.", "parent", "state")
	stoppedInfo = describe("stopped_info", "Always 1; the label says why a stored NIC does not run.", "cause")
	owner       = describe("owner_info", "Always 1; the labels name the container that a plugin made the NIC for.", "network", "container_id", "ifname", "pod", "pod_namespace")
	maxRate     = describe("max_rate_bytes_per_second", "The rate limit, or 0 for none.", "direction")
	heldBack    = describe("held_back_seconds_total", "Time in which the rate limit made frames wait, or dropped them.", "direction")
	attached    = describe("attached", "1 while the verbs device is open.")
	carrier     = describe("carrier", "1 while the TAP has carrier.")
	promiscuous = describe("promiscuous", "1 while the card copies other hosts' unicast to the TAP.")
	speed       = describe("speed_bytes_per_second", "The port's speed, or 0 if it is unknown.")
	mtu         = describe("mtu_bytes", "The TAP's MTU.")
	pinned      = describe("pinned_bytes", "Memory that is pinned for buffers and rings.")
	rules       = describe("rules", "Steering rules that are installed in the card.")
	problems    = describe("problems", "Things asked of the TAP that are not being done.")
	recoveries  = describe("recoveries_total", "Faults that were cured.", "kind")
	outOfBuffer = describe("out_of_buffer_frames_total", "Unicast for the NIC that the card dropped at its full receive ring.")
	tapDropped  = describe("tap_dropped_frames_total", "Frames that the kernel dropped before a worker could read them.")
	filtered    = describe("filtered_frames_total", "Multicast in the NIC's own rings that did not concern it.")

	portOutOfBuffer = prometheus.NewDesc("rdmatap_port_out_of_buffer_frames_total",
		"Frames that the card dropped at a full receive ring, of all verbs programs on the port.", []string{"parent"}, nil)
	daemonUp   = prometheus.NewDesc("rdmatap_up", "Always 1, also in a daemon without NICs.", []string{"version"}, nil)
	workerBusy = prometheus.NewDesc("rdmatap_worker_busy_seconds_total",
		"Time in which a worker has moved frames, and neither slept nor polled in vain.", []string{"worker"}, nil)
	configApplied = prometheus.NewDesc("rdmatap_config_applied", "1 if the declared NICs are as their file says.", nil, nil)
	lostLogLines  = prometheus.NewDesc("rdmatap_lost_log_lines_total", "Log lines that were lost because the log was not being read.", nil, nil)

	receive  = newDirection("receive", "delivered to the TAP", "merged")
	transmit = newDirection("transmit", "handed to the card", "segmented")
)

type direction struct {
	frames, bytes, large, largeSegments, drops *prometheus.Desc
}

func newDirection(name, fate, offload string) direction {
	return direction{
		frames:        describe(name+"_frames_total", "Frames "+fate+", counted as on the wire.", "queue"),
		bytes:         describe(name+"_bytes_total", "Bytes "+fate+", counted as on the wire.", "queue"),
		large:         describe(name+"_large_frames_total", "Large frames that were "+offload+".", "queue"),
		largeSegments: describe(name+"_large_segments_total", "Segments of the large frames.", "queue"),
		drops:         describe(name+"_dropped_frames_total", "Frames dropped instead of being "+fate+".", "queue", "reason"),
	}
}

type collector struct{ Source }

// Describe names nothing, since NICs come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(lostLogLines, prometheus.CounterValue, float64(c.LostLogLines()))
	if applied := c.Applied(); applied != nil {
		out <- prometheus.MustNewConstMetric(configApplied, prometheus.GaugeValue, float64(bit(*applied)))
	}
	scrape{out, c.Version}.gauge(daemonUp, 1)
	for i, worker := range c.Workers() {
		scrape{out, strconv.Itoa(i)}.seconds(workerBusy, worker.BusySeconds)
	}
	running, stopped := c.NICs()
	// Names that are not UTF-8 may have the same label, and a doubled series would fail the whole scrape.
	ports, named := map[string]uint64{}, map[string]bool{}
	for _, n := range running {
		named[asLabel(n.Status.Name)] = true
		scrape{out, n.Status.Name}.nic(n, c.Version)
		if port := n.Stats.Port; !port.OutOfBufferUnknown {
			ports[asLabel(port.Parent)] = port.OutOfBuffer
		}
	}
	for _, n := range stopped {
		if s := (scrape{out, asLabel(n.Name)}); !named[s.name] {
			named[s.name] = true
			s.stored(nic.StateStopped, n.IsSocket, n.Parent, n.Owner)
			s.gauge(stoppedInfo, 1, string(n.Cause))
		}
	}
	for parent, frames := range ports {
		scrape{out, parent}.count(portOutOfBuffer, frames)
	}
}

// stored gives what every NIC has, whether or not it runs.
func (s scrape) stored(now string, isSocket bool, parent string, o control.Owner) {
	for _, each := range nic.States(isSocket) {
		s.gauge(state, bit(each == now), parent, each)
	}
	if o != (control.Owner{}) {
		s.gauge(owner, 1, o.Network, o.ContainerID, o.IfName, o.PodName, o.PodNamespace)
	}
}

func (s scrape) nic(n NIC, version string) {
	status, stats := n.Status, n.Stats
	s.gauge(info, 1, status.Link, status.MAC, status.Parent, status.Device, status.Mode, status.Firmware, version)
	s.stored(status.State(), status.VhostUser != nil, status.Parent, n.Owner)
	s.gauge(maxRate, int(status.MaxRateIn/8), "in")
	s.gauge(maxRate, int(status.MaxRateOut/8), "out")
	s.seconds(heldBack, stats.HeldBack.InSeconds, "in")
	s.seconds(heldBack, stats.HeldBack.OutSeconds, "out")
	s.gauge(attached, bit(status.Attached))
	s.gauge(carrier, bit(status.Carrier))
	s.gauge(promiscuous, bit(status.Promiscuous))
	s.gauge(speed, status.SpeedMbps*1_000_000/8)
	s.gauge(mtu, status.MTU)
	s.gauge(pinned, status.PinnedBytes)
	s.gauge(rules, len(status.Rules))
	s.gauge(problems, len(status.Problems))
	s.count(recoveries, stats.Recoveries.SendResets, "send_reset")
	s.count(recoveries, stats.Recoveries.ReceiveResets, "receive_reset")
	s.count(recoveries, stats.Recoveries.WatchdogResets, "watchdog_reset")
	s.count(recoveries, stats.Recoveries.Rebuilds, "rebuild")
	s.count(recoveries, stats.Recoveries.Reopens, "reopen")
	if !stats.OutOfBufferUnknown {
		s.count(outOfBuffer, stats.OutOfBuffer)
	}
	s.count(tapDropped, stats.TAPDropped)
	s.count(filtered, stats.Filtered)
	for i, queue := range stats.Queues {
		s.direction(receive, queue.Rx, strconv.Itoa(i))
		s.direction(transmit, queue.Tx, strconv.Itoa(i))
	}
}

// scrape emits the series whose first label has one value: a NIC's name, for most.
type scrape struct {
	out  chan<- prometheus.Metric
	name string
}

func (s scrape) direction(d direction, stats nic.DirectionStats, queue string) {
	s.count(d.frames, stats.Frames, queue)
	s.count(d.bytes, stats.Bytes, queue)
	s.count(d.large, stats.LargeFrames, queue)
	s.count(d.largeSegments, stats.LargeSegments, queue)
	for reason, frames := range stats.Drops {
		s.count(d.drops, frames, queue, reason)
	}
}

func (s scrape) gauge(desc *prometheus.Desc, value int, labels ...string) {
	s.emit(desc, prometheus.GaugeValue, float64(value), labels)
}

func (s scrape) count(desc *prometheus.Desc, value uint64, labels ...string) {
	s.emit(desc, prometheus.CounterValue, float64(value), labels)
}

func (s scrape) seconds(desc *prometheus.Desc, value float64, labels ...string) {
	s.emit(desc, prometheus.CounterValue, value, labels)
}

func (s scrape) emit(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	labels = append([]string{s.name}, labels...)
	for i := range labels {
		labels[i] = asLabel(labels[i])
	}
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

// asLabel is for a link's name, which may be any bytes.
func asLabel(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func bit(on bool) int {
	if on {
		return 1
	}
	return 0
}
