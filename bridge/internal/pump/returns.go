package pump

import (
	"cmp"
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/guard"
)

// returnTime is how long after a frame has left it may come back, and be read from its ring.
const returnTime = time.Second

// Returns recognises the frames of a port's NICs that a switch has flooded back through a
// bond's other member, which the card's rules cannot tell from the first. That happens in
// active-backup mode, and in the others where the switch does not bond its ports.
//
// A source MAC alone would not do. A bridge's guest sends before its MAC is known here, and
// VRRP routers on other machines send from the same one. So it remembers who has lately sent
// what kind of frame, by fields that no offload changes.
type Returns struct {
	seed maphash.Seed
	// Each slot has the upper half of a sender's hash, and the time of its latest frame.
	slots [4096]atomic.Uint64
}

// NewReturns returns one that has seen no frame.
func NewReturns() *Returns { return &Returns{seed: maphash.MakeSeed()} }

// slotOf takes a frame of at least an Ethernet header, and the VLAN whose tag the card may have
// stripped. It also returns the value for a frame that is sent now.
func (r *Returns) slotOf(frame []byte, stripped uint16) (slot *atomic.Uint64, now uint64) {
	const ipv4Source, ipv6Source = 12, 8
	var sender struct {
		mac       [6]byte
		etherType uint16
		vlan      guard.VLAN
		ip        [16]byte
	}
	tags := guard.ReadTags(frame)
	sender.mac, sender.etherType, sender.vlan = sourceOf(frame), tags.EtherType, cmp.Or(guard.VLAN(stripped), tags.VLAN)
	switch packet := frame[tags.Start:]; {
	case tags.EtherType == unix.ETH_P_IP && len(packet) >= ipv4Len:
		copy(sender.ip[:], packet[ipv4Source:ipv4Destination])
	case tags.EtherType == unix.ETH_P_ARP && len(packet) >= arpLen:
		copy(sender.ip[:], packet[arpSender:][:4])
	case tags.EtherType == unix.ETH_P_IPV6 && len(packet) >= ipv6Len:
		copy(sender.ip[:], packet[ipv6Source:ipv6Destination])
	}
	hash := maphash.Comparable(r.seed, sender)
	return &r.slots[hash%uint64(len(r.slots))], hash>>32<<32 | uint64(uint32(clock()/returnStep))
}

// returnStep is the unit of a slot's time. It spares most frames a write to shared memory.
const returnStep = returnTime / 16

func (r *Returns) sent(frame []byte) {
	if slot, now := r.slotOf(frame, 0); slot.Load() != now {
		slot.Store(now)
	}
}

func (r *Returns) has(frame []byte, stripped uint16) bool {
	slot, now := r.slotOf(frame, stripped)
	sent := slot.Load() // another worker may just have written a later time
	return sent>>32 == now>>32 && int32(uint32(now)-uint32(sent)) <= int32(returnTime/returnStep)
}

// mayReturn reports whether a switch may flood a frame, and the NIC's rules bring it back.
func (s *Settings) mayReturn(frame []byte) bool { return s.Claimed != nil || isMulticast(frame) }
