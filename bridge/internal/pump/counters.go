package pump

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/cpu"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// Drop is a reason for dropping a frame.
type Drop uint8

// The reasons.
const (
	notDropped Drop = iota
	DropTooLong
	DropRunt
	DropRingReset
	DropOwnFrame
	DropTAPDown
	DropTAPError
	DropRateLimit
	DropBadOffload
	DropSpoofed
	DropTagged
	DropLinkLocal
	DropLoop
	DropSpoofedAddress
	DropRouter
	DropDHCPServer
	DropMalformed
	DropPrivate
	DropShed
	DropReturned
	DropNoBuffer
	// Drops is the number of reasons.
	Drops
)

// reasons has each reason's released name, and the directions in which it occurs.
var reasons = [Drops]struct {
	name   string
	rx, tx bool
}{
	DropTooLong:    {"too_long", true, true},
	DropRunt:       {"runt", true, true},
	DropRingReset:  {"ring_reset", true, true},
	DropOwnFrame:   {"own_frame", true, false},
	DropTAPDown:    {"tap_down", true, false},
	DropTAPError:   {"tap_error", true, false},
	DropRateLimit:  {"rate_limit", true, true},
	DropBadOffload: {"bad_offload", false, true},
	DropSpoofed:    {"spoofed_source", false, true},
	DropTagged:     {"tagged", true, true},
	DropLinkLocal:  {"link_local", false, true},
	DropLoop:       {"loop", false, true},

	DropSpoofedAddress: {"spoofed_address", false, true},
	DropRouter:         {"router", false, true},
	DropDHCPServer:     {"dhcp_server", false, true},
	DropMalformed:      {"malformed", false, true},
	DropPrivate:        {"private", true, true},
	DropShed:           {"shed", true, false},
	DropReturned:       {"returned", true, false},
	DropNoBuffer:       {"no_buffer", true, false},
}

// String is empty for a frame that was not dropped.
func (d Drop) String() string { return reasons[d].name }

var dropOfVerdict = [...]Drop{
	offload.Accepted:   notDropped,
	offload.Runt:       DropRunt,
	offload.Oversize:   DropTooLong,
	offload.BadOffload: DropBadOffload,
}

// dropOfWrite says what a write to a TAP means for its frames.
func dropOfWrite(errno syscall.Errno) Drop {
	switch errno {
	case 0:
		return notDropped
	case syscall.EIO:
		return DropTAPDown
	case endpoint.NoBuffer:
		return DropNoBuffer
	case endpoint.BufferTooShort:
		return DropTooLong
	}
	return DropTAPError
}

// tally is what one batch adds to the counters, so that a frame costs no
// atomic operation.
type tally struct {
	frames, bytes        int
	large, largeSegments int
}

// add counts one read or write, which stands for so many frames on the wire.
func (t *tally) add(segments, bytes int) {
	t.frames += segments
	t.bytes += bytes
	if segments > 1 {
		t.large++
		t.largeSegments += segments
	}
}

type directionCounters struct {
	frames, bytes        atomic.Uint64
	large, largeSegments atomic.Uint64
	drops                [Drops]atomic.Uint64
}

// take moves a tally into the counters.
func (c *directionCounters) take(t *tally) {
	c.frames.Add(uint64(t.frames))
	c.bytes.Add(uint64(t.bytes))
	if t.large != 0 {
		c.large.Add(uint64(t.large))
		c.largeSegments.Add(uint64(t.largeSegments))
	}
	*t = tally{}
}

// Counters are those of one queue. Anyone may read them.
type Counters struct {
	rx, tx                                    directionCounters
	SendResets, ReceiveResets, WatchdogResets atomic.Uint64
	// Filtered counts the multicast that did not concern the NIC.
	Filtered atomic.Uint64
	_        cpu.CacheLinePad
}

// AddTo adds the counters to a reading.
func (c *Counters) AddTo(rx, tx *nic.DirectionStats) {
	c.rx.addTo(rx)
	c.tx.addTo(tx)
	for drop, reason := range reasons {
		if reason.rx {
			rx.Drops[reason.name] += c.rx.drops[drop].Load()
		}
		if reason.tx {
			tx.Drops[reason.name] += c.tx.drops[drop].Load()
		}
	}
}

func (c *directionCounters) addTo(t *nic.DirectionStats) {
	t.Frames += c.frames.Load()
	t.Bytes += c.bytes.Load()
	t.LargeFrames += c.large.Load()
	t.LargeSegments += c.largeSegments.Load()
	if t.Drops == nil {
		t.Drops = map[string]uint64{}
	}
}

// Set gives counters that no task uses the values of a reading.
func (c *Counters) Set(rx, tx nic.DirectionStats) {
	c.rx.set(rx)
	c.tx.set(tx)
}

func (c *directionCounters) set(t nic.DirectionStats) {
	c.frames.Store(t.Frames)
	c.bytes.Store(t.Bytes)
	c.large.Store(t.LargeFrames)
	c.largeSegments.Store(t.LargeSegments)
	for drop, reason := range reasons {
		c.drops[drop].Store(t.Drops[reason.name])
	}
}

// Received is the number of frames that went up.
func (c *Counters) Received() uint64 { return c.rx.frames.Load() }

// Dropped is the number of frames dropped for a reason, in both directions.
func (c *Counters) Dropped(drop Drop) uint64 {
	return c.rx.drops[drop].Load() + c.tx.drops[drop].Load()
}
