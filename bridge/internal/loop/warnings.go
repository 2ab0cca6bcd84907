package loop

import (
	"errors"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/setting"
)

// warnings is what a NIC has last warned of.
type warnings struct {
	drops    [pump.Drops]uint64
	received uint64
	// addressErr is why a configured address cannot be used.
	addressErr error
}

// dropWarnings has the reasons that deserve a line of their own in the log.
var dropWarnings = [pump.Drops]error{
	pump.DropTooLong:    errors.New("dropping frames that are longer than the parent's MTU or the buffers allow"),
	pump.DropRunt:       errors.New("dropping frames that are shorter than an Ethernet header"),
	pump.DropOwnFrame:   errors.New("dropping received frames that have the TAP's own MAC as their source"),
	pump.DropTAPDown:    errors.New("dropping received frames because the TAP is down"),
	pump.DropTAPError:   errors.New("dropping received frames that the kernel refuses"),
	pump.DropBadOffload: errors.New("dropping frames whose offload request does not fit them"),
	pump.DropSpoofed:    untrusted("dropping frames with another source MAC"),
	pump.DropTagged:     untrusted("dropping VLAN-tagged frames on an access port"),
	pump.DropLinkLocal:  untrusted("dropping frames that are meant for the switch itself"),
}

func untrusted(what string) error {
	return setting.Cure(errors.New(what+", since the TAP is not trusted"), setting.Trust, "off")
}

// warnAboutDrops does the logging that the workers must not do for each frame.
// It reports whether frames have come in since the last call.
func (n *NIC) warnAboutDrops() (received bool) {
	drops, frames := n.counters.sums()
	for drop, warning := range dropWarnings {
		if warning != nil && drops[drop] != n.warnings.drops[drop] {
			n.log.Warn(n.log.Describe(warning), zap.Stringer("reason", pump.Drop(drop)), zap.Uint64("total", drops[drop]))
		}
	}
	received = frames != n.warnings.received
	n.warnings.drops, n.warnings.received = drops, frames
	return received
}

var errOutOfBuffer = setting.Cure(errors.New("the card is dropping frames for want of receive buffers; more queues or longer ones may help"), setting.RxQueueSize, "")

func (p *port) warnAboutCardDrops() {
	if total, _ := p.cardDrops.read(); total != p.cardDrops.warned {
		p.cardDrops.warned = total
		p.log.Warn(p.log.Describe(errOutOfBuffer), zap.String("reason", "out_of_buffer"), zap.Uint64("total", total))
	}
}
