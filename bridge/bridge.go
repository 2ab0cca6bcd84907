package bridge

import (
	"sync"
	"sync/atomic"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// phase is where a NIC is in its life.
type phase uint8

const (
	// opening: its parts are being made, and no rounds run.
	opening phase = iota
	// joining: it runs beside the process that it takes over from, which is
	// still in charge of the TAP's settings.
	joining
	running
	ended
)

func (p phase) active() bool { return p == joining || p == running }

// Bridge is a running virtual NIC. Its methods are safe for concurrent use.
type Bridge struct {
	// These do not change once it is open. From link on, each owns one side of the NIC.
	group     *Group
	name      string
	log       *eventlog.Log
	endpoint  endpoint.Endpoint
	port      *port
	link      *link
	macs      *macs
	tenant    *tenant
	groups    *groups
	queues    *nicQueues
	addresses *addresses
	counters  *counters
	refusals  *refusals
	frontEnd  *frontEnd

	// These belong to the loop.
	job
	spec       nic.Spec
	phase      phase
	roundRetry retry
	looks      looks
	// fate is what becomes of the TAP when the NIC ends.
	fate endpoint.Fate
	// maxFrame is the longest frame that is accepted.
	maxFrame int
	// announced is the latest of the port's announcements that the NIC has made.
	announced announcement

	// changing is held while a Spec is applied.
	changing sync.Mutex
	// cleared, if set, is the next change of addresses, which has been probed for already.
	cleared *addressChange

	report  atomic.Pointer[report]
	changed pace.Wakeup
	life
}

// Done is closed once the NIC has ended and released everything: after
// [Bridge.Close], when the TAP or its namespace was deleted, or when the
// namespace in which the TAP was adopted has lost its name.
func (b *Bridge) Done() <-chan struct{} { return b.done }

// Changed is ready when [Bridge.Status] may have changed. It serves one receiver.
func (b *Bridge) Changed() <-chan struct{} { return b.changed }

// Stats reads the counters. It disturbs the workers and the control loop only after the card
// has dropped frames, and does not wait long for them.
func (b *Bridge) Stats() Stats {
	port := b.port.drops.read()
	b.refreshCardDrops(port)
	stats := b.counters.read(port, b.queues.pump)
	stats.Workers = b.queues.crews.load()
	return stats
}

// call runs work on the loop, unless the NIC has ended.
func (b *Bridge) call(work func() error) error {
	return b.loop.call(func() error {
		if b.phase == ended {
			return errEnded
		}
		return work()
	})
}
