package vhostuser

import (
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// ringNumber counts a guest's rings. Each pair has one that it receives on, and then one that it sends on.
type ringNumber uint8

const maxRings = 2 * nic.MaxQueuePairs

func (n ringNumber) sends() bool { return n%2 == 1 }
func (n ringNumber) pair() int   { return int(n / 2) }

func (n ringNumber) String() string {
	if n.sends() {
		return fmt.Sprint("send ring ", n.pair())
	}
	return fmt.Sprint("receive ring ", n.pair())
}

// terms are what a front end has said. With its files, they are all that another process needs. The next release reads them too.
type terms struct {
	// HasFeatures is set once it has chosen some, which it does as its guest starts the device.
	Features    features         `json:"features"`
	HasFeatures bool             `json:"has_features"`
	Protocol    protocolFeatures `json:"protocol"`
	Regions     []region         `json:"regions"`
	Log         logArea          `json:"log"`
	MTU         int              `json:"mtu"`
	RefusedMTU  bool             `json:"refused_mtu"`
	Rings       []ringTerms      `json:"rings"`
}

type ringTerms struct {
	virtq.Layout
	// Base is only what GET_VRING_BASE says of a ring that is stopped. Front ends do not agree
	// on what it is after a reconnection, so a ring starts at its own used index.
	Base    uint16 `json:"base"`
	Started bool   `json:"started"`
	// Enabled is nil until the front end has said.
	Enabled *bool `json:"enabled"`
}

// session is one connection, and all that has come through it.
type session struct {
	connection
	terms
	device *Device

	memory       guestMemory
	log          *mapping
	kicks, calls [maxRings]*file
	// faults says why a ring has been halted, until it is started again. misfits says why one cannot run as it is described.
	faults, misfits [maxRings]error
	// running is as of the last apply.
	running [maxRings]*virtq.Ring

	// blankSince is set while the rings run, and no driver has been seen to write to them.
	blankSince time.Time
	sawDriver  bool
}

func newSession(d *Device, conn int) *session {
	return &session{connection: connection{conn: conn}, device: d}
}

func (s *session) ring(index uint32) (ringNumber, *ringTerms, error) {
	if index >= maxRings {
		return 0, nil, fmt.Errorf("there is no ring %d: use at most %d pairs of queues", index, nic.MaxQueuePairs)
	}
	for len(s.Rings) <= int(index) {
		s.Rings = append(s.Rings, ringTerms{})
	}
	return ringNumber(index), &s.Rings[index], nil
}

func (s *session) open(n ringNumber) (*virtq.Ring, error) {
	options := virtq.Options{EventIndex: s.Features.has(eventIndex), Indirect: s.Features.has(indirectTables)}
	if s.log != nil && s.Features.has(logAll) {
		options.Log = s.log.bytes
	}
	return virtq.New(s.memory.Memory, s.Rings[n].Layout, options)
}

func (s *session) isEnabled(n ringNumber) bool {
	if enabled := s.Rings[n].Enabled; enabled != nil {
		return *enabled
	}
	return !s.Features.has(hasProtocol)
}

// apply gives the workers the rings as they are described now. Afterwards none uses a file or a mapping that was replaced.
func (s *session) apply() error {
	var running []runningRing
	for i, described := range s.Rings {
		n := ringNumber(i)
		s.running[n], s.misfits[n] = nil, nil
		if described.Started && s.faults[n] == nil && s.isEnabled(n) {
			s.running[n], s.misfits[n] = s.open(n)
		}
		v := s.device.rings[n]
		v.configure(s.running[n], s.Features, s.calls[n])
		if s.running[n] != nil {
			running = append(running, runningRing{v, s.kicks[n].fd})
		}
	}
	if len(running) == 0 {
		s.sawDriver = false
	}
	return s.device.route(running)
}

// collectFaults halts the rings in which a worker has found nonsense. They run again once
// the guest has reset its device. The error is for memory that has vanished.
func (s *session) collectFaults() error {
	halted := false
	for n := range s.Rings {
		if err := s.device.rings[n].takeFault(); errors.Is(err, errVanished) {
			return err
		} else if err != nil {
			s.faults[n], halted = err, true
		}
	}
	if !halted {
		return nil
	}
	return s.apply()
}

// close leaves the connection itself open.
func (s *session) close() {
	for n := range s.Rings {
		s.Rings[n].Started = false
	}
	calls := s.calls
	clear(s.calls[:])
	_ = s.apply() // it only takes away
	for n := range s.Rings {
		_ = s.device.rings[n].takeFault()
	}
	closeFiles(calls[:]...)
	closeFiles(s.kicks[:]...)
	closeFiles(s.pending...)
	s.memory.close()
	s.log.close()
}
