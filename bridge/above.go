package bridge

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// above is what the TAP's user has built on it, as of the latest round.
type above struct {
	// uppers is empty for a TAP in another namespace.
	uppers []parent.Upper
	// looped is set if the TAP is in one Linux bridge with its parent.
	looped bool
	// mayHaveGuests is false where a Linux bridge on the TAP would not even reach the wire.
	mayHaveGuests bool
	guests        []policy.Guest
	// speakers follows the extra MACs, and elsewhere are those that another machine is using.
	speakers  *pump.Speakers
	elsewhere []mlx5.MAC
}

func (a *above) hasMacvtap() bool {
	return slices.ContainsFunc(a.uppers, func(link parent.Upper) bool { return link.Kind == "macvtap" })
}

func segmentOf(s nic.Spec) parent.Segment { return parent.Segment("").Within(uint16(s.VLAN)) }

// observeAbove leaves the last good reading in place where it fails.
func (l *link) observeAbove(netdev card.Parent, s nic.Spec) error {
	var loopErr error
	if !l.mayLoop() {
		l.looped = false
	} else if looped, err := netdev.LoopsWith(l.Index); err == nil {
		l.looped = looped
	} else {
		loopErr = err
	}
	if l.Foreign {
		l.uppers = nil
	} else if uppers, err := netdev.Uppers(l.Index, segmentOf(s)); err == nil {
		l.uppers = uppers
	} else {
		return errors.Join(loopErr, err)
	}
	trusted := s.Trust == nic.TrustOn || s.Trust != nic.TrustOff && !l.Foreign
	l.mayHaveGuests = trusted && !l.looped && (l.Master != 0 || len(l.uppers) != 0)
	err := errors.Join(loopErr, l.observeGuests())
	// A tenant's bridge, and a virtual machine, have those that the operator has named.
	if !trusted && !l.looped && l.Master != 0 || s.IsSocket() {
		for _, mac := range s.Allowed().MACs {
			l.guests = append(l.guests, policy.Guest{MAC: mac})
		}
	}
	return err
}

// mayLoop is true if the TAP has a master, or a device above it may have one:
// a Linux bridge's port makes all below it promiscuous. Such a device joins and
// leaves a Linux bridge without an event for the TAP.
func (l *link) mayLoop() bool { return !l.Foreign && (l.Master != 0 || l.Promiscuous) }

func (l *link) observeGuests() error {
	if !l.mayHaveGuests {
		l.guests = nil
		return nil
	}
	uplinks, bridges := []int{l.Index}, []int{}
	if l.Foreign {
		bridges = append(bridges, l.Master)
	}
	for _, upper := range l.uppers {
		if upper.Kind == "bridge" {
			bridges = append(bridges, upper.Index)
		} else {
			uplinks = append(uplinks, upper.Index)
		}
	}
	var tables []rtnl.ForwardingEntry
	for _, bridge := range bridges {
		table, err := l.tap.BridgeTable(bridge)
		if err != nil {
			return err
		}
		tables = append(tables, table...)
	}
	l.guests = policy.Guests(l.guests, tables, uplinks)
	return nil
}

// observeSpeakers has moved called when an extra MAC changes sides.
func (l *link) observeSpeakers(moved func()) {
	inherited := l.speakers == nil
	l.speakers = l.speakers.For(policy.ExtraMACs(l.State, l.guests), moved)
	for _, mac := range l.elsewhere {
		if inherited {
			l.speakers.Heard(mac)
		}
	}
	elsewhere := l.speakers.Elsewhere()
	for _, mac := range policy.LeftOut(elsewhere, l.elsewhere) {
		l.log.Info("leaving a MAC to the machine that sends from it", zap.String("mac", nic.MACString(mac)))
	}
	l.elsewhere = elsewhere
}

// isOnlyAGuests reports whether nobody but a guest has asked for a MAC.
func (l *link) isOnlyAGuests(mac mlx5.MAC) bool {
	return mac != l.MAC && !slices.Contains(l.Unicast, mac) &&
		slices.ContainsFunc(l.guests, func(g policy.Guest) bool { return g.MAC == mac })
}

// needsPolling reports whether the link or what is above it may change without an event.
func (l *link) needsPolling() bool {
	return l.staleErr != nil || l.shared || l.mayLoop() || l.mayHaveGuests || len(l.uppers)+len(l.elsewhere) != 0
}
