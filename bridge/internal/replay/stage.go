package main

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
)

var epoch = time.Now()

// stage times the spells of a worker, from the first step after a rest to the last before
// the next. How many rounds that takes is the worker's own choice.
type stage struct {
	nic     *nic
	traffic *traffic
	// turns has the length of each turn, in batches, and ends its outcome.
	turns chan int
	ends  chan error

	// The rest belongs to the worker's thread.
	thread          holder
	began, stepped  time.Duration
	started, parked bool
	batchesLeft     int
	times           []float64
}

// holder is what testdata/hold.go adds to a worker.
type holder interface{ Held() bool }

func newStage(w workload, buffers []byte) (s *stage, err error) {
	s = &stage{turns: make(chan int), ends: make(chan error), parked: true}
	if s.nic, err = openNIC(w, buffers); err != nil {
		return nil, err
	}
	if s.traffic, err = connect(w, s.nic); err != nil {
		return nil, err
	}
	cpu, err := reserveCPU()
	if err != nil {
		return nil, err
	}
	thread, err := worker.Start(cpu, false)
	if err != nil {
		return nil, err
	}
	var overlaid bool
	if s.thread, overlaid = any(thread).(holder); !overlaid {
		return nil, errNotOverlaid
	}
	for i, task := range s.nic.tasks {
		silent, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		a := &actor{Task: task, stage: s, fd: silent, first: i == 0, last: i == len(s.nic.tasks)-1}
		if err := thread.Add(a); err != nil {
			return nil, err
		}
	}
	thread.Do(func() { s.started = true })
	return s, nil
}

// turn plays some batches, and returns the nanoseconds for a unit in each.
func (s *stage) turn(batches int) ([]float64, error) {
	s.turns <- batches
	err := <-s.ends
	return s.times, err
}

// interlude ends a batch and prepares the next.
func (s *stage) interlude() {
	if s.batchesLeft == 0 {
		s.batchesLeft = <-s.turns
	} else {
		s.finishBatch()
	}
	for err := s.traffic.offer(); err != nil; err = s.traffic.offer() {
		s.endTurn(err)
	}
}

func (s *stage) finishBatch() {
	units, err := s.traffic.collect()
	if units != 0 {
		s.times = append(s.times, float64(s.stepped-s.began)/units)
		s.batchesLeft--
	}
	if err != nil || s.batchesLeft == 0 {
		s.endTurn(err)
	}
}

func (s *stage) endTurn(err error) {
	s.ends <- err
	s.batchesLeft = <-s.turns
	s.times = s.times[:0]
}

// actor is a task whose rests the stage can see. It never parks, since no card would wake it.
type actor struct {
	worker.Task
	stage       *stage
	fd          int
	first, last bool
}

func (a *actor) Signal() worker.Signal { return worker.Signal{FD: a.fd} }

func (a *actor) Step() worker.Load {
	s := a.stage
	if a.first && s.started && (s.thread.Held() || s.parked) {
		s.interlude()
		s.parked, s.began = false, time.Since(epoch)
	}
	moved := a.Task.Step()
	if a.last {
		s.stepped = time.Since(epoch)
	}
	return moved
}

func (a *actor) Park() time.Duration {
	a.stage.parked = true
	return 0
}
