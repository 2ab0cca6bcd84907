package endpoint

import (
	"syscall"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Socket is the part that only a vhost-user endpoint has. Its link is up while a guest's rings
// run, and it is elsewhere, as a tenant's TAP is. It has no addresses or routes.
type Socket interface {
	// FrontEnd never waits. A change of it is one of [Config.Changed].
	FrontEnd() FrontEnd
	// Freeze must come before Export. The front end's messages then wait, so that what is exported
	// stays true, and frames move in turns with the other process. An inherited endpoint starts so.
	// It may take seconds.
	Freeze() error
	// Thaw is for the process that has the endpoint to itself again.
	Thaw()
	// CheckPath fails if a new front end would not find the socket.
	CheckPath() error
}

// SocketConfig has the settings of a nic.Spec for vhost-user.
type SocketConfig struct {
	Path, Owner string
	Client      bool
	// Failed is told why a connection has been ended or refused. It must not block.
	Failed func(error)
}

// FrontEnd describes the other side of a [Socket].
type FrontEnd struct {
	nic.VhostUser
	// Absence says why no ring runs, and Faults why some that should do not.
	Absence error
	Faults  []error
	// Stranger, unless zero, is a MAC that the guest has sent from, while it has sent nothing from the link's.
	Stranger [6]byte
}

// Rings is a [Queue] in memory that its user shares. That is read and written in batches, and is
// locked meanwhile. A batch of writes may begin during one of reads, but not the reverse.
type Rings interface {
	Queue
	// EndReads ends the batch that Read has begun, if any.
	EndReads()
	// AskForSignal has the next frame make FD readable, and reports whether one is waiting already.
	AskForSignal() (waiting bool)
	// ShedSignals is for when FD cannot be watched, which the user can bring about. Its rings then halt.
	ShedSignals()
	// BeginWrites takes the index of the card's queue, which picks one of the user's.
	BeginWrites(index int) Writes
}

// Writes is a batch of them.
type Writes interface {
	// Room is about how many frames of that length would find a buffer. It must come first.
	// If it is 0, the user's next buffer makes the queue's FD readable.
	Room(length int) int
	Write(pieces [][]byte) syscall.Errno
	End()
}

// What a write to [Rings] may give, beside the EIO of a link that is down.
const (
	NoBuffer       = syscall.ENOSPC
	BufferTooShort = syscall.EFBIG
	// NotAgreed asks for the same as finished frames.
	NotAgreed = syscall.EPROTONOSUPPORT
)
