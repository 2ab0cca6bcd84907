package pump

import (
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

const (
	// A ring that has not been found empty for floodOnset is flooded. Each flow then has
	// floodAllowance frames written at once in each such time, and the rest wait in the
	// Spreader. So the ring is emptied as fast as it fills, and the card drops nobody's ARP.
	floodOnset     = 50 * time.Millisecond
	floodAllowance = 4
)

// fanOut is the way from a port's multicast ring to its NICs.
type fanOut struct {
	to      *Switch
	scratch *Scratch
	index   int

	// behindSince is 0 if the latest batch has emptied the ring.
	behindSince time.Duration
	// flooded lasts until the Spreader is empty. flows has the latest of each slot, since countedSince.
	flooded      bool
	flows        [1024]flowCount
	countedSince time.Duration
}

// flowCount has the rest of a flow's hash, so that no other flow is taken for a heavy one.
type flowCount struct{ hash, frames uint32 }

func (f *fanOut) listeners() []*Member {
	if t := f.to.table.Load(); t != nil {
		return t.all
	}
	return nil
}

func (f *fanOut) batch() int { return shortFrameBatch }

func (f *fanOut) deliver(frames []mlx5.Frame) (bytes, writes int) {
	t, routers := f.to.table.Load(), f.to.routers.Load()
	if t == nil {
		return 0, 0
	}
	f.noteBatch(len(frames) == f.batch())
	echoes, returns := f.to.Echoes.Load(), f.to.Returns.Load()
	for i := range frames {
		frame, l := frames[i].Data, &f.scratch.letter
		if frames[i].Flags&rings.TooLong != 0 || len(frame) < ethernetHeader {
			writes += f.dropUnread(&frames[i])
			continue
		}
		routers.hear(frame, 0)
		if returns != nil && returns.has(frame, 0) {
			if from, known := t.unicast[sourceOf(frame)]; known && !from.OwnMulticast {
				p := passing{frame: frame, segments: 1}
				p.drop(from.queue(f.index), 0, DropReturned)
			}
			continue
		}
		if echoes && t.isEcho(frame) {
			continue
		}
		*l = letter{passing: passing{frame: frame, segments: 1, wireBytes: len(frame)}, topic: topicOf(frame), index: f.index}
		written := t.spread(f.scratch, l, f.flooded && f.exceedsAllowance(l))
		bytes, writes = bytes+written*len(frame), writes+written
	}
	return bytes, writes
}

func (f *fanOut) noteBatch(full bool) {
	if !full && !f.flooded {
		f.behindSince = 0
		return
	}
	now := clock()
	if !full {
		f.behindSince = 0
	} else if f.behindSince == 0 {
		f.behindSince = now
	}
	f.flooded = full && now-f.behindSince > floodOnset || f.flooded && f.scratch.Spreader.waiting != 0
	if f.flooded && now-f.countedSince > floodOnset {
		f.flows, f.countedSince = [len(f.flows)]flowCount{}, now
	}
}

func (f *fanOut) exceedsAllowance(l *letter) bool {
	hash := flow{sourceOf(l.frame), l.subject}.hash()
	count := &f.flows[hash%uint64(len(f.flows))]
	if count.hash != uint32(hash>>32) {
		*count = flowCount{hash: uint32(hash >> 32)}
	}
	count.frames++
	return count.frames > floodAllowance
}

// dropUnread counts a frame whose listeners cannot be told against all.
func (f *fanOut) dropUnread(frame *mlx5.Frame) (work int) {
	p, reason := passing{frame: frame.Data, segments: 1}, DropRunt
	if frame.Flags&rings.TooLong != 0 {
		reason = DropTooLong
	}
	for _, to := range f.listeners() {
		if !to.OwnMulticast {
			p.drop(to.queue(f.index), 0, reason)
		}
	}
	return 1
}

func (f *fanOut) catchUp() {}

func (f *fanOut) rest() time.Duration { return 0 }

func (f *fanOut) lost(frames int, reset bool) {
	for _, to := range f.listeners() {
		if !to.OwnMulticast {
			to.queue(f.index).lost(frames, reset)
		}
	}
}
