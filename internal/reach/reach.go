// Package reach measures whether frames pass between the host and a second MAC on its
// port, as they must for a NIC to reach the host. It needs no peer and no running NIC.
package reach

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Path is one of the host's ways into the card, and what was measured of it.
type Path struct {
	parent.Path
	// Err says what did not pass, and why that may be. It is nil for an idle path, which is not tried.
	Err error
}

// RandomMAC returns a locally administered unicast address.
func RandomMAC() (mac mlx5.MAC) {
	rand.Read(mac[:])
	mac[0] = mac[0]&^1 | 2
	return mac
}

// Measure tries each path with a port that has no rules. The error wraps [mlx5.ErrNoPlace] if
// there is no room for a second MAC. That sends only once the host has reached it, so a switch
// whose port security allows no other MAC does not see it.
func Measure(location mlx5.Location, port *mlx5.Port, patience time.Duration) (paths []Path, err error) {
	m := measurement{location: location, queues: port.Queues(), second: RandomMAC(), patience: patience}
	err = onParent(location, func(netdev *parent.Parent, list mlx5.AddressList) error {
		m.netdev = netdev
		if err := netdev.Claim(m.second); err != nil {
			return err
		} else if netdev.Placeless()[m.second] {
			return list.NoPlace("a further MAC", location.Interface)
		}
		if err := port.Steer(mlx5.Filter{Unicast: []mlx5.MAC{m.second}}); err != nil {
			return err
		}
		paths, err = m.allPaths()
		return errors.Join(err, port.Steer(mlx5.Filter{}))
	})
	return paths, err
}

// FreePlaces returns the port's address list, and how many more MACs that holds.
func FreePlaces(location mlx5.Location) (list mlx5.AddressList, free int, err error) {
	err = onParent(location, func(netdev *parent.Parent, found mlx5.AddressList) error {
		room, err := netdev.SharePlaces(nil) // without claims it only counts
		list, free = found, max(room.Spare, 0)
		return err
	})
	return list, free, err
}

func onParent(location mlx5.Location, work func(*parent.Parent, mlx5.AddressList) error) error {
	monitor, err := netlinkwatch.New()
	if err != nil {
		return err
	}
	defer monitor.Close()
	netdev, err := parent.Open(monitor, location.Index, nil)
	if err != nil {
		return err
	}
	defer netdev.Close()
	list := location.AddressList()
	list.Places = netdev.AgreeOnPlaces(list.Places, list.Load)
	return work(netdev, list)
}

type measurement struct {
	location mlx5.Location
	netdev   *parent.Parent
	queues   []*mlx5.Queue
	second   mlx5.MAC
	patience time.Duration
}

func (m *measurement) allPaths() (paths []Path, err error) {
	found, err := m.netdev.Paths()
	if err != nil {
		return nil, err
	}
	for _, path := range found {
		result := Path{Path: path}
		if !path.Idle {
			if result.Err, err = m.bothWays(path); err != nil {
				return nil, err
			}
		}
		paths = append(paths, result)
	}
	return paths, nil
}

func (m *measurement) bothWays(path parent.Path) (verdict, err error) {
	if passed, err := m.fromHost(path); !passed {
		return m.location.NoLoopback([]string{path.Name}), err
	}
	if passed, err := m.toHost(); !passed {
		return fmt.Errorf("the host reaches a second MAC through %q, but gets no frames from it, as on a VF with spoof checking", path.Name), err
	}
	return nil, nil
}

func (m *measurement) fromHost(path parent.Path) (bool, error) {
	probe := neighbour.NewProbe()
	return m.repeat(func() error { return m.netdev.Send(path, probe.Frame(m.second, path.Source)) }, func() (arrived bool, err error) {
		var frames [mlx5.MinQueueSize]mlx5.Frame
		for _, q := range m.queues {
			n, receiveErr := q.Receive(frames[:])
			for _, frame := range frames[:n] {
				arrived = arrived || probe.In(frame.Data)
			}
			err = errors.Join(err, receiveErr, q.Release())
		}
		return arrived, err
	})
}

func (m *measurement) toHost() (bool, error) {
	host, err := m.netdev.State()
	if err != nil {
		return false, err
	}
	socket, err := neighbour.ListenForProbes(host.Index)
	if err != nil {
		return false, err
	}
	defer socket.Close()
	probe, sender := neighbour.NewProbe(), m.queues[0]
	return m.repeat(func() error {
		_, err := sender.Reclaim()
		return errors.Join(err, sender.Send(&mlx5.Packet{Header: probe.Frame(host.MAC, m.second)}), sender.Flush())
	}, func() (bool, error) {
		var frame [128]byte
		_ = socket.SetReadDeadline(time.Now().Add(10 * time.Millisecond)) // It fails only once closed.
		n, err := socket.Read(frame[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false, nil
		}
		return probe.In(frame[:n]), err
	})
}

// repeat sends at growing intervals until a frame has arrived, since the card learns of a
// MAC a little later than the kernel.
func (m *measurement) repeat(send func() error, arrived func() (bool, error)) (bool, error) {
	const firstGap = 50 * time.Millisecond
	var next time.Duration
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		// Read first, so that a pause of this process is followed by another look.
		waited := time.Since(start)
		if ok, err := arrived(); ok || err != nil || waited > m.patience {
			return ok && err == nil, err
		}
		if waited >= next {
			if err := send(); err != nil {
				return false, err
			}
			next = 2*waited + firstGap
		}
	}
}
