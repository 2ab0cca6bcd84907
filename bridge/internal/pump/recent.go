package pump

import "iter"

// These bound what a NIC can make up for: 50 ms of a stream of 80 Mbit/s.
const (
	recentFrames = 512
	recentBytes  = 512 << 10
)

// recent keeps the latest frames to IP groups that a worker has seen. The kernel tells of
// a join some milliseconds after it, and the NIC then gets those that it has missed.
type recent struct {
	// kept and memory are circles. next and used run freely.
	kept       []keptFrame
	memory     []byte
	next, used int
	// caughtUp is the latest table for which the frames were gone through.
	caughtUp *table
}

type keptFrame struct {
	letter
	// start is where its bytes are, in terms of used.
	start int
	// seenUnder is the latest table for which it was gone through.
	seenUnder generation
	// withheldBy is set for a frame of a NIC's own ring.
	withheldBy *inbound
}

func newRecent() recent {
	return recent{kept: make([]keptFrame, recentFrames), memory: make([]byte, recentBytes)}
}

func (r *recent) keep(l *letter, t *table, withheldBy *inbound) {
	if left := recentBytes - r.used%recentBytes; left < len(l.frame) {
		r.used += left
	}
	k := &r.kept[r.next%recentFrames]
	k.keep(l, t, r.memory[r.used%recentBytes:])
	k.start, k.seenUnder, k.withheldBy = r.used, k.table, withheldBy
	r.next, r.used = r.next+1, r.used+len(l.frame)
}

// oldestFirst goes through all the frames that have not been overwritten.
func (r *recent) oldestFirst() iter.Seq[*keptFrame] {
	return func(yield func(*keptFrame) bool) {
		for i := max(r.next-recentFrames, 0); i < r.next; i++ {
			if k := &r.kept[i%recentFrames]; r.used-k.start <= recentBytes && !yield(k) {
				return
			}
		}
	}
}

// unseenUnder goes once through the frames of a switch that came before a table.
func (r *recent) unseenUnder(t *table) iter.Seq[*letter] {
	return func(yield func(*letter) bool) {
		if r.caughtUp == t {
			return
		}
		r.caughtUp = t
		for k := range r.oldestFirst() {
			if k.of != t.of || k.seenUnder >= t.generation {
				continue
			}
			if k.seenUnder = t.generation; !yield(&k.letter) {
				return
			}
		}
	}
}
