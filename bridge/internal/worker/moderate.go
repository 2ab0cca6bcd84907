package worker

import "time"

const (
	// holdTime is how long a worker in bulk traffic lets work gather. Linux's mlx5e
	// holds its interrupts back for up to 64 µs (rx_profile in lib/dim/net_dim.c).
	holdTime = 50 * time.Microsecond

	// What a worker moves between two idle rounds is bulk traffic above either limit.
	bulkFrames = 8
	bulkBytes  = 16 << 10

	// A worker that moves endlessFrames without an idle round is in bulk traffic too.
	endlessFrames = 1024

	// Each bulk load earns one credit, and the worker holds once it has creditToHold.
	creditToHold, maxCredit = 16, 32
	// A light load costs more than a bulk one earns, so short requests with long
	// replies are never held back.
	lightLoadPenalty = 2
	// A hold that gathers nothing has only added a wake-up.
	emptyHoldPenalty = 8
)

// moderator adapts a worker's wake-ups to its load, as Linux's DIM does a driver's
// interrupts. In bulk traffic the worker sleeps for a fixed time, with no interrupt
// armed and its TAPs unwatched, and then finds several frames at once. Unlike the
// card's own moderation, that covers both directions and needs no firmware command.
type moderator struct {
	load   Load // moved since the worker last found nothing to do
	held   bool // the load follows a hold
	credit int
}

// worked takes note of a round that moved something.
func (m *moderator) worked(moved Load) { m.load = m.load.Plus(moved) }

func (m *moderator) isBulk() bool { return m.load.Frames > bulkFrames || m.load.Bytes > bulkBytes }

func (m *moderator) isSaturated() bool { return m.load.Frames > endlessFrames }

// isLight reports whether there has been no bulk traffic to speak of lately.
func (m *moderator) isLight() bool { return m.credit == 0 }

// holdsAtOnce is holds after a round that has left no work. In steady bulk traffic that
// spares the round which would find nothing, or the few frames that have come meanwhile.
func (m *moderator) holdsAtOnce() bool { return m.isBulk() && m.credit >= creditToHold && m.holds() }

// holds takes note of a round that moved nothing, and says whether to sleep for holdTime.
func (m *moderator) holds() bool {
	bulk := m.isBulk()
	switch {
	case bulk:
		m.credit = min(m.credit+1, maxCredit)
	case m.load.Frames != 0:
		m.credit = max(m.credit-lightLoadPenalty, 0)
	case m.held:
		m.credit = max(m.credit-emptyHoldPenalty, 0)
	}
	m.load, m.held = Load{}, bulk && m.credit >= creditToHold
	return m.held
}
