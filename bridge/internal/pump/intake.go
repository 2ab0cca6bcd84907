package pump

import (
	"slices"

	"github.com/rdmatap/rdmatap/mlx5"
)

// The card counts the frames that a NIC's rules take, and a ring those that it has got by
// them. The difference was dropped for want of room, or still waits in the ring.

// MACSet never changes once a worker may see it.
type MACSet struct {
	// former are those of the set before, whose frames may still be in a ring.
	macs, former map[mlx5.MAC]bool
}

// With returns the set of some MACs, which is s if that has just those.
func (s *MACSet) With(macs []mlx5.MAC) *MACSet {
	if s != nil && len(macs) == len(s.macs) && !slices.ContainsFunc(macs, func(mac mlx5.MAC) bool { return !s.macs[mac] }) {
		return s
	}
	fresh := &MACSet{macs: make(map[mlx5.MAC]bool, len(macs))}
	for _, mac := range macs {
		fresh.macs[mac] = true
	}
	if s != nil {
		fresh.former = s.macs
	}
	return fresh
}

// wasTaken reports whether a frame has come by a rule that takes. In doubt it says so, since
// the frame would otherwise count as dropped.
func (s *Settings) wasTaken(frame []byte) bool {
	if len(frame) < ethernetHeader {
		return true
	}
	to := destinationOf(frame)
	return to == s.MAC || !isMulticast(frame) && (s.Claimed == nil || s.Claimed.macs[to] || s.Claimed.former[to])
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
