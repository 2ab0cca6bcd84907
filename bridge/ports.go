package bridge

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/mlx5"
)

// unusedPortTime is how long a port stays open without NICs, since a container that
// ends is often replaced at once.
const unusedPortTime = 2 * time.Second

// ports is all the ports of a group. It belongs to the loop.
type ports struct {
	options engine.Options
	loop    *loop
	crews   *crews
	open    []*port
	ticks   int
}

// at returns the port for a location, attached.
func (all *ports) at(location mlx5.Location) (*port, error) {
	if i := slices.IndexFunc(all.open, func(p *port) bool { return p.isAt(location) }); i >= 0 {
		return all.open[i], all.open[i].attach(location)
	}
	log := eventlog.New(all.options.Logger.With(zap.String("parent", location.Interface)), all.options.Cure)
	p := newPort(all.loop, all.options.Card, log, func(wake func()) *portQueues {
		return newPortQueues(all.options.Profile, all.crews, log, wake)
	})
	if all.options.Census != nil {
		p.neighbourhood.census = all.options.Census(location)
	}
	if err := p.attach(location); err != nil {
		return nil, err
	}
	for _, warning := range p.card.Warnings(location) {
		log.Warn(warning)
	}
	all.open = append(all.open, p)
	return p, nil
}

// tick polls for the changes that cause no event.
func (all *ports) tick() {
	all.ticks++
	all.open = slices.DeleteFunc(all.open, func(p *port) bool {
		unused := len(p.nics) == 0 && time.Since(p.unusedSince) > unusedPortTime
		if unused {
			p.close()
		} else {
			p.tick(all.ticks)
		}
		return unused
	})
}

// close waits for the send rings, since the process may exit next with frames still in them.
func (all *ports) close() error {
	for _, p := range all.open {
		<-p.close() //nolint:errcheck // it has been logged
	}
	all.open = nil
	return nil
}
