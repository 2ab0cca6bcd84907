package daemon_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
)

// The NICs of these tests have no VLAN, so that they reach each other.
const plainWeb0 = "name=web0 queues=2"

// stream is the frames of one flow, in the order in which they were sent.
type stream struct {
	name     string
	to, from mlx5.MAC
	flow     fake.Flow
	send     func([]byte)
	arrived  func() [][]byte
	sent     [][]byte
}

// traffic is flows from the wire, to the wire and, under `serve`, between siblings. The fake
// card loops nothing back.
type traffic struct {
	*host
	names   []string
	streams []*stream
}

func (h *host) startTraffic(settings string) *traffic {
	t := &traffic{host: h, names: []string{h.start(settings).Name}}
	if h.serves {
		t.names = append(t.names, h.start("name=db0").Name)
	}
	type end struct {
		name    string
		mac     mlx5.MAC
		send    func([]byte)
		arrived func() [][]byte
	}
	ends := []end{{"the wire", fake.PeerMAC, func(frame []byte) { h.Deliver(frame) }, h.Sent}}
	for _, name := range t.names {
		h.works(name)
		ends = append(ends, end{name, h.TAPs()[name].MAC, func(frame []byte) { h.Send(name, frame) }, func() [][]byte { return h.Received(name) }})
	}
	for _, from := range ends {
		for _, to := range ends {
			for _, flow := range []fake.Flow{0x10, 0x70, 0xf0} {
				if from.name != to.name {
					t.streams = append(t.streams, &stream{fmt.Sprint(from.name, " to ", to.name, ", flow ", flow), to.mac, from.mac, flow, from.send, to.arrived, nil})
				}
			}
		}
	}
	return t
}

// burst sends a frame in each flow, and does not wait.
func (t *traffic) burst() {
	for _, s := range t.streams {
		s.sent = append(s.sent, fake.InFlow(s.to, s.from, s.flow))
		s.send(s.sent[len(s.sent)-1])
	}
}

// await waits for the last burst.
func (t *traffic) await() {
	t.t.Helper()
	for _, s := range t.streams {
		t.eventually("the last frame from "+s.name, func() bool { return has(s.arrived(), s.sent[len(s.sent)-1]) })
	}
}

// during keeps frames on their way while act runs, but never enough to fill a queue.
func (t *traffic) during(act func()) {
	t.t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		act()
	}()
	for over := false; !over; t.await() {
		over = isClosed(done)
		for range 8 {
			t.burst()
		}
	}
}

// check fails unless each frame has come once, and in order.
func (t *traffic) check() {
	t.t.Helper()
	t.burst()
	t.await()
	for _, s := range t.streams {
		place := map[string]int{}
		for i, frame := range s.sent {
			place[string(frame)] = i
		}
		var order []int
		for _, frame := range s.arrived() {
			if i, ours := place[string(frame)]; ours {
				order = append(order, i)
			}
		}
		if !slices.EqualFunc(order, s.sent, func(i int, frame []byte) bool { return bytes.Equal(s.sent[i], frame) }) {
			t.t.Errorf("from %s, %d frames have come as %v", s.name, len(s.sent), order)
		}
	}
}

func TestAHandOverKeepsEachFlowWhole(t *testing.T) {
	inBothRoles(t, func(h *host) {
		traffic := h.startTraffic(plainWeb0)
		r := h.beginHandOver("name=web0 queues=3")
		for _, step := range steps(len(traffic.names)) {
			traffic.burst()
			held := r.take(step)
			traffic.burst()
			r.give(held)
		}
		traffic.during(func() { _ = r.new.started() })
		traffic.check()
		h.runsAlone(r.new, traffic.names)
	})
}

func TestNewQueuesKeepEachFlowWhole(t *testing.T) {
	inBothRoles(t, func(h *host) {
		traffic := h.startTraffic(plainWeb0)
		for _, settings := range []string{"queues=3", "tx_queue_size=2048", "queues=1", "queues=8 rx_queue_size=512", "mode=ibv"} {
			traffic.during(func() {
				if err := h.set("web0", settings); err != nil {
					h.t.Error(err)
				}
			})
		}
		before := h.stats("web0").Recoveries.Rebuilds
		h.SetParentMTU(9000)
		h.eventually("new queues", func() bool {
			traffic.during(func() {})
			return h.stats("web0").Recoveries.Rebuilds != before
		})
		traffic.check()
	})
}

// overtakingTime gives a worker the chance to deliver what it must not.
const overtakingTime = 30 * time.Millisecond

func TestNoRingOvertakesOneThatLags(t *testing.T) {
	inBothRoles(t, func(h *host) {
		traffic := h.startTraffic(plainWeb0)
		h.ResetCalls()
		// Of the changes of rules, the second is the old queues' yield, and the third the new ones' take.
		for n, lags := range map[int]func(fake.QueueSet, int) bool{
			2: func(s fake.QueueSet, _ int) bool { return !s.Filter.Standby },
			3: func(s fake.QueueSet, queue int) bool { return s.Filter.Standby && queue == 0 },
		} {
			var catchUp func()
			call := fake.Call{Kind: "queues.Steer", N: n}
			h.Before(call, func() error {
				catchUp = h.Lag(lags)
				traffic.burst()
				return nil
			})
			h.After(call, func() {
				traffic.burst()
				time.Sleep(overtakingTime)
				catchUp()
			})
		}
		h.must(h.set("web0", "rx_queue_size=512"))
		h.ResetCalls()
		traffic.check()
	})
}

func TestANewQueueOfTheTAPDoesNotOvertakeTheOthers(t *testing.T) {
	t.Parallel()
	(&host{t: t}).run("up", func(h *host) {
		traffic := h.startTraffic(plainWeb0)
		h.ResetCalls()
		call := fake.Call{Kind: "tap.AddQueues", N: 1}
		h.Before(call, func() error {
			h.SlowReads(time.Millisecond)
			for range 8 {
				traffic.burst()
			}
			return nil
		})
		h.After(call, traffic.burst)
		h.must(h.set("web0", "queues=3"))
		traffic.check()
	})
}

func TestRulesThatAreRefusedHalfwayLoseNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		traffic := h.startTraffic(plainWeb0)
		before := h.snapshot("web0")
		h.ResetCalls()
		// The new queues stand by, the old ones yield, the new ones fail to take, the old ones take, and the new ones yield.
		for n := 1; n <= 5; n++ {
			h.Before(fake.Call{Kind: "queues.Steer", N: n}, func() error {
				if traffic.burst(); n == 3 {
					return fake.ErrInjected
				}
				return nil
			})
		}
		if h.set("web0", "queues=4") == nil {
			h.t.Error("it has succeeded")
		}
		h.ResetCalls()
		traffic.check()
		h.equal("web0", h.snapshot("web0"), before)
	})
}

func TestASiblingsMulticastDoesNotComeAgainByTheCard(t *testing.T) {
	(&host{t: t, serves: true}).run("serve", func(h *host) {
		h.startTraffic(plainWeb0)
		r := h.beginHandOver(plainWeb0)
		r.pass(stepsBefore("move", 2)...)
		r.pass("move", "standing-by", "yielded") // db0's
		held := r.take("move")
		frame, marker := fake.Frame(fake.Broadcast, h.TAPs()["db0"].MAC, 46), fake.Frame(fake.Broadcast, fake.PeerMAC, 46)
		h.Send("db0", frame)
		h.eventually("the frame on the wire", func() bool { return has(h.Sent(), frame) })
		h.Deliver(frame) // as a card does for another device context
		h.Deliver(marker)
		h.eventually("the marker", func() bool { return has(h.Received("web0"), marker) })
		h.equal("the copies", len(slices.DeleteFunc(h.Received("web0"), func(other []byte) bool { return !bytes.Equal(other, frame) })), 1)
		r.letGo(held)
		h.must(r.new.started())
	})
}
