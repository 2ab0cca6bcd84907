package fake

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// openTAP is an endpoint.Endpoint. This file has its life and its queues.
type openTAP struct {
	handle
	link    *link
	changed func()
	facts   endpoint.Facts
	fds     []int
}

// OpenTAP is an endpoint.Opener.
func (p *Process) OpenTAP(c endpoint.Config) (endpoint.Endpoint, error) {
	return get(p, "tap.Open", func() (_ endpoint.Endpoint, err error) {
		e := &openTAP{handle: handle{p: p}, changed: c.Changed}
		if c.From != nil {
			err = e.inherit(c.From)
		} else {
			err = e.open(c)
		}
		if err != nil {
			return nil, err
		}
		e.facts.Persistent = e.link.Persistent
		p.m.endpoints = append(p.m.endpoints, e)
		return e, nil
	})
}

func (e *openTAP) open(c endpoint.Config) error {
	if err := nic.ValidateName(c.Name); err != nil || c.Queues < 1 {
		return errors.Join(err, syscall.EINVAL)
	}
	l := e.p.m.linkNamed(c.Name)
	ours := l == nil || l.Ours || c.Mark != 0 && l.Mark == c.Mark
	switch {
	case c.Name == Parent, l != nil && l.Namespace != string(c.Namespace):
		return endpoint.ErrNameTaken
	case l == nil:
		l, e.facts.Created = e.p.m.addLink(TAP{Name: c.Name, Namespace: string(c.Namespace), Ours: true, SingleQueue: c.Small && c.Queues == 1}), true
	case len(l.queues) != 0:
		return endpoint.ErrBusy
	case c.Adopt == endpoint.AdoptNone, c.Adopt == endpoint.AdoptOurs && !ours:
		return endpoint.ErrNameTaken
	}
	if ours && c.Mark != 0 {
		l.Mark = c.Mark
	}
	e.link, e.facts.Ours, e.facts.Features, l.Offload = l, ours, granted(c.Offload), c.Offload
	for len(e.fds) == 0 || len(e.fds) < c.Queues && !l.SingleQueue {
		e.fds = append(e.fds, l.attach())
	}
	return nil
}

func granted(offload bool) endpoint.Features {
	return endpoint.Features{Checksum: offload, TSO: offload, BackPressure: true, NoCarrier: true}
}

// exportedState has the real one's keys, so that the fake can read what a release has sent.
type exportedState struct {
	Version  int               `json:"version"`
	Queues   int               `json:"queues"`
	Features endpoint.Features `json:"features"`
	Ours     bool              `json:"ours"`
}

func duplicate(fd int) int {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	must(err)
	return copied
}

func (e *openTAP) Export() (state []byte, files []*os.File, err error) {
	err = e.do("tap.Export", func() (err error) {
		for _, fd := range e.fds {
			files = append(files, os.NewFile(uintptr(duplicate(fd)), "TAP"))
		}
		state, err = json.Marshal(exportedState{1, len(files), e.facts.Features, e.facts.Ours})
		return err
	})
	return state, files, err
}

// inherit knows the TAP by its descriptors, which stay the caller's.
func (e *openTAP) inherit(from *endpoint.Exported) error {
	var state exportedState
	if err := json.Unmarshal(from.State, &state); err != nil || state.Version != 1 || state.Queues != len(from.Files) || state.Queues == 0 {
		return fmt.Errorf("inherit a TAP: the state %q does not fit %d descriptors", from.State, len(from.Files))
	}
	var fds []int
	for _, file := range from.Files {
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
		}
		if err != nil {
			return err
		}
	}
	isFirst := func(k kernelEnd) bool { return k.inode == inodeOf(fds[0]) }
	if e.link = e.p.m.findLink(func(l *link) bool { return slices.ContainsFunc(l.queues, isFirst) }); e.link == nil {
		return endpoint.ErrGone
	}
	for _, fd := range fds {
		e.fds = append(e.fds, duplicate(fd))
	}
	e.facts.Ours, e.facts.Features = state.Ours, state.Features
	return nil
}

// do fails once the TAP has been deleted.
func (e *openTAP) do(kind string, work func() error) error {
	return e.handle.do(kind, func() error {
		if e.link.gone {
			return endpoint.ErrGone
		}
		return work()
	})
}

func (e *openTAP) Close(fate endpoint.Fate) error {
	defer e.p.m.lock()()
	if l := e.link; e.usable("tap.Close") == nil && fate != endpoint.LeftToAnother {
		l.Persistent = l.Persistent && (fate != endpoint.Removed || !e.facts.Ours)
		l.Offload, l.Routed = l.Offload && e.facts.Ours, l.Routed && e.facts.Ours
	}
	for _, fd := range e.fds {
		must(unix.Close(fd))
	}
	e.closed, e.fds = true, nil
	remove(&e.p.m.endpoints, e)
	return nil
}

// loseDescriptors keeps their numbers taken, since a killed process's workers still use those.
func (e *openTAP) loseDescriptors() {
	idle := newEventFD()
	for _, fd := range e.fds {
		must(unix.Dup3(idle, fd, unix.O_CLOEXEC))
	}
	must(unix.Close(idle))
	remove(&e.p.m.endpoints, e)
}

func (e *openTAP) Queues() (all []endpoint.Queue) {
	defer e.p.m.lock()()
	_ = e.usable("tap.Queues")
	for _, fd := range e.fds {
		all = append(all, tapQueue{e, fd})
	}
	return all
}

func (e *openTAP) AddQueues(total int) error {
	return e.do("tap.AddQueues", func() error {
		e.p.m.reap()
		if total > len(e.fds) && (e.link.SingleQueue || len(e.link.queues) > len(e.fds)) {
			return endpoint.ErrFixedQueues
		}
		for len(e.fds) < total {
			e.fds = append(e.fds, e.link.attach())
		}
		return nil
	})
}

func (e *openTAP) Tunnels() *offload.Tunnels { return nil }
func (e *openTAP) LookForTunnels()           {}

// Dropped may be called after Close, since the counters outlast a NIC.
func (e *openTAP) Dropped() (ring, qdisc uint64, err error) {
	return 0, 0, e.p.do("tap.Dropped", func() error {
		if e.closed || e.link.gone {
			return endpoint.ErrGone
		}
		return nil
	})
}

// tapQueue is an endpoint.Queue.
type tapQueue struct {
	e  *openTAP
	fd int
}

func (q tapQueue) FD() int { return q.fd }

// SlowReads has each read of a frame from a TAP take so long.
func (m *Machine) SlowReads(each time.Duration) {
	defer m.lock()()
	m.readTime = each
}

func (q tapQueue) Read(buffer []byte) (int, syscall.Errno) {
	var took time.Duration
	defer func() { time.Sleep(took) }()
	defer q.e.p.m.lock()()
	if q.e.usable("tap.Queue.Read") != nil || q.e.link.gone {
		return 0, syscall.EBADFD
	}
	n, err := unix.Read(q.fd, buffer)
	errno, _ := errors.AsType[syscall.Errno](err)
	if err == nil {
		took = q.e.p.m.readTime
	}
	return max(n, 0), errno
}

func (q tapQueue) Write(pieces [][]byte) syscall.Errno {
	defer q.e.p.m.lock()()
	l := q.e.link
	switch {
	case q.e.usable("tap.Queue.Write") != nil || l.gone:
		return syscall.EBADFD
	case !l.Up:
		return syscall.EIO
	}
	l.received = append(l.received, slices.Concat(pieces...)[offload.VirtioHeaderLen:])
	return 0
}
