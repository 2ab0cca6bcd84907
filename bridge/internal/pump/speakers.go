package pump

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// echoTime is how long after the TAP has sent from a MAC a frame from that MAC may be
	// its own, back through a bond's other port or through old queues.
	echoTime = 500 * time.Millisecond
	// Another machine keeps a MAC for missedBeats of its own pace, as VRRP reckons, and
	// for shortestHold at least. VRRP's slowest pace is longestBeat.
	missedBeats  = 3
	shortestHold = 3500 * time.Millisecond
	longestBeat  = 255 * time.Second
)

// Speakers learns, as a switch does, on which side each of a TAP's extra MACs is. A VRRP
// backup has the master's MAC too, and must not draw the host's frames for it. Only
// multicast is looked at, which every such protocol sends. A nil Speakers has no MACs.
type Speakers struct {
	// byMAC never changes, since the workers read it.
	byMAC map[mlx5.MAC]*speaker
	moved func()
}

// speaker has its times on the limiters' clock, with 0 for never.
type speaker struct {
	sent, heard, beat atomic.Int64
	elsewhere         atomic.Bool
}

// For returns Speakers for other MACs, with what s has learned of them. moved is
// called when one changes sides, by a worker.
func (s *Speakers) For(macs []mlx5.MAC, moved func()) *Speakers {
	if len(macs) == 0 {
		return nil
	}
	fresh, same := &Speakers{byMAC: map[mlx5.MAC]*speaker{}, moved: moved}, s != nil
	for _, mac := range macs {
		if fresh.byMAC[mac] = s.of(mac); fresh.byMAC[mac] == nil {
			fresh.byMAC[mac], same = new(speaker), false
		}
	}
	if same && len(fresh.byMAC) == len(s.byMAC) {
		return s
	}
	return fresh
}

func (s *Speakers) of(mac mlx5.MAC) *speaker {
	if s == nil {
		return nil
	}
	return s.byMAC[mac]
}

// Heard notes that another machine has sent from a MAC.
func (s *Speakers) Heard(mac mlx5.MAC) {
	sp := s.of(mac)
	if sp == nil {
		return
	}
	now := clock()
	if sent := sp.sent.Load(); sent != 0 && now-time.Duration(sent) < echoTime {
		return
	}
	// A burst of announcements says nothing of the pace.
	if last := time.Duration(sp.heard.Swap(int64(now))); last != 0 && now-last > echoTime && now-last <= longestBeat {
		sp.beat.Store(int64(now - last))
	}
	if !sp.elsewhere.Swap(true) {
		s.moved()
	}
}

// sent notes a frame that the TAP has sent.
func (s *Speakers) sent(frame []byte) {
	sp := s.byMAC[sourceOf(frame)]
	if sp == nil || !isMulticast(frame) && !sp.elsewhere.Load() {
		return
	}
	sp.sent.Store(int64(clock()))
	if sp.elsewhere.Swap(false) {
		s.moved()
	}
}

// Elsewhere returns, sorted, the MACs that another machine has used last, and lately.
func (s *Speakers) Elsewhere() (macs []mlx5.MAC) {
	if s == nil {
		return nil
	}
	for mac, sp := range s.byMAC {
		if !sp.elsewhere.Load() {
			continue
		}
		if clock()-time.Duration(sp.heard.Load()) > max(shortestHold, missedBeats*time.Duration(sp.beat.Load())) {
			sp.elsewhere.Store(false)
		} else {
			macs = append(macs, mac)
		}
	}
	slices.SortFunc(macs, func(a, b mlx5.MAC) int { return slices.Compare(a[:], b[:]) })
	return macs
}
