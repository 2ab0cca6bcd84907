// Package pump moves frames between the queues of a card and of TAPs. A [Ring]
// carries them in, a [Reader] carries them out through a [Sender], and a [Switch]
// passes them among the NICs of one port. Rings and readers are tasks of package
// worker: each step moves one bounded batch, without allocating, locking or logging.
package pump

import (
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// The two kinds of queue between which frames move.
type (
	Card = card.Queue
	TAP  = endpoint.Queue
)

const (
	// maxReceiveBatch lets several flows each fill a merged frame of 45 segments.
	// A whole batch and its headers must fit one write.
	maxReceiveBatch = min(256, tap.MaxPieces-1)

	ethernetHeader = 14
	etherTypeAt    = 12
	vlanTag        = 4
)

// Scratch is the working memory of one worker, which all its tasks share.
type Scratch struct {
	frames    [maxReceiveBatch]mlx5.Frame
	coalescer *offload.Coalescer
	// cutter cuts the frames that go from TAP to TAP and may not stay whole.
	cutter *offload.Segmenter

	// Spreader must be one of the worker's tasks, and be closed after it.
	Spreader *Spreader
	recent   recent
	// letter is the multicast frame in hand.
	letter letter

	// These describe one frame that is written by itself.
	header offload.VirtioHeader
	pieces [4][]byte
	guestWrites
}

// NewScratch returns the memory for one worker.
func NewScratch() (s *Scratch, err error) {
	s = &Scratch{coalescer: offload.NewCoalescer(maxReceiveBatch), cutter: offload.NewSegmenter(offload.Card{}), recent: newRecent()}
	s.Spreader, err = newSpreader(s)
	return s, err
}

func destinationOf(frame []byte) mlx5.MAC { return mlx5.MAC(frame) }

func sourceOf(frame []byte) mlx5.MAC { return mlx5.MAC(frame[6:]) }

func isMulticast(frame []byte) bool { return frame[0]&1 != 0 }
