package rings

import (
	"errors"
	"slices"
	"testing"
)

// A fuzzed completion is given as the bytes that the reader looks at, which
// lets the fuzzer reach long sequences. It doubles as an array of minis.
const fuzzEntrySize = 24

func expand(short []byte) (entry [64]byte) {
	copy(entry[0:16], short)
	copy(entry[44:48], short[16:])
	entry[55], entry[60], entry[61], entry[63] = short[20], short[21], short[22], short[23]
	return entry
}

func shrink(ring []byte) (short []byte) {
	for entry := range slices.Chunk(ring, 64) {
		short = slices.Concat(short, entry[0:16], entry[44:48], entry[55:56], entry[60:62], entry[63:])
	}
	return short
}

// scribble writes the next entries of input over a ring, with no regard for
// who owns them, and returns the rest of the input.
func scribble(q *fakeCQ, input []byte, entries int) []byte {
	for ; entries > 0 && len(input) >= fuzzEntrySize; entries, input = entries-1, input[fuzzEntrySize:] {
		q.write(q.producer, expand(input))
		q.producer++
	}
	return input
}

func wantKnownError(t *testing.T, err error) {
	t.Helper()
	var syndrome Syndrome
	if err != nil && !errors.Is(err, ErrCorrupt) && !errors.As(err, &syndrome) {
		t.Fatalf("an error of an unknown kind: %v", err)
	}
}

// FuzzCompletions gives both readers the same nonsense. Whatever they return
// lies in the buffers, overlaps nothing that is still held, and was sent.
func FuzzCompletions(f *testing.F) {
	for _, layout := range []Layout{legacy, striding} {
		for _, run := range []int{1, 2} {
			c := startedCard(f, 8, layout)
			for _, length := range []int{60, 200, 256, 300, 64, 65} {
				c.arrive(length)
			}
			c.complete(run)
			f.Add(layout.Striding, uint8(3), uint8(4), shrink(c.cq.ring[:c.cq.producer*64]))
		}
	}
	for _, entry := range [][64]byte{completion(0, 0, 2), failure(13, 4, 0), failure(14, 5, 0)} {
		f.Add(false, uint8(1), uint8(1), shrink(entry[:]))
	}
	f.Fuzz(func(t *testing.T, isStriding bool, budget, burst uint8, input []byte) {
		layout := legacy
		if isStriding {
			layout = striding
		}
		fuzzReceive(t, startedCard(t, 8, layout), int(budget), int(burst)+1, input)
		fuzzSend(t, newSendCard(t, 16), int(burst)+1, input)
	})
}

func fuzzReceive(t *testing.T, c *receiveCard, budget, burst int, input []byte) {
	frames := make([]Frame, budget)
	for len(input) >= fuzzEntrySize {
		input = scribble(c.cq, input, burst)
		clear(c.memory)
		var err error
		for n := 1; n != 0 && err == nil; {
			n, err = c.Poll(frames)
			for _, frame := range frames[:n] {
				start := address(frame.Data) - address(c.memory)
				if cap(frame.Data) != 0 && (start >= uint64(len(c.memory)) || int(start)%c.shape.EntryBytes()+cap(frame.Data) > c.shape.EntryBytes()) {
					t.Fatalf("a frame of %d bytes at %d leaves its entry", cap(frame.Data), start)
				}
				for i := range frame.Data {
					frame.Data[i]++
					if frame.Data[i] != 1 {
						t.Fatalf("two frames share byte %d", int(start)+i)
					}
				}
			}
		}
		wantKnownError(t, err)
		if err != nil {
			if _, err := c.reset(); err != nil {
				wantKnownError(t, err)
				return
			}
		}
		before := uint16(word(&c.record, 0))
		c.Release()
		if uint16(word(&c.record, 0))-before > 8 {
			t.Fatalf("the record leapt from %d to %d in a ring of 8", before, word(&c.record, 0))
		}
	}
}

func fuzzSend(t *testing.T, c *sendCard, burst int, input []byte) {
	ends := []Position{0}
	for len(input) >= fuzzEntrySize {
		for c.Post(c.plain()) == nil && c.Post(&Request{Inline: c.memory[:60]}) == nil {
			ends = append(ends, c.Flush())
		}
		input = scribble(c.cq, input, burst)
		done, err := c.Poll()
		i := slices.Index(ends, done)
		if i < 0 {
			t.Fatalf("Poll = %d, but the batches end at %v", done, ends)
		}
		ends = ends[i:]
		wantKnownError(t, err)
		if err != nil {
			c.reset()
			ends = []Position{0}
		}
	}
}
