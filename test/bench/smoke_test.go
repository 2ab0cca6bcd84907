package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/bench/profile"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// asCommand makes the test binary the benchmark, so that it can run on a lab's host.
const asCommand = "RDMATAP_TEST_AS_BENCH"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// bench runs the benchmark briefly, and returns what it saved.
func bench(t *testing.T, where traffic.Namespace, flags string) (results report.Results) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	cmd := where.Command(self, append(strings.Fields(flags), "-r", "1", "-d", "60ms", "--soak", "0", "-o", dir, "--rdmatap", simtest.Binary(t, "rdmatap"),
		"--mlx5sim", simtest.Binary(t, "mlx5sim"))...)
	cmd.Env = append(cmd.Environ(), asCommand+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for name, want := range map[string]string{"results.md": "## Results", "chart.svg": `class="ours"`} {
		if text := readText(filepath.Join(dir, name)); !strings.Contains(text, want) {
			t.Errorf("%s lacks %s:\n%s", name, want, text)
		}
	}
	if err := json.Unmarshal([]byte(readText(filepath.Join(dir, "samples.json"))), &results); err != nil {
		t.Fatal(err)
	}
	return results
}

// checkSamples asks for no speed. A measurement lasts until something has arrived.
func checkSamples(t *testing.T, results report.Results, count int) {
	t.Helper()
	if len(results.Samples) != count {
		t.Errorf("%d samples, want %d", len(results.Samples), count)
	}
	cpu := map[string]float64{}
	for _, s := range results.Samples {
		cpu[s.Contender] += s.CPU.Forwarder
		complete := map[report.Kind]bool{
			report.Bytes: s.Delivered > 0, report.Frames: s.Delivered > 0, report.RoundTrip: s.Median > 0, report.Idle: len(s.Resident) == 1,
		}
		if s.Seconds <= 0 || !complete[workloadNamed(s.Workload).Kind] {
			t.Errorf("incomplete: %+v", s)
		}
	}
	for _, name := range results.Contenders {
		if (cpu[name] == 0) != (name == report.Macvlan) {
			t.Errorf("%s took %v s of CPU", name, cpu[name])
		}
	}
}

func TestOnTheSimulator(t *testing.T) {
	t.Parallel()
	results := bench(t, here{}, "-c dv,testpmd,macvlan --testpmd vector -w tcp-*,vxlan-*,udp-in,small-out,rtt,idle")
	checkSamples(t, results, 5*3+2+2)

	// The root of a user namespace may not sample the kernel, and is told so.
	_, refused := profile.New()
	told := strings.Contains(strings.Join(results.Setting, ""), "floor was not measured")
	if told != (refused != nil) {
		t.Fatalf("sampling: %v; setting: %q", refused, results.Setting)
	}
	// On a busy machine, a short profile may find the forwarder in no TAP call.
	hasFloor := func(s report.Sample) bool { return s.Profile[profile.TAPWrites]+s.Profile[profile.TAPReads] > 0 }
	if told || slices.ContainsFunc(results.Samples, hasFloor) {
		return
	}
	if !simtest.Poll(traffic.Patience, func() bool { return slices.ContainsFunc(bench(t, here{}, "-c dv -w tcp-*").Samples, hasFloor) }) {
		t.Error("no profile has a sample in the floor")
	}
}

func TestOnAGivenPort(t *testing.T) {
	t.Parallel()
	sim := simtest.Start(t, simtest.Options{Card: simctl.Config{FastWire: true}})
	server, err := traffic.Spawn(sim.Far.Command("iperf3", "--server", "--port", "5300"))
	sim.Must(err)
	t.Cleanup(func() { _ = server.Stop() })
	results := bench(t, sim.Host, "--interface "+simctl.HostLink+" --addr 192.0.2.1/24 --gateway "+lab.FarIP+
		" --remote "+lab.FarIPForHost+" --remote-port 5300 -c dv,testpmd -w tcp*,jumbo-in,small-in,rtt")
	checkSamples(t, results, 5)
	if c := sim.Counters(); results.Card != report.Real || c.Receive.Frames == 0 || c.Send.LSORequests == 0 || c.Objects != (simctl.Objects{}) {
		t.Errorf("the port was not used, or not given back: %+v", c)
	}
}

func TestAViolationFailsTheRun(t *testing.T) {
	t.Parallel()
	o, err := parseOptions([]string{"--mlx5sim", simtest.Binary(t, "mlx5sim"), "-c", "testpmd", "-w", "rtt"}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	// A TAP with a larger MTU than the port's makes testpmd send what the card forbids.
	s, err := o.newTestbed(t.Context(), entry{o.contenders[0], testpmdConfigs[0]}, usualMTU)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	if err := s.pinger.AwaitReply(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"ip link set dtap0 mtu 1600", "ping -c 1 -W 0.01 -s 1550 " + lab.FarIP} {
		words := strings.Fields(command)
		_ = s.near.Namespace.Command(words[0], words[1:]...).Run() // that ping gets no answer
	}
	r := compareRun{options: o, testbeds: map[testbedKey]*testbed{{report.Testpmd, testpmdConfigs[0].name, usualMTU}: s}}
	_, err = r.sample(t.Context(), entry{o.contenders[0], testpmdConfigs[0]}, o.workloads[0], time.Millisecond)
	if err == nil || !strings.Contains(err.Error(), "violation") {
		t.Errorf("got %v", err)
	}
}

func TestManyNICs(t *testing.T) {
	t.Parallel()
	o, err := parseManyOptions(strings.Fields("--nics 4 --most-nics 6 -r 1 -d 50ms --testpmd vector -p rest,busy,siblings,replace,crash --rdmatap "+
		simtest.Binary(t, "rdmatap")+" --mlx5sim "+simtest.Binary(t, "mlx5sim")), io.Discard)
	var table strings.Builder
	if err == nil {
		err = o.run(t.Context(), &table)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &table)
	}
	for _, row := range []string{"| 4 | The same, over DPDK net_tap's", "| 4 | kill -9", "| 6 | Threads"} {
		if !strings.Contains(table.String(), row) {
			t.Errorf("no row begins with %q:\n%s", row, &table)
		}
	}
}

func TestAStreamCarriesWholeBursts(t *testing.T) {
	t.Parallel()
	o := options{mlx5sim: simtest.Binary(t, "mlx5sim"), card: report.Simulated}
	b, err := o.newTestbed(t.Context(), entry{contender: contender{name: report.Macvlan}}, usualMTU)
	if err != nil {
		t.Fatal(err)
	}
	defer b.close()
	s, err := traffic.OpenStream(b.near, b.far, true, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if err := s.Send(); err != nil || s.Arrived() || s.Verify() == nil {
		t.Fatalf("before it was read, the burst has arrived or is intact: %v", err)
	}
	err = traffic.Await(t.Context(), traffic.Patience, func() (bool, error) { err := s.Receive(); return s.Arrived(), err })
	segments, segmentsErr := s.Segments()
	if err := errors.Join(err, segmentsErr, s.Verify()); err != nil || s.BurstBytes() != 90*1448 || segments.FromFar < 90 || segments.UnderWay != 0 {
		t.Errorf("a burst of %d bytes: %+v, %v", s.BurstBytes(), segments, err)
	}
}
