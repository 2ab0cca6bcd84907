package pump

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// maxWaiting frames wait, each for at most maxWait, after which its sender asks again anyway.
	maxWaiting = 2048
	maxWait    = time.Second
	// The frames wait in lanes, which take turns.
	lanesPerClass = 16
	lanes         = int(laneClasses) * lanesPerClass
	// A step ends at either limit.
	writesPerStep, membersPerStep = 8, 256
	// The lanes that overflow get one part in stormShare of the worker's time, all together.
	// Whether that is still so is judged after each stormWindow.
	stormShare, stormWindow = 10, 500 * time.Millisecond
)

// laneClass keeps a router's streams apart from its ARP and its DHCP.
type laneClass uint8

const (
	resolutionClass laneClass = iota
	groupClass
	otherClass
	laneClasses
)

// Spreader is the task that writes a multicast frame to many TAPs, a few in each step. So
// a flood takes no more of a worker than any busy NIC does, and the rings are still
// emptied. When too many frames wait, the longest lane sheds them. Writing what is left of
// such a storm is worth little, so that lane is then served slowly.
type Spreader struct {
	scratch *Scratch
	eventFD int
	// parked is set while it waits for its descriptor.
	parked bool

	lanes   [lanes]lane
	waiting int
	// turn is the lane whose first frame is being written.
	turn int
	free *queued
	// storms paces the lanes that overflow. judgedAt is when their window began.
	storms   limiter
	judgedAt time.Duration

	shed shedFrames
}

// lane is a list of frames, the oldest first.
type lane struct {
	first, last *queued
	length      int
	// storm is set while more comes than a whole worker could write. The counts are of this window.
	storm         bool
	written, shed int
}

type queued struct {
	letter
	meant parts
	// next is the first NIC that has not had its turn, and 0 before the first.
	next   serial
	behind *queued
}

func newSpreader(scratch *Scratch) (*Spreader, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make a worker's eventfd: %w", err)
	}
	return &Spreader{scratch: scratch, eventFD: fd, shed: shedFrames{kinds: make(map[shedKind]uint64, 4*kindsPerPrecision)}}, nil
}

// Close is for when its worker has stopped.
func (s *Spreader) Close() { _ = unix.Close(s.eventFD) }

// Signal implements [worker.Task].
func (s *Spreader) Signal() worker.Signal { return worker.Signal{FD: s.eventFD, Edge: true} }

// Wake implements [worker.Task].
func (s *Spreader) Wake() bool { return true }

// Park implements [worker.Task].
func (s *Spreader) Park() time.Duration {
	if s.parked = s.waiting == 0; s.parked {
		return worker.UntilSignal
	}
	if now := clock(); s.nextLane(now) == nil {
		return s.storms.lead(now)
	}
	return 0
}

var laneSeed = maphash.MakeSeed()

// flow is the frames of one sender on a subject. Its hash is another in each process, so
// that nobody can aim at a lane.
type flow struct {
	source  mlx5.MAC
	subject subject
}

func (f flow) hash() uint64 { return maphash.Comparable(laneSeed, f) }

// laneOf gives a sender one lane of each class, whatever it sends to. A NIC is one sender
// with all its MACs.
func (s *Spreader) laneOf(l *letter) *lane {
	sender, class := flow{source: sourceOf(l.frame)}, otherClass
	if l.from != nil {
		sender = flow{subject: subject(l.from.serial)}
	}
	if l.isARP || l.reach == toNeighbours {
		class = resolutionClass
	} else if l.reach == toMembers {
		class = groupClass
	}
	return &s.lanes[int(class)*lanesPerClass+int(sender.hash()%lanesPerClass)]
}

// Idle reports whether no frame is waiting.
func (s *Spreader) Idle() bool { return s.waiting == 0 }

// Holds reports whether a frame of a NIC is waiting, or with nil one from the wire.
func (s *Spreader) Holds(from *NIC) bool {
	for i := 0; s.waiting != 0 && i < lanes; i++ {
		for q := s.lanes[i].first; q != nil; q = q.behind {
			if q.from == from {
				return true
			}
		}
	}
	return false
}

// add takes a copy of a frame.
func (s *Spreader) add(l *letter, t *table, meant parts) {
	own := s.laneOf(l)
	if s.waiting == maxWaiting {
		longest := own
		for i := range s.lanes {
			if s.lanes[i].length > longest.length+1 {
				longest = &s.lanes[i]
			}
		}
		if longest == own {
			s.noteShed(own, l, t.of, meant)
			return
		}
		// Its first frame may be half written.
		victim := longest.first.behind
		s.noteShed(longest, &victim.letter, victim.of, victim.meant)
		s.remove(longest, &longest.first.behind)
	}
	q := s.free
	if q == nil {
		q = new(queued)
	}
	s.free = q.behind
	q.keep(l, t, q.frame)
	q.meant, q.next, q.behind = meant, 0, nil
	if own.length == 0 {
		own.first = q
	} else {
		own.last.behind = q
	}
	own.last, own.length, s.waiting = q, own.length+1, s.waiting+1
	if s.parked {
		s.parked = false
		_, _ = unix.Write(s.eventFD, oneEvent[:]) // 2^64 writes would fill it
	}
}

var oneEvent = [8]byte{1}

// remove takes the first or the second frame out of a lane.
func (s *Spreader) remove(from *lane, link **queued) {
	q := *link
	if *link = q.behind; from.last == q {
		from.last = from.first
	}
	from.length--
	s.waiting--
	q.of, q.from, q.behind, s.free = nil, nil, s.free, q
}

// nextLane returns the one whose turn it is, or nil if all that have frames must rest.
func (s *Spreader) nextLane(now time.Duration) *lane {
	if now-s.judgedAt > stormWindow {
		s.judgedAt = now
		for i := range s.lanes {
			l := &s.lanes[i]
			l.storm, l.written, l.shed = l.storm && l.shed > (stormShare-1)*l.written, 0, 0
		}
	}
	resting := s.storms.lead(now) > 0
	for range lanes {
		if l := &s.lanes[s.turn]; l.length != 0 && (!l.storm || !resting) {
			return l
		}
		s.turn = (s.turn + 1) % lanes
	}
	return nil
}

// Step implements [worker.Task].
func (s *Spreader) Step() (moved worker.Load) {
	if s.waiting == 0 {
		return moved
	}
	now := clock()
	if l := s.nextLane(now); l != nil {
		moved = s.serve(l, now)
	}
	s.shed.settle(now, s.waiting == 0)
	return moved
}

func (s *Spreader) serve(l *lane, now time.Duration) worker.Load {
	for l.length != 0 && l.first.next == 0 && now-l.first.came > maxWait {
		s.noteShed(l, &l.first.letter, l.first.of, l.first.meant)
		s.remove(l, &l.first)
	}
	if l.length == 0 {
		return worker.Load{Frames: 1}
	}
	writes, done := s.writeSome(l.first)
	moved := worker.Load{Frames: max(writes, 1), Bytes: writes * len(l.first.frame)}
	if l.storm {
		s.storms.charge(now, stormShare*(clock()-now))
	}
	if done {
		s.remove(l, &l.first)
		l.written, s.turn = l.written+1, (s.turn+1)%lanes
	}
	return moved
}

// writeSome goes on with a frame. It asks the switch anew, since a TAP may have been closed.
func (s *Spreader) writeSome(q *queued) (writes int, done bool) {
	t := q.of.table.Load()
	if t == nil {
		return 0, true
	}
	t.catchUp(s.scratch)
	from, _ := slices.BinarySearchFunc(t.all, q.next, func(m *Member, next serial) int { return cmp.Compare(m.nic().serial, next) })
	for i, m := range t.all[from:] {
		if writes >= writesPerStep || i == membersPerStep {
			q.next = m.nic().serial
			return writes, false
		}
		if m.gets(m.Interest.asOf(q.table), &q.topic, q.from, q.meant) {
			writes += s.scratch.pass(m.queue(q.index), m.VLAN, &q.passing)
		}
	}
	return writes, true
}

func (s *Spreader) noteShed(from *lane, l *letter, of *Switch, meant parts) {
	// A stream that its members have joined is no storm, and keeps a fair share.
	from.shed, from.storm = from.shed+1, from.storm || l.reach != toMembers || meant&concerned == 0
	s.shed.note(l, of, meant)
}
