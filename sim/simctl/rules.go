package simctl

import "fmt"

// Rule is one installed flow rule.
type Rule struct {
	// ID is unique for the simulator's life, so a re-created rule has a new one.
	ID       uint32
	PID      int
	Port     int
	Priority int
	// Table is where the kernel put it. Lower tables are searched first.
	Table    int
	DontTrap bool

	// DstMAC and DstMask are in the form of net.HardwareAddr.String.
	DstMAC, DstMask string
	// These are zero where the rule does not match on them.
	EtherType, VLAN    uint16
	IPVersion, IPProto uint8
	DstPort            uint16
	// Inner says that the rule also matches inside a tunnel.
	Inner bool

	QP QueueNumber
	// Queues is the QP's indirection table, or its own queue.
	Queues []QueueNumber
	// HashFields holds the IBV_RX_HASH_* bits of an RSS QP, and HashKey its key.
	HashFields uint64
	HashKey    []byte
	// Drops says that the rule has the drop action, or no queue that is ready.
	Drops bool
	// DropAction says that the card discards the frames before any queue sees them.
	DropAction bool
	// Counts says that the rule's entry has a flow counter. Identical rules share an entry.
	Counts bool
	// Hits counts the frames that matched.
	Hits uint64
}

func (r Rule) String() string {
	action := "trap"
	if r.DontTrap {
		action = "copy"
	}
	if r.DropAction {
		action = "drop"
	}
	return fmt.Sprintf("priority %d %s dst %s/%s type %#04x vlan %d ipv%d proto %d -> QP %#x, hash %#x, drops %t, counts %t, %d hits",
		r.Priority, action, r.DstMAC, r.DstMask, r.EtherType, r.VLAN, r.IPVersion, r.IPProto, r.QP, r.HashFields, r.Drops, r.Counts, r.Hits)
}

// ViolationKind is a class of mistake that a card or the kernel would punish.
type ViolationKind string

// The kinds of violation.
const (
	BadKey           ViolationKind = "bad lkey"
	BadRange         ViolationKind = "address out of range"
	ZeroLength       ViolationKind = "zero-length segment"
	BadWQEIndex      ViolationKind = "wrong WQE index"
	BadWQE           ViolationKind = "malformed WQE"
	ShortInline      ViolationKind = "inline header too short"
	BadLSO           ViolationKind = "bad LSO request"
	BadTunnel        ViolationKind = "bad tunnel offload request"
	OversizeSend     ViolationKind = "frame above the MTU"
	BadRecord        ViolationKind = "doorbell record out of range"
	UnrungDoorbell   ViolationKind = "doorbell not rung"
	WrongDoorbell    ViolationKind = "wrong doorbell value"
	CQOverrun        ViolationKind = "CQ overrun"
	CompressedSendCQ ViolationKind = "compression on a send CQ"
	BadHash          ViolationKind = "hash refused"
	BadRule          ViolationKind = "rule refused"
	BadState         ViolationKind = "wrong state"
	DestroyOrder     ViolationKind = "wrong destroy order"
	BadCommand       ViolationKind = "bad command"
)

// Violation is a client's mistake. Injected faults, what follows from them, and
// refusals for want of a privilege, memory or a feature are not violations.
type Violation struct {
	Kind ViolationKind
	PID  int
	// Detail describes the first of the Count mistakes of this kind by PID.
	Detail string
	Count  uint64
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: %s (process %d, %d in all)", v.Kind, v.Detail, v.PID, v.Count)
}
