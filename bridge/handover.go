package bridge

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/rdmatap/rdmatap/bridge/internal/loop"
)

// Handover lets another process take over a running bridge's TAP without losing
// a frame:
//
//  1. The old process calls [Bridge.Offer], and sends the result to the new one.
//  2. The new one opens a bridge with [Config.From]. Both now move frames, and
//     a received frame may arrive twice. Closing the new bridge undoes this.
//  3. The old one calls [Bridge.Retire], and sends its counters.
//  4. The new one calls [Bridge.Commit].
type Handover struct {
	// State can be read by this and every later release.
	State []byte
	// Files are the TAP's queues. Whoever has a Handover closes them.
	Files []*os.File
}

// handoverVersion changes only if a field changes its meaning. New fields need no new version.
const handoverVersion = 1

type handoverState struct {
	Version int         `json:"version"`
	NIC     loop.Record `json:"nic"`
	Stats   Stats       `json:"stats"`
}

func (h *Handover) read() (*handoverState, error) {
	state := new(handoverState)
	if err := json.Unmarshal(h.State, state); err != nil {
		return nil, fmt.Errorf("read the hand-over record: %w", err)
	}
	if state.Version != handoverVersion {
		return nil, fmt.Errorf("the hand-over record has version %d, and this release reads version %d: stop the old process first", state.Version, handoverVersion)
	}
	state.NIC.Files = h.Files
	return state, nil
}

// Offer describes the bridge for one that is to take over. The bridge goes on as before.
func (b *Bridge) Offer() (*Handover, error) {
	stats := b.Stats()
	record, err := b.nic.Offer()
	if err != nil {
		return nil, err
	}
	state, err := json.Marshal(handoverState{Version: handoverVersion, NIC: record, Stats: stats})
	if err != nil {
		for _, file := range record.Files {
			_ = file.Close()
		}
		return nil, fmt.Errorf("write the hand-over record: %w", err)
	}
	return &Handover{State: state, Files: record.Files}, nil
}

// Retire ends a bridge whose successor runs. It removes its rules, delivers and
// sends all that its rings hold, and leaves the TAP as it is. It returns the
// final counters, also beside an error.
func (b *Bridge) Retire() (Stats, error) {
	err := b.nic.Retire()
	return b.Stats(), err
}

// Commit puts a bridge that was opened with [Config.From] in charge of its TAP,
// and applies the settings that had to wait: MAC, MTU, addresses, offloads and
// persistence. It runs on even after an error. Its counters go on from final,
// or from those of the offer if final is nil, as when the old process has died.
func (b *Bridge) Commit(final *Stats) error {
	if final != nil {
		b.nic.Carry(final.internal())
	}
	return b.nic.Commit()
}
