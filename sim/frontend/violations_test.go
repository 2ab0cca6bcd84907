package frontend

import (
	"bytes"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func guest(t *testing.T, c Config) *Device {
	d, err := New(c)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func expectViolation(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, ErrViolation) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a violation with %q", err, text)
	}
}

// use plays a back end that gives a chain back.
func use(q *Queue, head, written uint32) {
	index := q.UsedIndex()
	le.PutUint64(q.Used.Bytes[q.usedEntryAt(index):], uint64(head)|uint64(written)<<32)
	fieldAt(q.Used.Bytes, indexAt).store(index + 1)
}

func TestNoticesABadFrame(t *testing.T) {
	const size, room = 4, 100
	type entry struct{ head, written uint32 }
	one, two := Header{NumBuffers: 1}, Header{NumBuffers: 2}
	for want, test := range map[string]struct {
		features Features
		header   Header
		overrun  bool
		used     []entry
	}{
		"used index went":       {Linux, one, false, make([]entry, size+1)},
		"used 4, which":         {Linux, one, false, []entry{{size, 80}}},
		"used 0, which":         {Linux, two, false, []entry{{0, room}, {0, 80}}},
		"wrote 101 bytes":       {Linux, one, false, []entry{{0, room + 1}}},
		"when 0 was next":       {Linux | InOrder, one, false, []entry{{1, 80}}},
		"past the end":          {Linux, one, true, []entry{{0, 80}}},
		"first buffer has 0":    {Linux, one, false, []entry{{0, 0}}},
		"a frame has 1 bytes":   {Linux, one, false, []entry{{0, 13}}},
		"num_buffers is 0, and": {Linux, Header{}, false, []entry{{0, 80}}},
		"and 1 are used":        {Linux, two, false, []entry{{0, room}}},
		"without mergeable":     {Basic, Header{}, false, []entry{{0, 80}}},
		"after 99 bytes":        {Linux, two, false, []entry{{0, room - 1}, {1, 80}}},
		"a flag that":           {Basic, Header{Flags: DataValid, NumBuffers: 1}, false, []entry{{0, 80}}},
		"checksum outside":      {Linux, Header{Flags: NeedsChecksum, ChecksumStart: 67, NumBuffers: 1}, false, []entry{{0, 80}}},
		"kind of large frame":   {Linux, Header{GSO: GSOTCP4 | GSOECN, NumBuffers: 1}, false, []entry{{0, 80}}},
		"without NEEDS_CSUM":    {Linux, Header{GSO: GSOTCP6, SegmentSize: 8, NumBuffers: 1}, false, []entry{{0, 80}}},
	} {
		t.Run(want, func(t *testing.T) {
			d := guest(t, Config{Features: test.features, RingSize: size, Buffers: Buffers{Bytes: room}})
			q, header := d.Pairs[0].In, test.header.raw()
			first := q.Table().Get(0).Address
			check(t, d.Memory.Write(first, header[:]))
			if test.overrun {
				check(t, d.Memory.Write(first+room, []byte{0}))
			}
			for _, e := range test.used {
				use(&q.Queue, e.head, e.written)
			}
			_, err := q.Receive(0)
			expectViolation(t, err, want)
		})
	}
}

func TestNoticesAMissingCall(t *testing.T) {
	q := guest(t, Config{Features: Linux}).Pairs[0].In
	use(&q.Queue, 0, 0)
	expectViolation(t, q.awaitCall(time.Now(), 0), "did not call")
	check(t, q.Call.Signal())
	check(t, q.awaitCall(time.Now(), 0))
}

func TestKicksOnlyOnRequest(t *testing.T) {
	for _, features := range []Features{Basic, Basic | EventIndex} {
		q := guest(t, Config{Features: features, FirstIndex: 65535}).Pairs[0].Out
		q.availableEvent().store(0)
		for i, want := range []uint64{0, 1, 0} {
			fieldAt(q.Used.Bytes, flagsAt).store(uint16(1 - want))
			check(t, q.Send(Header{}, make([]byte, 60), Layout{}))
			if kicks, err := q.Kick.Take(); kicks != want {
				t.Errorf("features %#x, frame %d: got %d kicks (%v), want %d", features, i, kicks, err, want)
			}
		}
	}
}

func TestNoticesABadReply(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := Listen(path)
	check(t, err)
	defer listener.Close()
	const reply = FlagVersion | FlagReply
	for want, m := range map[string]Message{
		"with SET_OWNER": {SetOwner, reply, Words(0), nil},
		"flags 0xd":      {GetFeatures, reply | FlagNeedReply, Words(0), nil},
		"has 16 bytes":   {GetFeatures, reply, Words(0, 0), nil},
		"a descriptor":   {GetFeatures, reply, Words(0), []int{0}},
	} {
		front, err := Dial(path)
		check(t, err)
		back, err := listener.Accept(patience)
		check(t, err)
		check(t, back.Send(m))
		expectViolation(t, front.Sync(), want)
		check(t, errors.Join(front.Close(), back.Close()))
	}
}

func TestHeaderLayout(t *testing.T) {
	header := Header{NeedsChecksum, GSOTCP6, 0x0102, 0x0304, 0x0506, 0x0708, 0x090a}
	raw := rawHeader{1, 4, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9}
	if header.raw() != raw || raw.parse() != header {
		t.Errorf("got %x and %+v", header.raw(), raw.parse())
	}
}

func TestTruncationSparesThisProcess(t *testing.T) {
	const size = 1 << 20
	var memory Memory
	defer memory.Close()
	low, err := memory.Add(Placement{Size: size})
	check(t, err)
	high, err := memory.Add(Placement{Guest: low.End(), Size: size})
	check(t, err)
	check(t, memory.Write(low.End()-2, []byte{1, 2, 3, 4}))
	check(t, high.Truncate(0))
	if got, err := memory.Read(low.End()-2, 4); !bytes.Equal(got, []byte{1, 2, 0, 0}) {
		t.Errorf("got %v (%v), want the low half only", got, err)
	}
}
