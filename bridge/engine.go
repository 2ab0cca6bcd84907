package bridge

import (
	"time"

	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// NewEngine starts a group for rdmatap's own daemon. Other programs use [NewGroup].
func NewEngine(options engine.Options) (engine.Engine, error) {
	g, err := newGroup(options)
	if err != nil {
		return nil, err
	}
	return host{g}, nil
}

// host and hosted add to a Group and a Bridge the methods that only the daemon needs.
type (
	host   struct{ *Group }
	hosted struct{ *Bridge }
)

func (h host) Find(parent string) (mlx5.Location, error) { return h.options.Card.Find(parent) }

func (h host) Launch(spec nic.Spec, origin engine.Origin) (engine.NIC, error) {
	b, err := h.launch(spec, origin, nil)
	if err != nil {
		return nil, err
	}
	return hosted{b}, nil
}

func (h host) StuckFor() time.Duration { return h.crews.stuckFor() }

func (h hosted) Applied() nic.Applied { return h.report.Load().applied }

func (h hosted) Standing() nic.Standing { return h.report.Load().standing }

func (h hosted) Change(spec nic.Spec, named []nic.Key, keep func() error) error {
	return h.change(spec, named, keep)
}
