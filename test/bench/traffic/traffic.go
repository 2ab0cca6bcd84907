// Package traffic makes the benchmark's loads, and counts what they deliver.
//
// A load runs until it is stopped, and can be read at any instant. So its
// progress and the CPU that it costs are taken over the very same interval,
// with neither start-up nor tear-down in it.
package traffic

import (
	"net"
	"net/netip"
	"os/exec"

	"golang.org/x/sys/unix"
)

// Namespace is a network namespace.
type Namespace interface {
	// Do calls f on a thread in the namespace.
	Do(f func() error) error
	Command(name string, args ...string) *exec.Cmd
	Path() string
}

// End is one end of the path under test. Of another machine only IP is known.
type End struct {
	Namespace Namespace
	Index     int
	MAC       net.HardwareAddr
	IP        netip.Addr
	// LongQueue says that the link needs no qdisc to hold what a load has under way.
	LongQueue bool
	// Rings, unless nil, sends and counts the load of [Frames] in place of the kernel.
	Rings Rings
}

// Rings is a guest's driver, which is far quicker than a TAP.
type Rings interface {
	// Send returns how many of the frames it took, or EAGAIN.
	Send(frames [][]byte) (int, error)
	// Sunk counts the frames that have arrived and pass [IsSmallFrame].
	Sunk() int64
}

// Load is traffic that is flowing.
type Load interface {
	// Delivered is how much has reached the receiving socket so far: bytes of
	// payload, or frames for [Frames]. It fails if the load has broken down.
	Delivered() (uint64, error)
	// PIDs are the processes that the load runs beside this one.
	PIDs() []int
	// Stop ends the load, and returns the share of it that never arrived.
	Stop() (lost float64)
}

func (e End) socket(domain, kind, protocol int) (fd int, err error) {
	err = e.Namespace.Do(func() (err error) {
		fd, err = unix.Socket(domain, kind|unix.SOCK_CLOEXEC, protocol)
		return err
	})
	return fd, err
}

func (e End) address(port int) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: e.IP.As4(), Port: port}
}
