package mlx5

import (
	"errors"
	"syscall"

	"github.com/rdmatap/rdmatap/verbs"
)

// Counts are the frames that a port's rules have matched since it was made. Those that
// are only copied are not among them.
type Counts struct {
	// Taken is for [Filter.Unicast], also where a ring had no room. Dropped is for [Filter.Drop].
	Taken, Dropped uint64
}

// tally is the counter of one kind of rule.
//
// The rules that copy have none. Equal rules become one entry of the card, those of all
// processes too, and an entry may not take a second counter (mlx5_cmd_set_fte in Linux).
// The others are never equal, since new queues stand by at a priority of their own.
type tally struct {
	// counter is nil once the card or the kernel has refused it.
	counter *verbs.Counter
	// frames is the latest reading. There is none while no rule has the counter.
	frames uint64
	// allocated is set once a rule has had the counter. The firmware is asked for it only then.
	allocated bool
}

// isLackedBy reports whether a rule may have failed for want of the counter. The firmware says
// ENOMEM or EAGAIN when it has no more (cmd_status_to_err in Linux).
func (t *tally) isLackedBy(err error) bool {
	return isRefusal(err) || !t.allocated && (errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EAGAIN))
}

func (p *Port) buildCounters() error {
	for _, t := range []*tally{&p.taken, &p.dropped} {
		counter, err := p.device.context.NewCounter()
		if t.counter, err = own(&p.objects, counter, err); err != nil && !isRefusal(err) {
			return err
		}
	}
	p.plan.Uncounted = p.taken.counter == nil
	return nil
}

// Counts costs a firmware command for each kind of rule that the port has.
func (p *Port) Counts() (Counts, error) {
	if p.closed.Load() {
		return Counts{}, errPortClosed
	}
	var err error
	if p.removal == nil { // else the kernel is stuck in a counted rule
		err = errors.Join(p.read(&p.taken), p.read(&p.dropped))
	}
	return Counts{Taken: p.taken.frames, Dropped: p.dropped.frames}, markGone(err)
}

func (p *Port) read(t *tally) error {
	if t.counter == nil || !p.hasRule(t, nil) {
		return nil
	}
	frames, err := t.counter.Read()
	if err == nil {
		t.frames = frames
	}
	return err
}

// hasRule reports whether a rule of that tally is installed, beside some.
func (p *Port) hasRule(t *tally, beside map[rule]*verbs.Flow) bool {
	for r := range p.flows {
		if p.tallyOf(r) == t && beside[r] == nil {
			return true
		}
	}
	return false
}

// countBeforeRemoving takes the last reading of a counter whose rules all go.
func (p *Port) countBeforeRemoving(flows map[rule]*verbs.Flow) {
	for _, t := range []*tally{&p.taken, &p.dropped} {
		if !p.hasRule(t, flows) {
			_ = p.read(t) // the reading before stands
		}
	}
}

func (p *Port) tallyOf(r rule) *tally {
	switch {
	case r.Copy:
		return nil
	case r.target.drop:
		return &p.dropped
	}
	return &p.taken
}

// newFlow installs a rule with its drop action and its counter, as far as the card has those.
func (p *Port) newFlow(r rule) (*verbs.Flow, error) {
	flow, err := p.newCountedFlow(r)
	if r.Drop && isRefusal(err) {
		r.Drop = false
		return p.newCountedFlow(r)
	}
	return flow, err
}

func (p *Port) newCountedFlow(r rule) (*verbs.Flow, error) {
	qp, t := p.targets[r.target], p.tallyOf(r)
	if t == nil || t.counter == nil {
		return qp.NewFlow(r.Rule)
	}
	if t.allocated || p.device.canGetCounter() {
		counted := r.Rule
		counted.Counter = t.counter
		if flow, err := qp.NewFlow(counted); !t.isLackedBy(err) {
			t.allocated = t.allocated || err == nil
			return flow, err
		}
	}
	flow, err := qp.NewFlow(r.Rule)
	if err == nil {
		t.counter = nil
		p.plan.Uncounted = p.taken.counter == nil || !p.taken.allocated
	}
	return flow, err
}

// canGetCounter finds out whether the firmware would give a counter now, since a refusal would
// crash the kernel: see [verbs.Context.NewCounter]. Where DevX cannot tell, it trusts a ConnectX-5 or
// later whose firmware answers.
func (d *device) canGetCounter() bool {
	most, err := d.context.MaxCounters()
	if isRefusal(err) {
		const connectX5 = 0x1017
		_, err = d.context.QueryPort(d.location.Port)
		return err == nil && d.caps.MLX5 && d.caps.Model >= connectX5
	} else if err != nil || most == 0 {
		return false
	}
	err = d.context.TryCounter()
	return err == nil || isRefusal(err) // a context without DevX may only query
}

// isRefusal recognises how the firmware, the kernel and a kernel without the ioctl
// interface say that they lack something.
func isRefusal(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EINVAL || errno == syscall.EOPNOTSUPP || errno == syscall.ENOTTY || errno == syscall.EPROTONOSUPPORT || errno == syscall.ENOSYS
}
