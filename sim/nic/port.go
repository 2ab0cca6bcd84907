package nic

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// mtuPatience is how long a client may go on sending at an MTU that was lowered.
const mtuPatience = 5 * time.Second

// Port is the state of the physical port, as the front end sets it.
type Port struct {
	// Up lets frames pass.
	Up bool
	// Lit says that the port sends light, which gives the far end a carrier while the
	// cable is plugged in.
	Lit bool
	// MTU is that of the netdev, without any header.
	MTU int
	// Address is the source that passes the spoof check.
	Address MAC
}

// Wire is the card's end of its cable. No method but Follow may block.
type Wire interface {
	// Descriptor is readable while a frame waits.
	Descriptor() int
	// Read returns the next frame in buffer, or nil.
	Read(buffer []byte) []byte
	// Write sends the parts, none of them empty, as one frame.
	Write(parts ...[]byte) unix.Errno
	// SetCarrier shows the far end whether there is a link.
	SetCarrier(on bool)

	// The rest is called without the card's lock.

	// FarEndUp reports whether the far end wants a link.
	FarEndUp() bool
	// Follow calls changed whenever FarEndUp may have changed. It returns at once
	// if that never happens, and otherwise only on an error.
	Follow(changed func() error) error
	// Lost counts the frames that were lost on their way to Read.
	Lost() uint64
}

// port is the physical port and its cable.
type port struct {
	Port
	// formerMTU is the largest MTU that clients may believe in until formerUntil.
	formerMTU   int
	formerUntil time.Time

	wire         Wire
	takesTunnels bool
	// takesDatagrams is how many UDP datagrams it takes in one frame.
	takesDatagrams int
	unplugged      atomic.Bool
	failed         chan error
}

func (p *port) recentMTU() int {
	if time.Now().Before(p.formerUntil) {
		return max(p.MTU, p.formerMTU)
	}
	return p.MTU
}

// Port returns what SetPort has set.
func (c *Card) Port() Port { return c.port.Port }

// SetPort changes the port's state.
func (c *Card) SetPort(next Port) {
	p := &c.port
	if next.MTU != p.MTU {
		p.formerMTU, p.formerUntil = p.recentMTU(), time.Now().Add(mtuPatience)
	}
	p.Port = next
	p.wire.SetCarrier(next.Lit && !p.unplugged.Load())
}

// Cable reports whether the cable is plugged in and its far end is up. It needs no lock.
func (c *Card) Cable() bool {
	return c.port.wire.FarEndUp() && !c.port.unplugged.Load()
}

func (c *Card) followCable() {
	if err := c.port.wire.Follow(c.front.CableChanged); err != nil {
		c.Fail(err)
	}
}
