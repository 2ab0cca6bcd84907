package pump

import (
	"maps"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

// The card counts the frames that a NIC's rules take, and a ring those that it has got by
// them. The difference was dropped for want of room, or still waits in the ring.

// lingerTime is how long a MAC's frames may still be in a ring after its rule has gone.
const lingerTime = time.Second

// MACSet never changes once a worker may see it.
type MACSet struct {
	macs map[mlx5.MAC]bool
	// former has those that have left it lately, and when.
	former map[mlx5.MAC]time.Duration
}

// With returns the set of some MACs, which is s if that has just those.
func (s *MACSet) With(macs []mlx5.MAC) *MACSet {
	fresh := &MACSet{map[mlx5.MAC]bool{}, map[mlx5.MAC]time.Duration{}}
	for _, mac := range macs {
		fresh.macs[mac] = true
	}
	if s == nil {
		return fresh
	} else if maps.Equal(s.macs, fresh.macs) {
		return s
	}
	maps.Copy(fresh.former, s.former)
	maps.DeleteFunc(fresh.former, func(mac mlx5.MAC, _ time.Duration) bool { return !s.has(mac) })
	for mac := range s.macs {
		fresh.former[mac] = clock()
	}
	return fresh
}

func (s *MACSet) has(mac mlx5.MAC) bool {
	if s.macs[mac] {
		return true
	}
	left, was := s.former[mac]
	return was && clock()-left < lingerTime
}

// wasTaken reports whether a frame has come by a rule that takes. In doubt it says so, since
// the frame would otherwise count as dropped.
func (s *Settings) wasTaken(frame []byte) bool {
	return len(frame) < ethernetHeader || !isMulticast(frame) && (s.Claimed == nil || destinationOf(frame) == s.MAC || s.Claimed.has(destinationOf(frame)))
}

// Intake is how many frames a NIC's ring has got by rules that take. Anyone may read it.
func (r *Ring) Intake() uint64 { return r.intake.Load() }

// Unread is the most frames that may have come before the call, and not be in the intake after
// it. It takes one step to find out, and runs on the ring's worker.
func (r *Ring) Unread() uint64 {
	if r.held != nil {
		return uint64(r.capacity + len(r.held.frames))
	}
	r.emptied = false
	if r.Step(); r.emptied {
		return 0
	}
	return uint64(r.capacity)
}
