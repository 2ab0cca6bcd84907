package mlx5

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestArenaNeverHandsOutWhatIsInFlight(t *testing.T) {
	const capacity = 512 // small, so that it is often exactly full
	type sent struct {
		data []byte
		head mark
	}
	rapid.Check(t, func(t *rapid.T) {
		a := arena{memory: make([]byte, capacity)}
		var inFlight []sent
		var unsent []byte // the rest of the latest reservation
		t.Repeat(map[string]func(*rapid.T){
			"reserve": func(t *rapid.T) {
				size := rapid.IntRange(1, capacity/2).Draw(t, "size")
				unsent = a.reserve(size)
				if unsent == nil {
					if len(inFlight) == 0 {
						t.Fatalf("an empty arena has no room for %d", size)
					}
					return
				}
				start := offsetIn(a.memory, unsent)
				if len(unsent) != size || cap(unsent) != size || start%64 != 0 {
					t.Fatalf("asked for %d, got %d of %d at %d", size, len(unsent), cap(unsent), start)
				}
				for _, s := range inFlight {
					if at := offsetIn(a.memory, s.data); start < at+uint64(len(s.data)) && at < start+uint64(size) {
						t.Fatalf("%d bytes at %d overlap the %d in flight at %d", size, start, len(s.data), at)
					}
				}
			},
			"send": func(t *rapid.T) {
				for range rapid.IntRange(1, 3).Draw(t, "packets") {
					if len(unsent) == 0 {
						return
					}
					end := rapid.IntRange(1, len(unsent)).Draw(t, "end")
					data := unsent[rapid.IntRange(0, end-1).Draw(t, "start"):end]
					a.commit(data)
					inFlight, unsent = append(inFlight, sent{data, a.head}), unsent[end:]
				}
			},
			"send from elsewhere": func(t *rapid.T) {
				before := a.head
				a.commit(make([]byte, 60))
				a.commit(nil)
				if a.head != before {
					t.Fatalf("the head moved from %d to %d", before, a.head)
				}
			},
			"complete": func(t *rapid.T) {
				n := rapid.IntRange(0, len(inFlight)).Draw(t, "packets")
				if n != 0 {
					a.release(inFlight[n-1].head)
					inFlight = slices.Delete(inFlight, 0, n)
				}
			},
		})
	})
}

func TestArenaUsesUpOnlyWhatIsSent(t *testing.T) {
	a := arena{memory: make([]byte, 4096)}
	frames := 0
	for buffer := a.reserve(1024); buffer != nil; buffer = a.reserve(1024) {
		a.commit(buffer[:60])
		frames++
	}
	if want := (4096-1024)/64 + 1; frames != want {
		t.Errorf("%d short frames fit, want %d", frames, want)
	}
}

func TestArenaIgnoresTheMarkOfABatchFromBeforeItStartedOver(t *testing.T) {
	a := arena{memory: make([]byte, 4096)}
	a.commit(a.reserve(100))
	old := a.head
	a.release(old)
	a.commit(a.reserve(2048))
	a.release(old)
	if a.reserve(2048) == nil {
		t.Error("half of the arena is lost")
	}
}
