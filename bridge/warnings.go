package bridge

import (
	"errors"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// dropWarnings has the reasons that deserve a line of their own in the log.
var dropWarnings = [pump.Drops]error{
	pump.DropTooLong:    errors.New("dropping frames that are longer than the MTU or the buffers allow"),
	pump.DropRunt:       errors.New("dropping frames that are shorter than an Ethernet header"),
	pump.DropOwnFrame:   errors.New("dropping received frames that have the TAP's own MAC as their source"),
	pump.DropTAPDown:    errors.New("dropping received frames because the TAP is down"),
	pump.DropTAPError:   errors.New("dropping received frames that the kernel refuses"),
	pump.DropBadOffload: errors.New("dropping frames whose offload request does not fit them"),
	pump.DropNoBuffer:   errors.New("dropping received frames because the guest has no buffers; a longer receive ring there, as by QEMU's rx_queue_size, may help"),
	pump.DropShed:       errors.New("shedding broadcast and multicast, since more comes than can be copied to all who get it"),
}

// warnAboutDrops does the logging that the workers must not do for each frame.
// It reports whether frames have come in since the last call.
func (c *counters) warnAboutDrops(log *eventlog.Log) (received bool) {
	now := c.sums()
	grew := func(drop pump.Drop) bool { return now.drops[drop] != c.warned.drops[drop] }
	if grew(pump.DropTAPDown) || grew(pump.DropTAPError) {
		if _, _, err := c.tap.Dropped(); errors.Is(err, endpoint.ErrGone) {
			return false // it has just been deleted, which is no fault
		}
	}
	if _, isSocket := c.tap.(endpoint.Socket); isSocket { // a few may come as any guest stops
		c.warned.drops[pump.DropTAPDown] = now.drops[pump.DropTAPDown]
	}
	for drop, warning := range dropWarnings {
		if warning != nil && grew(pump.Drop(drop)) {
			log.Warn(log.Describe(warning), zap.Stringer("reason", pump.Drop(drop)), zap.Uint64("total", now.drops[drop]))
		}
	}
	received = now.received != c.warned.received
	c.warned = now
	return received
}

var errOutOfBuffer = nic.Cure(errors.New("the card is dropping frames for want of receive buffers; `rdmatap stats` shows whose, "+
	"and more queues or longer ones may help"), nic.KeyRxQueueSize, "")

func (d *portDrops) warn(log *eventlog.Log) {
	now := d.read()
	if now.OutOfBufferUnknown {
		return
	}
	if now.OutOfBuffer > d.warned {
		log.Warn(log.Describe(errOutOfBuffer), zap.String("reason", "out_of_buffer"), zap.Uint64("total", now.OutOfBuffer))
	}
	d.warned = now.OutOfBuffer
}
