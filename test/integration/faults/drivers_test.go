package faults

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// These are faults that Linux's own drivers and udev bring about.

func TestAPeersPauseLosesNothing(t *testing.T) {
	t.Parallel()
	s := underLoad(t, rig.DVStriding, simctl.Config{})
	pinger := s.KeepPinging(s.Far, rig.TAPIP)
	s.Must(s.Control.Pause(time.Second))
	s.awaitTraffic()
	pinger.Finish()
	if stats := s.daemon.Stats(); stats.Recoveries.WatchdogResets != 0 || len(stats.Tx().Drops) != 0 {
		t.Errorf("got %+v", stats)
	}
	s.finish()
}

func TestADestroyThatNeverReturnsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	s := underLoad(t, rig.DVStriding, simctl.Config{WQFatalHangsDestroy: true})
	s.rebuild(simctl.WQFatal)
	s.awaitTraffic()
	s.Await("the destroy to hang", func(c simctl.Counters) bool { return c.Hanging == 1 })
	s.daemon.AwaitProblem("cannot be destroyed")
	s.changeMAC(rig.TAPMAC, otherMAC)
	s.echo.await()
	s.finishStreams()
	if result := s.CLI("down", rig.TAP); result.Code != 0 || s.HasLink(s.Host, rig.TAP) || len(s.Rules()) != 0 {
		t.Errorf("down gave %+v, and left the rules %v or the TAP", result, s.Rules())
	}
	s.host.Finish()
}

func TestARenamedDeviceIsFoundAndCounted(t *testing.T) {
	t.Parallel()
	s := underLoad(t, rig.DVStriding, simctl.Config{UdevName: "rocep1s0"})
	count := func() {
		t.Helper()
		before := outOfBuffer(s)
		s.dealt = 0
		emptyRings(s)
		s.Eventually("the card's drops to be counted", func() bool { return outOfBuffer(s) >= before+s.dealt })
	}
	s.Must(s.Control.RenameDevice("other0"))
	count()
	s.Eventually("the new name", func() bool { return s.daemon.Status().Device == "other0" })
	s.rebuild(simctl.SendCQError)

	s.outage(func() {
		s.Must(s.Control.KillFirmware())
		s.daemon.AwaitProblem("the device is gone")
		s.Must(s.Control.RemoveDevice())
		s.Must(s.Control.RestoreDevice(0))
	})
	s.echo.await()
	s.daemon.AwaitNoProblem()
	count()
	s.finish()
}

func TestAnUnreadableCounterIsNotShownAsZero(t *testing.T) {
	t.Parallel()
	for _, card := range []simctl.Config{{NoHWCounters: true, NoFlowCounters: true}, {NoHWCounters: true, NoRDMANetlink: true}} {
		s := newSetup(t, rig.DVStriding, rig.Options{Card: card})
		s.up()
		if stats := s.daemon.Stats(); stats.Port.OutOfBufferUnknown != card.NoRDMANetlink || stats.OutOfBufferUnknown != card.NoFlowCounters {
			t.Errorf("%+v: %+v", card, stats)
		}
		s.IP(s.Host, "link set "+rig.TAP+" down")
		s.MustCLI("set", rig.TAP, "--rx-queue-size", "512")
		if unknown := s.daemon.Stats().OutOfBufferUnknown; unknown != card.NoFlowCounters {
			t.Errorf("%+v: on new queues that only drop, unknown is %t", card, unknown)
		}
	}
}

func TestATimeStampInPlaceOfTheFCSIsAProblem(t *testing.T) {
	t.Parallel()
	s := newSetup(t, rig.DVStriding, rig.Options{Card: simctl.Config{TimestampOverFCS: true}})
	s.up("--keep-fcs")
	s.daemon.AwaitProblem("rx-fcs")
}
