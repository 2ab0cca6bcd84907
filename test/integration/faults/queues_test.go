package faults

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestQueueFaults(t *testing.T) { testFaults(t, queueFaults) }

const (
	resettingSend    = "resetting a send ring"
	resettingReceive = "resetting a receive ring"
	rebuilding       = "rebuilding the queues"
	droppingLong     = "dropping frames that are longer"

	jumboMTU = 9000
)

var queueFaults = []fault{
	{name: "send error in mid batch", strike: failInMidBatch, counter: sendResets, message: resettingSend, cause: "protection"},
	{name: "send queue stalls", strike: stallSends, counter: watchdogResets, atLeast: true, message: resettingSend, cause: "no send has completed"},
	{name: "receive protection error", strike: once(simctl.ReceiveProtectionError), counter: receiveResets, message: resettingReceive, cause: "protection"},

	{name: "frames larger than the buffers", card: simctl.Config{PortMTU: jumboMTU}, strike: sendOversize, counter: receiveDrops("too_long"), message: droppingLong},
	{name: "length error", fits: legacy, strike: once(simctl.OversizeFrame), counter: receiveDrops("too_long"), message: droppingLong},
	// Nobody says how many strides such an error takes.
	{name: "length error", fits: striding, strike: once(simctl.OversizeFrame), counter: receiveResets, message: resettingReceive, cause: "length"},
	{name: "empty receive ring", strike: emptyRings, counter: outOfBuffer, message: "for want of receive buffers"},

	rebuiltAfter("send CQ error", simctl.SendCQError, nil, "CQ error"),
	rebuiltAfter("receive CQ error", simctl.ReceiveCQError, nil, "CQ error"),
	// The worker may meet the flushed requests before the event is read.
	rebuiltAfter("send queue fatal", simctl.QPFatal, nil, ""),
	rebuiltAfter("receive queue fatal", simctl.WQFatal, nil, ""),

	rebuiltAfter("nonsense length", simctl.NonsenseLength, nil, corrupt),
	{name: "nonsense send index", strike: spoilSendIndex, counter: rebuilds, message: rebuilding, cause: corrupt, newQueues: true},
	rebuiltAfter("nonsense receive index", simctl.NonsenseIndex, direct, corrupt),
	// Only dv mode has compressed runs.
	rebuiltAfter("nonsense run size", simctl.NonsenseRunSize, direct, "a compressed run of"),
}

const corrupt = "impossible completion"

func rebuiltAfter(name string, f simctl.Fault, fits func(rig.Mode) bool, cause string) fault {
	return fault{name: name, fits: fits, strike: once(f), counter: rebuilds, message: rebuilding, cause: cause, newQueues: true}
}

// once is a fault that is over as soon as it has struck.
func once(f simctl.Fault) func(*setup) time.Time {
	return func(s *setup) time.Time {
		s.t.Helper()
		before := s.Counters().Faults[f]
		// The last look that found nothing is the earliest that it can have struck.
		ended := time.Now()
		s.inject(f)
		s.Eventually(f.String()+" to strike", func() bool {
			looked := time.Now()
			if s.Counters().Faults[f] != before {
				return true
			}
			ended = looked
			return false
		})
		s.dealt++
		return ended
	}
}

// stallLimit is how long the daemon takes a stalled ring for a peer's pause.
const stallLimit = 4 * time.Second

// stallSends is over when the daemon may know that it is no pause.
func stallSends(s *setup) time.Time {
	s.t.Helper()
	return once(simctl.SendStall)(s).Add(stallLimit)
}

// failInMidBatch goes on until an error has had requests behind it.
func failInMidBatch(s *setup) (ended time.Time) {
	s.t.Helper()
	before, lost := s.Counters().Send, s.daemon.Stats().Tx().Drops["ring_reset"]
	s.Eventually("a send error with flushes after it", func() bool {
		resets := sendResets(s)
		ended = once(simctl.SendError)(s)
		s.Eventually("the send ring to be reset", func() bool { return sendResets(s) != resets })
		return s.Counters().Send.Flushed != before.Flushed
	})
	after := s.Counters().Send
	failed := after.Errors + after.Flushed - before.Errors - before.Flushed
	if counted := s.daemon.Stats().Tx().Drops["ring_reset"] - lost; counted < failed {
		s.t.Errorf("the card failed %d requests, and the daemon counted %d", failed, counted)
	}
	return ended
}

// spoilSendIndex strikes until it shows. libmlx5 masks the index, so in ibv mode
// it may by chance name another request of the same batch, which does no harm.
func spoilSendIndex(s *setup) (ended time.Time) {
	s.t.Helper()
	lastError, dealt := s.daemon.Status().LastErrorTime, s.dealt
	s.Eventually("the nonsense to be noticed", func() bool {
		ended = once(simctl.NonsenseSendIndex)(s)
		s.echo.await()
		return s.daemon.Status().LastErrorTime.After(lastError)
	})
	s.dealt = dealt + 1
	return ended
}

// sendOversize plays a peer of a port that takes more than the parent's MTU, as
// a VF does. The first frame still fits a buffer.
func sendOversize(s *setup) time.Time {
	s.t.Helper()
	sizes := []int{1600, 2049, 5000, jumboMTU}
	s.IP(s.Far, "link set "+simctl.FarLink+" mtu 9000")
	s.sendFromWire(sizes...)
	s.dealt += uint64(len(sizes))
	return time.Now()
}

// outOfBuffer is the port's, since the NIC's own leaves out any multicast that the fault meets.
func outOfBuffer(s *setup) uint64 { return s.daemon.Stats().Port.OutOfBuffer }

func emptyRings(s *setup) time.Time {
	s.t.Helper()
	before := s.Counters().Receive.OutOfBuffer
	s.Must(s.Control.Inject(simctl.EmptyRing))
	s.sendFromWire(60, 600, 1500)
	s.Await("frames to find no buffer", func(c simctl.Counters) bool { return c.Receive.OutOfBuffer >= before+3 })
	s.host.AwaitAnswer()
	s.Must(s.Control.Clear(simctl.EmptyRing))
	ended := time.Now()
	s.dealt += s.Counters().Receive.OutOfBuffer - before
	return ended
}

// What ibv mode sees of the index is up to libmlx5 (handle_responder). That of
// rdma-core 44 takes the buffers in order, so there is nothing to cure. That of
// rdma-core 65 names the wrong buffer, which must be noticed every time.
func TestNonsenseReceiveIndexInVerbsMode(t *testing.T) {
	t.Parallel()
	s := underLoad(t, rig.IBVScatter, simctl.Config{})
	for range 3 {
		once(simctl.NonsenseIndex)(s)
		s.awaitTraffic()
	}
	if stats := s.daemon.Stats(); stats.Recoveries.Rebuilds != 0 {
		s.awaitLog(rebuilding, corrupt)
		s.Eventually("one rebuild for each strike", func() bool { return rebuilds(s) == s.Counters().Faults[simctl.NonsenseIndex] })
	} else if len(stats.Rx().Drops) != 0 {
		t.Errorf("%s took harm: %+v", rig.TAP, stats)
	}
	s.finish()
}
