// Package fake is a machine in memory, with one port of a card and any number of TAPs.
// It has a fake of each seam, card.Card and endpoint.Opener, so that real engines and
// daemons run on it without root or the simulator, and frames flow.
//
// A test makes a [Machine], and a [Process] for each daemon. It plays the wire, the host
// and the TAPs' users through the Machine's methods, which are safe for concurrent use.
package fake

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
)

// Machine is what all processes share.
type Machine struct {
	// Dir is the run directory.
	Dir control.Dir

	t    testing.TB
	root string
	home namespace.ID

	// mu guards all else, also in the processes and in what they have opened.
	mu         sync.Mutex
	processes  int
	calls      []Call
	hooks      map[Call]func() error
	afterHooks map[Call]func()
	// readTime is how long the read of a frame from a TAP takes.
	readTime time.Duration

	port           port
	sets           []*queueSet
	parents        []*parentLink
	presence       *parent.Presence
	hostNeighbours []parent.Neighbour
	// arrivals counts the frames from the wire, and sent has those to it.
	arrivals   int
	sent       [][]byte
	neighbours map[netip.Addr]net.HardwareAddr

	lastIndex int
	links     []*link
	endpoints []*openTAP
}

// New returns a machine whose port has a link. At its end the test fails if a process
// that was not killed has left anything open.
func New(t testing.TB) *Machine {
	m := &Machine{t: t, root: t.TempDir(), hooks: map[Call]func() error{}, afterHooks: map[Call]func(){}, neighbours: map[netip.Addr]net.HardwareAddr{}, lastIndex: 1}
	m.Dir, m.port.mtu = control.Dir(filepath.Join(m.root, "run")), 1500
	home, err := namespace.Home()
	if err = errors.Join(err, os.Mkdir(string(m.Dir), 0o700)); err != nil {
		t.Fatal(err)
	}
	m.home, m.presence = home, &parent.Presence{Addresses: map[parent.OnLink]bool{}, NextHops: map[parent.OnLink]bool{}}
	m.Plug()
	t.Cleanup(func() {
		defer m.lock()()
		if len(m.sets)+len(m.parents)+len(m.endpoints) != 0 {
			t.Errorf("left open: %d sets of queues, %d parents, %d TAPs", len(m.sets), len(m.parents), len(m.endpoints))
		}
		m.reap()
	})
	return m
}

func (m *Machine) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *Machine) newIndex() int {
	m.lastIndex++
	return m.lastIndex
}

// must is for system calls that fail only if the test has run out of descriptors.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func remove[T comparable](list *[]T, item T) {
	*list = slices.DeleteFunc(*list, func(other T) bool { return other == item })
}

// Process is one daemon's view of the machine. It is a card.Card and a daemon.Finder,
// and [Process.OpenTAP] is its endpoint.Opener.
type Process struct {
	// Dir leads to the machine's run directory for as long as the process lives.
	Dir control.Dir

	m      *Machine
	killed bool
}

// NewProcess adds a process.
func (m *Machine) NewProcess() *Process {
	defer m.lock()()
	m.processes++
	p := &Process{m: m, Dir: control.Dir(filepath.Join(m.root, fmt.Sprint(m.processes)))}
	must(os.Symlink(string(m.Dir), string(p.Dir)))
	return p
}

var errKilled = errors.New("the process has been killed")

// Kill takes away the process's queues, rules, claims and TAP descriptors. Its goroutines
// go on, but reach neither the machine nor the run directory. They must still be made to
// end, since that closes the locks, the sockets and the exported files.
func (p *Process) Kill() {
	m := p.m
	defer m.lock()()
	if p.killed {
		return
	}
	p.killed = true
	// The link then dangles, so that nothing can be made there.
	must(os.Symlink("nowhere", string(p.Dir)+".dead"))
	must(os.Rename(string(p.Dir)+".dead", string(p.Dir)))
	m.sets = slices.DeleteFunc(m.sets, func(s *queueSet) bool { return s.p == p })
	m.parents = slices.DeleteFunc(m.parents, func(l *parentLink) bool { return l.p == p })
	for _, e := range slices.Clone(m.endpoints) {
		if e.p == p {
			e.loseDescriptors()
		}
	}
}

// handle is something that a process has open.
type handle struct {
	p      *Process
	closed bool
}

// usable fails the test for a use after Close.
func (h *handle) usable(kind string) error {
	switch {
	case h.p.killed:
		return errKilled
	case h.closed:
		h.p.m.t.Errorf("%s is called after Close", kind)
		return os.ErrClosed
	}
	return nil
}
