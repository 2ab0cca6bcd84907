package simctl

// Firmware is what the commands of a real kernel have told the PCI front end.
// It is empty on the preloaded one.
//
// On the PCI front end a PID is the uid that the kernel puts in a verbs
// context's commands, or KernelPID, or AnonymousPID.
type Firmware struct {
	// Running says that a driver has initialised the function. Starts counts how
	// often one has.
	Running bool
	Starts  uint64

	// Keys leaves out those that are free for later use.
	Keys             []Key
	CompletionQueues []CompletionQueue
	// UMRs counts the work requests that changed a key.
	UMRs uint64

	// UnicastList and MulticastList are the vport's addresses, and L2Table those
	// that the port passes to this function. They are in the form of
	// net.HardwareAddr.String.
	UnicastList, MulticastList, L2Table []string
	Promiscuous, AllMulticast           bool

	// BondPorts holds the port, 1 or 2, by which the send queues of each affinity
	// leave. It is empty while the card runs no bond.
	BondPorts []int

	// Refusals holds the last reason for which a command of each name failed.
	Refusals map[string]string
}

const (
	// KernelPID owns the queues of the guest kernel's own netdev.
	KernelPID = 0
	// AnonymousPID owns what verbs contexts without DevX make.
	AnonymousPID = 1 << 16
)

// Key is a memory key, such as that of an MR.
type Key struct {
	Number uint32
	PID    int
	Bytes  uint64
	// RelaxedWrites and RelaxedReads allow PCIe relaxed ordering.
	RelaxedWrites, RelaxedReads bool
}

// CompletionQueue is a live CQ.
type CompletionQueue struct {
	Number  uint32
	PID     int
	Entries int
	// Vector is the MSI-X vector of its event queue. Most kernels keep vector 0 for
	// commands and errors.
	Vector int
}
