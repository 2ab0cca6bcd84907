package engine

import (
	"cmp"
	"runtime"
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Profile is all that differs between a NIC that has a group to itself and one among many.
type Profile struct {
	MaxNICs int
	// Workers is how many all NICs share, on CPUs and with BusyPoll. If it is 0, there is
	// one for each queue of the only NIC, whose Spec says the rest.
	Workers  int
	CPUs     []int
	BusyPoll bool
	// Queues and RxQueueSize, unless 0, replace the driver's defaults.
	Queues, RxQueueSize int
	// SharedMulticast has multicast come in once for each port, and be copied to its NICs.
	SharedMulticast bool
	// SmallTAPs is endpoint.Config.Small.
	SmallTAPs bool
}

// ForOne is the profile of `up`: all for the speed of one NIC.
func ForOne() Profile { return Profile{MaxNICs: 1} }

// ForMany is the profile of `serve`: little for each of hundreds. The default for
// workers is one for each of cpus, or else for each CPU up to 4.
func ForMany(workers int, cpus []int, busyPoll bool) Profile {
	const usualWorkers = 4
	return Profile{
		MaxNICs: nic.MaxNICs, Workers: cmp.Or(workers, min(len(cpus), nic.MaxQueues), min(runtime.NumCPU(), usualWorkers)), CPUs: cpus, BusyPoll: busyPoll,
		Queues: 1, RxQueueSize: nic.MinQueueSize, SharedMulticast: true, SmallTAPs: true,
	}
}

// CardConfig is the part of a valid Spec that concerns the card's queues.
func (p Profile) CardConfig(s nic.Spec) mlx5.Config {
	mode, _ := mlx5.ParseMode(s.Mode) // no name gives the default
	rss, _ := mlx5.ParseRSS(strings.Join(s.RSS, ","))
	return mlx5.Config{
		Mode: mode, Queues: cmp.Or(s.Queues, p.Queues), RSS: rss,
		RxQueueSize: cmp.Or(s.RxQueueSize, p.RxQueueSize), TxQueueSize: s.TxQueueSize,
		NoStriding: s.NoStriding, NoMultiSegment: s.NoMultiSegment, NoCompression: s.NoCompression,
		NoUDPLSO: s.NoUDPLSO, NoTunnelLSO: s.NoTunnelLSO,
		MaxFrame: s.MaxFrame, VLAN: uint16(s.VLAN), KeepFCS: s.KeepFCS, EndPadding: s.EndPadding, NoLoopback: s.NoLoopback,
	}
}
