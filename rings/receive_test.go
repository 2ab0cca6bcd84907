package rings

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var (
	legacy   = Layout{Pieces: 1, PieceSize: 256}
	striding = Layout{Striding: true, Pieces: 8, PieceSize: 64}
	layouts  = map[string]Layout{"legacy": legacy, "striding": striding}
)

func startedCard(t failer, entries int, layout Layout) *receiveCard {
	c := newReceiveCard(t, entries, layout)
	c.Release()
	return c
}

func TestReceiveWritesKnownDescriptors(t *testing.T) {
	const end = "00000000 00000100 0000000000000000"
	for name, test := range map[string]struct {
		layout Layout
		want   func(at uint64) string
	}{
		"one piece": {Layout{Pieces: 1, PieceSize: 2048}, func(at uint64) string { return fmt.Sprintf("00000800 0000025a %016x", at) }},
		"a short list": {Layout{Pieces: 3, PieceSize: 256}, func(at uint64) string {
			return fmt.Sprintf("00000100 0000025a %016x  00000100 0000025a %016x  00000100 0000025a %016x "+end, at, at+256, at+512)
		}},
		"striding": {Layout{Striding: true, Pieces: 512, PieceSize: 64}, func(at uint64) string {
			return fmt.Sprintf("%032x 00008000 0000025a %016x", 0, at)
		}},
	} {
		c := newReceiveCard(t, 4, test.layout)
		if want := unhex(test.want(address(c.memory) + uint64(len(c.memory)/4*3))); !bytes.Equal(c.wqes[3*c.entrySize:], want) {
			t.Errorf("%s: the last entry is %x, want %x", name, c.wqes[3*c.entrySize:], want)
		}
		before := c.record
		c.Release()
		if before != (Record{}) || word(&c.record, 0) != 4 {
			t.Errorf("%s: the record is %x before the first Release and %x after it", name, before, c.record)
		}
	}
}

func TestReceiveReadsKnownBytes(t *testing.T) {
	const (
		title = `00000000 00000000 00000000 51ccc178  44000000 00000000 00000000 07180000  00000000 00000000 00000000 %s  00000000 00000000 00000000 %s `
		rest  = `00000000 00000000 00000000 00000000  00000000 00000000 00000000 00000000  00000000 00000000`
		good  = ChecksumGood | Hashed
	)
	type place struct {
		start, length int
		hash          uint32
		flags         FrameFlags
	}
	for name, test := range map[string]struct {
		layout Layout
		ring   string
		want   []place
	}{
		"legacy":   {legacy, fmt.Sprintf(title, "0000003d", "00000020"), []place{{0, 61, 0x51ccc178, good}}},
		"striding": {striding, fmt.Sprintf(title+title, "00020041", "00000020", "0001003d", "00020020"), []place{{0, 65, 0x51ccc178, good}, {128, 61, 0x51ccc178, good}}},
		"hash run": {legacy, fmt.Sprintf(title, "00000003", "0000002c") + "01020304 0000003d  05060708 000000ff  090a0b0c 00000100" + rest,
			[]place{{0, 61, 0x01020304, good | Compressed}, {256, 255, 0x05060708, good | Compressed}, {512, 256, 0x090a0b0c, good | Compressed}}},
		"stride run with a filler": {striding, fmt.Sprintf(title, "00000003", "0000002c") + "ffff0000 00020041  ffff0002 0001003d  ffff0003 80050000" + rest,
			[]place{{0, 65, 0, ChecksumGood | Compressed}, {128, 61, 0, ChecksumGood | Compressed}}},
	} {
		t.Run(name, func(t *testing.T) {
			c := startedCard(t, 4, test.layout)
			copy(c.memory, pattern(len(c.memory), 1))
			copy(c.cq.ring, unhex(test.ring))
			for _, p := range test.want {
				c.reported = append(c.reported, Frame{c.memory[p.start:][:p.length], p.hash, p.flags})
			}
			if _, _, err := c.poll(8); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestVerdictIsTrustedOnlyForPlainTCPAndUDP(t *testing.T) {
	var trusted []byte // l4_hdr_type_etc of TCP in its three kinds and of UDP, over IPv6 and IPv4, with and without a stripped tag
	for _, l4 := range []byte{0x10, 0x20, 0x30, 0x40} {
		trusted = append(trusted, l4|0x04, l4|0x05, l4|0x08, l4|0x09)
	}
	c := startedCard(t, 2, legacy)
	frames := make([]Frame, 1)
	for bits := range 1 << 13 {
		entry := completion(2, 60, uint16(bits))
		entry[29], entry[28], entry[0], entry[16] = byte(bits), byte(bits>>8&7), byte(bits>>11&1), byte(bits>>12<<2)
		c.cq.push(entry)
		must(c.Poll(frames))
		c.Release()
		var want FrameFlags
		if slices.Contains(trusted, entry[29]) && entry[28]&6 == 6 && entry[0] == 0 {
			want = ChecksumGood
		}
		if entry[16] != 0 {
			want |= Hashed
		}
		if frames[0].Flags != want {
			t.Fatalf("%x gave flags %#x, want %#x", entry[:32], frames[0].Flags, want)
		}
	}
}

func drawLayout(t *rapid.T) Layout {
	if rapid.Bool().Draw(t, "striding") {
		return Layout{Striding: true, Pieces: 8 << rapid.IntRange(0, 2).Draw(t, "strides"), PieceSize: 64}
	}
	return Layout{Pieces: rapid.IntRange(1, 5).Draw(t, "pieces"), PieceSize: 64}
}

// failReceive has the card fail a frame and flush the ring, then resets.
func failReceive(t *rapid.T, c *receiveCard) {
	failed := 0
	if c.entry() != nil && rapid.Bool().Draw(t, "error") {
		for syndrome := byte(4); c.entry() != nil; syndrome, c.next = 5, c.next+1 {
			c.cq.push(failure(14, syndrome, c.next))
		}
		failed = 1
		for range rapid.IntRange(0, 2).Draw(t, "polls") {
			if _, _, err := c.poll(len(c.reported) + 1); !errors.Is(err, Syndrome(4)) {
				t.Fatalf("Poll gave %v, want a protection error", err)
			}
		}
	}
	want := len(c.reported) + failed
	if lost, err := c.reset(); lost != want || err != nil {
		t.Fatalf("Reset = %d, %v; want %d", lost, err, want)
	}
	c.cq.wantAllConsumed()
	c.Release()
}

func TestReceiveDeliversEveryFrameInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		layout, entries := drawLayout(t), 2<<rapid.IntRange(0, 4).Draw(t, "entries")
		c := newReceiveCard(t, entries, layout)
		c.skipTo(nearWrap(t, "entry"))
		c.cq.skipTo(nearWrap(t, "completion"), &c.done)
		c.Release()
		longest := layout.EntryBytes()
		if !layout.Striding {
			longest += 8
		}
		var held, heldWant []Frame
		for range 100 {
			switch step := rapid.IntRange(0, 63).Draw(t, "step"); {
			case step == 37:
				failReceive(t, c)
				held, heldWant = nil, nil
			case step%3 == 0:
				for _, length := range rapid.SliceOfN(rapid.IntRange(1, longest), rapid.IntRange(1, 20).Draw(t, "burst"), 40).Draw(t, "lengths") {
					c.arrive(length)
				}
				c.complete(rapid.SampledFrom([]int{1, 2, 8, 9, 17, 1000}).Draw(t, "run"))
				wantFrames(t, held, heldWant) // the card must not have had their buffers
			case step%3 == 1:
				got, want, err := c.poll(rapid.IntRange(0, 64).Draw(t, "budget"))
				check(err)
				held, heldWant = append(held, got...), append(heldWant, want...)
			default:
				c.Release()
				held, heldWant = nil, nil
			}
		}
		_, _, err := c.poll(len(c.reported) + 1)
		check(err)
		c.Release()
		c.cq.wantAllConsumed()
		if got := uint16(word(&c.record, 0)) - c.next; int(got) != entries {
			t.Fatalf("the card has %d of %d entries", got, entries)
		}
	})
}

// Each run is followed by two laps of single completions, between which the
// driver looks at every stale slot.
func TestRunsOfEveryLengthAtEveryPlace(t *testing.T) {
	const size = 32
	for name, c := range map[string]*receiveCard{
		"hash":         startedCard(t, size, Layout{Pieces: 1, PieceSize: 64}),
		"stride index": startedCard(t, 2, Layout{Striding: true, Pieces: size, PieceSize: 64}),
	} {
		t.Run(name, func(t *testing.T) {
			c.t, c.cq.t = t, t
			burst := func(frames, budget int) {
				for range frames {
					c.sequence = c.sequence/7*7 + 1 + c.sequence%5 // one stride each
					c.arrive(0x20 + c.sequence%2)                  // a length that looks like a status
				}
				c.complete(frames)
				for more := true; more; c.Release() {
					got, _, err := c.poll(budget)
					check(err)
					more = len(got) != 0
				}
				c.cq.wantAllConsumed()
			}
			for length := 2; length <= size; length++ {
				for _, fromEnd := range []uint32{0, 1, 2, 8, 9, uint32(length - 1), uint32(length)} {
					for range c.cq.size() + (-c.cq.producer-fromEnd)%c.cq.size() {
						burst(1, 2)
					}
					burst(length, 1+int(fromEnd))
				}
			}
		})
	}
}

func TestStridingEntryReturnsOnlyWhenUsedUp(t *testing.T) {
	c := startedCard(t, 4, striding)
	for i, step := range []struct{ length, posted int }{
		{64, 4}, {7 * 64, 5}, // an exact fit
		{6*64 + 1, 5}, {65, 6}, // a filler
	} {
		c.arrive(step.length)
		c.complete(1)
		_, _, err := c.poll(4)
		check(err)
		c.Release()
		if word(&c.record, 0) != uint32(step.posted) {
			t.Errorf("after frame %d, %d entries are posted; want %d", i, word(&c.record, 0), step.posted)
		}
	}
}

func TestStridingReadsTheWidestCounts(t *testing.T) {
	c := startedCard(t, 2, Layout{Striding: true, Pieces: MaxStrides, PieceSize: 64})
	c.cq.push(completion(2, 1<<31|MaxStrides<<16, 0))
	c.next++
	c.arrive(65535)
	c.complete(1)
	if _, _, err := c.poll(2); err != nil {
		t.Error(err)
	}
}

func TestReceiveRefusesImpossibleCompletions(t *testing.T) {
	withFormat := func(entry [64]byte, format byte) [64]byte { entry[63] |= format << 2; return entry }
	for name, test := range map[string]struct {
		layout Layout
		entry  [64]byte
		minis  string
		want   error
	}{
		"longer than its buffer":  {legacy, completion(2, 257, 1), "", ErrCorrupt},
		"wrong entry":             {legacy, completion(2, 60, 2), "", ErrCorrupt},
		"a send":                  {legacy, completion(0, 60, 1), "", ErrCorrupt},
		"data in the completion":  {legacy, withFormat(completion(2, 20, 1), 1), "", ErrCorrupt},
		"a run of none":           {legacy, withFormat(completion(2, 0, 1), 3), "", ErrCorrupt},
		"a run of one":            {legacy, withFormat(completion(2, 1, 1), 3), "", ErrCorrupt},
		"a run beyond the ring":   {legacy, withFormat(completion(2, 5, 1), 3), "", ErrCorrupt},
		"a run at a wrong entry":  {legacy, withFormat(completion(2, 2, 0), 3), "", ErrCorrupt},
		"a run of errors":         {legacy, withFormat(completion(14, 2, 1), 3), "00000000 0000003c", ErrCorrupt},
		"a long frame in a run":   {legacy, withFormat(completion(2, 2, 1), 3), "00000000 00000101", ErrCorrupt},
		"a wrong stride in a run": {striding, withFormat(completion(2, 2, 1), 3), "00000002 0001003c", ErrCorrupt},
		"too long in a run":       {striding, withFormat(completion(2, 2, 1), 3), "00000001 00010041", ErrCorrupt},
		"no strides in a run":     {striding, withFormat(completion(2, 2, 1), 3), "00000001 00000000", ErrCorrupt},
		"no strides":              {striding, completion(2, 0, 1), "", ErrCorrupt},
		"an empty filler":         {striding, completion(2, 1<<31, 1), "", ErrCorrupt},
		"strides beyond the end":  {striding, completion(2, 8<<16|60, 1), "", ErrCorrupt},
		"longer than its strides": {striding, completion(2, 1<<16|65, 1), "", ErrCorrupt},
		"wrong stride":            {striding, completion(2, 1<<16|60, 0), "", ErrCorrupt},
		"a protection error":      {legacy, failure(14, 4, 1), "", Syndrome(4)},
		"a flush":                 {legacy, failure(14, 5, 1), "", Syndrome(5)},
		"too long for striding":   {striding, failure(14, 1, 1), "", Syndrome(1)},
	} {
		t.Run(name, func(t *testing.T) {
			c := startedCard(t, 4, test.layout)
			c.arrive(60)
			c.complete(1)
			c.cq.push(test.entry)
			copy(c.cq.slot(2), unhex(test.minis))
			for range 2 { // the frame before it is delivered, and the error stays
				if _, _, err := c.poll(4); !errors.Is(err, test.want) {
					t.Errorf("Poll gave %v, want %v", err, test.want)
				}
			}
		})
	}
}

func TestReceiveRefusesBuffersThatTheCardDoesNotHave(t *testing.T) {
	for name, entry := range map[string][64]byte{"a frame": completion(2, 60, 2), "a length error": failure(14, 1, 2)} {
		c := startedCard(t, 2, legacy)
		c.arrive(60)
		c.arrive(60)
		c.complete(1)
		c.cq.push(entry)
		if _, _, err := c.poll(4); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: Poll gave %v, want ErrCorrupt", name, err)
		}
	}
}

func TestResetRefusesAnImpossibleRun(t *testing.T) {
	c := startedCard(t, 4, legacy)
	title := completion(2, 1<<20, 0)
	title[63] |= 3 << 2
	c.cq.push(title)
	if _, err := c.Reset(); !errors.Is(err, ErrCorrupt) {
		t.Errorf("Reset gave %v, want ErrCorrupt", err)
	}
}

func TestNewReceiveRefusesBadRings(t *testing.T) {
	for name, test := range map[string]struct {
		entries, entrySize, completions, buffers int
		layout                                   Layout
	}{
		"no entry size":         {4, 0, 8, 1024, legacy},
		"not a power of two":    {3, 16, 8, 1024, legacy},
		"too many entries":      {1 << 16, 16, 1 << 17, 1 << 16, Layout{Pieces: 1, PieceSize: 1}},
		"too few buffers":       {4, 16, 8, 1023, legacy},
		"too few completions":   {4, 16, 4, 1024, legacy},
		"none for each stride":  {4, 32, 32, 2048, striding},
		"no room for the link":  {4, 16, 64, 2048, striding},
		"no room for the list":  {4, 32, 8, 1024, Layout{Pieces: 3, PieceSize: 64}},
		"no pieces":             {4, 16, 8, 1024, Layout{PieceSize: 64}},
		"empty pieces":          {4, 16, 8, 1024, Layout{Pieces: 1}},
		"too many strides":      {1, 32, 4 * MaxStrides, 2 * MaxStrides, Layout{Striding: true, Pieces: 2 * MaxStrides, PieceSize: 1}},
		"entries of half units": {4, 24, 8, 1024, legacy},
	} {
		queue := ReceiveMemory{Ring: make([]byte, test.entries*test.entrySize), EntrySize: test.entrySize}
		if _, err := NewReceive(queue, newFakeCQ(t, test.completions).memory(), test.layout, make([]byte, test.buffers), testKey); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestArmingCountsEventsAndNamesTheNextCompletion(t *testing.T) {
	send, receive := newSendCard(t, 16), startedCard(t, 4, legacy)
	for name, ring := range map[string]struct {
		arm, notified func()
		cq            *fakeCQ
		done          *completions
	}{
		"send":    {send.Arm, send.Notified, send.cq, &send.done},
		"receive": {receive.Arm, receive.Notified, receive.cq, &receive.done},
	} {
		ring.cq.skipTo(0xfffedcba, ring.done)
		for _, want := range []string{"00fedcba", "10fedcba", "20fedcba", "30fedcba", "00fedcba"} {
			ring.arm()
			ring.arm() // only an event advances the sequence
			record, register := be.AppendUint32(nil, word(&ring.cq.record, 1)), registerBytes(ring.cq.register)
			if !bytes.Equal(record, unhex(want)) || !bytes.Equal(register, unhex(want+"00123456")) {
				t.Errorf("%s: armed with record %x and register %x, want %s", name, record, register, want)
			}
			ring.cq.wantAllConsumed()
			ring.notified()
		}
	}
}

func TestReceiveDoesNotAllocate(t *testing.T) {
	for name, layout := range layouts {
		const rounds = 20
		c := startedCard(t, 128, layout)
		for round := range rounds + 1 {
			for range 3 {
				c.arrive(200)
			}
			c.complete(1 + round%3)
		}
		frames := make([]Frame, 3)
		if n := testing.AllocsPerRun(rounds, func() {
			if must(c.Poll(frames)) != len(frames) {
				panic("too few frames")
			}
			c.Release()
			c.Arm()
			c.Notified()
		}); n != 0 {
			t.Errorf("%s: %v allocations a batch", name, n)
		}
	}
}
