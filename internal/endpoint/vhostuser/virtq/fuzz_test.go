package virtq

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
)

// The guest has two pages that adjoin, in regions that we have mapped apart. Its ring is at the start.
const (
	testSize                       = 8
	guestBase, userBase            = 0x3000, 0x7000_0000
	testAvail, testUsed, testTable = 128, 160, 256
)

// plausibleRing returns the start of a guest's memory, with descriptors that are mostly right.
func plausibleRing(random *rand.Rand, direction descriptorFlags) []byte {
	memory := make([]byte, testTable+testSize*descriptorLen)
	for i := range 2 * testSize {
		d := memory[i/testSize*testTable+i%testSize*descriptorLen:]
		address, length, flags := guestBase+512+random.IntN(2*logPage-1024), random.IntN(600), direction|descriptorFlags(random.IntN(3)/2)
		if random.IntN(8) == 0 {
			address, length, flags = guestBase+testTable, testSize*descriptorLen, indirect
		}
		binary.LittleEndian.PutUint64(d, uint64(address))
		binary.LittleEndian.PutUint32(d[8:], uint32(length))
		d[12], d[14] = byte(flags), byte(random.IntN(testSize))
		memory[testAvail+entriesAt+i%testSize*availEntryLen] = byte(random.IntN(testSize))
	}
	memory[testAvail+indexAt] = byte(random.IntN(testSize + 1))
	for range random.IntN(3) {
		memory[random.IntN(len(memory))] = byte(random.Uint32())
	}
	return memory
}

// Whatever a guest has in its memory, nothing beside that is touched, and each page that it is told of is logged.
func FuzzRing(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 400 {
		f.Add(plausibleRing(random, descriptorFlags(i%2)*writable), i%2 == 1, random.IntN(2) == 0, random.IntN(2) == 0, uint16(random.IntN(1500)))
	}
	f.Fuzz(func(t *testing.T, start []byte, receives, merge, eventIndex bool, length uint16) {
		const fence = 0xa5
		all := bytes.Repeat([]byte{fence}, 5*logPage)
		low, high := all[3*logPage:4*logPage:4*logPage], all[logPage:2*logPage:2*logPage]
		clear(low[copy(low, start):])
		clear(high)
		memory, log := Memory{{guestBase, userBase, low}, {guestBase + logPage, 2 * userBase, high}}, make(Log, 4)
		layout := Layout{testSize, userBase, userBase + testAvail, userBase + testUsed, guestBase + testUsed, true}
		ring, err := New(memory, layout, Options{eventIndex, true, log})
		if err != nil {
			t.Fatal(err)
		}

		frame, lowBefore, highBefore := bytes.Repeat([]byte{0xee}, int(length)), slices.Clone(low), slices.Clone(high)
		ring.Begin()
		if _, err := ring.Room(int(length), merge); err != nil {
			return
		}
		for moved := 0; moved <= 2*testSize && err == nil; moved++ {
			if receives {
				err = ring.Put(make([]byte, 12), [][]byte{frame[:length/2], frame[length/2:]}, merge)
			} else {
				_, err = ring.Take(frame)
			}
		}
		if _, err := ring.End(); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(low, lowBefore) && log[0]&(1<<(guestBase/logPage)) == 0 {
			t.Error("the ring's page was written, and is not logged")
		}
		ring.Begin()
		_, _ = ring.AskForKick()

		if !bytes.Equal(high, highBefore) && (!receives || log[0]&(1<<(guestBase/logPage+1)) == 0) {
			t.Error("a page was written that is not logged, or is only for reading")
		}
		for page := 0; page < 5; page += 2 {
			if bytes.Count(all[page*logPage:][:logPage], []byte{fence}) != logPage {
				t.Error("memory beside the guest's was written")
			}
		}
	})
}
