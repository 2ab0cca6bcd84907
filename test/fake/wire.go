package fake

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

// PeerMAC is that of a machine on the wire, and Broadcast reaches all.
var (
	PeerMAC   = mlx5.MAC{2, 0xfe, 0, 0, 0, 1}
	Broadcast = mlx5.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

const etherTypeAt, headerLength, tagLength, fcsLength = 12, 14, 4, 4

var lastFrame atomic.Uint64

// Frame returns a frame unlike any other, with a payload of 8 bytes or more.
func Frame(to, from mlx5.MAC, payload int) []byte {
	frame := binary.BigEndian.AppendUint16(slices.Concat(to[:], from[:]), unix.ETH_P_802_EX1)
	frame = binary.BigEndian.AppendUint64(frame, lastFrame.Add(1))
	return append(frame, make([]byte, payload-8)...)
}

// Flow keeps frames to one queue, as a hash does. Those of flow 0 go to each queue in turn, so that all are tried.
type Flow uint8

const flowAt = headerLength + 8

// InFlow returns a short [Frame] of a flow.
func InFlow(to, from mlx5.MAC, flow Flow) []byte {
	frame := Frame(to, from, 46)
	frame[flowAt] = byte(flow)
	return frame
}

func queueOf(frame []byte, turn, queues int) int {
	if len(frame) <= flowAt || binary.BigEndian.Uint16(frame[etherTypeAt:]) != unix.ETH_P_802_EX1 || frame[flowAt] == 0 {
		return turn % queues
	}
	return int(frame[flowAt]) * queues >> 8
}

// Tagged returns a frame as it is on a VLAN, where 0 is none.
func Tagged(frame []byte, vlan int) []byte {
	if vlan == 0 {
		return frame
	}
	return slices.Concat(frame[:etherTypeAt], []byte{0x81, 0, byte(vlan >> 8), byte(vlan)}, frame[etherTypeAt:])
}

// Deliver sends a frame from the wire, and returns how many sets of queues have got it.
// Like a VF, the port lets in only what the parent's lists and modes ask for.
func (m *Machine) Deliver(frame []byte) (copies int) {
	defer m.lock()()
	return m.deliver(frame)
}

func (m *Machine) deliver(frame []byte) (copies int) {
	to := mlx5.MAC(frame)
	letsIn := func(l *parentLink) bool {
		return l.exists() && (l.promiscuous || l.holds(to) || l.allMulticast && !isUnicast(to))
	}
	if !slices.ContainsFunc(m.parents, letsIn) || len(frame) > mlx5.LargestFrame(m.port.mtu) {
		return 0
	}
	m.arrivals++
	for _, s := range m.sets {
		if !s.filter.Standby && slices.Contains(s.filter.Drop, to) {
			s.counts.Dropped++
			return 0
		}
	}
	// The card's tables, in their order. A rule that takes ends the search.
	for _, hits := range []func(mlx5.Filter) bool{
		func(f mlx5.Filter) bool { return !f.Standby && slices.Contains(f.Unicast, to) },
		func(f mlx5.Filter) bool { return slices.Contains(f.Unicast, to) },
		func(f mlx5.Filter) bool { return f.Promiscuous && isUnicast(to) || f.Multicast && !isUnicast(to) },
	} {
		for _, s := range m.sets {
			if passed := s.pass(frame); passed != nil && hits(s.filter) {
				s.queueFor(passed).arrive(passed)
				copies++
				if slices.Contains(s.filter.Unicast, to) {
					s.counts.Taken++
				}
			}
		}
		if copies != 0 {
			break
		}
	}
	return copies
}

func (s *queueSet) queueFor(frame []byte) *queue {
	if s.filter.Standby && slices.Contains(s.filter.Unicast, mlx5.MAC(frame)) {
		return s.queues[0]
	}
	return s.queues[queueOf(frame, s.p.m.arrivals, len(s.queues))]
}

// pass returns a frame as the set's rings would get it, or nil.
func (s *queueSet) pass(frame []byte) []byte {
	if len(frame) > s.features.MaxFrame {
		return nil
	}
	passed := slices.Clone(frame)
	if s.config.VLAN != 0 {
		passed = slices.Delete(passed, etherTypeAt, etherTypeAt+tagLength)
		if !slices.Equal(Tagged(passed, int(s.config.VLAN)), frame) {
			return nil
		}
	}
	if s.config.KeepFCS {
		passed = append(passed, make([]byte, fcsLength)...)
	}
	return passed
}

// Sent returns all the frames that the card has put on the wire.
func (m *Machine) Sent() [][]byte {
	defer m.lock()()
	return slices.Clone(m.sent)
}

// AddNeighbour has the peer answer probes for an address.
func (m *Machine) AddNeighbour(address netip.Addr) {
	defer m.lock()()
	m.neighbours[address] = net.HardwareAddr(PeerMAC[:])
}
