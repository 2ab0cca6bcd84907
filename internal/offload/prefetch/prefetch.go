// Package prefetch asks the processor for memory ahead of its use. What a card
// has just written is in none of this core's caches, and a load would wait for
// it. Go has no such instruction of its own.
package prefetch

// Start fetches the first two cache lines of b, which hold a frame's headers.
// It never faults, even where b is shorter.
func Start(b []byte) {
	if len(b) != 0 {
		twoLines(&b[0])
	}
}

// Rest fetches what Start leaves of b, into the second-level cache. The kernel copies a
// merged frame piece by piece, and would wait for memory anew at the start of each.
func Rest(b []byte) {
	const started = 128
	if len(b) > started {
		allLines(&b[started], len(b)-started)
	}
}
