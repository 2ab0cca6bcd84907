package frontend

import (
	"cmp"
	"errors"
	"fmt"
)

// Config describes a guest and its NIC.
type Config struct {
	// Features and Protocol are negotiated exactly. A back end that lacks one is an error.
	Features Features
	Protocol Protocol
	// Pairs is 1 by default. More need Multiqueue and ProtocolMultiqueue.
	Pairs int
	// RingSize is a power of two, and 256 by default.
	RingSize int
	// FirstIndex is where the rings' indices begin.
	FirstIndex uint16
	// Regions is by default one of 128 MiB. Rings and buffers are spread over all.
	Regions []Placement
	Buffers Buffers
	// AnyNumBuffers excuses a back end that does not set num_buffers to 1 without Mergeable.
	AnyNumBuffers bool
	// NoFences does without the check for writes past a buffer's end, which costs a cache miss for each.
	NoFences bool
}

// Pair is a receive and a send queue, named as the guest sees them.
type Pair struct {
	In  *ReceiveQueue
	Out *SendQueue
}

// Device is a guest with one NIC. Its memory and rings outlast a connection.
type Device struct {
	Config Config
	Memory *Memory
	Pairs  []Pair
	// Conn is the present connection, or nil.
	Conn *Conn
	// Offered is what the back end last said that it can do.
	Offered Offer
	// Log is nil unless the back end is asked to log.
	Log *Log
}

// Offer is what a back end can do.
type Offer struct {
	Features Features
	Protocol Protocol
	// Queues is the answer to GET_QUEUE_NUM, if ProtocolMultiqueue is negotiated.
	Queues int
}

// New makes the memory and the rings, and posts the receive buffers.
func New(c Config) (*Device, error) {
	c.Pairs, c.RingSize = cmp.Or(c.Pairs, 1), cmp.Or(c.RingSize, 256)
	c.Buffers.Bytes = cmp.Or(c.Buffers.Bytes, c.Features.bufferBytes())
	if c.Regions == nil {
		c.Regions = []Placement{{Size: 128 << 20}}
	}
	d := &Device{Config: c, Memory: &Memory{}}
	if err := d.build(); err != nil {
		return nil, errors.Join(fmt.Errorf("make a front end: %w", err), d.Close())
	}
	return d, nil
}

func (d *Device) build() error {
	c := d.Config
	for _, p := range c.Regions {
		if _, err := d.Memory.Add(p); err != nil {
			return err
		}
	}
	for i := range c.Pairs {
		p := Pair{&ReceiveQueue{Buffers: c.Buffers, lenient: c.AnyNumBuffers}, &SendQueue{}}
		d.Pairs = append(d.Pairs, p)
		if err := errors.Join(p.In.open(2*i, d.Memory, c), p.Out.open(2*i+1, d.Memory, c)); err != nil {
			return err
		}
		if err := p.In.Refill(); err != nil {
			return err
		}
	}
	return nil
}

// Queues returns all queues, in the order of their indices.
func (d *Device) Queues() (queues []*Queue) {
	for _, p := range d.Pairs {
		queues = append(queues, &p.In.Queue, &p.Out.Queue)
	}
	return queues
}

// Disconnect hangs up without a word, as a monitor that is killed does.
func (d *Device) Disconnect() {
	if d.Conn != nil {
		_ = d.Conn.Close() // The caller may have closed it.
		d.Conn = nil
	}
}

// Close hangs up and releases everything. A second call is harmless.
func (d *Device) Close() (err error) {
	d.Disconnect()
	for _, q := range d.Queues() {
		err = errors.Join(err, q.close())
	}
	d.Pairs = nil
	return errors.Join(err, d.dropLog(), d.Memory.Close())
}
