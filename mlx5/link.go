package mlx5

import "github.com/rdmatap/rdmatap/verbs"

// Link is the state of a port's cable.
type Link struct {
	Up   bool
	Mbps int // 0 if unknown
}

// Changed is ready when [Port.Link] or [Port.Err] may have something new to say.
// That of the port which [Open] made also speaks for its branches.
func (p *Port) Changed() <-chan struct{} { return p.health.changed }

// Err is nil until the card reports that the device, or one of this port's own
// queues, has failed. The port must then be closed and made again.
func (p *Port) Err() error { return p.health.err() }

// Link queries the port's state. For a bond it asks that, since the card tells only of one
// member (mlx5_query_port_roce in Linux).
func (p *Port) Link() (Link, error) {
	if p.closed.Load() {
		return Link{}, errPortClosed
	}
	location := p.device.location
	state, err := p.device.context.QueryPort(location.Port)
	if err == nil && location.Bond {
		if mbps := location.interfaceMbps(); mbps != 0 {
			return Link{Up: true, Mbps: mbps}, nil
		}
	}
	if err != nil || !state.Active {
		return Link{}, explain(err, 0)
	}
	return Link{Up: true, Mbps: speedOf(state, location.interfaceMbps)}, nil
}

// speedOf returns a port's speed in Mbit/s: its lanes times their rate. It asks the
// interface where the port's code is ambiguous. Linux reports anything slower as 1 x
// 2.5 Gb/s and modes that it does not know as 4 x 10 (mlx5_query_port_roce), and
// libraries without active_speed_ex see 200 Gb/s a lane as 100.
func speedOf(state verbs.PortState, interfaceMbps func() int) int {
	mbps := state.Lanes * state.LaneMbps
	switch {
	case mbps == 2_500:
		if actual := interfaceMbps(); actual != 0 {
			return min(mbps, actual)
		}
	case state.Lanes == 4 && state.LaneMbps == 10_000:
		const slowestUnknown = 20_000 // 20GBASE-KR2
		if actual := interfaceMbps(); actual >= slowestUnknown {
			return actual
		}
	case mbps == 0, state.LaneMbps == 100_000:
		return max(mbps, interfaceMbps())
	}
	return mbps
}
