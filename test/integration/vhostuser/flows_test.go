package vhostuser

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

// window is how many frames a flow may have on their way. So no ring overflows, however busy the machine is.
const window = 48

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
		st.numbered[id] = append(st.numbered[id], binary.BigEndian.Uint32(text[4:]))
	}
	return is
}

func (st *station) numbersOf(f *flow) []uint32 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.numbered[f.id]
}

// reached is how far the slowest receiver has come.
func (f *flow) reached() uint32 {
	least := f.sent.Load()
	for _, st := range f.to {
		numbers := st.numbersOf(f)
		if len(numbers) == 0 {
			return 0
		}
		least = min(least, slices.Max(numbers[max(len(numbers)-2*window, 0):])+1)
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
	for range min(burst, window-(f.sent.Load()-f.reached())) {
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

// awaitProgress waits until each flow has brought a frame that is not sent yet.
func (tr *traffic) awaitProgress() {
	tr.site.t.Helper()
	var goals []uint32
	for _, f := range tr.flows {
		goals = append(goals, f.sent.Load()+1)
	}
	for i, f := range tr.flows {
		tr.site.Eventually(fmt.Sprintf("%v to pass frame %d", f, goals[i]), func() bool { return f.reached() > goals[i] })
	}
}

// finish fails the test if a frame was lost, or if unicast was doubled or reordered.
func (tr *traffic) finish() {
	tr.site.t.Helper()
	tr.awaitProgress()
	tr.stop()
	for _, f := range tr.flows {
		for _, st := range f.to {
			var numbers []uint32
			defer func() {
				if fault := firstFault(numbers, f.sent.Load()); fault != "" {
					tr.site.t.Errorf("%v, at %s: %s", f, st.name, fault)
				}
			}()
			tr.site.Eventually(fmt.Sprintf("the end of %v", f), func() bool {
				if numbers = slices.Clone(st.numbersOf(f)); !f.anyOrder && !f.isBroadcast() {
					return slices.Contains(numbers, f.sent.Load()-1)
				}
				if slices.Sort(numbers); f.isBroadcast() {
					numbers = slices.Compact(numbers)
				}
				return len(numbers) >= int(f.sent.Load())
			})
		}
	}
}

func firstFault(numbers []uint32, sent uint32) string {
	for i, number := range numbers {
		if number != uint32(i) {
			return fmt.Sprintf("%d of %d have come, and from %d on they are %v", len(numbers), sent, i, numbers[i:min(i+12, len(numbers))])
		}
	}
	if len(numbers) != int(sent) {
		return fmt.Sprintf("only the first %d of %d have come", len(numbers), sent)
	}
	return ""
}
