package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestDeviceFaults(t *testing.T) { testFaults(t, deviceFaults) }

const lostDevice = "lost the device"

// The card and the parent each tell of a flap, and their news can cross.
var portFlap = fault{name: "port flap", strike: flapPort, counter: carrierLosses, atLeast: true, message: "carrier off"}

var deviceFaults = []fault{
	portFlap,
	{name: "fatal event", strike: failDevice, counter: reopens, message: lostDevice, newQueues: true},
	{name: "firmware reset", strike: removeDevice, counter: reopens, message: lostDevice, newQueues: true},
	{name: "simulator killed", strike: killSimulator, counter: reopens, message: lostDevice, newQueues: true},
	{name: "device slow to return", strike: refuseReopening, counter: reopens, message: retrying, cause: "rules that copy", newQueues: true},
}

func carrierLosses(s *setup) uint64 { return s.linkCounter(s.Host, rig.TAP, "carrier_down_count") }

func flapPort(s *setup) time.Time {
	s.t.Helper()
	s.dealt++
	return s.outage(func() {
		s.Must(s.Control.SetCable(false))
		s.AwaitCarrier(s.Host, rig.TAP, false)
		s.Must(s.Control.SetCable(true))
	})
}

func failDevice(s *setup) time.Time {
	s.t.Helper()
	s.dealt++
	ended := time.Now()
	s.Must(s.Control.DeviceFatal())
	return ended
}

func removeDevice(s *setup) time.Time {
	s.t.Helper()
	return s.vanish(s.Control.RemoveDevice, s.Control.RestoreDevice)
}

func killSimulator(s *setup) time.Time {
	s.t.Helper()
	return s.vanish(s.KillSimulator, s.StartSimulator)
}

// vanish takes the device away, and brings it back under a new interface index
// and, two times out of three, a new verbs name.
func (s *setup) vanish(remove func() error, restore func(number int) error) time.Time {
	s.t.Helper()
	tapIndex, parentIndex := s.tapAttribute("ifindex"), s.LinkAttribute(s.Host, simctl.HostLink, "ifindex")
	s.returns++
	number := s.returns * 2 / 3 % 8
	ended := s.outage(func() {
		s.Must(remove())
		s.Eventually("the daemon to miss the device", func() bool { return !s.daemon.Status().Attached })
		s.awaitWaitingTAP(tapIndex)
		s.Must(restore(number))
	})
	s.dealt++
	if s.LinkAttribute(s.Host, simctl.HostLink, "ifindex") == parentIndex {
		s.t.Fatal("the parent has kept its interface index")
	}
	s.Eventually("the daemon to find the device", func() bool {
		status := s.daemon.Status()
		return status.Attached && status.Carrier && status.Device == fmt.Sprintf("mlx5_%d", number)
	})
	return ended
}

// awaitWaitingTAP waits until the TAP has lost its carrier. It must have lost
// nothing else.
func (s *setup) awaitWaitingTAP(index string) {
	s.t.Helper()
	s.AwaitCarrier(s.Host, rig.TAP, false)
	link := s.IP(s.Host, "address show "+rig.TAP)
	if !strings.HasPrefix(link, index+":") || !strings.Contains(link, ",UP") || strings.Contains(link, "LOWER_UP") || !strings.Contains(link, rig.TAPIP+"/24") {
		s.t.Fatalf("want link %s up, without carrier and with its address:\n%s", index, link)
	}
}

// refuseReopening lets the daemon try several times in vain.
func refuseReopening(s *setup) time.Time {
	s.t.Helper()
	const tries = 4
	before, index := s.refusals(), s.tapAttribute("ifindex")
	s.Must(s.Control.Inject(simctl.RefuseDontTrap))
	failDevice(s)
	s.Eventually("the daemon to try again and again", func() bool {
		s.checkedRules()
		return s.refusals() >= before+tries
	})
	s.awaitWaitingTAP(index)
	s.Must(s.Control.Clear(simctl.RefuseDontTrap))
	return time.Now()
}

func (s *setup) refusals() uint64 { return s.Counters().Faults[simctl.RefuseDontTrap] }

// A busy machine can only make the pauses longer.
func TestPausesBetweenTriesGrow(t *testing.T) {
	const long = 250 * time.Millisecond
	// Seven tries reach the longest pause, and each of a few link events prompts one more.
	// A try asks for the port's rule and for the NIC's, and this test may look between the two.
	const mostRefusals = 2 * 20
	t.Parallel()
	rig.InModes(t, []rig.Mode{rig.DVStriding, rig.ServedMode}, func(t *testing.T, m rig.Mode) {
		s := newSetup(t, m, rig.Options{})
		s.up()
		s.Must(s.Control.Inject(simctl.RefuseDontTrap))
		failDevice(s)
		s.Eventually("the first try", func() bool { return s.refusals() > 0 })

		var pauses []time.Duration
		for longOnes := 0; longOnes < 3; {
			if len(pauses) == mostRefusals {
				t.Fatalf("the pauses do not reach %s: %v", long, pauses)
			}
			before := s.refusals()
			pause := s.Timed("the next try", func() bool { return s.refusals() > before })
			if pauses = append(pauses, pause); pause >= long {
				longOnes++
			}
		}
		s.Must(s.Control.Clear(simctl.RefuseDontTrap))
		s.AwaitCarrier(s.Host, rig.TAP, true)
		s.stop()
	})
}
