package rings

import (
	"bytes"
	"slices"
)

// receiveCard is the card's side of a receive ring.
type receiveCard struct {
	*Receive
	t         failer
	cq        *fakeCQ
	shape     Layout
	wqes      []byte
	entrySize int
	record    Record
	memory    []byte

	next      uint16 // the entry that it fills
	nextPiece int
	unwritten []arrival
	reported  []Frame // what the driver has yet to return
	sequence  int
}

// arrival is a completion that the card has yet to write.
type arrival struct {
	entry [64]byte
	frame *Frame // nil for a filler
}

func newReceiveCard(t failer, entries int, layout Layout) *receiveCard {
	c := &receiveCard{t: t, shape: layout, entrySize: 32, memory: make([]byte, entries*layout.Pieces*layout.PieceSize)}
	completions := 2 * entries * layout.Pieces
	if !layout.Striding {
		for c.entrySize = 16; c.entrySize < 16*layout.Pieces; {
			c.entrySize *= 2
		}
		completions = 2 * entries
	}
	c.cq, c.wqes = newFakeCQ(t, completions), bytes.Repeat([]byte{0xff}, entries*c.entrySize)
	c.Receive = must(NewReceive(ReceiveMemory{Ring: c.wqes, EntrySize: c.entrySize, Record: &c.record}, c.cq.memory(), layout, c.memory, testKey))
	return c
}

// skipTo makes both sides believe that so many entries have been used.
func (c *receiveCard) skipTo(index uint32) {
	c.current, c.posted, c.next = index, index, uint16(index)
	c.record[0] = bigEndian(uint32(c.next))
}

// entry returns the descriptor that the card fills next, or nil if it has none.
func (c *receiveCard) entry() []byte {
	c.t.Helper()
	posted := word(&c.record, 0)
	owned := int(uint16(posted) - c.next)
	if posted>>16 != 0 || owned*c.entrySize > len(c.wqes) || c.record[1] != 0 {
		c.t.Fatalf("the record is %#x while the card is at entry %#x", posted, c.next)
	}
	if owned == 0 {
		return nil
	}
	return c.wqes[int(c.next)*c.entrySize%len(c.wqes):][:c.entrySize]
}

// arrive puts a frame into the buffers, unless there are none.
func (c *receiveCard) arrive(length int) {
	c.t.Helper()
	c.sequence++
	frame := &Frame{Data: pattern(length, c.sequence), Hash: uint32(c.sequence) * 0x01030507, Flags: ChecksumGood | Hashed}
	if c.shape.Striding {
		c.stride(frame)
	} else {
		c.scatter(frame)
	}
}

func (c *receiveCard) report(frame *Frame, byteCount int, counter uint16) {
	entry := completion(2, uint32(byteCount), counter)
	be.PutUint32(entry[12:], frame.Hash)
	entry[16], entry[28], entry[29] = 0x44, 0x07, 0x18
	c.unwritten = append(c.unwritten, arrival{entry, frame})
}

func (c *receiveCard) scatter(frame *Frame) {
	c.t.Helper()
	entry, rest := c.entry(), frame.Data
	if entry == nil {
		return
	}
	for segment := range slices.Chunk(entry, 16) {
		if bytes.Equal(segment, unhex("00000000 00000100 0000000000000000")) {
			break
		}
		rest = rest[copy(resolve(c.t, c.memory, segment), rest):]
	}
	if len(rest) == 0 {
		c.report(frame, len(frame.Data), c.next)
	} else {
		c.unwritten = append(c.unwritten, arrival{failure(14, 1, c.next), &Frame{Flags: TooLong}})
	}
	c.next++
}

func (c *receiveCard) stride(frame *Frame) {
	c.t.Helper()
	strides := (len(frame.Data) + c.shape.PieceSize - 1) / c.shape.PieceSize
	if c.sequence%7 == 0 && strides < c.shape.Pieces {
		strides++ // only the card's count may be believed
	}
	if rest := c.shape.Pieces - c.nextPiece; strides > rest {
		c.report(frame, 1<<31|rest<<16, uint16(c.nextPiece))
		c.unwritten[len(c.unwritten)-1].frame = nil
		c.next, c.nextPiece = c.next+1, 0
	}
	entry := c.entry()
	if entry == nil {
		return
	}
	buffer := resolve(c.t, c.memory, entry[16:])
	if slices.Max(entry[:16]) != 0 || len(buffer) != c.shape.Pieces*c.shape.PieceSize {
		c.t.Fatalf("bad striding entry %x", entry)
	}
	copy(buffer[c.nextPiece*c.shape.PieceSize:], frame.Data)
	c.report(frame, strides<<16|len(frame.Data), uint16(c.nextPiece))
	c.nextPiece += strides
	if c.nextPiece == c.shape.Pieces {
		c.next, c.nextPiece = c.next+1, 0
	}
}

// complete writes all completions, in compressed runs of up to maxRun.
func (c *receiveCard) complete(maxRun int) {
	c.t.Helper()
	for len(c.unwritten) != 0 {
		n := 0
		for n < min(maxRun, len(c.unwritten)) && c.unwritten[n].entry[63] == 0x20 {
			n++
		}
		run := c.unwritten[:max(n, 1)]
		c.unwritten = c.unwritten[len(run):]
		if len(run) == 1 {
			c.cq.push(run[0].entry)
		} else {
			c.compress(run)
		}
		for _, a := range run {
			if a.frame != nil {
				c.reported = append(c.reported, *a.frame)
			}
		}
	}
}

func (c *receiveCard) compress(run []arrival) {
	minis := make([][8]byte, len(run))
	for i, a := range run {
		copy(minis[i][:], a.entry[12:16])
		if c.shape.Striding {
			copy(minis[i][:], []byte{0xaa, 0xbb, a.entry[60], a.entry[61]})
		}
		copy(minis[i][4:], a.entry[44:48])
		if a.frame == nil {
			continue
		}
		a.frame.Flags |= Compressed
		if c.shape.Striding {
			a.frame.Hash, a.frame.Flags = 0, a.frame.Flags&^Hashed
		}
	}
	c.cq.pushRun(run[0].entry, minis)
}

// poll checks that the driver returns the next frames, and returns for each
// what it got and what it should hold.
func (c *receiveCard) poll(budget int) (got, want []Frame, err error) {
	c.t.Helper()
	// Nothing of an earlier frame may show through.
	got = slices.Repeat([]Frame{{Data: []byte{1}, Hash: 1, Flags: 0xff}}, budget)
	n, err := c.Poll(got)
	if n != min(budget, len(c.reported)) {
		c.t.Fatalf("Poll = %d, %v with room for %d of %d frames", n, err, budget, len(c.reported))
	}
	got, want, c.reported = got[:n], c.reported[:n], c.reported[n:]
	wantFrames(c.t, got, want)
	return got, want, err
}

func wantFrames(t failer, got, want []Frame) {
	t.Helper()
	for i, f := range got {
		if w := want[i]; !bytes.Equal(f.Data, w.Data) || cap(f.Data) != len(f.Data) || f.Hash != w.Hash || f.Flags != w.Flags {
			t.Fatalf("frame %d is %+v with capacity %d, want %+v", i, f, cap(f.Data), w)
		}
	}
}

// reset is what libmlx5 and the card do when the queue is reset and made ready.
func (c *receiveCard) reset() (lost int, err error) {
	lost, err = c.Reset()
	c.record, c.next, c.nextPiece, c.reported = Record{}, 0, 0, nil
	return lost, err
}
