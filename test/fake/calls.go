package fake

import (
	"errors"
	"fmt"
)

// ErrInjected is the error of [Machine.Fail].
var ErrInjected = errors.New("the test has made this call fail")

// Call is the Nth call of a kind since [Machine.ResetCalls], from 1. A kind is "card",
// "queues", "parent" or "tap", a dot, and the method. Only control calls that can fail
// count. Close does not, since it releases everything whatever it returns.
type Call struct {
	Kind string
	N    int
}

func (c Call) String() string { return fmt.Sprintf("%s#%d", c.Kind, c.N) }

// Before has hook run just before a call, on its goroutine. The hook may use the machine.
// If it returns an error, the call fails with that and does nothing.
func (m *Machine) Before(call Call, hook func() error) {
	defer m.lock()()
	m.hooks[call] = hook
}

// After has hook run just after a call, on its goroutine.
func (m *Machine) After(call Call, hook func()) {
	defer m.lock()()
	m.afterHooks[call] = hook
}

// Fail makes a call fail with [ErrInjected].
func (m *Machine) Fail(call Call) { m.Before(call, func() error { return ErrInjected }) }

// ResetCalls drops all hooks, counts from 1 again, and returns the calls so far.
func (m *Machine) ResetCalls() (calls []Call) {
	defer m.lock()()
	calls, m.calls = m.calls, nil
	clear(m.hooks)
	clear(m.afterHooks)
	return calls
}

// count notes a call, and returns its hooks, which may be nil.
func (p *Process) count(kind string) (before func() error, after func()) {
	defer p.m.lock()()
	if p.killed {
		return nil, nil
	}
	call := Call{kind, 1}
	for _, earlier := range p.m.calls {
		if earlier.Kind == kind {
			call.N++
		}
	}
	p.m.calls = append(p.m.calls, call)
	return p.m.hooks[call], p.m.afterHooks[call]
}

// do is the way of every control call. work runs under the machine's lock.
func (h *handle) do(kind string, work func() error) error {
	before, after := h.p.count(kind)
	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	if after != nil {
		defer after()
	}
	defer h.p.m.lock()()
	if err := h.usable(kind); err != nil {
		return err
	}
	return work()
}

func (p *Process) do(kind string, work func() error) error { return (&handle{p: p}).do(kind, work) }

// doer is what calls are made on: a process, or something that it has open.
type doer interface {
	do(kind string, work func() error) error
}

// get is do for a call that has a result.
func get[T any](on doer, kind string, work func() (T, error)) (result T, err error) {
	err = on.do(kind, func() (err error) {
		result, err = work()
		return err
	})
	return result, err
}

func nothing() error { return nil }
