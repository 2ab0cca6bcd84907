// Package endpoint is one of the two seams through which a NIC meets the world: the
// side that its user holds. Package tap is the usual one, and its Device has the full
// contract of each method. Package vhostuser is also a [Socket]. The other seam is package card.
package endpoint

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Opener makes, adopts or inherits an endpoint. A failure leaves no new link behind.
type Opener func(Config) (Endpoint, error)

// Endpoint is an open endpoint. Each of its three parts has one owner in a NIC. All
// methods are safe for concurrent use.
type Endpoint interface {
	Frames
	Link
	IP
	// Export returns what [Config.From] needs. The caller closes the files.
	Export() (state []byte, files []*os.File, err error)
	Close(Fate) error
}

// Frames is the part that the workers use.
type Frames interface {
	Queues() []Queue
	AddQueues(total int) error
	Tunnels() *offload.Tunnels
	LookForTunnels()
	// Dropped is two counters of frames that never reached a queue. Each may restart from 0.
	Dropped() (ring, qdisc uint64, err error)
}

// Queue is one queue of an endpoint. Several workers may write at once; one reads.
type Queue interface {
	Read(buffer []byte) (int, syscall.Errno)
	Write(pieces [][]byte) syscall.Errno
	FD() int
}

// Link is the interface as `ip link` shows it. The first four methods are netlinkwatch.Link's.
type Link interface {
	Latest() (netlinkwatch.State, error)
	Read() (netlinkwatch.State, error)
	Check()
	SetDetail(netlinkwatch.Detail)
	Facts() Facts
	OffloadsInUse() (Features, error)
	BridgeTable(index int) ([]rtnl.ForwardingEntry, error)
	Groups() (Groups, error)
	NameGone() bool

	SetCarrier(on bool) error
	SetMAC([6]byte) error
	SetMTU(int) error
	SetUp() error
	SetOffload(on bool) error
	SetPersist(on bool) error
	SetSpeed(mbps uint32) error
	RestoreQueueLength() error
	Harden() error
	Reclaim() error
}

// Groups is the multicast that a link, and all above it, ask for.
type Groups struct {
	// Joined is sorted. It may be cut short if All is set.
	Joined [][6]byte
	// MaybeAll says that the kernel does not tell whether a program has asked for all.
	All, MaybeAll bool
}

// IP is the link's addresses and routes. The last three methods are routing.Member's.
type IP interface {
	Addresses() ([]netip.Prefix, error)
	Probe([]netip.Addr) ([]TakenError, error)
	AddAddress(netip.Prefix) error
	RemoveAddress(netip.Prefix) error
	AddGateway(netip.Addr) error
	RemoveGateway(netip.Addr) error
	AwaitAddresses(wanted []netip.Prefix, limit time.Duration) error
	Introduce(addresses []netip.Addr, report func(TakenError))
	Announce() error
	Reannounce(Move) error

	Want([]routing.Link)
	Settle()
	Problems() []error
}

// Move is what must be announced when the port's frames take another way.
type Move struct {
	// MACs are those that are steered to the endpoint.
	MACs [][6]byte
	// Uppers are the links above it, if it is at home.
	Uppers []int
	// Parent is the MAC of the port's own interface.
	Parent [6]byte
}

// Config describes the endpoint to open.
type Config struct {
	// Name is the link's, and Namespace where it is to be, as in a nic.Spec.
	Name      string
	Namespace namespace.Given
	Queues    int
	Offload   bool
	// Small asks for a TAP that is quick to make and takes little of the kernel's
	// memory. With one queue it can never have more. It may keep its namespace alive, as an
	// adopted one does: see [Link.NameGone].
	Small bool
	Ownership
	// From, if set, is what another process has exported. All of the above is then ignored.
	From *Exported

	// Socket is only for package vhostuser.
	Socket SocketConfig

	Detail netlinkwatch.Detail
	// Changed says that someone may have changed the link. No hook may block.
	Changed func()
	Routing routing.Hooks
}

// Ownership says which idle TAP of the wanted name may be adopted, and how ours is known.
type Ownership struct {
	Adopt Adoption
	// Mark is put on a new TAP, and on an adopted one of ours.
	Mark Mark
	// Upgrade, if set, is given an idle TAP of ours as it is adopted, in its namespace.
	Upgrade func(link rtnl.Summary, wasUnmarked bool) error
}

// Mark tells a TAP from all others, whatever its user does to its name, alias or MAC. 0 is no mark.
type Mark uint32

// Adoption says which idle TAPs may be taken over. Any other gives [ErrNameTaken].
type Adoption int

const (
	// AdoptAny suits a name that the user chose.
	AdoptAny Adoption = iota
	// AdoptOurs takes only a TAP that an earlier run has made.
	AdoptOurs
	// AdoptNone always creates.
	AdoptNone
)

// OwnershipOfDefaultName suits a name that nobody chose. Try each until the error is not [IsTaken].
func OwnershipOfDefaultName(persist bool) Ownership {
	if persist {
		return Ownership{Adopt: AdoptOurs}
	}
	return Ownership{Adopt: AdoptNone}
}

// IsTaken reports whether another name may cure an error of an [Opener].
func IsTaken(err error) bool { return errors.Is(err, ErrNameTaken) || errors.Is(err, ErrBusy) }

// Exported is an endpoint on its way to another process.
type Exported struct {
	State []byte
	Files []*os.File
}

// Fate is what becomes of an endpoint when it is closed.
type Fate uint8

const (
	// EndsUnlessPersistent is the usual one.
	EndsUnlessPersistent Fate = iota
	// Removed ends a persistent one too, unless the user made it.
	Removed
	// LeftToAnother changes nothing, since another process is in charge.
	LeftToAnother
)

// Facts are what an endpoint knows without asking the kernel.
type Facts struct {
	// Created is set if it was made rather than adopted, and Ours if this or an
	// earlier run made it rather than the user.
	Created, Ours bool
	// Persistent is as it was found when the endpoint was opened.
	Persistent bool
	// Descriptors counts the link's queues that are ours. Steered says that no others get frames.
	Descriptors int
	Steered     bool
	Features
}

// Features is what the kernel granted. The offloads are false unless
// Config.Offload asked for them; `ethtool -K` may keep the kernel from using them:
// see [Link.OffloadsInUse].
type Features struct {
	// Checksum: frames may be read with their checksum left to fill in.
	Checksum bool `json:"checksum"`
	// TSO: TCP frames of up to 64 KiB may be read, over IPv4 and IPv6.
	TSO bool `json:"tso"`
	// USO: the same for UDP, and such frames may be written (Linux 6.2).
	USO bool `json:"uso"`
	// Tunnel: the same for both inside a UDP tunnel (Linux 6.17).
	Tunnel bool `json:"tunnel"`
	// BackPressure: a full queue holds senders back instead of dropping.
	BackPressure bool `json:"back_pressure"`
	// NoCarrier: attaching did not raise the carrier even for a moment (Linux 6.1).
	NoCarrier bool `json:"no_carrier"`
}

var (
	// ErrNameTaken means that the name belongs to a link that cannot be adopted.
	ErrNameTaken = errors.New("the name is taken")
	// ErrBusy means that another process has the TAP open.
	ErrBusy = errors.New("the TAP is in use")
	// ErrGone means that the TAP was deleted, alone or with its namespace.
	ErrGone = fmt.Errorf("the TAP was deleted: %w", syscall.ENODEV)
	// ErrFixedQueues means that a TAP cannot get more queues where it is.
	ErrFixedQueues = errors.New("the TAP cannot get more queues")
	// ErrNoCarrier means that the TAP cannot ask its neighbours now.
	ErrNoCarrier = errors.New("the TAP has no carrier")
)

// TakenError says that another machine has an address.
type TakenError struct {
	Address netip.Addr
	MAC     net.HardwareAddr
}

func (e TakenError) Error() string { return fmt.Sprintf("%s is in use by %s", e.Address, e.MAC) }
