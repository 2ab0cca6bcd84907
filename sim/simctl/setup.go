package simctl

import (
	"net/netip"
	"path/filepath"
)

// The two ends of the simulated cable.
const (
	HostLink   = "mlx0"
	SecondLink = "mlx1"
	FarLink    = "wire0"
	// RepresentorPrefix and a VF's number name its representor in switchdev mode.
	RepresentorPrefix = "mlx0r"
	HostMAC           = "02:00:00:00:00:01"
	FarMAC            = "02:00:00:00:00:02"
	SecondMAC         = "02:00:00:00:00:03"
	// Device and PCIAddress name the verbs device.
	Device     = "mlx5_0"
	PCIAddress = "0000:7f:00.0"
)

// Dir is the directory that holds one simulator's files.
type Dir string

// Sysfs is the root of the card's sysfs tree.
func (d Dir) Sysfs() string { return filepath.Join(string(d), "sys") }

// Nodes stands for /dev/infiniband. Changing the mode of uverbs0 in it, or
// removing it, has the effect it would have on the device node.
func (d Dir) Nodes() string { return filepath.Join(string(d), "dev") }

// Netlink stands for the kernel's end of RDMA netlink sockets.
func (d Dir) Netlink() string { return filepath.Join(string(d), "netlink") }

// Devlink stands for the kernel's end of generic netlink sockets that ask for devlink.
func (d Dir) Devlink() string { return filepath.Join(string(d), "devlink") }

// Socket is the control socket.
func (d Dir) Socket() string { return filepath.Join(string(d), "control") }

// Setup is all that a simulator process is told when it starts.
type Setup struct {
	Card Config
	Dir  Dir
	// FarNamespace is the path of the network namespace that gets wire0.
	FarNamespace string
	// DeviceNumber is the N of mlx5_N and uverbsN.
	DeviceNumber int
	// The rest is applied to a link whenever the simulator creates it.
	MTU                 int
	HostAddrs, FarAddrs []netip.Prefix
	NoIPv6              bool
}
