package operations

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestShow(t *testing.T) {
	r := busyRig(t)
	d := r.Up("--queues", "3", "--rx-queue-size", "256", "--rss", "ipv4")
	r.UpNamed("odd\x1b[2J", "--mode", "ibv", "--mac", "0200.0000.0ABC", "--vlan", "7")
	rig.AssertContains(t, squeeze(r.Expect(r.CLI("show"), 0)),
		fmt.Sprintf("tap0 tap0 mlx0 %s up dv 3 1500 0 %d\n", rig.TAPMAC, d.PID()), `odd\x1b[2J mlx0 02:00:00:00:0a:bc up ibv 2`)
	rig.AssertContains(t, squeeze(r.Expect(r.CLI("show", "odd\x1b[2J"), 0)), "VLAN 7\n")
	r.Expect(r.CLI("down", "odd\x1b[2J"), 0) // or the fault might strike that one

	r.Must(r.Control.Inject(simctl.SendError))
	r.Ping(r.Host, lab.FarIP)
	r.Eventually("the fault to show", func() bool { return d.Status().LastError != "" && d.Stats().Recoveries.SendResets != 0 })
	r.IP(r.Host, "link set tap0 promisc on")
	r.Eventually("promiscuity to show", func() bool { return d.Status().Promiscuous })
	s := show(t, r, rig.TAP)
	if s.PID != d.PID() || s.Started.IsZero() || s.Version == "" || s.Goroutines < 3 || s.HeapBytes == 0 || len(s.Rules) == 0 {
		t.Errorf("got %+v", s)
	}
	r.Expect(r.CLI("show", rig.TAP, "--json"), 0, `"state": "up"`)
	text := squeeze(r.Expect(r.CLI("show", rig.TAP), 0))
	rig.AssertContains(t, text, "parent mlx0\n", "device mlx5_0, port 1\n", "PCI address "+simctl.PCIAddress, "firmware "+s.Firmware+"\n", "mode dv\n",
		"features striding, cqe-compression", "speed 100 Gb/s\n", "flags up, carrier, promiscuous, all-multicast\n", "queues 3, with rings of 256 to receive and 1024 to send",
		"RSS ipv4, ipv6-tcp", fmt.Sprintf("pinned memory %.1f MiB", float64(s.PinnedBytes)/(1<<20)), s.LastError)
	rig.AssertContains(t, text, s.Rules...)
	rig.AssertContains(t, r.Expect(r.CLI("stats", rig.TAP), 0), "send resets 1,")
	r.Expect(r.CLI("show", "tap1"), 1, `"tap1" is not running`, `"tap0"`)
}

func TestStats(t *testing.T) {
	r := quietRig(t)
	d := r.Up("--queues", "1", "--trust", "off")
	wire, tap := r.Wire(), r.Frames(r.Host, rig.TAP)
	watch, watchJSON := r.Spawn(r.Command("stats", "--watch", rig.TAP)), r.Spawn(r.Command("stats", rig.TAP, "--watch", "--json"))
	watch.AwaitOutput("RX FRAMES/S")
	watchJSON.AwaitOutput(`"frames":0`)

	r.Send(wire, rig.Probe(rig.TAPMAC, simctl.FarMAC, 1, 100), rig.Probe(rig.TAPMAC, simctl.FarMAC, 2, 200))
	r.Send(tap, rig.Probe(simctl.FarMAC, "02:00:00:00:09:09", 3, 60), rig.Probe(simctl.FarMAC, rig.TAPMAC, 4, 70))
	r.Eventually("the frames to count", func() bool { s := d.Stats(); return s.Rx().Frames == 2 && s.Tx().Frames == 1 })
	r.Must(r.Control.Inject(simctl.EmptyRing))
	r.Send(wire, rig.FarProbe(rig.TAPMAC, 5))
	r.Eventually("the card's drop to count", func() bool { return d.Stats().OutOfBuffer == 1 })
	rig.AssertContains(t, squeeze(r.Expect(r.CLI("stats", rig.TAP), 0)), "0 rx 2 300 0 - 0\n", "0 tx 1 70 0 - spoofed_source=1\n", "all rx 2 300", "out of buffer 1 ")

	watch.AwaitOutput("tx_spoofed_source=1")
	watchJSON.AwaitOutput(`"frames":2,"bytes":300`)
	lines := strings.Split(watchJSON.Output(), "\n")
	type timed struct{ Time time.Time }
	if first, second := rig.Decode[timed](t, lines[0]), rig.Decode[timed](t, lines[1]); first.Time.IsZero() || !second.Time.After(first.Time) {
		t.Errorf("readings at %v and %v", first, second)
	}
	watch.Signal(syscall.SIGINT)
	if watch.Wait() != 0 {
		t.Errorf("an interrupted watch exited with %d", watch.Wait())
	}
	d.Stop()
	if watchJSON.Wait() != 1 {
		t.Errorf("a watch without a NIC exited with %d", watchJSON.Wait())
	}
}

// trace runs a trace to its end, and repeats traffic until then.
func trace(t *testing.T, r *rig.Rig, traffic func(), flags ...string) string {
	t.Helper()
	p := r.Spawn(r.Command(append([]string{"trace", rig.TAP}, flags...)...))
	r.Eventually("the trace to end", func() bool { traffic(); return !p.Running() })
	return r.Expect(rig.Result{Stdout: p.Output(), Code: p.Wait()}, 0)
}

func TestTraceTellsWhatHappenedToFrames(t *testing.T) {
	r := busyRig(t)
	r.Up("--trust", "off")
	tap := r.Frames(r.Host, rig.TAP)
	text := trace(t, r, func() { r.Send(tap, rig.Probe(simctl.FarMAC, "02:00:00:00:09:09", 1, 77)) }, "--count", "40")
	rig.AssertContains(t, text, " tx queue=", "length=77 02:00:00:00:09:09 > "+simctl.FarMAC+" type=0x88b5 drop=spoofed_source\n")
	if lines := strings.Count(text, "\n"); lines != 40 {
		t.Errorf("%d lines", lines)
	}
	rig.AssertContains(t, trace(t, r, func() { r.Transfer(r.Far, r.Host, rig.TAPIP, 1<<20) }, "--count", "3000"),
		" rx queue=", " hash=0x", "checksum=good merged=")

	lso := false
	for line := range strings.Lines(trace(t, r, func() { r.Transfer(r.Host, r.Far, lab.FarIP, 1<<20) }, "--count", "300", "--json")) {
		frame := rig.Decode[nic.TraceRecord](t, line)
		lso = lso || frame.Direction == "tx" && frame.Offload == "lso" && frame.Segments > 1 && frame.Checksum == "card"
	}
	if !lso {
		t.Error("no frame was segmented by the card")
	}
}

func TestTraceEndsWithItsReader(t *testing.T) {
	r := quietRig(t)
	d := r.Up()
	wire := r.Wire()
	goroutines := d.Status().Goroutines
	first := r.Spawn(r.Command("trace", rig.TAP, "--count", "65536"))
	r.Eventually("a traced frame", func() bool { r.Send(wire, rig.FarProbe(rig.TAPMAC, 1)); return first.Output() != "" })
	r.Expect(r.CLI("trace", rig.TAP), 1, "another trace is running")
	first.Kill() // and no frame comes to show it
	r.Eventually("the trace to end", func() bool { return d.Status().Goroutines <= goroutines })

	second := r.Spawn(r.Command("trace", rig.TAP, "--count", "65536"))
	r.Eventually("a traced frame", func() bool { r.Send(wire, rig.FarProbe(rig.TAPMAC, 2)); return second.Output() != "" })
	d.Stop()
	if second.Wait() != 1 {
		t.Errorf("a trace that was cut short exited with %d", second.Wait())
	}
	rig.AssertContains(t, second.Output(), "has ended")
}

func TestStalledTraceHoldsNothingUp(t *testing.T) {
	r := busyRig(t)
	d := r.Up()
	reader, writer, err := os.Pipe()
	r.Must(err)
	defer reader.Close()
	cmd := r.Command("trace", rig.TAP, "--count", "65536")
	cmd.Stdout = writer
	r.Must(cmd.Start())
	writer.Close()
	pinger := r.KeepPinging(r.Far, rig.TAPIP)
	_, err = bufio.NewReader(reader).ReadString('\n')
	r.Must(err)
	pinger.Stop()

	// Over 10,000 frames: more than the pipe and the socket hold lines for.
	r.Transfer(r.Far, r.Host, rig.TAPIP, 16<<20)
	if code := d.Stop(); code != 0 {
		t.Errorf("the daemon exited with %d", code)
	}
	r.Must(cmd.Process.Signal(syscall.SIGINT))
	r.Must(cmd.Wait())
}

func TestCompletionOffersNICsPortsAndValues(t *testing.T) {
	r := quietRig(t)
	r.Up()
	r.UpNamed("$(id)")
	r.Must(r.NameNamespace(r.Container(), "web"))
	for line, want := range map[string]string{
		"down ": "tap0\n:4\n", "up ": "mlx0\n:4\n", "up mlx0 --mode ": "auto\ndv\nibv\n:4\n",
		"up mlx0 --netns ": "web\n:4\n", "add mlx0 --netns ": "web\n:4\n",
	} {
		if got := r.Expect(r.CLI(strings.Split("__complete "+line, " ")...), 0); got != want {
			t.Errorf("%q completes to %q", line, got)
		}
	}
	for _, shell := range []string{"bash", "zsh", "fish"} {
		r.Expect(r.CLI("completion", shell), 0, "__complete")
	}
}

func TestDebugLogTellsOfChangesAndRules(t *testing.T) {
	r := quietRig(t)
	d, usual := r.Up("--log-level", "debug", "--log-format", "json"), r.UpNamed("tap1")
	r.IP(r.Host, "link set tap0 address 02:00:00:00:07:07")
	r.IP(r.Host, "link set mlx0 mtu 1600")
	d.AwaitOutput(`"link":"tap0","mac":"02:00:00:00:07:07"`)
	d.AwaitOutput(`"link":"mlx0","mac":"` + simctl.HostMAC + `","mtu":1600`)
	r.Eventually("the new rules in the log", func() bool {
		return regexp.MustCompile(`"the rules changed".*02:00:00:00:07:07`).MatchString(d.Output())
	})
	usual.Stop()
	if strings.Contains(usual.Output(), "changed") {
		t.Errorf("without debug it logged:\n%s", usual.Output())
	}
}

func TestTraceOfDropsOpensInTshark(t *testing.T) {
	r := busyRig(t)
	r.Up("--trust", "off")
	tap := r.Frames(r.Host, rig.TAP)
	spoofed := rig.Probe(simctl.FarMAC, "02:00:00:00:09:09", 1, 200)
	// A tag of VLAN 7, and an IPv4 header from 192.0.2.66 to 192.0.2.2.
	copy(spoofed[12:], []byte{0x81, 0, 0, 7, 8, 0, 0x45, 0, 0, 182, 0, 0, 0, 0, 64, 253, 0, 0, 192, 0, 2, 66, 192, 0, 2, 2})
	traffic := func() { r.Send(tap, rig.Probe(simctl.FarMAC, rig.TAPMAC, 2, 60), spoofed) }
	const line = "vlan=7 drop=spoofed_source 192.0.2.66 > 192.0.2.2\n"
	if text := trace(t, r, traffic, "--drops", "--count", "3"); strings.Count(text, line) != 3 {
		t.Errorf("traced:\n%s", text)
	}
	file := filepath.Join(t.TempDir(), "drops.pcapng")
	trace(t, r, traffic, "--drops", "--count", "3", "--pcap", file)
	text, err := exec.Command("tshark", "-n", "-r", file, "-T", "fields", "-e", "frame.cap_len", "-e", "vlan.id", "-e", "ip.src", "-e", "frame.comment").Output()
	r.Must(err)
	if strings.Count(string(text), "200\t7\t192.0.2.66\ttx queue=") != 3 || strings.Count(string(text), line) != 3 {
		t.Errorf("tshark printed:\n%s", text)
	}
}
