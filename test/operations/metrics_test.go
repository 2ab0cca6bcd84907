package operations

import (
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// metricsAddress is in the rig's own namespace.
const metricsAddress = "127.0.0.1:9477"

func scrape(r *rig.Rig) (string, error) { return rig.Scrape(r.Host, metricsAddress) }

func matches(pattern, text string) []string {
	found := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found[match[1]] = true
	}
	return slices.Sorted(maps.Keys(found))
}

func TestMetricsEqualTheCounters(t *testing.T) {
	r := busyRig(t)
	d := r.Up("--metrics", metricsAddress)
	r.Transfer(r.Far, r.Host, rig.TAPIP, 1<<20)
	r.Transfer(r.Host, r.Far, lab.FarIP, 2<<20)
	r.IP(r.Host, "link set tap0 down")
	r.IP(r.Host, "link set tap0 name a\"\\\xff")
	r.Eventually("the new name", func() bool { return d.Status().Link != rig.TAP })

	var text string
	var stats rig.Stats
	r.Eventually("the counters to rest", func() bool {
		var err error
		stats = d.Stats()
		text, err = scrape(r)
		r.Must(err)
		return fmt.Sprint(stats) == fmt.Sprint(d.Stats())
	})
	has := func(metric, labels string, value uint64) {
		t.Helper()
		rig.AssertContains(t, text, fmt.Sprintf("\nrdmatap_%s{name=\"tap0\"%s} %g\n", metric, labels, float64(value)))
	}
	for i, q := range stats.Queues {
		queue := fmt.Sprintf(`,queue="%d"`, i)
		has("receive_frames_total", queue, q.Rx.Frames)
		has("receive_bytes_total", queue, q.Rx.Bytes)
		has("receive_large_segments_total", queue, q.Rx.LargeSegments)
		has("transmit_frames_total", queue, q.Tx.Frames)
		has("transmit_bytes_total", queue, q.Tx.Bytes)
		has("transmit_large_frames_total", queue, q.Tx.LargeFrames)
	}
	has("mtu_bytes", "", 1500)
	has("speed_bytes_per_second", "", 100e9/8)
	rig.AssertContains(t, text, `link="a\"\\`+"\uFFFD", "process_resident_memory_bytes")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) != 0 {
		t.Errorf("unconventional: %v, %v", problems, err)
	}

	// Only `serve` has these.
	reference := regexp.MustCompile("`rdmatap_(owner_info|stopped_info|config_\\w+)`").ReplaceAllString(rig.ReadFile(t, root+"/docs/metrics.md")+rig.ReadFile(t, root+"/docs/json.md"), "")
	for what, patterns := range map[string][2]string{
		"metrics":             {`# TYPE (rdmatap_\w+)`, "`(rdmatap_\\w+)`"},
		"reasons to drop in":  {`receive_dropped.*reason="(\w+)"`, "`(\\w+)` \\| rx(?:, tx)? \\|"},
		"reasons to drop out": {`transmit_dropped.*reason="(\w+)"`, "`(\\w+)` \\| (?:rx, )?tx \\|"},
	} {
		if served, listed := matches(patterns[0], text), matches(patterns[1], reference); len(served) == 0 || !slices.Equal(served, listed) {
			t.Errorf("%s\n   served: %v\nreference: %v", what, served, listed)
		}
	}
}

func TestThePortsDropsAreReportedOnce(t *testing.T) {
	r := quietRig(t)
	r.Serve("--metrics", metricsAddress)
	r.MustCLI("add", parent, "--name", "flooded", "--mac", rig.TAPMAC)
	r.MustCLI("add", parent, "--name", "idle")
	r.Must(r.Control.Inject(simctl.EmptyRing))
	r.Send(r.Wire(), rig.FarProbe(rig.TAPMAC, 1), rig.FarProbe(rig.TAPMAC, 2))
	r.Await("the drops", func(c simctl.Counters) bool { return c.Receive.OutOfBuffer == 2 })
	want := []string{`out_of_buffer_frames_total{name="flooded"} 2`, `out_of_buffer_frames_total{name="idle"} 0`, `port_out_of_buffer_frames_total{parent="mlx0"} 2`}
	r.Eventually(fmt.Sprint(want), func() bool {
		text, err := scrape(r)
		r.Must(err)
		return slices.Equal(matches(`\nrdmatap_(\w*out_of_buffer.*)`, text), want)
	})
	table := squeeze(r.MustCLI("stats"))
	rig.AssertContains(t, table, "flooded 0 0 0 0 out_of_buffer=2\n", "idle 0 0 0 0 0\n", `dropped 2 frames at full receive rings on "mlx0"`)
}

func TestMetricsAddressInUseLeavesNothing(t *testing.T) {
	r := quietRig(t)
	d := r.Up("--metrics", metricsAddress)
	made := len(r.Counters().SendQueues)
	r.Expect(r.CLI("up", parent, "--persist", "--metrics", metricsAddress), 1, "address already in use", "--metrics")
	if now := len(r.Counters().SendQueues); now != made {
		t.Errorf("%d queues were made first", now-made)
	}
	d.Stop()
	r.AssertAllGone()
}

func TestIdleScrapersCannotUseUpDescriptors(t *testing.T) {
	r := quietRig(t)
	d := r.Up("--metrics", metricsAddress)
	before := d.Descriptors()
	var conns []net.Conn
	for range 100 {
		conn, err := rig.DialFrom(r.Host, metricsAddress)
		r.Must(err)
		conns = append(conns, conn)
	}
	// The rest wait in the kernel's backlog, which ss shows as the listener's Recv-Q.
	r.Eventually("just 64 connections to be accepted", func() bool { return strings.Fields(r.Run(r.Host, "ss", "-Hltn"))[1] == "36" })
	if more := d.Descriptors() - before; more > 64+2 {
		t.Errorf("%d more descriptors", more)
	}
	for _, conn := range conns {
		conn.Close()
	}
	r.Eventually("scrapes to work again", func() bool { _, err := scrape(r); return err == nil })
}

func TestMetricsOnTheTAPsOwnAddress(t *testing.T) {
	r := busyRig(t)
	r.Sysctl(r.Host, "ipv6/conf/default/accept_dad", "1")
	for _, host := range []string{rig.TAPIP, rig.TAPIPv6} {
		address := net.JoinHostPort(host, "9477")
		d := r.Up("--metrics", address)
		text, err := rig.Scrape(r.Far, address)
		r.Must(err)
		rig.AssertContains(t, text, `rdmatap_carrier{name="tap0"} 1`)
		d.Stop()
	}
	r.Expect(r.CLI("up", parent, "--addr", rig.TAPIP+"/24", "--metrics", "192.0.2.99:9477"), 1, "an address of this host")
	r.AssertAllGone()
}
