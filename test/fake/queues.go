package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// MaxQueues is the most that the card gives one set. It refuses more.
const MaxQueues = 8

// QueueSet describes queues that were made together, and their rules.
type QueueSet struct {
	Process *Process
	Config  mlx5.Config
	Filter  mlx5.Filter
}

// QueueSets lists those that the device has, oldest first.
func (m *Machine) QueueSets() (all []QueueSet) {
	defer m.lock()()
	for _, s := range m.sets {
		if s.err == nil {
			all = append(all, QueueSet{s.p, s.config, s.filter})
		}
	}
	return all
}

// queueSet is a card.Queues.
type queueSet struct {
	handle
	config   mlx5.Config
	features mlx5.Features
	isBranch bool
	queues   []*queue
	changed  chan struct{}

	filter mlx5.Filter
	counts mlx5.Counts
	// err is set once the device is gone.
	err error
}

// featuresOf describes a card without offloads, so the workers finish every frame.
func featuresOf(c mlx5.Config, mtu int) (mlx5.Features, error) {
	if c.Queues > MaxQueues {
		return mlx5.Features{}, nic.Cure(fmt.Errorf("%d queues are %w", c.Queues, mlx5.ErrUnsupported), nic.KeyQueues, fmt.Sprint(MaxQueues))
	}
	direct := c.Mode != mlx5.ModeVerbs
	return mlx5.Features{
		Firmware: "fake", Mode: cmp.Or(c.Mode, mlx5.ModeDirect), Queues: cmp.Or(c.Queues, mlx5.DefaultQueues), RSS: c.RSS,
		RxQueueSize: cmp.Or(c.RxQueueSize, mlx5.DefaultQueueSize), TxQueueSize: cmp.Or(c.TxQueueSize, mlx5.DefaultQueueSize),
		Striding: direct && !c.NoStriding && !c.NoMultiSegment, Compression: direct && !c.NoCompression, Loopback: !c.NoLoopback,
		MaxFrame: cmp.Or(c.MaxFrame, mlx5.LargestFrame(mtu)),
	}, c.Validate()
}

func (p *Process) newSet(config mlx5.Config, mtu int, isBranch bool) (card.Queues, error) {
	features, err := featuresOf(config, mtu)
	if err != nil {
		return nil, err
	}
	s := &queueSet{handle: handle{p: p}, config: config, features: features, isBranch: isBranch, changed: make(chan struct{}, 1)}
	for range features.Queues {
		s.queues = append(s.queues, &queue{set: s, fd: newEventFD()})
	}
	p.m.sets = append(p.m.sets, s)
	return s, nil
}

func (s *queueSet) lose() {
	s.err, s.filter = errGone, mlx5.Filter{}
	for _, q := range s.queues {
		q.interrupt()
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// do fails once the device is gone.
func (s *queueSet) do(kind string, work func() error) error {
	return s.handle.do(kind, func() error {
		if s.err != nil {
			return s.err
		}
		return work()
	})
}

func (s *queueSet) Features() mlx5.Features  { return s.features }
func (s *queueSet) Changed() <-chan struct{} { return s.changed }

func (s *queueSet) Queues() (all []card.Queue) {
	for _, q := range s.queues {
		all = append(all, q)
	}
	return all
}

func (s *queueSet) Branch(config mlx5.Config) (card.Queues, error) {
	return get(s, "queues.Branch", func() (card.Queues, error) { return s.p.newSet(config, s.p.m.port.mtu, true) })
}

func (s *queueSet) Steer(f mlx5.Filter) error {
	return s.do("queues.Steer", func() error {
		if s.config.SendOnly {
			return errors.New("a port that only sends takes no filter")
		}
		for _, mac := range slices.Concat(f.Unicast, f.Drop) {
			// The real card would obey, and take the frames of whoever has that address.
			if !slices.ContainsFunc(s.p.m.parents, func(l *parentLink) bool { return l.p == s.p && l.holds(mac) }) {
				s.p.m.t.Errorf("%s is steered without a claim", nic.MACString(mac))
			}
		}
		f.Unicast, f.Drop = slices.Clone(f.Unicast), slices.Clone(f.Drop)
		s.filter = f
		return nil
	})
}

func (s *queueSet) Rules() []string {
	defer s.p.m.lock()()
	_ = s.usable("queues.Rules")
	return rulesOf(s.filter)
}

func (s *queueSet) Counts() (mlx5.Counts, error) {
	return get(s, "queues.Counts", func() (mlx5.Counts, error) { return s.counts, nil })
}

func rulesOf(f mlx5.Filter) (rules []string) {
	for _, mac := range f.Unicast {
		rules = append(rules, "take "+nic.MACString(mac))
	}
	for _, mac := range f.Drop {
		rules = append(rules, "drop "+nic.MACString(mac))
	}
	if f.Multicast {
		rules = append(rules, "copy multicast")
	}
	if f.Promiscuous {
		rules = append(rules, "copy unicast")
	}
	return rules
}

func (s *queueSet) Link() (mlx5.Link, error) {
	return get(s, "queues.Link", func() (mlx5.Link, error) { return mlx5.Link{Up: true, Mbps: 25000}, nil })
}

func (s *queueSet) Err() error {
	defer s.p.m.lock()()
	return s.err
}

func (s *queueSet) Close() error {
	defer s.p.m.lock()()
	if !s.closed {
		s.closed = true
		remove(&s.p.m.sets, s)
		for _, q := range s.queues {
			must(unix.Close(q.fd))
		}
	}
	return nil
}
