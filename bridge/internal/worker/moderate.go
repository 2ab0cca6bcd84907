package worker

import "time"

const (
	// holdTime is how long a worker in bulk traffic lets work gather. Linux's mlx5e
	// holds its interrupts back for up to 64 µs (rx_profile in lib/dim/net_dim.c).
	holdTime = 50 * time.Microsecond

	// A spell of work above either limit is bulk traffic.
	bulkFrames = 8
	bulkBytes  = 16 << 10

	// Each spell of bulk earns one credit, and holding back takes holdCredit.
	holdCredit, maxCredit = 16, 32
	// A light spell costs more than bulk earns, so short requests with long replies
	// are never held back. A hold that gathers nothing has only added a wake-up.
	lightCost, vainCost = 2, 8
)

// moderator adapts a worker's wake-ups to its load, as Linux's DIM does a driver's
// interrupts. In bulk traffic the worker sleeps for a fixed time, with no interrupt
// armed and deaf to its TAPs, and then finds several frames at once. Unlike the
// card's own moderation, that covers both directions and needs no firmware command.
type moderator struct {
	spell  Load // moved since the worker last found nothing to do
	held   bool // the spell follows a hold
	credit int
}

// worked takes note of a round that moved something.
func (m *moderator) worked(moved Load) { m.spell = m.spell.Plus(moved) }

// holds takes note of a round that moved nothing, and says whether to sleep for holdTime.
func (m *moderator) holds() bool {
	bulk := m.spell.Frames > bulkFrames || m.spell.Bytes > bulkBytes
	switch {
	case bulk:
		m.credit = min(m.credit+1, maxCredit)
	case m.spell.Frames != 0:
		m.credit = max(m.credit-lightCost, 0)
	case m.held:
		m.credit = max(m.credit-vainCost, 0)
	}
	m.spell, m.held = Load{}, bulk && m.credit >= holdCredit
	return m.held
}
