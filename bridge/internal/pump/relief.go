package pump

// These methods of a Reader keep a flow in order when another reader is to get it, in
// this process or another. They run on the reader's worker, and none waits.

// Flush sends a batch of what has been read from the TAP, whatever the rate, and reads no
// more. It reports whether nothing is left that could be sent.
func (r *Reader) Flush() (done bool) {
	r.step(true)
	return !r.Backlog.pending() && !r.hasFrameInHand() || r.sender.hardware.broken || r.stopped == tapGone || r.stopped == lobbyBlocks
}

// Abandon counts as lost what Flush has not sent.
func (r *Reader) Abandon() {
	nic := r.queue.NIC
	r.queue.Counters.tx.drops[DropRingReset].Add(uint64(r.ahead.abandon(nic.settings.Load().MTU) + r.pacer.abandon() + r.lobby.abandon()))
	r.reportMemory(nic.port)
}

func (r *Reader) hasFrameInHand() bool { return r.sender.owner == r && r.sender.holding() }

// CaughtUp reports whether it has read all that was in the TAP when it was made, or cannot soon.
func (r *Reader) CaughtUp() bool {
	return r.behind == 0 || r.sender.hardware.broken || r.stopped == tapGone || r.awaitsRate() || r.stopped == lobbyBlocks
}

// Mark is a place in the sequence of a sender's packets.
type Mark uint64

// Mark returns a place behind all that the reader has given to its sender.
func (r *Reader) Mark() Mark {
	s := r.sender
	if r.pending == 0 && !r.hasFrameInHand() {
		return 0
	}
	mark := s.posted + Mark(s.segmenter.Left())
	if s.held {
		mark++
	}
	return mark
}

// Passed reports whether the card has sent all up to a mark, or never will.
func (r *Reader) Passed(mark Mark) bool {
	s := r.sender
	return mark == 0 || !s.settle() || s.posted-Mark(s.hardware.Card.Pending()) >= mark
}
