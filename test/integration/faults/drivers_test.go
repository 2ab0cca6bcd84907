package faults

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// These are faults that Linux's own drivers and udev bring about.

func (s *scene) awaitProblem(words string) {
	s.t.Helper()
	s.Eventually("a problem with "+words, func() bool {
		return slices.ContainsFunc(s.status().Problems, func(problem string) bool { return strings.Contains(problem, words) })
	})
}

func TestAPeersPauseLosesNothing(t *testing.T) {
	t.Parallel()
	s := underLoad(t, stridingMode, simctl.Config{})
	pinger := s.KeepPinging(s.Far, rig.TAPIP)
	s.Must(s.Control.Pause(time.Second))
	s.echo.await()
	s.awaitStreams()
	pinger.Finish()
	if stats := s.stats(); stats.Recoveries.WatchdogResets != 0 || len(stats.Tx().Drops) != 0 {
		t.Errorf("got %+v", stats)
	}
	s.finish()
}

func TestADestroyThatNeverReturnsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	s := underLoad(t, stridingMode, simctl.Config{WQFatalHangsDestroy: true})
	s.rebuild(simctl.WQFatal)
	s.echo.await()
	s.awaitStreams()
	s.Await("the destroy to hang", func(c simctl.Counters) bool { return c.Hanging == 1 })
	s.awaitProblem("cannot be destroyed")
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
	s := underLoad(t, stridingMode, simctl.Config{UdevName: "rocep1s0"})
	count := func() {
		t.Helper()
		before := outOfBuffer(s)
		s.dealt = 0
		emptyRings(s)
		s.Eventually("the card's drops to be counted", func() bool { return outOfBuffer(s) >= before+s.dealt })
	}
	s.Must(s.Control.RenameDevice("other0"))
	count()
	s.Eventually("the new name", func() bool { return s.status().Device == "other0" })
	s.rebuild(simctl.SendCQError)

	s.outage(func() {
		s.Must(s.Control.KillFirmware())
		s.awaitProblem("the device is gone")
		s.Must(s.Control.RemoveDevice())
		s.Must(s.Control.RestoreDevice(0))
	})
	s.echo.await()
	s.Eventually("the problems to end", func() bool { return len(s.status().Problems) == 0 })
	count()
	s.finish()
}

func TestAnUnreadableCounterIsNotShownAsZero(t *testing.T) {
	t.Parallel()
	for _, noNetlink := range []bool{false, true} {
		s := newScene(t, stridingMode, rig.Options{Card: simctl.Config{NoHWCounters: true, NoRDMANetlink: noNetlink}})
		s.up()
		if unknown := s.stats().OutOfBufferUnknown; unknown != noNetlink {
			t.Errorf("without RDMA netlink: %t; unknown: %t", noNetlink, unknown)
		}
	}
}

func TestATimeStampInPlaceOfTheFCSIsAProblem(t *testing.T) {
	t.Parallel()
	s := newScene(t, stridingMode, rig.Options{Card: simctl.Config{TimestampOverFCS: true}})
	s.up("--keep-fcs")
	s.awaitProblem("rx-fcs")
}
