package selftest

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func newRig(t *testing.T, card simctl.Config) *rig.Rig {
	t.Parallel()
	return rig.New(t, rig.Options{Card: card})
}

func TestPassesBesideTheHostAndANIC(t *testing.T) {
	lacking := map[simctl.Profile][]string{
		simctl.Old:   {"striding receive", "striding compression", "tunnel LSO"},
		simctl.Plain: append([]string{"dv mode", "RSS spread", "kept FCS"}, directChecks...),
	}
	for _, profile := range simctl.Profiles() {
		t.Run(string(profile), func(t *testing.T) {
			r := newRig(t, simctl.Config{Profile: profile})
			daemon := r.Up()
			host, tap := r.PingHost(), r.KeepPinging(r.Far, rig.TAPIP)
			// Were a test frame to reach the host or the TAP, it would be for these.
			const testFrames = "dst net 198.19.0.0/16 or dst net 2001:db8:19::/48"
			captures := []*rig.Process{r.Capture(r.Host, simctl.HostLink, testFrames), r.Capture(r.Host, rig.TAP, testFrames), r.Capture(r.Far, simctl.FarLink, testFrames)}
			r.AwaitPromiscuous(true)
			before := r.Counters()

			check(t, r, report{notTestable: lacking[profile]}, "--peer", lab.FarIPForHost)

			after := r.Counters()
			if after.Objects != before.Objects || after.Port.LoopedBack-before.Port.LoopedBack < 1000 {
				t.Errorf("before: %+v %+v\nafter: %+v %+v", before.Objects, before.Port, after.Objects, after.Port)
			}
			host.Finish()
			tap.Finish()
			for _, capture := range captures {
				capture.Stop()
				rig.AssertContains(t, capture.Output(), "\n0 packets captured")
			}
			if recoveries := daemon.Stats().Recoveries; recoveries != (rig.Stats{}).Recoveries {
				t.Errorf("the NIC had to recover: %+v", recoveries)
			}
		})
	}
}

func TestTheLeastMTUFailsNothing(t *testing.T) {
	r := newRig(t, simctl.Config{})
	r.IP(r.Host, "link set "+simctl.HostLink+" mtu 68")
	output := check(t, r, report{notTestable: []string{"send checksums", "receive verdicts", "LSO", "tunnel LSO", "RSS spread", "RSS hash"}})
	rig.AssertContains(t, output, "the MTU is too small for TCP over IPv6")
}

// The lines must not pass without the card having done the work.
func TestExercisesTheCard(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Card: simctl.Config{L4OnlyChecksums: true}, MTU: 9000, Quiet: true})
	check(t, r, report{})
	c := r.Counters()
	for what, count := range map[string]uint64{
		"scattered frames": c.Receive.ScatterFrames, "frames of several strides": c.Receive.MultiStrideFrames, "fillers": c.Receive.Fillers,
		"runs of hashes": c.Receive.HashRuns, "runs of stride indices": c.Receive.StrideIndexRuns, "frames hashed by port": c.Receive.HashedPorts,
		"LSO requests": c.Send.LSORequests, "checksum requests": c.Send.ChecksumRequests, "requests across the ring's end": c.Send.Wrapped,
		"LSO requests for UDP": c.Send.UDPLSORequests, "LSO requests for tunnels": c.Send.TunnelLSORequests,
		"send errors": c.Send.Errors, "flushed sends": c.Send.Flushed, "send resets": c.Send.Resets, "receive resets": c.Receive.Resets,
		"events": c.CompletionEvents,
	} {
		if count == 0 {
			t.Errorf("the card saw no %s", what)
		}
	}
	if c.Port.ToWire != 0 || c.Port.ToHost == 0 || c.Port.ToHost > 5 { // the host gets the probes of its own line
		t.Errorf("frames escaped: %+v", c.Port)
	}
	r.AssertNothingLeft()
}

func TestNoticesMisbehaviour(t *testing.T) {
	type lines = map[string]string
	// A fault that strikes once meets the first check.
	firstCheck := func(pattern string) report {
		return report{failed: lines{"ibv mode": pattern + ".*" + with("--mode dv")}}
	}
	noCompression := with("--no-cqe-compression")
	for fault, want := range map[simctl.Fault]report{
		simctl.SendError:              firstCheck("sending: .*protection"),
		simctl.SendStall:              firstCheck("did not complete"),
		simctl.ReceiveProtectionError: firstCheck("receiving: .*protection"),
		simctl.OversizeFrame:          firstCheck("too long"),
		simctl.NonsenseLength:         firstCheck("receiving"),
		simctl.NonsenseRunSize:        {failed: lines{"legacy compression": "compressed run.*" + noCompression}},
		simctl.EmptyRing:              {failed: lines{"ibv mode": "no buffer in the receive ring$", "dv mode": "no buffer in the receive ring$"}, notTestable: frameChecks},
		simctl.RefuseDontTrap:         {failed: lines{"copying rules": "rdmatap cannot run here"}},
		simctl.WrongSendChecksum:      {failed: lines{"send checksums": "at byte 5[01],.*" + with("--no-offload")}, notTestable: []string{"tunnel LSO"}},
		simctl.WrongLSO:               {failed: lines{"LSO": with("--no-offload")}},
		simctl.WrongUDPLSO:            {failed: lines{"UDP LSO": with("--no-udp-lso")}},
		simctl.WrongTunnelLSO:         {failed: lines{"tunnel LSO": "inside VXLAN.*" + with("--no-tunnel-lso")}},
		simctl.WrongSoftwareParser:    {failed: lines{"tunnel LSO": "inside VXLAN to another port.*" + with("--no-tunnel-lso")}},
		simctl.WrongVerdict:           {failed: lines{"receive verdicts": "damaged frame good" + with("--no-offload")}},
		simctl.WrongHash:              {failed: lines{"RSS hash": "Toeplitz.*" + with("--queues 1")}},
		simctl.WrongQueue:             {failed: lines{"RSS spread": "1 of 4 queues" + with("--queues 1")}, notTestable: []string{"RSS hash"}},
		simctl.WrongMinis:             {failed: lines{"legacy compression": noCompression, "striding compression": noCompression}},
		simctl.WrongStrides:           {failed: lines{"striding receive": with("--no-striding")}, notTestable: []string{"striding compression"}},
		simctl.NoInterrupts:           {failed: lines{"interrupts": "0 of 2 events" + with("--busy-poll")}},
	} {
		t.Run(fault.String(), func(t *testing.T) {
			r := newRig(t, simctl.Config{})
			r.Must(r.Control.Inject(fault))
			check(t, r, want)
			r.AssertNothingLeft()
		})
	}
}

// Not every libmlx5 reads a receive completion's index, so ibv mode is stopped
// early and leaves these faults to dv mode.
func TestNoticesNonsenseIndices(t *testing.T) {
	for fault, pattern := range map[simctl.Fault]string{simctl.NonsenseIndex: "^receiving: .*index", simctl.NonsenseSendIndex: "^sending: "} {
		t.Run(fault.String(), func(t *testing.T) {
			r := newRig(t, simctl.Config{})
			r.Must(r.Control.Inject(simctl.SendError))
			r.Must(r.Control.Inject(fault))
			check(t, r, report{failed: map[string]string{"ibv mode": "protection", "dv mode": pattern}, notTestable: frameChecks})
		})
	}
}

func TestNoticesARingThatDoesNotRestart(t *testing.T) {
	r := newRig(t, simctl.Config{})
	check(t, r, report{})
	commands := r.Counters().CommandsByName
	// Counted from the end of a run. After its last reset of a send ring it opens
	// four ports, and starts a send ring in three steps in each; after that of a
	// receive ring it opens two.
	for _, c := range []struct {
		line, command string
		later         int
	}{{"send recovery", "MODIFY_QP", 4 * 3}, {"receive recovery", "MODIFY_WQ", 2}} {
		r.Must(r.Control.FailNamedCommand(c.command, int(commands[c.command])-c.later, syscall.EINVAL))
		check(t, r, report{failed: map[string]string{c.line: "in dv mode: .*invalid argument" + with("--mode ibv")}})
	}
}

var cutOffFromHost = map[string]string{"host": "the host cannot reach"}

func TestNothingTestedIsNoSuccess(t *testing.T) {
	t.Run("no loopback", func(t *testing.T) {
		r := newRig(t, simctl.Config{Loopback: simctl.LoopbackOff})
		rig.AssertContains(t, check(t, r, report{notTestable: loopbackChecks, failed: cutOffFromHost}), "switchdev")
	})
	t.Run("port down", func(t *testing.T) {
		r := newRig(t, simctl.Config{})
		r.Must(r.Control.SetCable(false))
		all := slices.Concat(frameChecks, []string{"copying rules", "peer"})
		rig.AssertContains(t, check(t, r, report{notTestable: all, inconclusive: true}, "--peer", lab.FarIP), "the port is down")
	})
	t.Run("a NIC has the parent's MAC", func(t *testing.T) {
		t.Parallel()
		r := rig.New(t, rig.Options{Quiet: true})
		r.UpNamed(rig.TAP, "--mac", "parent")
		r.AwaitCarrier(r.Host, rig.TAP, true)
		rig.AssertContains(t, check(t, r, report{notTestable: frameChecks, inconclusive: true}), "--mac parent")
		if sent := r.Counters().Send.Frames; sent != 0 {
			t.Errorf("%d frames were sent", sent)
		}
	})
}

func TestPeer(t *testing.T) {
	t.Run("answers where there is no loopback", func(t *testing.T) {
		r := newRig(t, simctl.Config{Loopback: simctl.LoopbackOff})
		check(t, r, report{notTestable: loopbackChecks, failed: cutOffFromHost}, "--peer", lab.FarIP)
		if cache := r.IP(r.Far, "-4 neighbour show"); cache != "" {
			t.Errorf("the peer has learned from the probes: %s", cache)
		}
		r.AssertNothingLeft()
	})
	t.Run("is not there", func(t *testing.T) {
		check(t, newRig(t, simctl.Config{}), report{failed: map[string]string{"peer": "does not answer even .* network$"}}, "--peer", "192.0.2.77")
	})
	for name, vf := range map[string]simctl.VFSettings{"own MAC only": {OwnMACOnly: true}, "spoof check": {SpoofCheck: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, simctl.Config{Profile: simctl.VF, VF: vf})
			check(t, r, report{failed: map[string]string{"peer": with("--mac parent"), "host": "a VF"}}, "--peer", lab.FarIP)
		})
	}
}

func TestATimestampOverTheFCSNamesItsCure(t *testing.T) {
	r := newRig(t, simctl.Config{TimestampOverFCS: true})
	rig.AssertContains(t, check(t, r, report{notTestable: []string{"kept FCS"}}), "ethtool -K mlx0 rx-fcs on")
}

func TestJSON(t *testing.T) {
	r := newRig(t, simctl.Config{Profile: simctl.Old})
	r.Must(r.Control.Inject(simctl.WrongLSO))
	result := r.CLI("selftest", simctl.HostLink, "--json")
	wantOnlyDeliberateViolations(t, r, true)
	var got struct {
		Parent, Version    string
		Passed, Conclusive bool
		Checks             []struct{ Check, Outcome, Detail, Workaround string }
	}
	r.Must(json.Unmarshal([]byte(result.Stdout), &got))
	if result.Code != 1 || got.Passed || !got.Conclusive || got.Parent != simctl.HostLink || got.Version == "" || len(got.Checks) != len(frameChecks)+1 {
		t.Errorf("got %+v", result)
	}
	outcomes := map[string]string{}
	for _, c := range got.Checks {
		outcomes[c.Check] = strings.TrimSpace(c.Outcome + " " + c.Workaround)
	}
	if outcomes["LSO"] != "failed --no-offload" || outcomes["dv mode"] != "passed" || outcomes["striding receive"] != "not_testable" {
		t.Errorf("got %v", outcomes)
	}
}

func TestBadInput(t *testing.T) {
	r := newRig(t, simctl.Config{})
	for _, c := range []struct {
		args, message string
		code          int
	}{
		{"", "interface is needed", 2},
		{"mlx0 --peer gateway", "IPv4 address", 2},
		{"mlx0 --peer 2001:db8::2", "IPv4 address", 2},
		{"mlx0 --peer 224.0.0.1", "IPv4 address", 2},
		{"mlx0 --peer " + lab.HostIP, "is this host", 1},
		{"nosuch0", "no such interface", 1},
		{"lo", "no verbs device", 1},
	} {
		result := r.CLI(strings.Fields("selftest " + c.args)...)
		if result.Code != c.code || !strings.Contains(result.Stderr, c.message) || result.Stdout != "" {
			t.Errorf("selftest %s: want exit code %d and %q, got %+v", c.args, c.code, c.message, result)
		}
	}
}
