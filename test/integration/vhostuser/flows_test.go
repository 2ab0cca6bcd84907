package vhostuser

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// A flow has only so many frames on their way. So no ring overflows however busy the
// machine is, and broadcasts never look like a flood, of which a part would be shed.
const window, broadcastWindow = 48, 6

// A flow's frames are UDP, so that RSS spreads them. They have a mark, the flow and a number.
const (
	flowMark   = "numbered"
	flowMarkAt = 42
)

type flowID uint32

// flow is numbered frames from one station to another, or by broadcast to several.
type flow struct {
	from *station
	to   []*station
	// anyOrder is for a receiver that has several rings, among which the flow may move.
	anyOrder bool

	id   flowID
	sent atomic.Uint32
}

func unicast(from, to *station) *flow               { return &flow{from: from, to: []*station{to}} }
func broadcast(from *station, to ...*station) *flow { return &flow{from: from, to: to} }

// bothDirections returns the flows between a station and each of the others.
func bothDirections(one *station, others ...*station) (all []*flow) {
	for _, other := range others {
		all = append(all, unicast(one, other), unicast(other, one))
	}
	return all
}

func (f *flow) isBroadcast() bool { return len(f.to) > 1 }

func (f *flow) frame(number uint32) []byte {
	to := f.to[0].mac
	if f.isBroadcast() {
		to = rig.Broadcast
	}
	text := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte(flowMark), uint32(f.id)), number)
	return between(f.from.mac, to).UDP("10.0.0.1", "10.0.0.2", 5000+uint16(f.id), 9, string(text))
}

// noteNumbered reports whether a frame is a flow's.
func (st *station) noteNumbered(frame []byte) bool {
	text, is := bytes.CutPrefix(frame[min(flowMarkAt, len(frame)):], []byte(flowMark))
	if is {
		st.mu.Lock()
		defer st.mu.Unlock()
		id := flowID(binary.BigEndian.Uint32(text))
		st.numbered[id] = st.numbered[id].with(binary.BigEndian.Uint32(text[4:]))
	}
	return is
}

// arrivals is what a station has got of a flow.
type arrivals struct {
	numbers []uint32
	// All numbers below complete have come, and early has those beyond.
	complete uint32
	early    map[uint32]bool
}

func (a arrivals) with(number uint32) arrivals {
	if a.early == nil {
		a.early = map[uint32]bool{}
	}
	a.numbers, a.early[number] = append(a.numbers, number), true
	for ; a.early[a.complete]; a.complete++ {
		delete(a.early, a.complete)
	}
	return a
}

func (st *station) arrivalsOf(f *flow) arrivals {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.numbered[f.id]
}

// reached is the first number that some receiver lacks.
func (f *flow) reached() uint32 {
	least := f.sent.Load()
	for _, st := range f.to {
		least = min(least, st.arrivalsOf(f).complete)
	}
	return least
}

// traffic is flows that run.
type traffic struct {
	site  *site
	flows []*flow
	stop  func()
}

// startTraffic returns once all flows have moved.
func (s *site) startTraffic(flows ...*flow) *traffic {
	s.t.Helper()
	tr := s.launchTraffic(flows...)
	tr.awaitProgress()
	return tr
}

func (s *site) launchTraffic(flows ...*flow) *traffic {
	var stopping atomic.Bool
	var sending sync.WaitGroup
	tr := &traffic{site: s, flows: flows, stop: func() { stopping.Store(true); sending.Wait() }}
	s.t.Cleanup(tr.stop)
	for _, f := range flows {
		s.flows++
		f.id = flowID(s.flows)
	}
	sending.Go(func() {
		for ; !stopping.Load(); time.Sleep(time.Millisecond) {
			for _, f := range flows {
				if err := f.sendSome(); err != nil {
					s.t.Errorf("%s: %v", f.from.name, err)
					return
				}
			}
		}
	})
	return tr
}

func (f *flow) sendSome() error {
	const burst = 3
	limit := uint32(window)
	if f.isBroadcast() {
		limit = broadcastWindow
	}
	for range min(burst, f.reached()+limit-f.sent.Load()) {
		if err := f.from.transmit(int(f.id), f.frame(f.sent.Load())); err != nil {
			return err
		}
		f.sent.Add(1)
	}
	return nil
}

func (f *flow) String() string {
	if f.isBroadcast() {
		return "the broadcasts of " + f.from.name
	}
	return fmt.Sprintf("the flow from %s to %s", f.from.name, f.to[0].name)
}

// await ends the test unless all receivers of a flow get all its frames below a number.
func (tr *traffic) await(f *flow, goal uint32) {
	t := tr.site.t
	t.Helper()
	for _, st := range f.to {
		if !simtest.Reach(goal, func() uint32 { return st.arrivalsOf(f).complete }) {
			t.Fatalf("%v: %s lacks frame %d of %d\n%s", f, st.name, st.arrivalsOf(f).complete, f.sent.Load(), tr.site.CLI("stats").Stdout)
		}
	}
}

// awaitProgress waits until each flow has brought a frame that is not sent yet, and all before it.
func (tr *traffic) awaitProgress() {
	tr.site.t.Helper()
	var goals []uint32
	for _, f := range tr.flows {
		goals = append(goals, f.sent.Load()+2)
	}
	for i, f := range tr.flows {
		tr.await(f, goals[i])
	}
}

// finish fails the test if a frame was lost, or if unicast was doubled or reordered.
func (tr *traffic) finish() {
	t := tr.site.t
	t.Helper()
	tr.awaitProgress()
	tr.stop()
	for _, f := range tr.flows {
		if tr.await(f, f.sent.Load()); f.isBroadcast() {
			continue
		}
		numbers := slices.Clone(f.to[0].arrivalsOf(f).numbers)
		if f.anyOrder {
			slices.Sort(numbers)
		}
		for i, number := range numbers {
			if number != uint32(i) {
				t.Errorf("%v: from %d on, the frames came as %v", f, i, numbers[i:min(i+12, len(numbers))])
				break
			}
		}
	}
}
