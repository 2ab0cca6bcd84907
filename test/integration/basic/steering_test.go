package basic

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

const foreignMAC = "02:00:00:00:0f:0f"

func TestMACChangeUnderTraffic(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig.Rig, _ *rig.Daemon) {
		rules := len(r.Rules())
		host := r.PingHost()
		in, out := r.Stream(r.Far, r.Host, rig.TAPIP), r.Stream(r.Host, r.Far, lab.FarIP)

		old, current := "", rig.TAPMAC
		for change := range 3 {
			old, current = current, fmt.Sprintf("02:00:00:00:02:%02x", change)
			r.IP(r.Host, "link set tap0 address "+current)
			r.Eventually("the rules to follow", func() bool { return r.Steered(current) && !r.Steered(old) })
		}
		in.AwaitProgress()
		out.AwaitProgress()
		in.Finish()
		out.Finish()
		host.Finish()
		if now := r.Rules(); len(now) != rules {
			t.Errorf("%d rules became %v", rules, now)
		}

		wire, tap := r.Wire(), r.Frames(r.Host, rig.TAP)
		toOld, toNew, toAll, last := rig.FarProbe(old, 1), rig.FarProbe(current, 2), rig.FarProbe(rig.Broadcast, 3), rig.FarProbe(current, 4)
		r.Send(wire, toOld, toNew, toAll, last)
		got := r.ReceiveUntil(tap, last)
		if o, n, a := rig.Count(got, toOld), rig.Count(got, toNew), rig.Count(got, toAll); o != 0 || n != 1 || a != 1 {
			t.Errorf("the TAP got %d frames for its old MAC, %d for its new one and %d broadcasts; want 0, 1, 1", o, n, a)
		}
	})
}

func TestTcpdumpSeesForeignFramesOnlyWhileItRuns(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig.Rig, _ *rig.Daemon) {
		rules := len(r.Rules())
		host := r.PingHost()
		wire, tap := r.Wire(), r.Frames(r.Host, rig.TAP)
		number := 0
		arrivals := func() (foreign, own int) {
			number++
			toForeign, toOwn, last := rig.FarProbe(foreignMAC, number), rig.FarProbe(rig.TAPMAC, number), rig.FarProbe(rig.TAPMAC, -number)
			r.Send(wire, toForeign, toOwn, last)
			got := r.ReceiveUntil(tap, last)
			return rig.Count(got, toForeign), rig.Count(got, toOwn)
		}
		expect := func(when string, wantForeign int) {
			t.Helper()
			host.AwaitAnswer()
			if foreign, own := arrivals(); foreign != wantForeign || own != 1 {
				t.Errorf("%s the capture, the TAP got %d foreign and %d own frames; want %d and 1", when, foreign, own, wantForeign)
			}
		}

		expect("before", 0)
		tcpdump := r.Capture(r.Host, rig.TAP, "ether dst "+foreignMAC+" or icmp")
		r.AwaitPromiscuous(true)
		expect("during", 1)
		tcpdump.AwaitOutput("> " + foreignMAC)
		tcpdump.AwaitOutput("> " + lab.HostIP) // a copy: the host answers it too
		tcpdump.Stop()
		if seen := strings.Count(tcpdump.Output(), "> "+foreignMAC); seen != 1 {
			t.Errorf("tcpdump saw the foreign frame %d times", seen)
		}
		r.AwaitPromiscuous(false)
		expect("after", 0)

		killed := r.Capture(r.Host, rig.TAP, "ether dst "+foreignMAC)
		r.AwaitPromiscuous(true)
		killed.Kill()
		r.AwaitPromiscuous(false)
		host.Finish()
		if now := r.Rules(); len(now) != rules {
			t.Errorf("%d rules became %v", rules, now)
		}
	})
}

// arpRequest asks, as the far end, who has target.
func arpRequest(sender, target [4]byte) []byte {
	frame := append(rig.MAC(rig.Broadcast), rig.MAC(simctl.FarMAC)...)
	frame = append(frame, 0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1)
	frame = append(append(frame, rig.MAC(simctl.FarMAC)...), sender[:]...)
	return append(append(frame, make([]byte, 6)...), target[:]...)
}

func TestTAPNeverAnswersARPForTheHost(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Up("--queues", "1") // one queue keeps the answers in order
	wire := r.Wire()
	// The TAP's answer for its own address marks the end of what it has to say.
	r.Send(wire, arpRequest([4]byte{198, 51, 100, 2}, [4]byte{198, 51, 100, 1}), arpRequest([4]byte{192, 0, 2, 2}, [4]byte{192, 0, 2, 1}))
	for hostAnswered, tapAnswered := false, false; !hostAnswered || !tapAnswered; {
		frame, err := wire.Receive(simtest.Patience)
		r.Must(err)
		if len(frame) < 42 || string(frame[12:14]) != "\x08\x06" || frame[21] != 2 {
			continue
		}
		fromTAP, forHost := string(frame[6:12]) == string(rig.MAC(rig.TAPMAC)), frame[28] == 198
		if fromTAP && forHost {
			t.Fatal("the TAP answered for the host's address")
		}
		hostAnswered, tapAnswered = hostAnswered || forHost, tapAnswered || fromTAP
	}
	if got := strings.TrimSpace(r.Run(r.Host, "cat", "/proc/sys/net/ipv4/conf/mlx0/arp_ignore")); got != "0" {
		t.Errorf("the parent's arp_ignore became %s", got)
	}
}
