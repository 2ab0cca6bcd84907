package faults

import (
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// direction is a way across the daemon.
type direction struct {
	name               string
	inward             bool
	fromLink, toLink   string
	fromMAC, targetMAC string
}

var (
	inward  = direction{"inward", true, simctl.FarLink, rig.TAP, simctl.FarMAC, rig.TAPMAC}
	outward = direction{"outward", false, rig.TAP, simctl.FarLink, rig.TAPMAC, simctl.FarMAC}
)

func (d direction) opposite() direction {
	if d.inward {
		return outward
	}
	return inward
}

func (d direction) ends(s *setup) (from, to *lab.Namespace) {
	if d.inward {
		return s.Far, s.Host
	}
	return s.Host, s.Far
}

// overflow is how many frames the daemon says were dropped before it saw them.
func (d direction) overflow(stats rig.Stats) uint64 {
	if d.inward {
		return stats.OutOfBuffer
	}
	return stats.TAPDropped
}

const (
	// Each socket may have only a few hundred frames waiting in a qdisc.
	floodSockets = 16
	floodBurst   = 512
	// wireBacklog is far less than the far end's queue holds, so the simulator
	// loses none of the host's frames.
	wireBacklog = 2048
)

// flood sends frames that no stack answers, faster than the daemon moves them.
type flood struct {
	// sent includes the frames that a queue has dropped.
	sent atomic.Int64
	stop func()
}

func (s *setup) flood(d direction) *flood {
	s.t.Helper()
	from, _ := d.ends(s)
	var sockets []int
	var link unix.SockaddrLinklayer
	s.Must(from.Do(func() error {
		device, err := net.InterfaceByName(d.fromLink)
		if err != nil {
			return err
		}
		link.Ifindex = device.Index
		for range floodSockets {
			fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			sockets = append(sockets, fd)
		}
		return nil
	}))
	frames := [][]byte{rig.Probe(d.targetMAC, d.fromMAC, 0, 60), rig.Probe(d.targetMAC, d.fromMAC, 0, 1514), rig.Probe(d.targetMAC, d.fromMAC, 0, 700)}
	// A TAP counts a frame as sent when it is read.
	taken := func() uint64 {
		count, _ := strconv.ParseUint(s.LinkAttribute(from, d.fromLink, "statistics/tx_packets"), 10, 64)
		return count
	}
	takenBefore := taken()

	var stopping atomic.Bool
	var sending sync.WaitGroup
	f := &flood{stop: sync.OnceFunc(func() {
		stopping.Store(true)
		sending.Wait()
		for _, fd := range sockets {
			unix.Close(fd)
		}
	})}
	s.t.Cleanup(f.stop)
	sending.Go(func() {
		for ; !stopping.Load(); time.Sleep(time.Millisecond) {
			if d.inward && uint64(f.sent.Load()) > taken()-takenBefore+wireBacklog {
				continue
			}
			for i := range floodBurst {
				if err := unix.Sendto(sockets[i%len(sockets)], frames[i%len(frames)], 0, &link); err == nil || errors.Is(err, unix.ENOBUFS) {
					f.sent.Add(1)
				}
			}
		}
	})
	return f
}
