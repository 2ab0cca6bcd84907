package daemon

import (
	"os"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// A hand-over is these messages, after the new process has sent its request:
//
//	old: process, and a nic for each NIC
//	new: joined, once it has queues for all
//	     the frames pass from old to new
//	new: ready
//	old: retired, with the last counters
//	new: committed
//	old: done
//
// Frames pass one NIC at a time, and the common multicast last:
//
//	giver: move
//	taker: standing-by
//	giver: yielded, and then the next move, or moved
//
// A side that is not stuck sends progress each second.
//
// Either side may send an error in place of its next message, and then the old one
// goes on. If the new one has frames, it first says back, to which the old one answers
// joined, and they pass back. The old one hangs up without a word only by dying, and
// then the new one goes on.
type step string

const (
	stepProcess    step = "process"
	stepNIC        step = "nic"
	stepProgress   step = "progress"
	stepJoined     step = "joined"
	stepMove       step = "move"
	stepStandingBy step = "standing-by"
	stepYielded    step = "yielded"
	stepMoved      step = "moved"
	stepBack       step = "back"
	stepReady      step = "ready"
	stepRetired    step = "retired"
	stepCommitted  step = "committed"
	stepDone       step = "done"
)

// handOverVersion changes only if a message or a field changes its meaning. A
// release must take over from the one before it.
const handOverVersion = 1

type message struct {
	// Reply has the error, in the form in which any release refuses a request.
	control.Reply
	Step step `json:"step,omitempty"`
	// Files is how many open files come with the message.
	Files   int                      `json:"files,omitempty"`
	Process processOffer             `json:"process,omitzero"`
	NIC     nicOffer                 `json:"nic,omitzero"`
	Final   map[string]*engine.Final `json:"final,omitempty"`
	// Workers comes with retired, as Final does.
	Workers []nic.WorkerStats `json:"workers,omitempty"`
	// Changed comes with ready. It has the settings of the NICs to which the commit will give other ones.
	Changed map[string]*nic.Spec `json:"changed,omitempty"`
	// Share comes with move. It counts the NICs in the order of their offers, and then the multicast.
	Share shareIndex `json:"share,omitempty"`
	// News comes with move and yielded.
	News engine.News `json:"news,omitempty"`

	files []*os.File
}

// processOffer comes with the lock, the control socket and any metrics socket.
type processOffer struct {
	Version  int           `json:"version"`
	NICs     int           `json:"nics"`
	Metrics  string        `json:"metrics,omitempty"`
	Watchdog time.Duration `json:"watchdog_ns,omitempty"`
	// The last release leaves these out: see lastrelease.go.
	PassesFrames bool              `json:"passes_frames,omitempty"`
	Flags        *flags            `json:"flags,omitempty"`
	Workers      []nic.WorkerStats `json:"workers,omitempty"`
}

// nicOffer comes with the files of the NIC's TAP.
type nicOffer struct {
	Name    string       `json:"name"`
	Record  store.Record `json:"record"`
	Resumed bool         `json:"resumed,omitempty"`
	// State is the engine's, and has a version of its own.
	State []byte `json:"state"`

	files []*os.File
}

// transfer is an offer, and the NIC that this process runs or has run on its TAP, if any.
type transfer struct {
	nicOffer
	nic       *runningNIC
	committed bool
}
