package simctl

import "reflect"

// QueueNumber is the number of a QP or WQ, as verbs reports it.
type QueueNumber uint32

// Counters is a snapshot of all that the card has done since it started.
type Counters struct {
	// Receive and Send are sums over all queues, destroyed ones included.
	Receive ReceiveCounters
	Send    SendCounters
	// ReceiveQueues and SendQueues are in order of creation. They keep the
	// last 1024 destroyed queues, with Live false.
	ReceiveQueues []ReceiveQueue
	SendQueues    []SendQueue
	// RunLengths counts compressed runs by their length.
	RunLengths map[int]uint64

	Port    PortCounters
	Objects Objects
	// PinnedBytes is what all live contexts have pinned, rings included.
	PinnedBytes uint64

	// Commands counts verbs commands; CommandsByName splits them, with keys
	// such as "CREATE_FLOW". Refused counts those that failed.
	Commands, Refused uint64
	CommandsByName    map[string]uint64
	// Hanging is how many commands wait for Client.ReleaseCommands.
	Hanging int
	// CQsByVector counts the live CQs on each completion vector of the preloaded front end.
	CQsByVector map[int]int
	// CompletionEvents and AsyncEvents count events handed to clients.
	CompletionEvents, AsyncEvents uint64
	// ModeratedEvents counts completion events that moderation held back.
	ModeratedEvents uint64
	// Wakeups counts the times the card's thread woke from a wait.
	Wakeups uint64

	// Faults counts how often each injected fault has struck.
	Faults map[Fault]uint64
	// FailedCommand names the command that the last FailCommand struck, or is
	// empty while it has not.
	FailedCommand string
	// LastCommands names the latest commands, oldest first.
	LastCommands [8]string

	// PortUp and LoopbackOn are the present states.
	PortUp, LoopbackOn bool
	// CutAddresses are the netdev's unicast addresses that Limits.UnicastList has no
	// place for, in the form of net.HardwareAddr.String. Only the preloaded front end
	// knows them.
	CutAddresses []string `json:",omitempty"`

	Firmware Firmware `json:",omitzero"`
}

// PortCounters follow frames through the port.
type PortCounters struct {
	FromWire, ToWire uint64
	// FromHost and ToHost count frames of the kernel netdev. It gets every
	// frame that no rule traps, whatever its destination.
	FromHost, ToHost uint64
	// LoopedBack counts sent frames that re-entered the port's receive side.
	LoopedBack uint64
	// SelfLoopbackBlocked counts copies kept from their own transport domain.
	SelfLoopbackBlocked uint64
	// DroppedByRule counts frames that hit a rule with the drop action.
	DroppedByRule uint64
	// DroppedOversize counts frames above the port's MTU, in both directions.
	DroppedOversize uint64
	DroppedLinkDown uint64
	// DroppedByVFFilter and DroppedSpoofed are the e-switch's drops.
	DroppedByVFFilter, DroppedSpoofed uint64
	// Pauses counts the times the wire waited for a receive ring.
	Pauses uint64
	// Lost counts frames that the simulator itself lost: its TAPs' queues
	// overflowed, or the kernel refused a write.
	Lost uint64
}

// Objects counts what is alive now.
type Objects struct {
	Contexts, PDs, MRs, Channels, CQs, WQs, Tables, RawQPs, RSSQPs, Flows int
	// FlowCounters counts verbs counters objects, whether or not a rule uses them.
	FlowCounters int
	// SelfLoopbackQPs and TunnelQPs count those QPs made with such a flag.
	SelfLoopbackQPs, TunnelQPs int
}

// ReceiveQueue is a WQ, or the receive ring of a raw QP.
type ReceiveQueue struct {
	Number QueueNumber
	PID    int
	Live   bool
	// Ready is false for a drop queue, and after an error.
	Ready bool
	// WQEs is the ring's size. StrideBytes and StridesPerWQE are 0 for a
	// legacy queue.
	WQEs, StrideBytes, StridesPerWQE int
	ReceiveCounters
}

// ReceiveCounters count what happened on receive queues.
type ReceiveCounters struct {
	// Frames and Bytes were written to the client's buffers.
	Frames, Bytes uint64
	// Hashed frames were placed by an RSS hash; HashedPorts by one that
	// covered TCP or UDP ports; HashedInner by one of the packet inside VXLAN.
	Hashed, HashedPorts, HashedInner uint64
	// ChecksumOK frames were reported with both L3 and L4 good.
	ChecksumOK uint64

	// ScatterFrames filled more than one segment of a legacy WQE.
	ScatterFrames uint64
	// StridingFrames used Strides strides; MultiStrideFrames used several.
	StridingFrames, Strides, MultiStrideFrames uint64
	// A striding WQE ends with a filler, or with a frame that is an exact fit.
	Fillers, ExactFits uint64

	// Compressed runs by the format of their minis, the completions in them,
	// and those runs that crossed the ring's end.
	HashRuns, ChecksumRuns, StrideIndexRuns uint64
	CompressedCQEs, WrappedRuns             uint64

	VLANStripped, FCSKept, EndPadded uint64

	// DroppedNotReady frames were steered to a queue that was never made
	// ready (a drop queue), was being reset, or had failed.
	DroppedNotReady uint64
	// OutOfBuffer frames found the ring empty.
	OutOfBuffer uint64
	// LengthErrors and ProtectionErrors are frames lost with an error CQE.
	LengthErrors, ProtectionErrors uint64
	// Flushed counts WQEs completed with the flush syndrome.
	Flushed uint64
	Resets  uint64
}

// SendQueue is the send ring of a raw QP.
type SendQueue struct {
	Number QueueNumber
	PID    int
	Live   bool
	Ready  bool
	// Blocks is the ring's size in 64-byte blocks.
	Blocks int
	// SharedDoorbell says that another queue has used the same register.
	SharedDoorbell bool
	SendCounters
}

// SendCounters count what happened on send queues.
type SendCounters struct {
	// Requests counts WQEs. Frames and Bytes count what they became, each LSO
	// segment by itself.
	Requests, Frames, Bytes uint64
	// ChecksumRequests are WQEs other than LSO that asked for an L4 checksum.
	LSORequests, ChecksumRequests, MultiPacketRequests uint64
	// UDPLSORequests and TunnelLSORequests are those of LSORequests that cut UDP, and
	// a packet inside a tunnel. InnerChecksumRequests are those of ChecksumRequests
	// for such a packet.
	UDPLSORequests, TunnelLSORequests, InnerChecksumRequests uint64
	// WQEs of several 64-byte blocks, of several data segments, that crossed
	// the ring's end, and that carried inline headers.
	MultiBlock, MultiSegment, Wrapped, InlineHeaders uint64
	// Runts are frames that the card had to pad to 60 bytes.
	Runts uint64
	// Doorbells counts the register writes that the card saw. One write may
	// hide the one before it, so it is a lower bound.
	Doorbells uint64
	// CQEs counts successful completions, Errors failed WQEs, and Flushed the
	// WQEs after those.
	CQEs, Errors, Flushed uint64
	Resets                uint64
}

// Add adds other to c.
func (c *ReceiveCounters) Add(other ReceiveCounters) { addFields(c, &other) }

// Add adds other to c.
func (c *SendCounters) Add(other SendCounters) { addFields(c, &other) }

func addFields[T ReceiveCounters | SendCounters](sum, term *T) {
	to, from := reflect.ValueOf(sum).Elem(), reflect.ValueOf(term).Elem()
	for i := range to.NumField() {
		to.Field(i).SetUint(to.Field(i).Uint() + from.Field(i).Uint())
	}
}
