package nic

import (
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// HashFields is enum ibv_rx_hash_fields. In each pair the source is the lower bit.
type HashFields uint64

// The fields that a TIR can hash. HashInner takes them from inside a tunnel.
const (
	HashIPv4    HashFields = 3 << 0
	HashIPv6    HashFields = 3 << 2
	HashTCP     HashFields = 3 << 4
	HashUDP     HashFields = 3 << 6
	HashInner   HashFields = 1 << 31
	hashSources HashFields = 0x55
)

// What a CQE says was hashed.
const (
	hashTypeIPv4, hashTypeIPv6 = 1 << 2, 2 << 2
	hashTypeTCP, hashTypeUDP   = 1 << 6, 2 << 6
)

// Domain is the number of a transport domain. Frames do not loop back into
// their own unless a TIR asks for that.
type Domain uint32

// RQT is an indirection table, which spreads frames over receive queues.
type RQT struct{ Queues []*RQ }

// TIR is where steering ends: it picks the receive queue of a frame.
type TIR struct {
	Owner  *Owner
	Number simctl.QueueNumber
	Domain Domain
	// A TIR has either one queue, or a table and a Toeplitz hash to choose by.
	RQ      *RQ
	RQT     *RQT
	Fields  HashFields
	HashKey [packet.KeyBytes]byte
	// Tunnel has CQEs describe the packet inside VXLAN.
	Tunnel bool
	// OwnUnicast and OwnMulticast let in frames from the TIR's own domain.
	OwnUnicast, OwnMulticast bool
	// Sink, if set, takes the place of all of the above. It stands for a kernel
	// netdev, which gets all frames but those of SendFromHost.
	Sink func(frame []byte)

	card     *Card
	serial   uint64
	toeplitz *packet.Toeplitz
}

// RefreshTIR must be called when a TIR has been filled in or changed.
func (c *Card) RefreshTIR(t *TIR) { t.card, t.serial, t.toeplitz = c, c.nextSerial(), nil }

// filtersOwn reports whether a TIR must not see a frame from its own transport
// domain. See mlx5e_refresh_tirs in Linux for the old firmware's exception.
func (c *Card) filtersOwn(t *TIR, a *arrival) bool {
	if a.sender == nil || a.sender.Domain != t.Domain || c.Features.OrderedSelfFilter && a.sender.serial > t.serial {
		return false
	}
	if packet.IsMulticast(a.frame) {
		return !t.OwnMulticast
	}
	return !t.OwnUnicast
}

// spread picks the receive queue behind a TIR.
func (c *Card) spread(tir *TIR, tag uint32, a *arrival) target {
	t := target{queue: tir.RQ, tir: tir, tag: tag}
	if tir.RQT == nil {
		return t
	}
	queues := tir.RQT.Queues
	t.hash, t.hashType = c.hashOf(tir, a.frame, a.outer)
	switch {
	case t.hashType != 0 && c.strikes(simctl.WrongQueue, tir.Owner, 0), t.hashType == 0 && c.Config.Lenient.UnhashedToFirst:
		t.queue = queues[0]
	case t.hashType == 0:
		t.queue = queues[len(queues)-1]
	default:
		t.queue = queues[t.hash%uint32(len(queues))]
	}
	if t.hashType != 0 && c.strikes(simctl.WrongHash, tir.Owner, t.queue.Number) {
		t.hash = ^t.hash
	}
	return t
}

// hashOf hashes those of the TIR's fields that the frame has.
func (c *Card) hashOf(t *TIR, frame []byte, h packet.Headers) (hash uint32, hashType byte) {
	if t.Fields&HashInner != 0 {
		frame, _ = h.VXLAN(frame)
		h = packet.Parse(frame)
	}
	var buffer [packet.KeyBytes]byte
	input := buffer[:0]
	add := func(pair HashFields, kind byte, src, dst []byte) {
		if t.Fields&pair&hashSources != 0 {
			input, hashType = append(input, src...), hashType|kind
		}
		if t.Fields&pair&^hashSources != 0 {
			input, hashType = append(input, dst...), hashType|kind
		}
	}
	switch h.Version {
	case 4:
		src, dst := h.Addresses(frame)
		add(HashIPv4, hashTypeIPv4, src, dst)
	case 6:
		src, dst := h.Addresses(frame)
		add(HashIPv6, hashTypeIPv6, src, dst)
	}
	// A TIR hashes one IP version, and the ports of no other.
	if h.HasPorts() && (hashType != 0 || t.Fields&(HashIPv4|HashIPv6) == 0) {
		if ports := frame[h.L4:]; h.Proto == packet.TCP {
			add(HashTCP, hashTypeTCP, ports[:2], ports[2:4])
		} else {
			add(HashUDP, hashTypeUDP, ports[:2], ports[2:4])
		}
	}
	if hashType == 0 {
		return 0, 0
	}
	if t.toeplitz == nil {
		t.toeplitz = c.toeplitzFor(t.HashKey)
	}
	return t.toeplitz.Hash(input), hashType
}

// toeplitzFor returns the lookup table of a key. It is large and most TIRs have
// the same key, so the last one is shared.
func (c *Card) toeplitzFor(key [packet.KeyBytes]byte) *packet.Toeplitz {
	if c.lastToeplitz == nil || key != c.lastHashKey {
		c.lastToeplitz, c.lastHashKey = packet.NewToeplitz(key), key
	}
	return c.lastToeplitz
}
