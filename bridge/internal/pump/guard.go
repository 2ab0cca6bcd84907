package pump

import (
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/offload"
)

var dropOfReason = [guard.Reasons]Drop{
	guard.ForeignMAC: DropSpoofed, guard.ForeignAddress: DropSpoofedAddress, guard.Tagged: DropTagged,
	guard.ForSwitch: DropLinkLocal, guard.Router: DropRouter, guard.DHCPServer: DropDHCPServer,
	guard.Malformed: DropMalformed, guard.Rewritten: DropBadOffload, guard.Private: DropPrivate,
}

// DropOf returns the reason under which a refusal is counted.
func DropOf(refusal guard.Refusal) Drop { return dropOfReason[refusal.Reason] }

var betweenPrivates = guard.Verdict{Reason: guard.Private}

// judgeSent takes a frame of at least an Ethernet header.
func (s *Settings) judgeSent(port *guard.Port, header *offload.VirtioHeader, frame []byte) guard.Verdict {
	if s.Private && port.IsPrivate(destinationOf(frame)) {
		return betweenPrivates
	} else if s.Guard == nil {
		return guard.Verdict{}
	}
	return s.Guard.Check(port, frame, header.ChecksumField())
}

// bars says why the NIC may not get a frame, in which any tags for it start at an offset.
// Multicast that it may not get is not worth telling of: that is the network's usual noise.
func (n *NIC) bars(s *Settings, frame []byte, tagsAt int) Drop {
	var verdict guard.Verdict
	if s.Private && n.port.taken.Load().IsPrivate(sourceOf(frame)) {
		verdict = betweenPrivates
	} else if s.Guard != nil {
		verdict = s.Guard.CheckReceived(frame, tagsAt)
	}
	if verdict.Refused() && !isMulticast(frame) {
		n.Refusals.note(verdict.Refusal(frame), false)
	}
	return dropOfReason[verdict.Reason]
}

// RefusalsPerReason is how many different ones are kept of each, so that a flood of one reason hides no other.
const RefusalsPerReason = 8

// Refusals is where workers leave what the guard has refused. When it is full it
// loses further ones.
type Refusals struct {
	hasNews atomic.Bool
	slots   [guard.Reasons][RefusalsPerReason]struct {
		// hash is 0 while the slot is free. Whoever sets it fills the slot, and then sets filled.
		hash    atomic.Uint64
		filled  atomic.Bool
		refusal guard.Refusal
		sent    bool
	}
}

func (r *Refusals) note(refusal guard.Refusal, sent bool) {
	hash := refusal.Hash()
	for i := range RefusalsPerReason {
		slot := &r.slots[refusal.Reason][i]
		if held := slot.hash.Load(); held == hash {
			return
		} else if held == 0 && slot.hash.CompareAndSwap(0, hash) {
			slot.refusal, slot.sent = refusal, sent
			slot.filled.Store(true)
			r.hasNews.Store(true)
			return
		}
	}
}

// Take empties it, for one caller at a time. sent is false for a frame to the NIC.
func (r *Refusals) Take(each func(refusal guard.Refusal, sent bool)) {
	if !r.hasNews.Swap(false) {
		return
	}
	for reason := range guard.Reasons {
		for i := range RefusalsPerReason {
			if slot := &r.slots[reason][i]; slot.filled.Swap(false) {
				each(slot.refusal, slot.sent)
				slot.hash.Store(0)
			}
		}
	}
}
