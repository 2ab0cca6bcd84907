package simctl

import "fmt"

// Fault is something that can be made to go wrong. Counters.Faults tells how
// often each has struck.
type Fault int

// These strike once, at the next request or frame that they fit.
const (
	// SendError fails a WQE that has others behind it (after 200 ms, any WQE)
	// with a protection error. The queue flushes the rest until it is reset.
	SendError Fault = iota
	// SendStall stops a send queue, without a sign, until it is reset or the
	// fault is cleared.
	SendStall
	// ReceiveProtectionError fails a frame and its queue, which flushes.
	ReceiveProtectionError
	// OversizeFrame reports a frame as longer than its buffer. The queue keeps
	// running. For real frames of that kind, see Config.PortMTU.
	OversizeFrame
	// NonsenseLength and NonsenseIndex spoil a field of a receive CQE.
	NonsenseLength
	NonsenseIndex
	// NonsenseRunSize gives a compressed run a size beyond the ring. It needs a
	// CQ with compression.
	NonsenseRunSize
	// NonsenseSendIndex spoils the WQE counter of a send CQE.
	NonsenseSendIndex

	// These strike at once, on the given queue or else the busiest ready one.

	// SendCQError and ReceiveCQError kill a CQ and raise IBV_EVENT_CQ_ERR.
	SendCQError
	ReceiveCQError
	// QPFatal fails a send queue and raises IBV_EVENT_QP_FATAL.
	QPFatal
	// WQFatal fails a receive queue and raises IBV_EVENT_WQ_FATAL.
	WQFatal

	// These last until they are cleared.

	// EmptyRing treats receive rings as empty: frames count as out of buffer.
	EmptyRing
	// HoldWire leaves frames waiting on the wire. Clearing it delivers them in
	// one burst, which makes long compressed runs.
	HoldWire
	// RefuseDontTrap fails new copying rules with EOPNOTSUPP.
	RefuseDontTrap
	// WrongSendChecksum spoils offloaded L4 checksums, inner ones too, except in LSO.
	WrongSendChecksum
	// WrongLSO spoils a payload byte of each LSO segment of plain TCP after the
	// first, under a valid checksum. WrongUDPLSO does so for plain UDP, and
	// WrongTunnelLSO for all that is inside a tunnel.
	WrongLSO
	WrongUDPLSO
	WrongTunnelLSO
	// WrongSoftwareParser is WrongSendChecksum for the tunnels that only a request's
	// offsets lead into: not VXLAN to a port that the card knows, nor Geneve to 6081.
	WrongSoftwareParser
	// WrongVerdict inverts "L4 ok".
	WrongVerdict
	// WrongHash reports another hash than the one that chose the queue.
	WrongHash
	// WrongQueue sends every hashed frame to the table's first queue.
	WrongQueue
	// WrongMinis reports each length in a compressed run one byte short.
	WrongMinis
	// WrongStrides writes frames 8 bytes after the stride that it reports.
	WrongStrides
	// NoInterrupts fires no completion events.
	NoInterrupts

	// FaultCount is the number of faults.
	FaultCount
)

var faultNames = [FaultCount]string{
	"SendError", "SendStall", "ReceiveProtectionError", "OversizeFrame", "NonsenseLength", "NonsenseIndex",
	"NonsenseRunSize", "NonsenseSendIndex", "SendCQError", "ReceiveCQError", "QPFatal", "WQFatal", "EmptyRing",
	"HoldWire", "RefuseDontTrap", "WrongSendChecksum", "WrongLSO", "WrongUDPLSO", "WrongTunnelLSO",
	"WrongSoftwareParser", "WrongVerdict", "WrongHash", "WrongQueue", "WrongMinis", "WrongStrides", "NoInterrupts",
}

func (f Fault) String() string {
	if f < 0 || f >= FaultCount {
		return fmt.Sprintf("Fault(%d)", int(f))
	}
	return faultNames[f]
}

// Lasts reports whether f goes on until it is cleared.
func (f Fault) Lasts() bool { return f >= EmptyRing }
