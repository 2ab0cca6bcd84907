package pump

import (
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
)

// Probe is a frame that the host sends to a NIC, to see whether the port loops it back.
type Probe struct {
	neighbour.Probe
	Arrived atomic.Bool
}

// Probes are those that the rings keep from their TAPs. The list never changes once a worker may see it.
type Probes struct {
	List []*Probe
	// Wake is called when one first arrives, by a worker.
	Wake func()
}

func (p *Probes) catch(frame []byte) bool {
	for _, probe := range p.List {
		if !probe.In(frame) {
			continue
		}
		if !probe.Arrived.Swap(true) {
			p.Wake()
		}
		return true
	}
	return false
}
