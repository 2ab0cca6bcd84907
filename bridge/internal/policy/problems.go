package policy

import (
	"errors"
	"fmt"
	"net"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// These say why no frame can flow.
var (
	errDeviceGone = errors.New("the device is gone; the TAP has no carrier until it returns")
	errNoQueues   = errors.New("the card's queues have failed, and new ones are not running yet")
	errNoRules    = errors.New("the card has no rules for the TAP yet")
	errTAPDown    = errors.New("the TAP is down: set it up with `ip link`")
	errLoop       = errors.New("the TAP is in the same bridge as its parent, which makes a loop; it has no carrier until one of them leaves")
)

// These say which of the TAP's requests are ignored.
var (
	errUntrusted = nic.Cure(errors.New("promiscuous mode and extra MACs are ignored on a TAP that is not trusted, except for the MACs that it is allowed"), nic.KeyTrust, "off")

	errPromiscuousElsewhere = nic.Cure(
		errors.New("promiscuous mode is ignored in another namespace, where it would show the host's frames; full trust allows it"), nic.KeyTrust, "on")

	errTooManyMACs = nic.Cure(
		fmt.Errorf("only %d extra MACs are steered; full trust serves the rest through promiscuous mode", MaxExtraMACs), nic.KeyTrust, "on")

	errOnlyFromTheWire = fmt.Errorf("only %d extra MACs are steered; the rest get the wire's frames through promiscuous mode, "+
		"and the host and other NICs cannot reach them: spread them over several NICs", MaxExtraMACs)
)

func noLink(parent netlinkwatch.State) error {
	if !parent.Up {
		return fmt.Errorf("the parent %q is down: set it up with `ip link`", parent.Name)
	}
	return fmt.Errorf("the parent %q has no link: check its cable and the switch", parent.Name)
}

func notSteered(mac mlx5.MAC, why error) error {
	return fmt.Errorf("%s is not steered to the NIC, and will be tried again: %w", net.HardwareAddr(mac[:]), why)
}

func mtuLowered(wanted, limit int) error {
	return fmt.Errorf("the TAP's MTU is held at the parent's %d; it returns to %d when the parent's does", limit, wanted)
}

func buffersDoNotFit(maxFrame int, why error) error {
	return fmt.Errorf("frames above %d bytes are dropped, because larger buffers do not fit: %w", maxFrame, why)
}

// noteLimits adds the problems that no step can cure.
func (p *Plan) noteLimits(s Settings, o Observation) {
	const ethernetHeader = 14
	if s.MaxFrame != 0 && s.MaxFrame < o.TAP.MTU+ethernetHeader {
		err := fmt.Errorf("frames above %d bytes are dropped, though the TAP's MTU is %d: lower that to %d, or allow longer frames",
			s.MaxFrame, o.TAP.MTU, max(s.MaxFrame-ethernetHeader, nic.MinMTU))
		p.Problems = append(p.Problems, nic.Cure(err, nic.KeyMaxFrame, fmt.Sprint(o.TAP.MTU+ethernetHeader)))
	}
	if o.TAPErr != nil {
		p.Problems = append(p.Problems, fmt.Errorf("cannot read the TAP's state, so changes to it are not followed: %w", o.TAPErr))
	}
	if o.TAP.Missing != 0 {
		p.Problems = append(p.Problems, fmt.Errorf("the TAP is followed less well in another namespace without %s", o.TAP.Missing))
	}
	if others := o.TAP.AttachedQueues - o.TAPQueues; others > 0 && !s.HandsOff {
		outcome := "takes a share of the frames that the TAP sends, which only CAP_SYS_ADMIN or CAP_BPF lets us prevent"
		if o.Steered {
			outcome = "gets no frames through them"
		}
		p.Problems = append(p.Problems, fmt.Errorf("another process holds %d of the TAP's %d queues, and %s: "+
			"give a virtual machine a macvtap on the TAP instead", others, o.TAP.AttachedQueues, outcome))
	}
}
