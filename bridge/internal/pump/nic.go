package pump

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Settings is what the data path needs to know of a NIC. The control loop
// replaces it whole, and a task reads it once for each batch.
type Settings struct {
	MAC mlx5.MAC
	// Guard is nil unless the TAP is a tenant's. With FollowsMACs, a frame from a MAC that
	// it does not know waits until the loop has looked at the TAP.
	Guard       *guard.Rules
	FollowsMACs bool
	Private     bool
	Interest    *Interest
	// Looped is set while the TAP is in one bridge with its parent.
	Looped bool
	VLAN   uint16
	// MTU is the parent's, since the kernel keeps to a TAP's own. For a guest it is the NIC's.
	MTU      int
	MaxFrame int
	// FCSLength is the part of MaxFrame that is for a kept FCS, which a sibling's frames lack.
	FCSLength int
	// Offload lets frames go up with a checksum that is vouched for or unfinished.
	Offload bool
	// Finishes has all that is sent segmented and checksummed in software. A guest cannot be told to do that itself.
	Finishes bool
	Merging  offload.Merging
	// Tunnels is nil if the TAP takes no merged frames in a tunnel.
	Tunnels TunnelFinder
	// RateIn and RateOut are 0 for no limit.
	RateIn, RateOut Rate
	// Speakers is nil for a TAP without extra MACs.
	Speakers *Speakers
	// Claimed has the NIC's MACs, once it has been about to get others' unicast too. Until then it is nil.
	Claimed *MACSet
}

// TunnelFinder knows the tunnels behind a TAP. tap.Device has the contract of each method.
type TunnelFinder interface {
	Tunnels() *offload.Tunnels
	LookForTunnels()
}

// lookForTunnels is for when a frame could have been merged, had its tunnel been known.
func (s *Settings) lookForTunnels() {
	if s.Tunnels != nil {
		s.Tunnels.LookForTunnels()
	}
}

// Queue is one of a NIC's queues: where its frames go, and where they are counted.
type Queue struct {
	NIC   *NIC
	Index int
	TAP   TAP
	// Rings is the same as TAP for a guest, and otherwise nil.
	Rings    endpoint.Rings
	Counters *Counters
}

// NIC is the data path's state of one virtual NIC. It outlives every set of rings.
type NIC struct {
	Looks    Looks
	Refusals Refusals
	Bindings Bindings

	log      *eventlog.Log
	serial   serial
	port     *Switch
	settings atomic.Pointer[Settings]
	tracer   atomic.Pointer[tracer]
	in, out  limiter
	// express and discards ration the frames that go ahead of the rate out, and those dropped to make room.
	express, discards limiter
	// These are set once the kernel has rejected a merged frame of that protocol.
	noMergedTCP, noMergedUDP, noMergedTunnels atomic.Bool
	// bigFramesFrom is when frames may be merged beyond 64 KiB again, on the limiters' clock.
	bigFramesFrom atomic.Int64
}

// serial orders NICs by their age, from 1 on.
type serial uint64

var lastSerial atomic.Uint64

// NewNIC returns a NIC of a port. It must be configured before a task uses it. wake is [Looks.Wake].
func NewNIC(log *eventlog.Log, port *Switch, wake func()) *NIC {
	return &NIC{Looks: Looks{Wake: wake}, log: log, serial: serial(lastSerial.Add(1)), port: port}
}

// Configure replaces the settings.
func (n *NIC) Configure(s Settings) {
	old := n.settings.Load()
	if old != nil && *old == s {
		return
	}
	n.settings.Store(&s)
	// What was owed at one rate says nothing at another.
	if old != nil && old.RateIn != s.RateIn {
		n.in.reset()
	}
	if old != nil && old.RateOut != s.RateOut {
		n.out.reset()
		n.express.reset()
	}
}

// LimitsReceiving reports whether a rate limit may leave received frames for the card to drop.
func (n *NIC) LimitsReceiving() bool { return n.settings.Load().RateIn != 0 }

// Merging says which protocols are merged now.
func (n *NIC) Merging() offload.Merging { return n.merging(n.settings.Load()) }

func (n *NIC) merging(s *Settings) offload.Merging {
	merging := s.Merging
	merging.TCP = merging.TCP && !n.noMergedTCP.Load()
	merging.UDP = merging.UDP && !n.noMergedUDP.Load()
	if merging.IsBig() && int64(clock()) < n.bigFramesFrom.Load() {
		merging.MaxSizeIPv4 = offload.UsualMaxSize
	}
	if s.Tunnels != nil && !n.noMergedTunnels.Load() {
		merging.Tunnels = s.Tunnels.Tunnels()
	}
	return merging
}

// pauseBigFrames is for when the TAP has refused one. It needs pages of a higher order for
// those, which fragmented memory lacks, and which it does not ask for before Linux 6.6 (tun_alloc_skb).
func (n *NIC) pauseBigFrames() { n.bigFramesFrom.Store(int64(clock() + time.Second)) }

var errMergedRejected = errors.New("the kernel rejects merged frames")

// stopMerging ends the merging of one protocol for good.
func (n *NIC) stopMerging(kind offload.GSOType) {
	stopped, protocol := &n.noMergedTCP, "TCP"
	if kind == offload.GSOUDPL4 {
		stopped, protocol = &n.noMergedUDP, "UDP"
	} else if kind.InTunnel() {
		stopped, protocol = &n.noMergedTunnels, "TCP in tunnels"
	}
	if !stopped.Swap(true) {
		n.log.Failure("no longer merging "+protocol, errMergedRejected)
	}
}

// refuses says why a received frame does not go up, whatever the rate.
func (s *Settings) refuses(frame []byte) Drop {
	switch {
	case len(frame) > s.MaxFrame:
		return DropTooLong
	case len(frame) < ethernetHeader:
		return DropRunt
	case sourceOf(frame) == s.MAC:
		return DropOwnFrame
	}
	return notDropped
}

// noteReceived takes a frame that has not been refused.
func (s *Settings) noteReceived(frame []byte) {
	if s.Speakers != nil && isMulticast(frame) {
		s.Speakers.Heard(sourceOf(frame))
	}
}
