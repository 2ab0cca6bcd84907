package bridge

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// portDrops reads a port's count of frames that found no receive buffer.
type portDrops struct {
	card card.Card
	// warned is the count at the last warning. Only the loop uses it.
	warned uint64

	mu       sync.Mutex
	location mlx5.Location
}

func (d *portDrops) follow(location mlx5.Location) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.location = location
}

func (d *portDrops) read() nic.PortStats {
	d.mu.Lock()
	location := d.location
	d.mu.Unlock()
	count, err := d.card.OutOfBuffer(location)
	return nic.PortStats{Parent: location.Interface, OutOfBuffer: count, OutOfBufferUnknown: err != nil}
}

// cardDrops is what the card has dropped of one NIC's frames, by its flow counters. The
// loop writes it, and anyone may read it.
type cardDrops struct {
	outOfBuffer, tapDown atomic.Uint64
	// uncounted is set if the NIC's rules have no counter, and dropping while one of them drops.
	uncounted, dropping atomic.Bool
	// exactAt, unless nil, is the port's count as of which outOfBuffer lacks nothing.
	exactAt atomic.Pointer[uint64]
}

// mayLag is false if asking the card would tell nothing new.
func (d *cardDrops) mayLag(port nic.PortStats) bool {
	exactAt := d.exactAt.Load()
	return d.dropping.Load() || exactAt == nil || !d.uncounted.Load() && (port.OutOfBufferUnknown || *exactAt != port.OutOfBuffer)
}

// dropAccount is the part of a NIC's cardDrops that one set of rings has caused.
type dropAccount struct {
	total                *cardDrops
	outOfBuffer, tapDown uint64
}

// countDrops asks the card, and reports whether the account is then complete. unread returns
// the most frames that a ring may have and not have counted.
func (s *queueSet) countDrops(unread func(ring int) uint64) (complete bool) {
	a := s.drops
	if a == nil {
		return true
	}
	before := s.intake()
	counts, err := s.Counts() // also with an error, these are the latest
	raise := func(own *uint64, total *atomic.Uint64, to uint64) {
		total.Add(max(to, *own) - *own)
		*own = max(to, *own)
	}
	raise(&a.tapDown, &a.total.tapDown, counts.Dropped)
	if s.Features().Uncounted {
		return true
	}
	var waiting uint64
	if counts.Taken > s.intake()+a.outOfBuffer { // only then are the workers disturbed
		for i := range s.rings {
			waiting += unread(i)
		}
		raise(&a.outOfBuffer, &a.total.outOfBuffer, counts.Taken-min(counts.Taken, s.intake()+waiting))
	}
	// Frames that have come since the card was asked hide as many drops.
	return err == nil && waiting == 0 && s.intake() == before
}

func (s *queueSet) intake() (frames uint64) {
	for _, ring := range s.rings {
		frames += ring.Intake()
	}
	return frames
}

// statsPatience is how long a reading of the counters waits for the loop.
const statsPatience = 250 * time.Millisecond

// refreshCardDrops has the loop count the NIC's drops, if the port has had any since the last time.
func (b *Bridge) refreshCardDrops(port nic.PortStats) {
	drops := &b.counters.card
	if !drops.mayLag(port) {
		return
	}
	b.loop.callWithin(statsPatience, func() {
		set, exactAt := b.queues.set, &port.OutOfBuffer
		if set != nil && (!set.running || !set.countDrops(set.unread)) {
			exactAt = nil
		}
		drops.exactAt.Store(exactAt)
	})
}

func (s *queueSet) unread(ring int) (frames uint64) {
	s.thread(ring).Do(func() { frames = s.rings[ring].Unread() })
	return frames
}
