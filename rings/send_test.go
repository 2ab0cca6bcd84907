package rings

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// wireFrame is what the card makes of one request.
type wireFrame struct {
	data           []byte
	inline, blocks int
	mss            uint16
	checksums      byte
	signalled      bool
}

// sendCard is the card's side of a send ring.
type sendCard struct {
	*Send
	t        failer
	cq       *fakeCQ
	wqes     []byte
	record   Record
	register Register
	memory   []byte
	next     uint16
}

func newSendCard(t failer, blocks int) *sendCard {
	c := &sendCard{t: t, cq: newFakeCQ(t, blocks), wqes: bytes.Repeat([]byte{0xff}, blocks*64), memory: pattern(4096, 0)}
	c.Send = must(NewSend(c.queue(), c.cq.memory(), testKey))
	return c
}

func (c *sendCard) queue() SendMemory {
	return SendMemory{Ring: c.wqes, Record: &c.record, Register: &c.register, Number: testQueue}
}

// skipTo makes both sides believe that so many blocks have been sent.
func (c *sendCard) skipTo(p Position) {
	c.head, c.last, c.flushed, c.tail, c.next = p, p, p, p, uint16(p)
	c.record[1] = bigEndian(uint32(c.next))
}

func (c *sendCard) busy() bool { return word(&c.record, 1) != uint32(c.next) }

// execute sends the next request, and completes it if it asks for that.
func (c *sendCard) execute() wireFrame {
	c.t.Helper()
	start := int(c.next) * 64 % len(c.wqes)
	units := int(c.wqes[start+7])
	w := slices.Concat(c.wqes[start:], c.wqes[:start])[:units*16]
	f := wireFrame{inline: int(be.Uint16(w[28:])), blocks: (units + 3) / 4, mss: be.Uint16(w[22:]), checksums: w[20], signalled: w[11] == 8}
	opcode := byte(0x0a)
	if f.mss != 0 {
		opcode = 0x0e
	}
	reserved := slices.Concat(w[:1], w[8:11], []byte{w[11] &^ 8}, w[12:20], w[21:22], w[24:28])
	if be.Uint16(w[1:]) != c.next || w[3] != opcode || be.Uint32(w[4:])>>8 != uint32(testQueue) || slices.Max(reserved) != 0 {
		c.t.Fatalf("bad request at index %#x: %x", c.next, w)
	}
	f.data = bytes.Clone(w[30:][:f.inline])
	for segment := range slices.Chunk(w[(30+f.inline+15)/16*16:], 16) {
		f.data = append(f.data, resolve(c.t, c.memory, segment)...)
	}
	if f.signalled {
		c.cq.push(completion(0, 0, c.next))
	}
	c.next += uint16(f.blocks)
	return f
}

// reset is what libmlx5 and the card do when the queue goes to its reset state.
func (c *sendCard) reset() {
	c.record, c.next = Record{}, 0
	c.Reset()
}

func (c *sendCard) plain() *Request {
	return &Request{Inline: c.memory[:18], Segments: [][]byte{c.memory[18:60]}}
}

func TestSendWritesKnownBytes(t *testing.T) {
	for name, test := range map[string]struct {
		request Request
		want    string
	}{
		"plain": {Request{}, `0012340a 00abcd03 00000008 00000000  00000000 00000000 00000000 00000000`},
		"inline and checksum": {Request{Inline: unhex("020000000002 020000000001 0800 45000056"), Checksum: true},
			`0012340a 00abcd04 00000008 00000000  00000000 c0000000 00000000 00120200  00000002 02000000 00010800 45000056`},
		"tunnel": {Request{Tunnel: NewTunnel(Headers{IP: 14, Transport: 34, UDP: true}, Headers{IP: 64, Transport: 104, IPv6: true})},
			`0012340a 00abcd03 00000008 00000000  11073420 70210000 00000000 00000000`},
		"LSO in a tunnel": {Request{MSS: 1398, Checksum: true, Tunnel: NewTunnel(Headers{IP: 18, Transport: 58, IPv6: true, UDP: true}, Headers{IP: 96, Transport: 116, UDP: true})},
			`0012340e 00abcd03 00000008 00000000  1d093a30 70320576 00000000 00000000`},
		"LSO": {Request{Inline: bytes.Repeat([]byte{0x11}, 34), MSS: 1448},
			`0012340e 00abcd05 00000008 00000000  00000000 c00005a8 00000000 00221111  11111111 11111111 11111111 11111111  11111111 11111111 11111111 11111111`},
	} {
		t.Run(name, func(t *testing.T) {
			c := newSendCard(t, 16)
			c.skipTo(0x1234)
			test.request.Segments = [][]byte{c.memory[100:182]}
			check(c.Post(&test.request))
			end := c.Flush()
			want := be.AppendUint64(unhex(test.want+"00000052 0000025a"), address(c.memory)+100)
			if got := c.wqes[4*64:][:len(want)]; !bytes.Equal(got, want) {
				t.Errorf("wrote %x\n want %x", got, want)
			}
			if wantEnd := 0x1234 + uint32(len(want)+63)/64; uint32(end) != wantEnd || word(&c.record, 1) != wantEnd || c.record[0] != 0 {
				t.Errorf("the batch ends at %#x with record %x, want %#x", end, c.record, wantEnd)
			}
			if got := registerBytes(c.register); !bytes.Equal(got, want[:8]) {
				t.Errorf("the register holds %x, want %x", got, want[:8])
			}
		})
	}
}

func drawRequest(t *rapid.T, memory []byte) (r Request, units int) {
	r.Inline = pattern(rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(0, 950)).Draw(t, "inline"), rapid.IntRange(0, 9).Draw(t, "seed"))
	r.Checksum = rapid.Bool().Draw(t, "checksum")
	r.MSS = rapid.SampledFrom([]uint16{0, 0, 1, 1448, 65535}).Draw(t, "mss")
	units = 1 + (14+len(r.Inline)+15)/16
	for _, length := range rapid.SliceOfN(rapid.IntRange(0, 99), 0, 60).Draw(t, "segments") {
		r.Segments = append(r.Segments, memory[length*31:][:length])
		units += min(length, 1)
	}
	return r, units
}

// sendModel is what the test knows of the requests in flight.
type sendModel struct {
	*sendCard
	waiting          []wireFrame // posted and not yet executed
	head, done, seen Position    // posted; completed by the card; reported by Poll
	executed         Position
	doorbell         []byte // of the latest request, if it has not been flushed
}

func (m *sendModel) post(t *rapid.T) {
	r, units := drawRequest(t, m.memory)
	blocks := (units + 3) / 4
	var want error
	if units > 60 {
		want = ErrTooLarge
	} else if int(m.head-m.seen)+blocks > len(m.wqes)/64 {
		want = ErrFull
	}
	record, register := m.record, m.register
	if err := m.Post(&r); !errors.Is(err, want) || m.record != record || m.register != register {
		t.Fatalf("posting %d units gave %v, want %v and no doorbell", units, err, want)
	}
	if want != nil {
		return
	}
	f := wireFrame{data: slices.Concat(r.Inline, slices.Concat(r.Segments...)), inline: len(r.Inline), blocks: blocks, mss: r.MSS}
	if r.Checksum || r.MSS != 0 {
		f.checksums = 0xc0
	}
	m.waiting = append(m.waiting, f)
	m.doorbell = m.wqes[int(m.head)*64%len(m.wqes):][:8]
	m.head += Position(blocks)
}

func (m *sendModel) flush(t *rapid.T) {
	m.register = 0
	want := make([]byte, 8)
	if m.doorbell != nil {
		want, m.doorbell = m.doorbell, nil
		m.waiting[len(m.waiting)-1].signalled = true
	}
	if end := m.Flush(); end != m.head || word(&m.record, 1) != uint32(m.head)&0xffff {
		t.Fatalf("flushed to %#x with record %#x, want %#x", end, word(&m.record, 1), m.head)
	}
	if got := registerBytes(m.register); !bytes.Equal(got, want) {
		t.Fatalf("the register holds %x, want %x", got, want)
	}
}

func (m *sendModel) run(t *rapid.T, requests int) {
	for ; requests > 0 && m.busy(); requests-- {
		got, want := m.execute(), m.waiting[0]
		m.waiting = m.waiting[1:]
		if !bytes.Equal(got.data, want.data) || got.inline != want.inline || got.blocks != want.blocks ||
			got.mss != want.mss || got.checksums != want.checksums || got.signalled != want.signalled {
			t.Fatalf("the card sent %+v, want %+v", got, want)
		}
		m.executed += Position(got.blocks)
		if got.signalled {
			m.done = m.executed
		}
	}
}

func (m *sendModel) poll(t *rapid.T) {
	got, err := m.Poll()
	m.seen = m.done
	if got != m.done || err != nil {
		t.Fatalf("Poll = %#x, %v; want %#x", got, err, m.done)
	}
	m.cq.wantAllConsumed()
}

// fail has the card refuse its next request and flush the rest, then resets.
func (m *sendModel) fail(t *rapid.T) {
	if m.busy() {
		for syndrome := byte(4); m.busy(); syndrome = 5 {
			m.cq.push(failure(13, syndrome, m.next))
			m.next += uint16(m.waiting[0].blocks)
			m.waiting = m.waiting[1:]
		}
		for range rapid.IntRange(0, 2).Draw(t, "polls") {
			if got, err := m.Poll(); got != m.done || !errors.Is(err, Syndrome(4)) {
				t.Fatalf("Poll = %#x, %v; want %#x and a protection error", got, err, m.done)
			}
		}
	}
	m.reset()
	m.cq.wantAllConsumed()
	*m = sendModel{sendCard: m.sendCard}
}

func TestSendDeliversEveryRequestInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := Position(nearWrap(t, "position"))
		m := &sendModel{sendCard: newSendCard(t, 16<<rapid.IntRange(0, 2).Draw(t, "size")), head: start, done: start, seen: start, executed: start}
		m.skipTo(start)
		m.cq.skipTo(nearWrap(t, "completion"), &m.Send.done)
		for range 150 {
			switch step := rapid.IntRange(0, 63).Draw(t, "step"); {
			case step == 37:
				m.fail(t)
			case step%5 < 2:
				m.post(t)
			case step%5 == 2:
				m.flush(t)
			case step%5 == 3:
				m.run(t, rapid.IntRange(1, 20).Draw(t, "requests"))
			default:
				m.poll(t)
			}
		}
		m.flush(t)
		m.run(t, len(m.waiting))
		m.poll(t)
		if m.seen != m.head {
			t.Fatalf("sent up to %#x of %#x", m.seen, m.head)
		}
	})
}

func TestSendWrapsEveryHeaderLengthAtEveryPlace(t *testing.T) {
	for start := range Position(16) {
		c := newSendCard(t, 16)
		for inline := 0; inline <= 898; inline++ {
			c.skipTo(start)
			r := Request{Inline: c.memory[1000:][:inline], Segments: [][]byte{c.memory[:5], nil, c.memory[9:20]}}
			check(c.Post(&r))
			c.Flush()
			if got, want := c.execute().data, slices.Concat(r.Inline, c.memory[:5], c.memory[9:20]); !bytes.Equal(got, want) {
				t.Fatalf("%d inline bytes from block %d came out as %x", inline, start, got)
			}
			must(c.Poll())
		}
	}
}

func TestSendStopsAtSixtyUnits(t *testing.T) {
	c := newSendCard(t, 32)
	r := Request{Inline: c.memory[:18], Segments: append(slices.Repeat([][]byte{c.memory[:1]}, 57), nil, []byte{})}
	if err := c.Post(&r); err != nil || c.wqes[7] != 60 {
		t.Errorf("60 units gave %v and size %d", err, c.wqes[7])
	}
	r.Inline = c.memory[:19]
	if err := c.Post(&r); !errors.Is(err, ErrTooLarge) {
		t.Errorf("61 units gave %v", err)
	}
}

func TestSendFillsTheLargestRingLapAfterLap(t *testing.T) {
	c := newSendCard(t, 1<<15)
	for lap := range 5 {
		posted := 0
		for c.Post(c.plain()) == nil {
			posted++
		}
		end := c.Flush()
		c.cq.push(completion(0, 0, uint16(end-1)))
		if got, err := c.Poll(); posted != 1<<15 || got != Position(lap+1)<<15 || err != nil {
			t.Fatalf("lap %d: posted %d, and Poll = %#x, %v", lap, posted, got, err)
		}
	}
}

func TestSendTakesOneCompletionForSeveralBatches(t *testing.T) {
	for start := range Position(16) {
		c := newSendCard(t, 16)
		c.skipTo(start)
		for range 3 {
			check(c.Post(c.plain()))
			c.Flush()
		}
		c.cq.push(completion(0, 0, uint16(start+2)))
		if got, err := c.Poll(); got != start+3 || err != nil {
			t.Fatalf("Poll = %d, %v; want %d", got, err, start+3)
		}
		// A lap later, the batches that were passed over end nothing.
		for range 16 {
			check(c.Post(c.plain()))
		}
		c.Flush()
		c.cq.push(completion(0, 0, uint16(start+17)))
		if got, err := c.Poll(); got != start+3 || !errors.Is(err, ErrCorrupt) {
			t.Fatalf("Poll = %d, %v; want %d and ErrCorrupt", got, err, start+3)
		}
	}
}

func TestSendRefusesImpossibleCompletions(t *testing.T) {
	compressed := completion(0, 2, 2)
	compressed[63] |= 3 << 2
	for name, entry := range map[string][64]byte{
		"already completed": completion(0, 0, 0),
		"not signalled":     completion(0, 0, 1),
		"inside a request":  completion(0, 0, 3),
		"not flushed":       completion(0, 0, 4),
		"a lap ahead":       completion(0, 0, 2+16),
		"a receive":         completion(2, 0, 2),
		"compressed":        compressed,
	} {
		t.Run(name, func(t *testing.T) {
			c := newSendCard(t, 16)
			check(c.Post(c.plain()))
			c.Flush()
			c.execute()
			check(c.Post(c.plain()))
			check(c.Post(&Request{Inline: c.memory[:60]}))
			c.Flush()
			check(c.Post(c.plain()))
			c.cq.push(entry)
			if got, err := c.Poll(); got != 1 || !errors.Is(err, ErrCorrupt) {
				t.Errorf("Poll = %d, %v; want 1 and ErrCorrupt", got, err)
			}
		})
	}
}

func TestSendRingsASharedRegisterUnderItsLock(t *testing.T) {
	c := newSendCard(t, 16)
	queue := c.queue()
	queue.RegisterLock = new(sync.Mutex)
	c.Send = must(NewSend(queue, c.cq.memory(), testKey))
	check(c.Post(c.plain()))

	queue.RegisterLock.Lock()
	flushed := make(chan struct{})
	go func() {
		c.Flush()
		close(flushed)
	}()
	for !waitsForMutex() {
		select {
		case <-flushed:
			t.Fatal("Flush did not wait for the lock")
		default:
		}
	}
	if c.register != 0 {
		t.Error("the doorbell rang before the lock was taken")
	}
	queue.RegisterLock.Unlock()
	<-flushed
	if c.register == 0 || !queue.RegisterLock.TryLock() {
		t.Error("the doorbell did not ring, or the lock was kept")
	}
}

func waitsForMutex() bool {
	runtime.Gosched()
	stacks := make([]byte, 1<<16)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("[sync.Mutex.Lock"))
}

func TestNewSendRefusesBadRings(t *testing.T) {
	for name, size := range map[string]struct{ ring, completions int }{
		"empty":               {0, 64},
		"not a power of two":  {3 * 64, 4 * 64},
		"a partial block":     {4*64 + 16, 4 * 64},
		"too large":           {1 << 16 * 64, 1 << 16 * 64},
		"too few completions": {8 * 64, 4 * 64},
		"odd completions":     {4 * 64, 5 * 64},
	} {
		if _, err := NewSend(SendMemory{Ring: make([]byte, size.ring)}, CompletionMemory{Ring: make([]byte, size.completions)}, testKey); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestSendDoesNotAllocate(t *testing.T) {
	c := newSendCard(t, 16)
	if n := testing.AllocsPerRun(100, func() {
		check(c.Post(&Request{Inline: c.memory[:18], Segments: [][]byte{c.memory[18:60]}}))
		end := c.Flush()
		c.cq.write(c.cq.producer, completion(0, 0, uint16(end-1)))
		c.cq.producer++
		c.Arm()
		c.Notified()
		if must(c.Poll()) != end {
			panic("not completed")
		}
	}); n != 0 {
		t.Errorf("%v allocations a batch", n)
	}
}
