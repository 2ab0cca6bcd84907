package mlx5

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// Port is a set of hardware queues on a port of a card. It gets no frames
// until [Port.Steer]. Its methods belong to one goroutine at a time, which may
// run beside those of its queues. [Port.Branch], [Port.Changed] and [Port.Err]
// may be called from any goroutine.
type Port struct {
	device *device
	plan   *plan
	health *health
	closed atomic.Bool

	buffers []byte
	key     rings.LocalKey
	queues  []*Queue
	vectors []int // the interrupt of each queue
	targets map[target]*verbs.QP
	objects objects

	flows map[rule]*verbs.Flow
	// removal is set while rules are being destroyed in the background.
	removal *removal
	// noInnerMatch is set once the card has refused a rule that looks inside a tunnel.
	noInnerMatch bool
	// taken and dropped count the frames of the rules that take and that drop.
	taken, dropped tally
}

var errPortClosed = fmt.Errorf("use the port: %w", os.ErrClosed)

// Probe returns what [Open] would use, without making any queue.
func Probe(location Location, config Config) (Features, error) {
	if err := errors.Join(config.Validate(), CheckEnvironment()); err != nil {
		return Features{}, err
	}
	d, err := openDevice(location)
	if err != nil {
		return Features{}, markGone(err)
	}
	plan, err := newPlan(d.request(config, false), d.caps, hopedRingLimit(d.caps))
	if err != nil {
		_ = d.context.Close()
		return Features{}, fmt.Errorf("%s: %w", location.Device, err)
	}
	return plan.Features, d.context.Close()
}

// Open makes the queues. After an error nothing is left behind.
func Open(location Location, config Config) (*Port, error) {
	if err := errors.Join(config.Validate(), CheckEnvironment()); err != nil {
		return nil, err
	}
	d, err := openDevice(location)
	if err != nil {
		return nil, markGone(err)
	}
	health := newHealth()
	var p *Port
	err = d.start(health)
	if err != nil {
		err = explain(err, 0)
	} else {
		p, err = d.newPort(d.request(config, false), health)
	}
	// From here on only the port uses the device. Without a port, this closes it.
	_ = startTeardown(d.release).wait("the device's objects") // the first error is the one to tell
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location.Device, err)
	}
	return p, nil
}

// Branch makes further receive queues, with buffers, RSS and rules of their own,
// in p's device context. They never get the frames that p's queues send. They
// have no send rings, so TxQueueSize, SendOnly, NoLoopback and the choices of LSO do not count.
//
// A branch takes no thread, and its cost does not depend on how many there are.
// A port and its branches may be closed in any order, and at the same time.
func (p *Port) Branch(config Config) (*Port, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	d := p.device
	if p.closed.Load() || !d.acquire() {
		return nil, errPortClosed
	}
	branch, err := d.newPort(d.request(config, true), newHealth())
	_ = startTeardown(d.release).wait("the device's objects") // this closes it only if p has just been closed
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.location.Device, err)
	}
	return branch, nil
}

func (d *device) request(config Config, branch bool) request {
	if config.MaxFrame == 0 {
		config.MaxFrame = LargestFrame(d.location.MTU)
	}
	r := request{Config: config, port: d.location.Port, bond: d.location.Bond, receiveOnly: branch}
	if branch {
		r.NoLoopback, r.SendOnly = true, false
	} else if needsInlineHeaders(d.caps) {
		r.trustsDSCP = d.location.trustsDSCP()
	}
	return r
}

// newPort plans and builds a port. It first tries for rings of the size that was
// asked for, since only the kernel's refusal shows that the limit which the device
// reports is the real one.
func (d *device) newPort(r request, health *health) (*Port, error) {
	plan, err := newPlan(r, d.caps, hopedRingLimit(d.caps))
	if err != nil {
		return nil, err
	}
	p, err := d.buildPort(plan, health)
	if limit := reportedRingLimit(d.caps); errors.Is(err, syscall.EINVAL) && plan.longestRing() > limit {
		plan, err = newPlan(r, d.caps, limit)
		if err != nil {
			return nil, err
		}
		p, err = d.buildPort(plan, health)
	}
	if errors.Is(err, syscall.EINVAL) && d.caps.MLX5 && !d.caps.CQEVersion1 { // check_valid_flow in Linux
		err = fmt.Errorf("raw queues without version 1 completions are %w: %w; update the firmware", ErrUnsupported, err)
	}
	return p, explain(err, plan.PinnedBytes)
}

// buildPort makes a port's queues. On success the port counts as a user of the
// device.
func (d *device) buildPort(plan *plan, health *health) (*Port, error) {
	d.users.Add(1)
	p := &Port{device: d, plan: plan, health: health, targets: map[target]*verbs.QP{}, flows: map[rule]*verbs.Flow{}}
	err := d.events.add(health)
	if err == nil {
		err = p.build()
	}
	if err != nil {
		_ = p.Close() // the first error is the one to tell
		return nil, err
	}
	return p, nil
}

// Features is what the port uses of its card.
func (p *Port) Features() Features { return p.plan.Features }

// Queues returns the queues.
func (p *Port) Queues() []*Queue { return slices.Clone(p.queues) }

// Close removes the rules and then destroys the queues, which must be out of use.
// Everything is released even if there is an error, except after [ErrStuck]: what
// remains then stays in memory until the kernel returns. A second call does nothing.
func (p *Port) Close() error {
	if p.closed.Swap(true) {
		return nil
	}
	p.device.events.remove(p.health)
	for _, q := range p.queues {
		q.close()
	}
	flows, removal := p.flows, p.removal
	p.flows, p.removal = nil, nil
	return startTeardown(func(t *teardown) {
		if removal != nil {
			<-removal.done
		}
		p.device.destroyRules(flows, func(_ rule, flow *verbs.Flow) { t.note(tryTwice(flow.Close)) })
		t.closeAll(p.objects)
		p.device.release(t)
		if p.buffers != nil { // last, when the card has let go of them for sure
			t.note(unmapBuffers(p.buffers))
		}
	}).wait("the queues")
}
