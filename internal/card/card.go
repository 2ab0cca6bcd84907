// Package card is one of the two seams through which a NIC meets the world: the ports
// of the machine's cards. Packages mlx5 and parent are the real one, and have the full
// contract of each method. The other seam is package endpoint.
package card

import (
	"net/netip"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Card finds, examines and opens ports. Its methods are safe for concurrent use.
type Card interface {
	Find(name string) (mlx5.Location, error)
	Refresh(mlx5.Location) (mlx5.Location, error)
	Check(mlx5.Location) error
	Renamed(mlx5.Location) bool
	Warnings(mlx5.Location) []string
	KeepsFCS(mlx5.Location) (bool, error)
	OutOfBuffer(mlx5.Location) (uint64, error)
	AddressList(mlx5.Location) mlx5.AddressList

	Probe(mlx5.Location, mlx5.Config) (mlx5.Features, error)
	Open(mlx5.Location, mlx5.Config) (Queues, error)
	OpenParent(port mlx5.Location, notify func()) (Parent, error)
}

// Queues is an mlx5.Port: queues that are made and destroyed together.
type Queues interface {
	Features() mlx5.Features
	Queues() []Queue
	Branch(mlx5.Config) (Queues, error)
	Steer(mlx5.Filter) error
	Rules() []string
	Counts() (mlx5.Counts, error)
	Link() (mlx5.Link, error)
	Changed() <-chan struct{}
	Err() error
	Close() error
}

// Queue is an mlx5.Queue.
type Queue interface {
	Receive([]mlx5.Frame) (int, error)
	Release() error
	ResetReceive() (lost int, err error)

	Buffer(size int) []byte
	Send(*mlx5.Packet) error
	Flush() error
	Reclaim() (sent int, err error)
	Pending() int
	ResetSend() error

	FD() int
	Arm(sends bool) (changed bool, err error)
	Wake() error
}

// Parent is a parent.Parent: the kernel's own interface for a port.
type Parent interface {
	State() (netlinkwatch.State, error)
	Read() (netlinkwatch.State, error)
	PermanentMAC() ([6]byte, error)
	Segments() (map[int]parent.Segment, error)
	Uppers(tap int, segment parent.Segment) ([]parent.Upper, error)
	LoopsWith(index int) (bool, error)
	CheckAddress(netip.Addr, parent.Segment) error
	Presence() (*parent.Presence, error)
	EndPresence()
	Neighbours() ([]parent.Neighbour, error)
	ProbeNeighbour(parent.OnLink) error
	Paths() ([]parent.Path, error)
	Send(parent.Path, []byte) error
	Moves() uint64

	CheckFree([6]byte) error
	Claim([6]byte) error
	Inherit([6]byte) error
	TakeOver() ([6]byte, error)
	InheritTakeOver() ([6]byte, error)
	Release([6]byte) error
	Conflicts() (map[[6]byte]error, error)
	AgreeOnPlaces(count int, load parent.Load) int
	Placeless() map[[6]byte]bool
	SharePlaces(own [][6]byte) (parent.Room, error)
	SetAllMulticast(on bool) error
	SetPromiscuous(on bool) error
	Close() error
}
