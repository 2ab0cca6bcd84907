package worker

// This file takes the place of hold_unsafe.go in the player. A real sleep would
// leave the caches to other programs, and make the next spell several times as noisy.

var held bool

func sleepForHold() { held = true }

// Held reports whether the worker has wanted to hold since the last call.
func (*Worker) Held() (was bool) {
	was, held = held, false
	return was
}
