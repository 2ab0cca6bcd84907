// Package nic models a ConnectX port in the terms of its firmware: send, receive
// and completion queues (SQ, RQ, CQ), memory keys, flow tables, and the TIRs and
// RQTs that lead from those to queues.
//
// A front end stands between the card and the host. It executes commands, gives
// the card memory, and delivers its interrupts. To create an object it fills in
// the exported fields of a struct and adds that to the card. Numbering objects,
// checking commands and counting users is the front end's work.
//
// One thread moves all frames (engine.go). The card's mutex guards every object
// and must be held for every call, unless the call says otherwise. The card holds
// it when it calls the front end, which therefore must not block.
package nic

import (
	"sync"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// MAC is an Ethernet address.
type MAC [6]byte

// FrontEnd is what the card asks of the side that faces the host.
type FrontEnd interface {
	// Accepts reports whether a frame from the wire reaches this function.
	Accepts(frame []byte) bool
	// IsLocal reports whether unicast to an address stays inside the function
	// while loopback is on.
	IsLocal(address MAC) bool
	// Loopback returns the vport's two switches. Config.Loopback overrides them.
	Loopback() (unicast, multicast bool)
	// CableChanged is called without the lock when Card.Cable may have changed.
	CableChanged() error

	// Rules lists the steering rules in the order that they are searched.
	Rules() []simctl.Rule
	// Count adds what only the front end knows to a snapshot of the counters.
	Count(*simctl.Counters)
	// HasCommand reports whether there is a command of that name.
	HasCommand(name string) bool
}

// Card is a simulated card.
type Card struct {
	*sync.Mutex
	Config   simctl.Config
	Features Features
	// Counters holds the counts that belong to no queue.
	Counters simctl.Counters
	// OutOfBuffer counts the frames that found any ring empty.
	OutOfBuffer uint64
	// Root is the table at which received frames start. Without one they are dropped.
	Root *FlowTable
	// Sniffer, if set, is searched for every frame in either direction.
	Sniffer *FlowTable
	// Bond is set while the port is in one.
	Bond *Bond
	// VXLANPorts are the UDP ports on which the card finds VXLAN in what it sends. It
	// always does on IANA's.
	VXLANPorts []uint16

	front FrontEnd
	port  port
	keys  map[uint32]*Key
	// serial orders queues and TIRs by their creation.
	serial uint64

	completionQueues map[*CQ]struct{}
	sendQueues       map[*SQ]struct{}
	receiveQueues    map[*RQ]struct{}
	// failedRQs flush whatever is posted to them.
	failedRQs map[*RQ]struct{}
	destroyed destroyedQueues

	violations []simctl.Violation
	faults     [simctl.FaultCount]fault
	failure    simctl.CommandFailure

	engine
}

// New makes a card, and the far end of its cable. The port is down until SetPort.
func New(setup simctl.Setup, front FrontEnd) (*Card, error) {
	wire, err := openTAPWire(setup)
	if err != nil {
		return nil, err
	}
	return NewOnWire(setup.Card, wire, front)
}

// NewOnWire makes a card on a cable that exists.
func NewOnWire(config simctl.Config, wire Wire, front FrontEnd) (*Card, error) {
	config, err := config.Resolve()
	if err != nil {
		return nil, err
	}
	c := &Card{
		Mutex: &sync.Mutex{}, Config: config, Features: featuresOf(config), front: front, keys: map[uint32]*Key{},
		completionQueues: map[*CQ]struct{}{}, sendQueues: map[*SQ]struct{}{},
		receiveQueues: map[*RQ]struct{}{}, failedRQs: map[*RQ]struct{}{},
	}
	c.Counters.RunLengths, c.Counters.CommandsByName = map[int]uint64{}, map[string]uint64{}
	c.Counters.Faults = map[simctl.Fault]uint64{}
	c.port.wire, c.port.failed = wire, make(chan error, 1)
	if wire, ok := wire.(fastWire); ok {
		c.port.takesTunnels, c.port.takesDatagrams = wire.TakesTunnels(), wire.TakesDatagrams()
	}
	if err := c.openEngine(); err != nil {
		return nil, err
	}
	return c, nil
}

// Start sets the card running. The poller may be nil. It needs no lock.
func (c *Card) Start(poller Poller) {
	go c.followCable()
	c.running.Go(func() { c.run(poller) })
}

// Close stops the engine. It needs no lock. The Wire stays open.
func (c *Card) Close() {
	c.Lock()
	c.closed = true
	c.Release()
	c.running.Wait()
	_ = c.wakeFile.Close()
}

// Release drops the lock after a change, and has the engine look at it.
func (c *Card) Release() {
	c.flushRuns()
	c.Unlock()
	c.Wake()
}

// Failed delivers the error that keeps the card from going on. It needs no lock.
func (c *Card) Failed() <-chan error { return c.port.failed }

// Fail reports an error through Failed. It needs no lock.
func (c *Card) Fail(err error) {
	select {
	case c.port.failed <- err:
	default:
	}
}

func (c *Card) nextSerial() uint64 {
	c.serial++
	return c.serial
}

// State is the state of an SQ or RQ.
type State uint8

// The states. A failed queue completes all that is posted to it as flushed.
const (
	Reset State = iota
	Ready
	Failed
)

func (s State) String() string { return [...]string{"RESET", "RDY", "ERR"}[s] }
