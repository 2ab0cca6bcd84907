package pump

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/test/frames"
)

const nearIP, portAt = "192.0.2.10", 34

func limitedTo(rate Rate) func(*Settings) { return func(s *Settings) { s.RateOut = rate } }

// runFor plays the worker on a fake clock, and calls each before every step.
func (n *fakeNIC) runFor(duration time.Duration, each func()) {
	for start := time.Now(); time.Since(start) < duration; {
		each()
		if len(n.tap.waiting) != 0 && !n.reader.Signal().Muted {
			n.reader.Wake()
		}
		if n.reader.Step().Frames == 0 {
			time.Sleep(min(n.reader.Park(), time.Millisecond))
		}
	}
}

// streams returns the reads of so many TCP flows. No two share a line.
func streams(count int, read []byte) (reads [][]byte) {
	taken := map[lineIndex]bool{}
	for port := uint16(1); len(reads) < count; port++ {
		read := slices.Clone(read)
		binary.BigEndian.PutUint16(read[offload.VirtioHeaderLen+portAt:], port)
		if index := new(classifier).lineOf(read); !taken[index] {
			taken[index], reads = true, append(reads, read)
		}
	}
	return reads
}

func (n *fakeNIC) datagram(number int) []byte {
	return frames.Sender{From: n.mac, To: farMAC}.UDP(nearIP, farIP, 1, 2, fmt.Sprintf("%1000d", number))
}

func TestTheRateOutHoldsAndEverySegmentIsSentOrCounted(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		n := p.add(limitedTo(rate))
		offered, read := 0, large(t, farMAC, n.mac, 10)
		n.runFor(floodTime, func() {
			for ; len(n.tap.waiting) < maxSendBatch; offered += 10 {
				n.tap.waiting = append(n.tap.waiting, read)
			}
			if held := n.reader.ahead.memory; held > rate.memoryAhead()+readSize {
				t.Fatalf("%d bytes wait", held)
			}
		})
		_, tx := n.totals()
		checkRate(t, tx.Bytes, rate)
		for !n.reader.Flush() {
		}
		n.reader.Abandon()
		_, tx = n.totals()
		if dropped := int(tx.Drops["rate_limit"]); dropped == 0 || len(p.card.sent)+dropped != offered-10*len(n.tap.waiting) {
			t.Errorf("of %d segments, %d were sent, and the drops are %v", offered, len(p.card.sent), tx.Drops)
		}
		// That sender never slows down, and must not keep the worker dropping.
		if most := uint64((floodTime + time.Second) / discardTime); tx.Drops["rate_limit"] > 10*most {
			t.Errorf("%d segments were read only to be dropped", tx.Drops["rate_limit"])
		}
	})
}

func TestAPingPassesTheWindowsOfBulkTransfers(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		n := p.add(limitedTo(rate))
		n.tap.waiting = slices.Repeat(streams(4, large(t, farMAC, n.mac, 60)), 8)
		for start := time.Now(); len(n.tap.waiting) != 0 || n.reader.pacer.pending(); n.runFor(time.Millisecond, func() {}) {
			if time.Since(start) > 300*time.Millisecond {
				t.Fatalf("%d frames still wait in the TAP", len(n.tap.waiting))
			}
		}
		n.NIC.out.charge(clock(), maxFrameTime)

		ping := frames.Sender{From: n.mac, To: farMAC}.ICMP(nearIP, farIP, 8, make([]byte, 60)...)
		n.reader.Wake()
		n.send(plain(ping))
		if !n.reader.ahead.pending() || !slices.Equal(p.card.sent[len(p.card.sent)-1], ping) {
			t.Errorf("the ping has not left at once; %d bytes wait, and %d frames in the TAP", n.reader.ahead.memory, len(n.tap.waiting))
		}
	})
}

func TestShortFramesOfManyFlowsNeitherBeatTheRateNorStarveTheRest(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		n := p.add(limitedTo(rate))
		short, next := streams(linesPerKind/2, plain(tcpFrame(t, farMAC, n.mac, 0, 0, 100))), 0
		n.runFor(floodTime, func() {
			for ; len(n.tap.waiting) < maxSendBatch; next++ {
				n.tap.waiting = append(n.tap.waiting, short[next%len(short)])
			}
			if held := n.reader.ahead.frames; held > maxFramesAhead {
				t.Fatalf("%d frames wait", held)
			}
		})
		_, tx := n.totals()
		checkRate(t, tx.Bytes, rate)

		// Another queue of the NIC has its turn only while the NIC is not ahead.
		n.reader.Abandon()
		n.NIC.out.charge(clock(), time.Hour)
		before := len(p.card.sent)
		n.runFor(floodTime/10, func() {
			n.reader.Abandon()
			n.tap.waiting, next = [][]byte{short[next%len(short)]}, next+1
			time.Sleep(10 * time.Microsecond)
		})
		if took := rate.timeFor((len(p.card.sent) - before) * (tcpHeaders + 100)); took == 0 || took > floodTime/10/(expressShare-2) {
			t.Errorf("frames worth %s have gone ahead of the rate in %s", took, floodTime/10)
		}
	})
}

func TestFlowsGetEqualBytesWhateverTheirFrames(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		n := p.add(limitedTo(1e6))
		n.NIC.out.charge(clock(), 2*burst)
		n.tap.waiting = slices.Repeat([][]byte{plain(n.datagram(0))}, 40)
		n.tap.waiting = append(n.tap.waiting, slices.Repeat([][]byte{plain(tcpFrame(t, farMAC, n.mac, 0, 0, 250))}, 160)...)
		n.runFor(500*time.Millisecond, func() {})
		bytes := map[bool]int{}
		for _, frame := range p.card.sent {
			bytes[len(frame) > mss] += len(frame)
		}
		if long, short := bytes[true], bytes[false]; long == 0 || max(long, short)-min(long, short) > 3*quantum {
			t.Errorf("%d bytes were sent in long frames, and %d in short ones", long, short)
		}
	})
}

func TestOnlyAStandingQueueOfSomeLengthLosesFrames(t *testing.T) {
	for _, c := range []struct {
		rate   Rate
		window int
		drops  bool
	}{{10e6, 8, false}, {10e6, 50, true}, {100e3, spareSegments, false}} {
		onFakeClock(t, func(t *testing.T) {
			p := newFakePort(t)
			n := p.add(limitedTo(c.rate))
			read, offered := plain(tcpFrame(t, farMAC, n.mac, 0, 0, mss)), 0
			n.runFor(floodTime, func() {
				for gone := len(p.card.sent) + int(n.Counters.Dropped(DropRateLimit)); offered < gone+c.window; offered++ {
					n.tap.waiting = append(n.tap.waiting, read)
				}
			})
			if dropped := n.Counters.Dropped(DropRateLimit); (dropped != 0) != c.drops || dropped > uint64(floodTime/dropInterval) {
				t.Errorf("%+v: %d frames were dropped", c, dropped)
			}
		})
	}
}

func TestAFloodOfDatagramsStaysInTheTAPAndInOrder(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const count = 1000
		p := newFakePort(t)
		n := p.add(limitedTo(1e6))
		p.siblings.table.Store(nil) // only what waits keeps the reader from its plain reads
		for i := range count {
			n.tap.waiting = append(n.tap.waiting, plain(n.datagram(i)))
		}
		n.runFor(dropInterval, func() {})
		for n.reader.Step().Frames != 0 {
		}
		if read := count - len(n.tap.waiting); read*mss > minAhead || !n.reader.Signal().Muted {
			t.Errorf("%d frames were read, and the signal is %+v", read, n.reader.Signal())
		}

		// What waits outlasts its reader and the limit.
		n.reader = NewReader(n.Queue, n.reader.Backlog, p.sender, p.scratch)
		n.change(limitedTo(0))
		n.runFor(time.Millisecond, func() {})
		if len(p.card.sent) != count || !slices.IsSortedFunc(p.card.sent, func(a, b []byte) int { return slices.Compare(a[42:], b[42:]) }) {
			t.Errorf("%d frames were sent, or some out of order", len(p.card.sent))
		}
		if rest := n.reader.Park(); n.reader.ahead.pending() || rest != worker.UntilSignal {
			t.Errorf("%d bytes are held, and the reader rests for %s", n.reader.ahead.memory, rest)
		}
	})
}

func TestWhatIsReadAheadIsGuardedAndNeverVanishes(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		n := p.add(func(s *Settings) { s.RateOut = 1e6; untrusted(s) })
		spoofed, own := plain(tcpFrame(t, farMAC, farMAC, 0, 0, mss)), plain(tcpFrame(t, farMAC, n.mac, 0, 0, mss))
		n.NIC.out.charge(clock(), 2*burst)
		n.send(spoofed, spoofed, make([]byte, 3), make([]byte, offload.VirtioHeaderLen+3), make([]byte, readSize))
		n.runFor(time.Second, func() {})
		n.NIC.out.charge(clock(), time.Second)
		n.send(own, own, own)
		if rest := n.reader.Park(); rest == worker.UntilSignal || n.reader.Signal().Muted {
			t.Errorf("with frames waiting and room for more, the reader rests for %s with %+v", rest, n.reader.Signal())
		}
		n.reader.Abandon()
		_, tx := n.totals()
		for reason, want := range map[string]uint64{"spoofed_source": 2, "runt": 2, "too_long": 1, "ring_reset": 3} {
			if tx.Drops[reason] != want || len(p.card.sent) != 0 {
				t.Errorf("%s: %d, and %d frames were sent", reason, tx.Drops[reason], len(p.card.sent))
			}
		}
	})
}

func TestAFlowKeepsItsLineThroughFragments(t *testing.T) {
	s := frames.Sender{To: farMAC}
	v4, v6 := s.UDP(nearIP, farIP, 1, 2, ""), s.UDP("2001:db8::10", "2001:db8::2", 1, 2, "")
	first4 := slices.Clone(v4)
	first4[ethernetHeader+ipv4Fragment] = 0x20
	later4 := s.IP(nearIP, farIP, layers.IPProtocolUDP, []byte(strings.Repeat("x", 30))...)
	later4[ethernetHeader+ipv4Fragment+1] = 1
	later6 := frames.AsFragment(s.IP("2001:db8::10", "2001:db8::2", layers.IPProtocolUDP, []byte(strings.Repeat("x", 30))...), 1, false)
	for _, flow := range [][][]byte{{v4, first4, later4, frames.Tag(v4, frames.CustomerTag, 0)}, {v6, frames.AsFragment(v6, 0, true), later6}} {
		var c classifier
		want := c.lineOf(plain(flow[0]))
		for i, frame := range flow {
			if got := c.lineOf(plain(frame)); got != want || got.isTCP() {
				t.Errorf("frame %d has line %d, and its flow %d", i, got, want)
			}
			for length := range plain(frame) { // none may panic
				new(classifier).lineOf(plain(frame)[:length])
			}
		}
	}
}

func TestInterleavedFragmentsFollowTheirFirstOnes(t *testing.T) {
	s := frames.Sender{To: farMAC}
	payload := []byte(strings.Repeat("x", 30))
	fragments4 := func(id byte) (first, later []byte) {
		first, later = s.UDP(nearIP, farIP, uint16(id), 2, ""), s.IP(nearIP, farIP, layers.IPProtocolUDP, payload...)
		copy(first[ethernetHeader+4:], []byte{0, id, 0x20, 0})
		copy(later[ethernetHeader+4:], []byte{0, id, 0, 1})
		return first, later
	}
	fragments6 := func(id byte) (first, later []byte) {
		first = frames.AsFragment(s.UDP("2001:db8::10", "2001:db8::2", uint16(id), 2, ""), 0, true)
		later = frames.AsFragment(s.IP("2001:db8::10", "2001:db8::2", layers.IPProtocolUDP, payload...), 1, false)
		first[ethernetHeader+ipv6Len+7], later[ethernetHeader+ipv6Len+7] = id, id
		return first, later
	}
	for _, fragments := range []func(byte) (first, later []byte){fragments4, fragments6} {
		var c classifier
		var want [4]lineIndex
		for id := range want {
			first, _ := fragments(byte(id))
			want[id] = c.lineOf(plain(first))
		}
		for id := range want {
			c.lineOf(plain(tcpFrame(t, farMAC, farMAC, 0, 0, mss)))
			_, later := fragments(byte(id))
			if got := c.lineOf(plain(later)); got != want[id] {
				t.Errorf("a fragment of datagram %d has line %d, and its first one %d", id, got, want[id])
			}
		}
	}
}

func TestASenderThatIsHeldBackLosesNoDatagram(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		n := p.add(limitedTo(rate))
		count := 4 * minAhead / mss * (1 + int(rate/10e6))
		n.tap.waiting = slices.Repeat([][]byte{plain(n.datagram(0))}, count)
		n.runFor(2*rate.timeFor(count*mss), func() {})
		if _, tx := n.totals(); len(p.card.sent) != count {
			t.Errorf("%d of %d were sent, and the drops are %v", len(p.card.sent), count, tx.Drops)
		}
	})
}

func TestAFlushOfARunningReaderEndsUnderAFlood(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const rate Rate = 1e6
		p := newFakePort(t)
		n := p.add(limitedTo(rate))
		n.tap.waiting = slices.Repeat([][]byte{plain(n.datagram(0))}, 20000)
		n.runFor(10*time.Millisecond, func() {})
		for !n.reader.Flush() {
			n.reader.Step()
		}
		if silence := n.NIC.out.lead(clock()); silence > rate.timeFor(minAhead) {
			t.Errorf("%d frames were sent, for which the NIC is silent for %s", len(p.card.sent), silence)
		}
		if n.reader.Step(); n.reader.ahead.frames < 2 {
			t.Error("it reads ahead no more")
		}
	})
}

func TestAbandonCountsEverySegment(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		p := newFakePort(t)
		n := p.add(limitedTo(1e9))
		n.NIC.out.charge(clock(), time.Second)
		n.send(large(t, farMAC, n.mac, 10), large(t, farMAC, n.mac, 20))
		n.reader.Abandon()
		if lost := n.Counters.Dropped(DropRingReset); lost != 30 {
			t.Errorf("%d of 30 segments were counted", lost)
		}
	})
}

func TestTheNICsOfAPortShareABoundOfMemory(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		const count, left = 20, 2 * minAhead
		p := newFakePort(t)
		p.siblings.memoryAhead.Store(maxPortAhead - left)
		var nics []*fakeNIC
		held := 0
		for range count {
			n := p.add(limitedTo(1e6))
			n.tap.waiting = slices.Repeat([][]byte{plain(n.datagram(0))}, 1000)
			before := len(p.card.sent)
			n.runFor(100*time.Millisecond, func() {})
			if sent := len(p.card.sent) - before; sent < 12 {
				t.Errorf("a NIC has sent only %d frames", sent)
			}
			nics, held = append(nics, n), held+n.reader.ahead.memory
		}
		if held > left+minAhead {
			t.Errorf("%d bytes wait", held)
		}
		nics[0].reader.Abandon()
		for _, n := range nics[1:] {
			n.reader.Close(n.NIC)
		}
		if now := maxPortAhead - p.siblings.memoryAhead.Load(); now != left {
			t.Errorf("of %d bytes, %d are left in the end", left, now)
		}
	})
}

func TestNoQueueOfANICStarvesAnother(t *testing.T) {
	atRates(t, func(t *testing.T, rate Rate) {
		p := newFakePort(t)
		first := p.add(limitedTo(rate))
		queues := []*fakeNIC{first}
		for range 3 {
			n := &fakeNIC{tap: new(fakeTAP)}
			n.Queue = Queue{NIC: first.NIC, TAP: n.tap, Counters: new(Counters)}
			n.reader = NewReader(n.Queue, new(Backlog), p.sender, p.scratch)
			queues = append(queues, n)
		}
		flood := slices.Repeat([][]byte{plain(first.datagram(0))}, maxSendBatch)
		for range floodTime / time.Millisecond {
			for _, n := range queues {
				n.tap.waiting = flood
				n.reader.Wake()
				n.reader.Step()
			}
			time.Sleep(time.Millisecond)
		}
		var bytes uint64
		for i, n := range queues {
			_, tx := n.totals()
			if bytes += tx.Bytes; int(tx.Frames) < len(p.card.sent)/len(queues)/3 {
				t.Errorf("queue %d has sent %d of %d frames", i, tx.Frames, len(p.card.sent))
			}
		}
		checkRate(t, bytes, rate)
	})
}
