package selftest

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

// expectation is the frames of a burst, which several queues may reorder.
type expectation struct {
	frames   [][]byte
	arrivals []arrival
	missing  map[string]int // the index in frames
}

func expect(burst []probe) *expectation {
	e := &expectation{missing: map[string]int{}}
	for _, p := range burst {
		for _, frame := range p.want {
			e.missing[string(frame)] = len(e.frames)
			e.frames = append(e.frames, frame)
		}
	}
	e.arrivals = make([]arrival, len(e.frames))
	return e
}

func (e *expectation) match(queue int, frame mlx5.Frame) error {
	if frame.Flags&rings.TooLong != 0 {
		return errors.New("the card found a frame too long for buffers that hold it")
	}
	i, ok := e.missing[string(frame.Data)]
	if !ok {
		return e.describeUnexpected(frame.Data)
	}
	delete(e.missing, string(frame.Data))
	e.arrivals[i] = arrival{queue, frame.Flags, frame.Hash}
	return nil
}

// describeUnexpected compares a frame with the wanted one that it most resembles.
func (e *expectation) describeUnexpected(got []byte) error {
	var nearest []byte
	best := -1
	for _, want := range e.frames {
		alike := 0
		for i := range min(len(got), len(want)) {
			if got[i] == want[i] {
				alike++
			}
		}
		if alike > best {
			nearest, best = want, alike
		}
	}
	for i := range min(len(got), len(nearest)) {
		if got[i] != nearest[i] {
			return fmt.Errorf("a frame of %d bytes came back with %#02x at byte %d, not %#02x", len(got), got[i], i, nearest[i])
		}
	}
	if len(got) != len(nearest) {
		return fmt.Errorf("a frame of %d bytes came back with %d", len(nearest), len(got))
	}
	return errors.New("a frame came back twice")
}
